"""Computing at compile time: constants with NumPy, and shape arithmetic symbolically."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from tensmith import ir, te, tir, topi
from tensmith.graph.core import Value
from tensmith.graph.definition import Definition
from tensmith.ir import INDEX, INT64, Apply, Array, Const, Expr, Var, ops

MOST_SYMBOLIC_ELEMENTS = 64
_MOST_SYMBOLIC_TERMS = 128
"""In an element. It bounds the depth of expressions, however long the chain that is folded."""
_FREE_GROWTH = 1 << 20
"""A constant may grow to this many elements by folding. Beyond it, it is made at run time."""
_MOST_FOLDED_STEPS = 1 << 32
_MOST_INTERPRETED_ELEMENTS = 256
"""Of an operator that is written as loops, which Python runs one statement at a time."""

_EXACT_ON_INDICES = (
    ops.ADD,
    ops.SUB,
    ops.MUL,
    ops.NEG,
    ops.ABS,
    ops.MIN,
    ops.MAX,
    *ops.COMPARISONS,
)


def fold_constants(definition: Definition, inputs: Sequence[Value]) -> Array | None:
    """The result, if the inputs are constants and it is not too large to keep."""
    arrays = [value.data for value in inputs if value.data is not None]
    if len(arrays) < len(inputs):
        return None
    largest = max(_FREE_GROWTH, 2 * sum(array.size for array in arrays))
    for stage in definition.stages:
        used = [x for x in tir.captured(stage.statement) if isinstance(x, Var)]
        if ir.symbols([*stage.shape, *used, *(guard.condition for guard in stage.guards)]):
            return None
        size = ir.estimate(stage.type.size)
        if stage.body is None:
            if size + sum(array.size for array in arrays) > _MOST_INTERPRETED_ELEMENTS:
                return None
            continue
        taps = [tir.extent(k) for total in ir.find(tir.Reduce, stage.body) for k in total.axes]
        if size > largest or size * ir.estimate(ir.product(taps)) > _MOST_FOLDED_STEPS:
            return None
    return te.evaluate(definition.result, dict(zip(definition.operands, arrays, strict=True)))


def elements(value: Value) -> tuple[Expr, ...] | None:
    """The elements of a small tensor as expressions over sizes, if they are known."""
    if value.op is topi.literal:
        return tuple(value.attributes["elements"])
    if value.data is not None and value.data.size <= MOST_SYMBOLIC_ELEMENTS:
        return tuple(ir.const(x, value.dtype) for x in value.data.flat)
    return None


def fold_symbolically(definition: Definition, inputs: Sequence[Value]) -> tuple[Expr, ...] | None:
    """The result's elements, if it is small and those of the inputs are known."""
    if not all(value.op is topi.literal or value.data is not None for value in inputs):
        return None
    if any(isinstance(stage, te.Scan | te.Procedure) for stage in definition.stages):
        return None
    known: dict[tir.Buffer, Sequence[Expr] | None]
    known = dict(zip(definition.operands, map(elements, inputs), strict=True))
    for stage in definition.stages:
        assert stage.body is not None
        taps = [k for total in ir.find(tir.Reduce, stage.body) for k in total.axes]
        steps = ir.product(
            tir.extent(axis) for axis in (*stage.axes, *taps) if tir.extent(axis) != 0
        )
        if None in known.values() or not isinstance(steps, int) or steps > MOST_SYMBOLIC_ELEMENTS:
            return None
        results = [_resolve(ir.substitute(stage.body, at), known) for at in _points(stage.axes)]
        if any(tir.buffers(x) or tir.without_checks(x)[0] is not x for x in results):
            return None
        if any(len(ir.walk(x)) > _MOST_SYMBOLIC_TERMS for x in results):
            return None
        known[stage] = results
    return None if (result := known[definition.result]) is None else tuple(result)


def _points(axes: Sequence[Var]) -> Iterator[dict[Var, int]]:
    for point in itertools.product(*[range(ir.estimate(tir.extent(axis))) for axis in axes]):
        yield dict(zip(axes, point, strict=True))


def _resolve(expr: Expr, known: Mapping[tir.Buffer, Sequence[Expr] | None]) -> Expr:
    def rule(node: Expr) -> Expr:
        if isinstance(node, tir.Load) and isinstance(at := node.position, Const):
            items = known[node.buffer] or ()
            return items[at.value] if 0 <= at.value < len(items) else node
        if isinstance(node, tir.Reduce):
            terms = [_resolve(ir.substitute(node.term, at), known) for at in _points(node.axes)]
            return functools.reduce(
                lambda a, b: _as_index(ir.apply(node.op, a, b)), terms, node.init
            )
        return _as_index(node)

    return ir.rewrite(expr, rule)


def _as_index(node: Expr) -> Expr:
    """Redoes int64 arithmetic on sizes in the index algebra, where it can be simplified."""
    if not isinstance(node, Apply) or node.args[-1].dtype is not INT64:
        return node
    args = [ir.cast(arg, INDEX) for arg in node.args if arg.dtype is INT64]
    if any(ir.is_op(arg, ops.CAST) for arg in args):
        return node
    if node.op is ops.SELECT:
        return ir.select(node.args[0], *args).astype(INT64)
    if node.op in _EXACT_ON_INDICES:
        return ir.apply(node.op, *args).astype(node.dtype)
    if node.op in (ops.DIV, ops.REM, ops.MOD) and args[0].lo >= 0 and args[1].lo >= 0:
        return (args[0] // args[1] if node.op is ops.DIV else args[0] % args[1]).astype(INT64)
    return node
