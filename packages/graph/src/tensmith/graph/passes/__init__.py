"""The graph passes, in the order in which they run."""

from tensmith.graph.passes.algorithms import choose_algorithms
from tensmith.graph.passes.demand import push_slices
from tensmith.graph.passes.layout import sink_transposes
from tensmith.graph.passes.scales import fold_scales
from tensmith.graph.passes.siblings import merge_projections
from tensmith.graph.passes.simplify import simplify

PIPELINE = (
    simplify,
    sink_transposes,
    fold_scales,
    push_slices,
    simplify,
    merge_projections,
    choose_algorithms,
)
