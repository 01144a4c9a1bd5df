"""Branches, loops, sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from fuzz import accuracy
from fuzz.builder import declare
from fuzz.generator import TYPES, Generator
from fuzz.steps import grow, step
from fuzz.tensors import Tensor, least, need

_NUMBERS = ("float32", "float32", "float64", "int32", "int64")


def _graph(
    nodes: Sequence[onnx.NodeProto], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> onnx.GraphProto:
    need(not any(y.disputed for y in outputs))
    taken, given = ([declare(x, sized=False) for x in each] for each in (inputs, outputs))
    return helper.make_graph(nodes, "body", taken, given)


def _truth(g: Generator, x: Tensor) -> Tensor:
    """One that is given, or follows from a size, or from data."""
    if g.chance(0.5):
        return g.argument(True, False, dtype=bool)
    if g.chance(0.5):
        return g.node("Less", g.node("Size", x), g.constant(g.choice([1, 8, 30])))
    return g.node("Less", g.node("ReduceSum", x, keepdims=0), g.constant(0, x.dtype))


@step("If", 4, types=tuple(TYPES))
def branch(g: Generator, op: str, x: Tensor) -> Tensor:
    test, outer, arms, results = _truth(g, x), g.pool, {}, list[Tensor]()
    for name in ("then_branch", "else_branch"):
        g.pool = [*outer, x]
        try:
            with g.region() as nodes:
                for _ in range(g.randint(0, 2)):
                    grow(g)
                y = g.cast(g.pool[-1], x.dtype)
                # Tensmith refuses a tensor whose rank depends on data.
                need(not results or y.ndim == results[0].ndim)
                results.append(g.node("Identity", y))
        finally:
            g.pool = outer
        arms[name] = _graph(nodes, [], results[-1:])
    need(g.opset >= 11 or results[0].dims == results[1].dims)
    y = g.node(op, test, **arms)
    y.error, y.signed = max(z.error for z in results), all(z.signed for z in results)
    accuracy.require_narrow(y)
    return y


def _advance(g: Generator, state: Tensor, other: Tensor) -> Tensor:
    """Operators that are well defined on whatever a later iteration brings."""
    y = g.node(g.choice(["Add", "Sub", "Mul"]), state, other)
    return g.node(g.choice(["Neg", "Abs", "Identity"] + ["Tanh"] * y.is_float), y)


def _iterate(
    g: Generator, op: str, inputs: Sequence[Tensor | None], body: onnx.GraphProto, **attributes: Any
) -> Tensor:
    names = [g.name(), g.name()]
    given = [x.name if x else "" for x in inputs]
    node = helper.make_node(op, given, names, body=body, **attributes)
    return g.choice(g.add([node], names, [each.op_type for each in body.node]))


@step("Loop", 3, ranks=(1, 4), types=_NUMBERS)
def loop(g: Generator, op: str, x: Tensor) -> Tensor:
    turn, going = (g.tensor([np.array(value)] * g.runs) for value in (0, True))
    state, grows = g.tensor(x.values), g.chance(0.3)
    with g.region() as nodes:
        y = _advance(g, state, g.choice([x, g.weights(g.shrunk(x.dims), x.dtype)]))
        row = g.node("Add", x if grows else y, g.cast(turn, x.dtype))
        y = g.node("Concat", state, row, axis=g.axis(x.ndim)) if grows else y
        more = g.node("Less", turn, g.argument(0, 1, 5))
    body = _graph(nodes[2 * grows :], [turn, going, state], [more, y, row])
    # With no iteration, ONNX does not say what shape the stacked rows have.
    return _iterate(g, op, [g.maybe(g.argument(1, 2, 3)), g.constant(True), x], body)


@step("Scan", 3, ranks=(2, 4), types=_NUMBERS)
def scan(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, dims = g.choice([0, g.axis(x.ndim)]), x.dims
    need(g.opset >= 9 and least(dims.pop(axis)))
    first = g.operand(dims, x.dtype)
    state, row = g.tensor(first.values), g.tensor(y.take(0, axis) for y in x.values)
    with g.region() as nodes:
        y = _advance(g, state, row)
        body = _graph(nodes, [state, row], [y, g.node("Sub", y, row)])
    return _iterate(
        g,
        op,
        [first, x],
        body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=g.maybe([1]),
        scan_output_axes=g.maybe([g.axis(x.ndim)]),
        scan_output_directions=g.maybe([1]),
    )


class _Chain:
    """Nodes that are tried together, since what passes between them is no tensor."""

    def __init__(self, g: Generator, *start: Tensor) -> None:
        self.g, self.last, self.nodes = g, [x.name for x in start], list[onnx.NodeProto]()

    def then(self, op: str, *inputs: Tensor | None, **attributes: Any) -> None:
        self.g.schema(op)
        given, self.last = self.last + [x.name for x in inputs if x], [self.g.name()]
        self.nodes.append(helper.make_node(op, given, self.last, **attributes))

    def result(self) -> Tensor:
        return self.g.add(self.nodes, self.last)[0]


@step("SplitToSequence SequenceConstruct SequenceEmpty", 1.2, ranks=(1, 4), types=_NUMBERS)
def sequence(g: Generator, op: str, x: Tensor) -> Tensor:
    axis, chain = g.axis(x.ndim), _Chain(g)
    need(x.filled)
    if op == "SplitToSequence":
        chain.then(op, x, g.maybe(g.argument(1, 2)), axis=axis)
    elif op == "SequenceConstruct":
        chain.then(op, x, g.operand(x.dims, x.dtype))
    else:
        chain.then(op, dtype=declare(x).type.tensor_type.elem_type)
        chain.then("SequenceInsert", x)
    if g.chance(0.5):
        chain.then("SequenceInsert", g.operand(x.dims, x.dtype), g.maybe(g.argument(0, -1)))
        if g.chance(0.5):
            chain.then("SequenceErase", g.maybe(g.argument(0, 1, -1)))
    if g.opset >= 17 and g.chance(0.3):
        item = g.tensor(x.values)
        with g.region() as nodes:
            body = _graph(nodes, [item], [g.node("Neg", item)])
        chain.then("SequenceMap", body=body)
    end = g.choice(["ConcatFromSequence", "ConcatFromSequence", "SequenceAt", "SequenceLength"])
    if end == "ConcatFromSequence":
        chain.then(end, axis=axis, new_axis=g.flag())
    else:
        chain.then(end, g.argument(0, -1) if end == "SequenceAt" else None)
    return chain.result()


@step("Optional", 0.7, types=_NUMBERS)
def optional(g: Generator, op: str, x: Tensor) -> Tensor:
    chain = _Chain(g, x)
    chain.then(op)
    chain.then(g.choice(["OptionalGetElement", "OptionalHasElement"]))
    return chain.result()
