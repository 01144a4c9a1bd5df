"""Sizes that come from data, and broadcasting between sizes that are not known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import LARGEST_SIZE, Measure, Value, postorder
from tensmith.graph.definition import Kind, kind_of
from tensmith.graph.folding import MOST_SYMBOLIC_ELEMENTS, elements
from tensmith.ir import Dim, Expr, Shape, Symbol, ops
from tensmith.topi.movement import stretch
from tensmith.topi.shapes import same_size

_LARGEST_EXACT = {ir.INT32: 2**31 - 1, ir.FLOAT32: 2**24, ir.INT64: None, ir.FLOAT64: None}
_MOST_MEASURED = 1 << 14
_LONGEST_SIZE = 512
"""In terms, written out. A slice or a split can double that, so a chain of them must be cut."""
_MOST_SAMPLED_SYMBOLS = 3
_MOST_SAMPLED_OFFSETS = 6
_SAMPLES = np.array([1, 2, 3, 4, 5, 7, *(n << k for k in range(2, 13) for n in (2, 3))])


def measure(b: Builder, x: Value, role: str = "a size", least: float = -math.inf) -> Shape:
    """The elements of an integer tensor, as sizes. Those that depend on data get new symbols.

    The run fails if one is below `least`, so give the best bound: it makes for simpler shapes.
    """
    if x.data is not None:
        found: Sequence[Dim] = [int(number) for number in x.data.flat]
    else:
        items = [(item, exact_size(b, item)) for item in _read(b, x, role, least)]
        found = [
            settle(b, item.astype(ir.INDEX), role, least) if size is None else size
            for item, size in items
        ]
    for size in found if least > -math.inf else ():
        b.require(ir.require(size >= int(least), _complaint(role, least)))
    return ir.as_shape(found)


def exact_size(b: Builder, number: Expr) -> Expr | None:
    """`number` as an index, if it is made of sizes by arithmetic that only overflow can spoil.

    Exporters pass sizes through int32 and float32. Guards see to it that they fit.
    """
    if number.dtype is ir.INDEX or isinstance(number, ir.Const):
        is_whole = not isinstance(number, ir.Const) or float(number.value).is_integer()
        return number.astype(ir.INDEX) if is_whole else None
    if not isinstance(number, ir.Apply) or number.dtype not in _LARGEST_EXACT:
        return None
    operands = number.args[1:] if number.op is ops.SELECT else number.args
    args = [size for arg in operands if (size := exact_size(b, arg)) is not None]
    if len(args) < len(operands):
        return None
    if number.op in (ops.CAST, ops.FLOOR, ops.CEIL, ops.ROUND):
        [size] = args
    elif number.op is ops.SELECT:
        size = ir.select(number.args[0], *args)
    elif number.op in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.MIN, ops.MAX):
        size = ir.apply(number.op, *args)
    elif number.op is ops.DIV and number.dtype.is_integer and args[0].lo >= 0 < args[1].lo:
        size = args[0] // args[1]
    elif number.op in (ops.FLOORDIV, ops.MOD) and number.dtype.is_integer and args[1].lo > 0:
        size = args[0] // args[1] if number.op is ops.FLOORDIV else args[0] % args[1]
    else:
        return None
    if (limit := _LARGEST_EXACT[number.dtype]) is not None:
        b.require(ir.require(abs(size) <= limit, f"the size {size} must fit in {number.dtype}"))
    return size


def settle(b: Builder, size: Dim, role: str = "a size", least: float = 0) -> Dim:
    """`size`, or a symbol for it if it is long or has casts or signed data: those defeat proofs."""
    size = ir.as_dim(size)
    if isinstance(size, int) or (isinstance(size, Symbol) and size.lo >= least):
        return size
    lengths: dict[Expr, int] = {}
    for x in ir.walk(size):
        lengths[x] = 1 + sum(lengths[arg] for arg in x.args)
    is_plain = all(
        x.lo >= 0 if isinstance(x, Symbol) else x.dtype in (ir.INDEX, ir.BOOL) for x in lengths
    )
    return size if is_plain and lengths[size] <= _LONGEST_SIZE else _named(b, size, role, least)


def _named(b: Builder, size: Expr, role: str = "a size", least: float = 0) -> Dim:
    if (key := (_named, size, least)) not in b.answers:
        b.answers[key] = symbol = Symbol(_stem(b), least=least)
        complaint = _complaint(role, least)
        b.perform(Measure(span=b.span, symbols=(symbol,), values=(size,), complaint=complaint))
    return ir.as_dim(b.answers[key])


def _stem(b: Builder) -> str:
    return f"{b.span.name.rpartition('/')[2]}.size"


def _complaint(role: str, least: float) -> str:
    return f"{role} must not be {f'below {least}' if least else 'negative'}"


def _read(b: Builder, x: Value, role: str, least: float) -> Sequence[Expr]:
    """Looks through reshapes and joins, so that what is known of some elements stays known."""

    def is_small(value: Value) -> bool:
        return isinstance(value.type.size, int) and value.type.size <= MOST_SYMBOLIC_ELEMENTS

    def rearranges(value: Value) -> bool:
        moves = value.inputs and (value.op is topi.concatenate or kind_of(value) <= Kind.VIEW)
        return bool(moves) and all(map(is_small, (value, *value.inputs)))

    if not rearranges(x):
        return _measure_whole(b, x, role, least)
    values, whole = postorder([x], rearranges), {x}
    for value in filter(rearranges, reversed(values)):
        # A slice may leave out just those elements that are below the bound.
        keeps_all = value.op is topi.concatenate or kind_of(value) is Kind.RESHAPE
        whole.update(value.inputs if keeps_all and value in whole else ())
    known: dict[Value, Value] = {}
    for value in values:
        if value.op is not None and rearranges(value):
            known[value] = b.apply(value.op, *[known[y] for y in value.inputs], **value.attributes)
        else:
            bound = least if value in whole else -math.inf
            known[value] = b.literal(_measure_whole(b, value, role, bound), value.shape, ir.INT64)
    return _measure_whole(b, known[x], role, least)


def _measure_whole(b: Builder, x: Value, role: str, least: float) -> Sequence[Expr]:
    if (items := elements(x)) is not None:
        return items
    if (key := (measure, x)) not in b.answers:
        if not isinstance(count := x.type.size, int) or count > _MOST_MEASURED:
            raise ir.UnsupportedError(
                f"{role} whose length is not fixed, or is over {_MOST_MEASURED}"
            )
        b.answers[key] = symbols = tuple(Symbol(_stem(b), least=least) for _ in range(count))
        wide = x if x.dtype is ir.INT64 else b.apply(topi.cast, x, dtype=ir.INT64)
        complaint = _complaint(role, least)
        if symbols:
            b.perform(Measure(span=b.span, inputs=(wide,), symbols=symbols, complaint=complaint))
    return list(b.answers[key])


def truth(b: Builder, x: Value) -> Expr:
    """The one element of a boolean tensor, as a condition on sizes."""
    b.require(ir.require(ir.equal(x.type.size, 1), f"a condition cannot be {x.type}"))
    [item] = _measure_whole(b, b.apply(topi.reshape, x, shape=()), "a condition", 0)
    return item if item.dtype is ir.BOOL else item > 0


def broadcast(b: Builder, values: Sequence[Value], *also: Shape, kept: int = 0) -> list[Value]:
    """`values`, stretched along each axis where a size that is not known may have to broadcast.

    They meet each other and the shapes `also`, but for their last `kept` axes. Operators stretch
    what is known to be 1 by themselves, and otherwise demand that sizes agree.
    """
    shapes = [*(x.shape for x in values), *also]
    axes = itertools.zip_longest(*[shape[::-1][kept:] for shape in shapes], fillvalue=1)
    wanted: list[Dim] = []
    for first, *others in axes:
        for other in others:
            first = _meet(b, first, other)
        wanted.append(first)
    return [stretched(b, x, [*reversed(wanted), *x.shape[x.ndim - kept :]]) for x in values]


def stretched(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """`x`, with each size that is not known, and may be 1, made that of `shape`."""
    pairs = itertools.zip_longest(x.shape[::-1], shape[::-1][: x.ndim], fillvalue=1)
    sizes = [new if new != 1 != old and _may_stretch(b, old, new) else old for old, new in pairs]
    return x if (*reversed(sizes),) == x.shape else b.apply(stretch, x, shape=(*reversed(sizes),))


def _meet(b: Builder, p: Dim, q: Dim) -> Dim:
    if p in (1, q) or q == 1:
        return p if q == 1 else q
    match _may_stretch(b, p, q), _may_stretch(b, q, p):
        case True, True:
            size = ir.select(ir.equal(p, 1), q, p)
            # It holds `p` twice, so a chain of them would double in length at each link.
            is_nested = sum(ir.is_op(x, ops.SELECT) for x in ir.walk(size)) > 1
            return _named(b, size) if is_nested else ir.as_dim(size)
        case False, False if ir.prove(ir.equal(p, q)) is not False:
            return same_size(p, q, "")[0]
        case stretches, _:
            return q if stretches else p


def _may_stretch(b: Builder, size: Dim, other: Dim) -> bool:
    """Whether a run that passes the guards so far can have 1 as `size`, and not as `other`.

    Most such pairs are one size that was computed in two ways, which is hard to prove and easy to
    try. If the samples miss a case, then a guard refuses it: the result is never wrong.
    """
    if size == other or ir.prove(case := ir.equal(size, 1) & ~ir.equal(other, 1)) is False:
        return False
    if (key := (_may_stretch, case)) not in b.answers:
        symbols = ir.symbols([size, other])
        tests = [case, *(test for test in b.guards if test.free <= case.free)]
        b.answers[key] = len(symbols) > _MOST_SAMPLED_SYMBOLS or _all_hold_somewhere(tests, symbols)
    return bool(b.answers[key])


def _all_hold_somewhere(tests: Sequence[Expr], symbols: Sequence[Symbol]) -> bool:
    # A size such as `n - 37` is 1 only next to its constant term.
    offsets = sorted({min(abs(x.offset), LARGEST_SIZE) for x in ir.find(ir.Sum, tests[0])})
    near = [n + step for n in offsets[:_MOST_SAMPLED_OFFSETS] for step in (-1, 0, 1) if n > 1]
    sizes = np.union1d(_SAMPLES, np.array(near, np.int64))
    choices = [sizes if x.lo >= 0 else np.r_[-sizes, 0, sizes] for x in symbols]
    points = [axis.ravel() for axis in np.meshgrid(*choices)]
    for test in tests:
        holds = te.evaluate_expression(test, dict(zip(symbols, points, strict=True)))
        if not holds.any():
            return False
        points = [axis[holds] for axis in points]
    return True
