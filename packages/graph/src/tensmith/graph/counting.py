"""While loops whose counters become sizes, for all frontends to share.

TensorFlow has no other loop than `while`, so a recurrent layer counts its steps in a tensor. As a
size, the count needs no kernel, and the slices that it takes have shapes that can be proven.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith import ir
from tensmith.graph.builder import Builder
from tensmith.graph.containers import Operand
from tensmith.graph.control import Iteration, loop
from tensmith.graph.core import Value
from tensmith.graph.folding import elements
from tensmith.graph.sizes import exact_size, truth
from tensmith.ir import Expr


class _NotCountersError(Exception):
    """Its arguments are the places in the state that turned out not to count."""


def while_loop(
    b: Builder,
    state: Sequence[Operand],
    holds: Callable[[Builder, Sequence[Operand]], Value],
    step: Callable[[Builder, Sequence[Operand]], Sequence[Operand]],
) -> Sequence[Operand]:
    """The state, once `step` has been applied to it for as long as the condition `holds`."""
    start = truth(b, holds(b, state))
    if ir.prove(start) is False:
        return state
    counters = {at: first for at, x in enumerate(state) if (first := _count(b, x)) is not None}
    iterations: list[ir.Symbol] = []

    def carried(whole: Sequence[Operand]) -> list[Operand]:
        return [x for at, x in enumerate(whole) if at not in counters]

    def completed(b: Builder, others: Sequence[Operand]) -> list[Operand]:
        whole = list(others)
        for at, first in counters.items():
            whole.insert(at, b.literal([first + iterations[-1]], (), state[at].dtype))
        return whole

    def iterate(b: Builder, iteration: ir.Symbol, now: Sequence[Operand]) -> Iteration:
        iterations.append(iteration)
        after = step(b, completed(b, now))
        if len(after) != len(state):
            raise ir.TypeCheckError(f"its body makes {len(after)} values of {len(state)}")
        if others := [
            at for at, n in counters.items() if _count(b, after[at]) is not n + iteration + 1
        ]:
            raise _NotCountersError(*others)
        return Iteration(carried(after), (), truth(b, holds(b, after)))

    while True:
        try:
            return completed(b, loop(b, carried(state), iterate, None, start)[0])
        except _NotCountersError as found:
            counters = {at: first for at, first in counters.items() if at not in found.args}
        except ir.TypeCheckError:
            if not counters:
                raise
            counters = {}  # the body may have failed only for being told that something counts


def _count(b: Builder, x: Operand) -> Expr | None:
    if not isinstance(x, Value) or x.ndim or x.dtype not in (ir.INT32, ir.INT64):
        return None
    return exact_size(b, items[0]) if (items := elements(x)) else None
