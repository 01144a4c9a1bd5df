"""Merging the projections of one tensor, such as attention's queries, keys and values."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Rewriter, rewrite
from tensmith.graph.core import Graph, Value
from tensmith.graph.definition import Kind, kind_of
from tensmith.graph.passes.scales import per_channel
from tensmith.ir import Array


def merge_projections(graph: Graph, context: ir.PassContext) -> Graph:
    """One wide product reads its input once, and its slices are free views."""
    families: dict[Value, dict[Value, tuple[Array, Array]]] = defaultdict(dict)
    for node in graph.nodes:
        if node.op is topi.matmul and (found := _projection(graph, node)):
            families[node.inputs[0]][found[0]] = found[1:]
    family_of = {
        member: x for x, family in families.items() if len(family) > 1 for member in family
    }
    slices: dict[Value, Value] = {}

    def rule(b: Rewriter, node: Value) -> Value | None:
        if b.original in family_of and b.original not in slices:
            family = families[x := family_of[b.original]]
            weights, biases = zip(*family.values(), strict=True)
            wide = b.apply(topi.matmul, b.counterpart(x), b.constant(np.hstack(weights)))
            wide = b.apply(topi.add, wide, b.constant(np.hstack(biases)))
            starts = itertools.accumulate(map(len, biases), initial=0)
            for member, start, bias in zip(family, starts, biases, strict=False):
                slices[member] = b.apply(
                    topi.strided_slice, wide, axis=wide.ndim - 1, start=start, count=len(bias)
                )
        return slices.get(b.original)

    return rewrite(graph, rule) if family_of else graph


def _projection(graph: Graph, product: Value) -> tuple[Value, Array, Array] | None:
    """The result, weights and bias of a dense layer that would lose no epilogue by merging."""
    weights = product.inputs[1].data
    if weights is None or weights.ndim != 2 or not product.dtype.is_float:
        return None
    if product.inputs[0].shape[-1] != len(weights):  # symbolic, so siblings need not agree on it
        return None
    result, bias = product, np.full(weights.shape[1], -0.0, weights.dtype)  # x + -0.0 is x
    [first, *others] = graph.users[product]
    if first is not None and not others and (shifted := per_channel(first, topi.add)):
        assert shifted[1].data is not None
        result, bias = first, shifted[1].data.ravel()

    def is_light(user: Value | None) -> bool:
        if user is None:
            return False
        scales = user.op is topi.multiply and any(x.type.size == 1 for x in user.inputs)
        return scales or kind_of(user) <= Kind.VIEW

    return (result, weights, bias) if all(map(is_light, graph.users[result])) else None
