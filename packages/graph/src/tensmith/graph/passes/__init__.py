"""The graph passes, in the order in which they run."""

from tensmith import ir
from tensmith.graph.core import Graph
from tensmith.graph.passes.algorithms import choose_algorithms
from tensmith.graph.passes.demand import push_slices
from tensmith.graph.passes.groups import ungroup_norms
from tensmith.graph.passes.layout import sink_transposes
from tensmith.graph.passes.operands import narrow_operands
from tensmith.graph.passes.scales import fold_scales
from tensmith.graph.passes.siblings import merge_projections
from tensmith.graph.passes.simplify import simplify

PIPELINE = (
    simplify,
    ungroup_norms,
    sink_transposes,
    fold_scales,
    push_slices,
    simplify,
    merge_projections,
    choose_algorithms,
    narrow_operands,
)


def optimize(graph: Graph, context: ir.PassContext) -> Graph:
    """Runs the pipeline on a graph and on each region in it."""
    graph = graph.with_regions(lambda region: optimize(region, context))
    return ir.run_passes(PIPELINE, graph, context)
