"""Branches, calls, and variables that are set once."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import graph, ir
from tensmith.frontends.tflite.converter import Callee, Context, Handle, Operand, converts
from tensmith.graph import Value


def tensors(operands: Sequence[Operand | graph.Operand]) -> list[Value]:
    found = [x for x in operands if isinstance(x, Value)]
    if len(found) < len(operands):
        raise ir.UnsupportedError("a branch or loop that chooses among what are not real tensors")
    return found


@converts("IF", exact=True)
def if_(
    c: Context, condition: Value, *inputs: Value | Handle, then: Callee, else_: Callee
) -> list[Value]:
    def arm(callee: Callee) -> graph.control.Arm:
        return lambda b: tensors(callee(b, inputs))

    test = graph.truth(c.builder, condition)
    results = graph.branch(c.builder, test, arm(then), arm(else_))
    return tensors([graph.confirmed(c.builder, x) for x in results])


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
