"""Reductions over whole axes, and the normalisations that are made of them."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr, ops
from tensmith.te import Tensor
from tensmith.topi import pointwise as e
from tensmith.topi.movement import reshape
from tensmith.topi.shapes import broadcast_read, resolve_axes, resolve_axis

Axes = tuple[int, ...] | None

_EPSILON = 1e-5


def _reduction(op: ir.Op, name: str) -> e.Operator:
    def operator(x: Tensor, *, axes: Axes = None, keepdims: bool = False) -> Tensor:
        reduced = {at: te.reduce_axis(x.shape[at]) for at in resolve_axes(axes, x.ndim)}
        kept = [at for at in range(x.ndim) if keepdims or at not in reduced]

        def element(*indices: Expr) -> Expr:
            position = dict(zip(kept, indices, strict=True)) | reduced
            return te.reduce(op, x[[position[at] for at in range(x.ndim)]], [*reduced.values()])

        return te.compute([1 if at in reduced else x.shape[at] for at in kept], element, name)

    operator.__name__ = operator.__qualname__ = name
    return operator


reduce_sum = _reduction(ops.ADD, "reduce_sum")
reduce_prod = _reduction(ops.MUL, "reduce_prod")
reduce_max = _reduction(ops.MAX, "reduce_max")
reduce_min = _reduction(ops.MIN, "reduce_min")


def reduce_mean(x: Tensor, *, axes: Axes = None, keepdims: bool = False) -> Tensor:
    count = ir.product(x.shape[at] for at in resolve_axes(axes, x.ndim))
    total = reduce_sum(x, axes=axes, keepdims=keepdims)
    return te.compute(total.shape, lambda *at: total[at] / ir.cast(count, x.dtype), "reduce_mean")


def cumulative_sum(x: Tensor, *, axis: int) -> Tensor:
    return te.scan(ops.ADD, x, resolve_axis(axis, x.ndim), "cumulative_sum")


def cumulative_product(x: Tensor, *, axis: int) -> Tensor:
    return te.scan(ops.MUL, x, resolve_axis(axis, x.ndim), "cumulative_product")


def arg_extremum(
    x: Tensor, *, axis: int, largest: bool = True, last: bool = False, keepdims: bool = False
) -> Tensor:
    """Where along `axis` the first or last extreme value is. NaN counts as extreme."""
    axis = resolve_axis(axis, x.ndim)
    guards = ir.require(x.shape[axis] > 0, f"axis {axis} of {x.type} must not be empty")
    best = (reduce_max if largest else reduce_min)(x, axes=(axis,), keepdims=True)

    def candidate(*at: Expr) -> Expr:
        is_best = ir.equal(x[at], broadcast_read(best, at)) | ~ir.equal(x[at], x[at])
        return ir.select(is_best, at[axis], 0 if last else x.shape[axis])

    candidates = te.compute(x.shape, candidate, "candidates", guards)
    return (reduce_max if last else reduce_min)(candidates, axes=(axis,), keepdims=keepdims)


def _below_peak(x: Tensor, axes: Axes) -> Tensor:
    """`x` shifted so that its exponentials cannot overflow."""
    return e.subtract(x, reduce_max(x, axes=axes, keepdims=True))


def softmax(x: Tensor, *, axes: Axes = (-1,)) -> Tensor:
    weights = e.exp(_below_peak(x, axes))
    return e.multiply(weights, e.reciprocal(reduce_sum(weights, axes=axes, keepdims=True)))


def log_softmax(x: Tensor, *, axes: Axes = (-1,)) -> Tensor:
    """The peak's own term is summed apart, so that a probability close to 1 keeps its digits."""
    shifted = _below_peak(x, axes)
    lesser = e.elementwise(lambda v: ir.select(ir.equal(v, 0), 0, te.exp(v)), "lesser")(shifted)
    peaks = e.elementwise(lambda v: ir.equal(v, 0).astype(v.dtype), "peaks")(shifted)
    sums = [reduce_sum(terms, axes=axes, keepdims=True) for terms in (lesser, peaks)]
    total = e.elementwise(lambda a, b: te.log1p(a + (b - 1)), "log_total")(*sums)
    return e.subtract(shifted, total)


def log_sum_exp(x: Tensor, *, axes: Axes = None, keepdims: bool = False) -> Tensor:
    finite = e.elementwise(lambda v: ir.select(abs(v) < v.dtype.limits[1], v, 0), "peak")
    peak = finite(reduce_max(x, axes=axes, keepdims=True))
    total = e.log(reduce_sum(e.exp(e.subtract(x, peak)), axes=axes, keepdims=keepdims))
    return e.add(total, reshape(peak, shape=total.shape))


@e.elementwise
def inverse_deviation(variance: Expr, *, epsilon: float = _EPSILON) -> Expr:
    return 1 / te.sqrt(variance + epsilon)


def standardize(x: Tensor, *, axes: Axes = (-1,), epsilon: float = _EPSILON) -> Tensor:
    """`x` with zero mean and unit variance over `axes`: the core of layer and group norm."""
    centred = e.subtract(x, reduce_mean(x, axes=axes, keepdims=True))
    variance = reduce_mean(e.multiply(centred, centred), axes=axes, keepdims=True)
    return e.multiply(centred, inverse_deviation(variance, epsilon=epsilon))
