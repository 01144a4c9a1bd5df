"""The graph passes, in the order in which they run for a CPU and for a device."""

from tensmith import ir
from tensmith.graph.core import Graph
from tensmith.graph.passes.algorithms import choose_algorithms
from tensmith.graph.passes.codes import multiply_codes
from tensmith.graph.passes.demand import push_slices
from tensmith.graph.passes.groups import ungroup_norms
from tensmith.graph.passes.halves import store_halves
from tensmith.graph.passes.layout import sink_transposes
from tensmith.graph.passes.operands import narrow_operands
from tensmith.graph.passes.scales import defer_scales, fold_scales
from tensmith.graph.passes.siblings import merge_projections
from tensmith.graph.passes.simplify import simplify
from tensmith.graph.passes.threads import choose_parallel_algorithms

_COMMON = (
    simplify,
    ungroup_norms,
    sink_transposes,
    fold_scales,
    push_slices,
    simplify,
    merge_projections,
)
PIPELINE = (*_COMMON, choose_algorithms, narrow_operands)
DEVICE_PIPELINE = (*_COMMON, choose_parallel_algorithms, defer_scales, multiply_codes, store_halves)


def optimize(graph: Graph, context: ir.PassContext) -> Graph:
    """Runs the pipeline on a graph and on each region in it."""
    graph = graph.with_regions(lambda region: optimize(region, context))
    return ir.run_passes(DEVICE_PIPELINE if context.target.host else PIPELINE, graph, context)
