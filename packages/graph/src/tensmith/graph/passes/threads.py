"""Choosing the scans and sorts that have work for all the threads of a device."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Operator, Value
from tensmith.ir import ops
from tensmith.topi import parallel, reduction, sorting

_SCANS: dict[Operator | None, ir.Op] = {
    topi.cumulative_sum: ops.ADD,
    reduction.cumulative_product: ops.MUL,
}


def choose_parallel_algorithms(graph: Graph, context: ir.PassContext) -> Graph:
    return rewrite(graph, _choose)


def _choose(b: Rewriter, node: Value) -> Value | None:
    if node.op in _SCANS:
        return b.apply(parallel.chunked_scan, *node.inputs, by=_SCANS[node.op], **node.attributes)
    if node.op is sorting.argsort:
        return b.apply(parallel.ranked_argsort, *node.inputs, **node.attributes)
    return None
