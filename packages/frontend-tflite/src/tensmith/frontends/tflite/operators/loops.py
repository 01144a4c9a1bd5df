"""WHILE. The converter passes all that a body touches as its state, and little of it has to be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensmith import graph, topi
from tensmith.frontends.tflite.converter import Callee, Context, Handle, Operand, converts
from tensmith.frontends.tflite.model import Subgraph, Tensor
from tensmith.frontends.tflite.operators.control import tensors
from tensmith.graph import Builder, Value
from tensmith.graph.counting import while_loop
from tensmith.graph.regions import Region


class _NoSinkError(Exception):
    """Its argument is the place of a list whose rows turned out not to be set in order."""


def _reads(subgraph: Subgraph) -> Counter[object]:
    return Counter([*(x for step in subgraph.operations for x in step.inputs), *subgraph.outputs])


def _sinks(cond: Subgraph, body: Subgraph) -> list[int]:
    """Where the lists are that are only written to: a row is put between two of their slices."""
    makers = {x: step for step in body.operations for x in step.outputs}
    reads, found = _reads(body) + _reads(cond), []

    def operands(x: Tensor | None, operator: str) -> tuple[Tensor | None, ...]:
        return makers[x].inputs if x in makers and makers[x].operator == operator else ()

    for at, (seen, old, new) in enumerate(zip(cond.inputs, body.inputs, body.outputs, strict=True)):
        parts = operands(new, "CONCATENATION")
        sides = [x for x in parts[::2] if operands(x, "SLICE")[:1] == (old,)]
        if len(parts) == 3 and [reads[x] for x in (seen, old, new, *sides)] == [0, 2, 1, 1, 1]:
            found.append(at)
    return found


def _row(b: Builder, old: Operand, new: Value) -> Value | None:
    """What `new` has in the row of this iteration, if it is otherwise `old`."""
    if not (isinstance(b, Region) and b.iteration is not None and isinstance(old, Value)):
        return None
    if new.op is not topi.concatenate or new.shape != old.shape or new.attributes["axis"]:
        return None
    (head, row, tail), c, at = new.inputs, graph.Context(b), b.iteration
    is_between = row.shape[0] == 1 and head is c.slice(old, 0, 0, at)
    if not is_between or tail is not c.slice(old, 0, at + 1, tail.shape[0]):
        return None
    return c.reshape(row, row.shape[1:])


def _loop(
    c: Context, inputs: Sequence[Operand], cond: Callee, body: Callee, sinks: Sequence[int]
) -> list[Operand]:
    pairs = enumerate(zip(body.subgraph.inputs, body.subgraph.outputs, strict=True))
    carried = [at for at, (old, new) in pairs if old is not new and at not in sinks]

    def completed(state: Sequence[graph.Operand]) -> list[Operand]:
        now = dict(zip(carried, tensors(state), strict=False))
        return [now.get(at, x) for at, x in enumerate(inputs)]

    def holds(b: Builder, state: Sequence[graph.Operand]) -> Value:
        return tensors(cond(b, completed(state)))[0]

    def step(b: Builder, state: Sequence[graph.Operand]) -> list[Value]:
        results = body(b, completed(state))
        following = tensors([results[at] for at in carried])
        for at in sinks:
            if not (row := _row(b, inputs[at], *tensors([results[at]]))):
                raise _NoSinkError(at)
            following.append(row)
        return following

    first = tensors([inputs[at] for at in carried])
    results = tensors(while_loop(c.builder, first, holds, step, len(sinks)))
    last = completed(results)
    for at, rows in zip(sinks, results[len(carried) :], strict=False):
        [old], count = tensors([inputs[at]]), rows.shape[0]
        rest = c.slice(old, 0, count, graph.settle(c.builder, old.shape[0] - count))
        last[at] = rows if rest.shape[0] == 0 else c(topi.concatenate, rows, rest, axis=0)
    return last


@converts("WHILE", exact=True)
def while_(c: Context, *inputs: Value | Handle, cond: Callee, body: Callee) -> list[Operand]:
    """Weights that the body only passes on stay constants, and a sink grows in linear time."""
    lists = inputs, cond.subgraph.inputs, body.subgraph.inputs, body.subgraph.outputs
    c.require(
        len({*map(len, lists)}) == 1, "its subgraphs must take its state, and its body give it"
    )
    c.require(len(cond.subgraph.outputs) == 1, "its condition must be one tensor")
    sinks = _sinks(cond.subgraph, body.subgraph)
    while True:
        try:
            return _loop(c, inputs, cond, body, sinks)
        except _NoSinkError as error:
            sinks.remove(*error.args)
