"""Cutting boxes out of channels-last images."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr, Shape
from tensmith.te import Tensor
from tensmith.topi.gather import same_shape
from tensmith.topi.interpolation import clamped


def crop_and_resize(
    x: Tensor, boxes: Tensor, items: Tensor, *, size: Shape, nearest: bool = False, fill: float = 0
) -> Tensor:
    """`[boxes, *size, channels]`, from the batch item that `items` names for each box.

    A box is `top, left, bottom, right`, where 0 is the first pixel and 1 the last. Its corners are
    samples themselves, and a sample outside the image is `fill`.
    """
    message = f"boxes of {boxes.type} in the items {items.type} cannot be cut from {x.type}"
    ir.require(x.ndim == 4 and len(size) == 2 and items.ndim == 1, message)
    guards = same_shape(boxes.shape, (items.shape[0], 4), message)
    guards += ir.require(ir.minimum(*x.shape[1:3]) > 0, message)

    def coordinate(box: Expr, axis: int, i: Expr) -> Expr:
        start, end = boxes[box, axis], boxes[box, axis + 2]
        last, gaps = (ir.cast(n - 1, x.dtype) for n in (x.shape[1 + axis], size[axis]))
        spread = start * last + i.astype(x.dtype) * ((end - start) * last / gaps)
        return ir.select(ir.as_expr(size[axis]) > 1, spread, 0.5 * (start + end) * last)

    def element(box: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
        item, at = (
            items[box].astype(ir.INT64),
            [coordinate(box, 0, row), coordinate(box, 1, column)],
        )

        def sample(*chosen: Expr) -> Expr:
            if (axis := len(chosen)) == 2:
                pixel = (
                    clamped(p, n).astype(ir.INDEX)
                    for p, n in zip(chosen, x.shape[1:3], strict=True)
                )
                return x[(item.astype(ir.INDEX), *pixel, channel)]
            if nearest:
                return sample(*chosen, te.floor(at[axis] + 0.5))
            low, high = sample(*chosen, te.floor(at[axis])), sample(*chosen, te.ceil(at[axis]))
            return low + (high - low) * (at[axis] - te.floor(at[axis]))

        pairs = zip(at, x.shape[1:3], strict=True)
        inside = ir.all_of((p >= 0) & (p <= ir.cast(n - 1, x.dtype)) for p, n in pairs)
        exists = (item >= 0) & (item < ir.cast(x.shape[0], ir.INT64))
        return ir.check(exists, ir.select(inside, sample(), fill))

    return te.compute((items.shape[0], *size, x.shape[3]), element, "crop_and_resize", guards)
