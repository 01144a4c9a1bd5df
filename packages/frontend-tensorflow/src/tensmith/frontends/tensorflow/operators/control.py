"""Calls, branches and assertions. Loops are in `loops`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from tensmith import graph, ir, te
from tensmith.frontends.tensorflow.converter import Context, Function, converts
from tensmith.frontends.tensorflow.operands import (
    Complex,
    Opaque,
    Operand,
    Table,
    TensorList,
    tensor,
)
from tensmith.frontends.tensorflow.operators import lists
from tensmith.graph import Builder, Value, arrays
from tensmith.graph.control import Arm
from tensmith.graph.regions import Region


@converts("PartitionedCall", "StatefulPartitionedCall", raw=True)
def call(c: Context, *inputs: Operand, f: Function) -> list[Operand]:
    return f(c.builder, inputs)


@converts("NoOp", "PrintV2", raw=True)
def nothing(c: Context, *inputs: Operand, output_stream: str = "", end: str = "") -> list[Operand]:
    return []


@converts("StringFormat", raw=True)
def message(c: Context, *inputs: Operand, template: str, placeholder: str) -> Operand:
    return Opaque("strings")


@converts("OptionalFromValue", "OptionalNone", raw=True)
def optional(c: Context, *inputs: Operand) -> Operand:
    """A branch gives these for its gradient."""
    return Opaque("optionals")


@converts("Assert", raw=True)
def check(c: Context, condition: Operand, *details: Operand) -> list[Operand]:
    texts = [text for x in details if isinstance(x, Opaque) for text in x.texts[:1] if text]
    complaint = " ".join(["an assertion failed", *texts[:2]])
    c.require(graph.truth(c.builder, tensor(c.builder, condition)), complaint)
    return []


def as_boolean(c: Context, x: Value) -> Value:
    """A scalar is true unless it is 0, and any other tensor unless it is empty."""
    if x.ndim:
        return c.builder.literal([ir.as_expr(x.type.size) > 0], (), ir.BOOL)
    return c.cast(x, ir.BOOL)


def packed(c: Context, x: Operand, element: ir.Shape | None = None) -> Value:
    """The tensor that stands for an operand in control flow. An empty list's `element` is given."""
    if isinstance(x, TensorList):
        if x.stack is None and element is None:
            return arrays.zeros(c, (x.length,), x.dtype)
        return lists.filled(c, x, element or ())
    if isinstance(x, Opaque | Table):
        return c.builder.constant(False)
    return x.parts if isinstance(x, Complex) else tensor(c.builder, x)


def unpacked(x: graph.Operand, like: Operand) -> Operand:
    assert isinstance(x, Value)
    if isinstance(like, TensorList):
        return lists.listed(x) if like.stack else TensorList(x.dtype, x.shape[0])
    if isinstance(like, Opaque | Table):
        return Opaque(like.kind if isinstance(like, Opaque) else "a table that a branch chooses")
    return Complex(x) if isinstance(like, Complex) else x


def _choose(
    c: Context,
    inputs: Sequence[Operand],
    functions: Sequence[Function],
    build: Callable[[list[Arm]], Sequence[graph.Operand]],
) -> list[Operand]:
    # A list that one arm leaves empty takes its shape from another, so all are tried first.
    elements: dict[int, ir.Shape] = {}
    if any(isinstance(x, TensorList) and x.stack is None for x in inputs):
        for function in functions:
            with suppress(ir.TypeCheckError, te.EvaluationError):
                for at, x in enumerate(function(probe := Region(c.builder), inputs)):
                    if isinstance(x, TensorList) and x.stack:
                        elements[at] = tuple(
                            n if probe.is_known_outside(n) else 0 for n in x.stack.shape[1:]
                        )
    kinds: dict[int, Operand] = {}

    def arm(function: Function) -> Arm:
        def run(b: Builder) -> list[Value]:
            results = function(b, inputs)
            values = [packed(c.within(b), x, elements.get(at)) for at, x in enumerate(results)]
            for at, x in enumerate(results):
                kinds[at] = lists.listed(values[at]) if at in elements else x
            return values

        return run

    results = build([*map(arm, functions)])
    return [unpacked(graph.confirmed(c.builder, x), kinds[at]) for at, x in enumerate(results)]


@converts("If", "StatelessIf", raw=True)
def if_(
    c: Context, condition: Operand, *inputs: Operand, then_branch: Function, else_branch: Function
) -> list[Operand]:
    test = graph.truth(c.builder, as_boolean(c, tensor(c.builder, condition)))
    if (verdict := ir.prove(test)) is not None:
        return (then_branch if verdict else else_branch)(c.builder, inputs)
    functions = then_branch, else_branch
    return _choose(c, inputs, functions, lambda arms: graph.branch(c.builder, test, *arms))


@converts("Case", "StatelessCase", raw=True)
def case(c: Context, index: Operand, *inputs: Operand, branches: list[Function]) -> list[Operand]:
    """The last branch is also for any index that has none."""
    c.require(len(branches) > 0, "it has no branches")
    given, last = ir.as_expr(c.size(tensor(c.builder, index), "its index")), len(branches) - 1
    key = ir.as_dim(ir.select(given < 0, last, ir.minimum(given, last)))
    if isinstance(key, int):
        return branches[key](c.builder, inputs)
    return _choose(
        c, inputs, branches, lambda arms: graph.switch(c.builder, key, dict(enumerate(arms)))
    )
