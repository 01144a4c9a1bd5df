"""While loops whose counters become sizes, for all frontends to share.

TensorFlow has no other loop than `while`, so a recurrent layer counts its steps in a tensor. As a
size, the count needs no kernel, and the slices that it takes have shapes that can be proven.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.containers import Operand
from tensmith.graph.context import Context
from tensmith.graph.control import Iteration, loop
from tensmith.graph.core import Value
from tensmith.graph.folding import elements
from tensmith.graph.regions import Region
from tensmith.graph.sizes import exact_size, truth
from tensmith.ir import Dim, Expr, ops


class _NotCountersError(Exception):
    """Its arguments are the places in the state that turned out not to count."""


def while_loop(
    b: Builder,
    state: Sequence[Operand],
    holds: Callable[[Builder, Sequence[Operand]], Value],
    step: Callable[[Builder, Sequence[Operand]], Sequence[Operand]],
    stacked: int = 0,
) -> Sequence[Operand]:
    """The state, once `step` has been applied to it for as long as the condition `holds`.

    `step` gives `stacked` more tensors. Their stacks follow the state, unless it can never run.
    """
    start = truth(b, holds(b, state))
    if ir.prove(start) is False:
        return state
    counters = {at: first for at, x in enumerate(state) if (first := _count(b, x)) is not None}
    iterations: list[ir.Symbol] = []
    trips: Dim | None = None

    def carried(whole: Sequence[Operand]) -> list[Operand]:
        return [x for at, x in enumerate(whole) if at not in counters]

    def completed(b: Builder, others: Sequence[Operand], done: Dim) -> list[Operand]:
        whole = list(others)
        for at, first in counters.items():
            whole.insert(at, b.literal([first + done], (), state[at].dtype))
        return whole

    def iterate(b: Builder, iteration: ir.Symbol, now: Sequence[Operand]) -> Iteration:
        iterations.append(iteration)
        after = step(b, completed(b, now, iteration))
        if len(after) != len(state) + stacked:
            raise ir.TypeCheckError(f"its body makes {len(after)} values of {len(state)}")
        if others := [
            at for at, n in counters.items() if _count(b, after[at]) is not n + iteration + 1
        ]:
            raise _NotCountersError(*others)
        after, emitted = after[: len(state)], after[len(state) :]
        again = truth(b, holds(b, after)) if trips is None else ir.TRUE
        return Iteration(carried(after), [x for x in emitted if isinstance(x, Value)], again)

    def count_trips() -> Dim | None:
        """How often it runs, if the condition only compares counters with sizes."""
        probe = Region(b, iteration := ir.Symbol("iteration"))
        unknown = [_unknown(probe, x) for x in carried(state) if isinstance(x, Value)]
        items = elements(holds(probe, completed(probe, unknown, iteration)))
        limit = _limit(probe, items[0], iteration) if items and len(items) == 1 else None
        if limit is None or probe.statements or not probe.is_known_outside(limit):
            return None
        return ir.as_dim(ir.maximum(limit, 0))

    while True:
        try:
            are_tensors = all(isinstance(x, Value) for x in state)
            trips = count_trips() if counters and are_tensors else None
            last, stacks = loop(
                b, carried(state), iterate, trips, start if trips is None else ir.TRUE
            )
            return [*completed(b, last, iterations[-1] if trips is None else trips), *stacks]
        except _NotCountersError as found:
            counters = {at: first for at, first in counters.items() if at not in found.args}
        except ir.TypeCheckError:
            if not counters:
                raise
            counters = {}  # the body may have failed only for being told that something counts


def product(c: Context, x: Value, weights: Value) -> Value:
    """`x @ weights`. If a loop takes `x` row by row from a tensor, one product does all rows."""
    b, row = c.builder, x.inputs[0] if x.op is topi.reshape else x
    is_dense = weights.data is not None and weights.ndim == 2 and row.shape[1:] == x.shape
    if is_dense and x.ndim and isinstance(b, Region) and row.op is topi.strided_slice:
        whole = next((y for y, local in b.captured.items() if local is row.inputs[0]), None)
        if whole and (row.attributes["axis"], row.attributes["start"]) == (0, b.iteration):
            products = c.within(b.outer)(topi.matmul, whole, weights)
            y = c(topi.strided_slice, products, **row.attributes)
            return c.reshape(y, y.shape[1:])
    return c(topi.matmul, x, weights)


def _count(b: Builder, x: Operand) -> Expr | None:
    if not isinstance(x, Value) or x.ndim or x.dtype not in (ir.INT32, ir.INT64):
        return None
    return exact_size(b, items[0]) if (items := elements(x)) else None


def _unknown(region: Region, x: Value) -> Value:
    """What `x` may have become in a later iteration, in which its sizes may differ too."""
    sizes = [ir.Symbol("size") for _ in x.shape]
    region.symbols.update(sizes)
    return region.parameter(ir.TensorType(tuple(sizes), x.dtype), x.span)


def _limit(b: Builder, condition: Expr, iteration: ir.Symbol) -> Expr | None:
    """The `n` for which a condition says `iteration < n`."""
    if ir.is_op(condition, ops.AND):
        left, right = (_limit(b, x, iteration) for x in condition.args)
        return None if left is None or right is None else ir.minimum(left, right)
    if not ir.is_op(condition, ops.LT) and not ir.is_op(condition, ops.LE):
        return None
    low, high = (exact_size(b, x) for x in condition.args)
    if low is None or high is None:
        return None
    limit = high - low + iteration + int(ir.is_op(condition, ops.LE))
    return None if iteration in limit.free else limit
