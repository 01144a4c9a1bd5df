"""What attention needs besides products and a softmax."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor
from tensmith.topi import pointwise as e
from tensmith.topi.reduction import reduce_max, reduce_sum
from tensmith.topi.shapes import broadcast_indices, broadcast_shapes, same_size


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Rotary embedding: the pairs at the start of each row turn, by one angle each.

    A pair is two neighbours if `interleaved`, and otherwise has an element in each half.
    """
    message = f"angles of {cos.type} and {sin.type} do not fit {x.type}"
    ir.require(0 < cos.ndim == sin.ndim <= x.ndim, message)
    half, agree = same_size(cos.shape[-1], sin.shape[-1], message)
    shared, fit = broadcast_shapes(cos.shape[:-1], sin.shape[:-1])
    rows, guards = broadcast_shapes(x.shape[:-1], shared)
    fits = ir.all_of(map(ir.equal, rows, x.shape)) & (2 * half <= x.shape[-1])
    guards += agree + fit + ir.require(fits, message)

    def is_first(i: Expr) -> Expr:
        return ir.equal(i % 2, 0) if interleaved else i < half

    def factor(*at: Expr) -> Expr:
        """Of an element and of its partner, laid out for the heads that share them to read."""
        *row, is_partners, i = at

        def read(angles: Tensor) -> Expr:
            own = broadcast_indices(angles.shape[:-1], row)
            if interleaved:
                return angles[(*own, i // 2)]
            return ir.select(i < half, angles[(*own, i)], angles[(*own, i - half)])

        return ir.select(is_partners < 1, read(cos), ir.select(is_first(i), -read(sin), read(sin)))

    factors, distance = (
        te.compute((*shared, 2, 2 * half), factor, "factors"),
        1 if interleaved else half,
    )

    def element(*at: Expr) -> Expr:
        *row, i = at
        partner = ir.select(is_first(i), x[(*row, i + distance)], x[(*row, i - distance)])
        own, other = (factors[(*broadcast_indices(shared, row), which, i)] for which in range(2))
        return ir.select(i < 2 * half, x[at] * own + partner * other, x[at])

    return te.compute(x.shape, element, "rotate", guards)


def extend_cache(past: Tensor, new: Tensor, starts: Tensor, *, length: Dim) -> Tensor:
    """Of `[batch, heads, time, width]`: `past` up to each item's start, `new`, and then zeros.

    The run fails if `past` is shorter than a start, or `new` ends beyond `length`.
    """
    message = f"{new.type} and {starts.type} do not fit a cache of {past.type}"
    ir.require(past.ndim == new.ndim == 4 and starts.ndim == 1, message)
    pairs = [(past.shape[at], new.shape[at]) for at in (0, 1, 3)] + [
        (starts.shape[0], new.shape[0])
    ]
    guards = [guard for pair in pairs for guard in same_size(*pair, message)[1]]
    latest = ir.cast(ir.minimum(past.shape[2], length - new.shape[2]), starts.dtype)

    def element(item: Expr, head: Expr, time: Expr, i: Expr) -> Expr:
        start = starts[item]
        since = time - start.astype(ir.INDEX)
        fresh = ir.select(since < new.shape[2], new[item, head, since, i], 0)
        chosen = ir.select(since < 0, past[item, head, time, i], fresh)
        return ir.check((start >= 0) & (start <= latest), chosen)

    return te.compute((*new.shape[:2], length, new.shape[3]), element, "extend_cache", guards)


def softmax_with_sink(x: Tensor, sink: Tensor) -> Tensor:
    """Along the last axis, as if `sink` were one more element of it."""
    peak = e.maximum(reduce_max(x, axes=(-1,), keepdims=True), sink)
    weights = e.exp(e.subtract(x, peak))
    total = e.add(reduce_sum(weights, axes=(-1,), keepdims=True), e.exp(e.subtract(sink, peak)))
    return e.multiply(weights, e.reciprocal(total))


def softmax_or_zeros(x: Tensor, *, axes: tuple[int, ...] = (-1,)) -> Tensor:
    """A softmax that gives zeros, and not NaN, for a row in which all is minus infinity."""
    floor = e.elementwise(lambda v: ir.maximum(v, v.dtype.finite_limits[0]), "peak")
    weights = e.exp(e.subtract(x, floor(reduce_max(x, axes=axes, keepdims=True))))
    share = e.elementwise(lambda total: 1 / ir.select(ir.equal(total, 0), 1, total), "share")
    return e.multiply(weights, share(reduce_sum(weights, axes=axes, keepdims=True)))
