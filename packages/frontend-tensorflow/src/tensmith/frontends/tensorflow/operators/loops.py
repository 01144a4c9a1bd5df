"""While. TensorFlow passes all that a body touches as its state, and little of it has to be."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import graph, ir
from tensmith.frontends.tensorflow.converter import Context, Function, converts
from tensmith.frontends.tensorflow.operands import (
    NoSinkError,
    Operand,
    Sink,
    TensorList,
    tensor,
)
from tensmith.frontends.tensorflow.operators import lists
from tensmith.frontends.tensorflow.operators.control import as_boolean, packed, unpacked
from tensmith.graph import Builder, Value
from tensmith.graph.counting import while_loop
from tensmith.graph.regions import Region


class _ShapedError(Exception):
    """The body has shown the shape of an empty list's elements, so the state has changed."""


class _Loop:
    """One attempt at a loop. The places in its state are fixed, carried, or sinks.

    Setting an element copies a list, but what a loop puts in a sink is appended, in linear time.
    """

    def __init__(self, c: Context, state: list[Operand], cond: Function, body: Function) -> None:
        self.c, self.state, self.cond, self.body = c, state, cond, body
        self.changed = [at for at in range(len(state)) if not body.body.hands_on(at)]
        self.sinks = [at for at in self.changed if isinstance(state[at], TensorList)]
        self.writes: list[Sink] = []

    @property
    def carried(self) -> list[int]:
        return [at for at in self.changed if at not in self.sinks]

    def _whole(self, b: Builder, values: Sequence[graph.Operand]) -> list[Operand]:
        whole = list(self.state)
        for at, x in enumerate(self.state):
            if isinstance(x, TensorList) and at in self.sinks:
                whole[at] = Sink(self, at, b, x)
        for at, value in zip(self.carried, values, strict=True):
            whole[at] = unpacked(value, self.state[at])
        return whole

    def _holds(self, b: Builder, values: Sequence[graph.Operand]) -> Value:
        results = self.cond(b, self._whole(b, values))
        ir.require(len(results) == 1, "its condition must be one tensor")
        return as_boolean(self.c.within(b), tensor(b, results[0]))

    def _step(self, b: Builder, values: Sequence[graph.Operand]) -> list[Value]:
        assert isinstance(b, Region)
        before = self._whole(b, values)
        after, self.writes = self.body(b, before), []
        for at in self.sinks:
            x = after[at]
            if not (isinstance(x, Sink) and (x.loop, x.place) == (self, at) and x.item):
                raise NoSinkError(before[at])
            self.writes.append(x)
        for at in self.carried:
            old, new = self.state[at], after[at]
            if (
                isinstance(old, TensorList)
                and not old.stack
                and isinstance(new, TensorList)
                and new.stack
            ):
                if not all(map(b.is_known_outside, element := new.stack.shape[1:])):
                    raise ir.UnsupportedError("a list whose elements change their shape in a loop")
                self.state[at] = lists.listed(lists.filled(self.c, old, element))
                raise _ShapedError
        following = [packed(self.c.within(b), after[at]) for at in self.carried]
        return [*following, *(x.item for x in self.writes if x.item)]

    def build(self) -> list[Operand]:
        c, count = self.c, len(self.carried)
        first = [packed(c, self.state[at]) for at in self.carried]
        results = while_loop(c.builder, first, self._holds, self._step, len(self.sinks))
        last = list(self.state)
        for at, x in zip(self.carried, results, strict=False):
            last[at] = unpacked(x, self.state[at])
        for sink, rows in zip(self.writes, results[count:], strict=False):
            assert isinstance(rows, Value)
            last[sink.place] = lists.overwritten(c, sink.before, sink.first, rows, sink.grows)
        return last


@converts("While", "StatelessWhile", raw=True)
def while_(c: Context, *state: Operand, cond: Function, body: Function) -> list[Operand]:
    fits = len(state) == len(body.body.parameters) == len(body.body.results)
    c.require(fits, f"its body does not take and give {len(state)} values")
    loop = _Loop(c, list(state), cond, body)
    while True:
        try:
            return loop.build()
        except _ShapedError:
            continue
        except NoSinkError as error:
            [sink] = error.args
            if sink.loop is not loop:
                raise
            loop.sinks.remove(sink.place)
