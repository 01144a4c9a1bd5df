"""Branches, loops, calls, and variables that are set once."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import graph, ir
from tensmith.frontends.tflite.converter import Callee, Context, Handle, Operand, converts
from tensmith.graph import Builder, Value
from tensmith.graph.counting import while_loop


def _tensors(operands: Sequence[Operand | graph.Operand]) -> list[Value]:
    found = [x for x in operands if isinstance(x, Value)]
    if len(found) < len(operands):
        raise ir.UnsupportedError("a branch or loop that chooses among what are not real tensors")
    return found


@converts("IF", exact=True)
def if_(
    c: Context, condition: Value, *inputs: Value | Handle, then: Callee, else_: Callee
) -> list[Value]:
    def arm(callee: Callee) -> graph.control.Arm:
        return lambda b: _tensors(callee(b, inputs))

    test = graph.truth(c.builder, condition)
    results = graph.branch(c.builder, test, arm(then), arm(else_))
    return _tensors([graph.confirmed(c.builder, x) for x in results])


@converts("WHILE", exact=True)
def while_(c: Context, *inputs: Value | Handle, cond: Callee, body: Callee) -> list[Operand]:
    """What the body only passes on is kept out of the state, so that weights stay constants."""
    before, after = body.subgraph.inputs, body.subgraph.outputs
    c.require(len(inputs) == len(before) == len(after), "its body must give what it takes")
    c.require(len(cond.subgraph.outputs) == 1, "its condition must be one tensor")
    changing = [at for at, x in enumerate(before) if x is not after[at]]

    def completed(state: Sequence[graph.Operand]) -> list[Operand]:
        now = dict(zip(changing, _tensors(state), strict=True))
        return [now.get(at, x) for at, x in enumerate(inputs)]

    def holds(b: Builder, state: Sequence[graph.Operand]) -> Value:
        return _tensors(cond(b, completed(state)))[0]

    def step(b: Builder, state: Sequence[graph.Operand]) -> list[Value]:
        results = body(b, completed(state))
        return _tensors([results[at] for at in changing])

    return completed(while_loop(c.builder, _tensors([inputs[at] for at in changing]), holds, step))


@converts("STABLEHLO_COMPOSITE", exact=True)
def composite(
    c: Context,
    *inputs: Value | Handle,
    decomposition: Callee,
    name: str = "",
    version: int = 0,
    composite_attributes: tuple[int, ...] = (),
    composite_attributes_format: int = 0,
) -> list[Operand]:
    """The subgraph says what it means. The rest is for runtimes that know it by name."""
    return decomposition(c.builder, inputs)


@converts("CALL_ONCE")
def call_once(c: Context, *, init: Callee) -> list[Operand]:
    c.variables.is_initializing = True
    try:
        return init(c.builder, [])
    finally:
        c.variables.is_initializing = False


@converts("VAR_HANDLE")
def handle(c: Context, *, container: str = "", shared_name: str = "") -> Handle:
    return Handle((container, shared_name))


@converts("ASSIGN_VARIABLE", exact=True)
def assign(c: Context, variable: Handle, x: Value) -> list[Operand]:
    if not c.variables.is_initializing or x.data is None:
        raise ir.UnsupportedError("a variable that changes as the model runs")
    c.variables.values[variable] = x
    return []


@converts("READ_VARIABLE", exact=True)
def read(c: Context, variable: Handle) -> Value:
    if variable not in c.variables.values:
        raise ir.UnsupportedError("a variable that has no value when the model starts")
    return c.variables.values[variable]
