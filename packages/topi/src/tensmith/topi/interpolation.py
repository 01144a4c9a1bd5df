"""The tables that say how to resize one axis: which elements to read, and how to weigh them.

They are operators, so they fold into constants when sizes are known, and are computed on each run
when they are not.
"""

from __future__ import annotations

from collections.abc import Callable

from tensmith import ir, te
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor

MAPPINGS = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)
ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "ceil": te.ceil,
    "floor": te.floor,
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
}


def real_type(dtype: ir.DType) -> ir.DType:
    """The type in which elements of `dtype` are interpolated."""
    return dtype if dtype.is_float else ir.FLOAT32 if dtype.bytes <= 2 else ir.FLOAT64


def coordinates(scale: Tensor, *region: Tensor, old: Dim, new: Dim, mapping: str) -> Tensor:
    """Where each of `new` elements lies among `old`. A crop has a start and an end, from 0 to 1.

    Models were trained with these rounded in float32, so the order of the operations matters.
    """
    length, count = ir.cast(old, scale.dtype), ir.cast(new, scale.dtype)

    def element(i: Expr) -> Expr:
        at, several = i.astype(scale.dtype), ir.as_expr(new) > 1
        centre = (at + 0.5) / scale[()]
        match mapping:
            case "asymmetric":
                return at / scale[()]
            case "half_pixel":
                return centre - 0.5
            case "tf_half_pixel_for_nn":
                return centre
            case "pytorch_half_pixel":
                return ir.select(several, centre - 0.5, 0)
            case "half_pixel_symmetric":
                return length / 2 * (1 - count / (scale[()] * length)) + centre - 0.5
            case "align_corners":
                return ir.select(several, at * (length - 1) / (count - 1), 0)
        start, end = (x[()] for x in region)
        spread = start * (length - 1) + at * (end - start) * (length - 1) / (count - 1)
        return ir.select(several, spread, 0.5 * (start + end) * (length - 1))

    return te.compute((new,), element, "coordinates")


def clamped(position: Expr, size: Dim) -> Expr:
    """The index of a whole float, moved into an axis that is not empty. NaN becomes 0."""
    return ir.clamp(position.astype(ir.INT64), 0, ir.cast(size - 1, ir.INT64))


def nearest_sources(where: Tensor, *, old: Dim, rounding: str) -> Tensor:
    """`[1, new]`: the element that each coordinate rounds to.

    Besides `ROUNDINGS` there is "simple", which goes up if the axis shrinks and otherwise down.
    """

    def rounded(at: Expr) -> Expr:
        if rounding == "simple":
            return ir.select(where.shape[0] < old, te.ceil(at), te.floor(at))
        return ROUNDINGS[rounding](at)

    return te.compute((1, *where.shape), lambda _, i: clamped(rounded(where[i]), old), "sources")


def _tap(where: Expr, tap: Expr, reach: Dim) -> Expr:
    return te.floor(where) + (tap + 1 - reach).astype(where.dtype)


def filter_sources(where: Tensor, *, old: Dim, reach: Dim) -> Tensor:
    """`[2 * reach, new]`: the elements on either side of each coordinate. Edges repeat."""
    return te.compute(
        (2 * reach, *where.shape), lambda t, i: clamped(_tap(where[i], t, reach), old), "sources"
    )


def cubic(distance: Expr, a: float) -> Expr:
    """Keys' kernel, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return ir.select(distance <= 1, near, ir.select(distance >= 2, 0, far))


def filter_weights(
    where: Tensor,
    *narrowing: Tensor,
    old: Dim,
    reach: Dim,
    slope: float | None,
    exclude_outside: bool,
) -> Tensor:
    """The weights of `filter_sources`: linear, or cubic with the given slope.

    To antialias, give the factor that distances are narrowed by.
    """

    def weight(t: Expr, i: Expr) -> Expr:
        last = ir.cast(old - 1, where.dtype)
        copies_edges = slope is None and not narrowing  # exactly, and not as a sum of two shares
        at = ir.clamp(where[i], 0, last) if copies_edges else where[i]
        source = _tap(at, t, reach)
        distance = abs(at - source) * (narrowing[0][()] if narrowing else 1)
        value = ir.maximum(1 - distance, 0) if slope is None else cubic(distance, slope)
        return ir.select((source >= 0) & (source <= last), value, 0) if exclude_outside else value

    raw = te.compute((2 * reach, *where.shape), weight, "weights")
    if not narrowing and not exclude_outside:
        return raw
    k = te.reduce_axis(2 * reach)
    total = te.compute(where.shape, lambda i: te.sum(raw[k, i], k), "total")
    return te.compute(raw.shape, lambda t, i: raw[t, i] / total[i], "weights")


def _area_taps(old: Dim, new: Dim) -> ir.Shape:
    return ir.as_shape([ir.ceildiv(old, new) + 1, new])


def area_sources(*, old: Dim, new: Dim) -> Tensor:
    """The elements that each new one may overlap, when both kinds are spread over one length."""

    def source(t: Expr, i: Expr) -> Expr:
        return ir.minimum(i * old // new + t, old - 1).astype(ir.INT64)

    return te.compute(_area_taps(old, new), source, "sources")


def area_weights(*, old: Dim, new: Dim) -> Tensor:
    """The share of each new element that each of `area_sources` covers."""

    def weight(t: Expr, i: Expr) -> Expr:
        start = (i * old // new + t) * new  # in steps of which an old element has `new`
        overlap = ir.minimum(start + new, (i + 1) * old) - ir.maximum(start, i * old)
        return ir.maximum(overlap, 0).astype(ir.FLOAT32) / ir.cast(old, ir.FLOAT32)

    return te.compute(_area_taps(old, new), weight, "weights")


def covered(where: Tensor, *, old: Dim) -> Tensor:
    """Whether each coordinate lies between the first element and the last."""
    last = ir.cast(old - 1, where.dtype)
    return te.compute(where.shape, lambda i: (where[i] >= 0) & (where[i] <= last), "covered")
