"""Moving square blocks of pixels into channels, and back."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value

_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}
"""Where the axes of `[batch, channels, rows, block, columns, block]` go in the deep tensor."""


def _order(c: Context, x: Value, blocksize: int, mode: str) -> tuple[int, ...]:
    c.require(x.ndim == 4 and blocksize > 0, f"{x.type} has no blocks of {blocksize}")
    return _ORDERS[one_of(mode, "blocks with mode", *_ORDERS)]


@converts("DepthToSpace", exact=True)
def depth_to_space(c: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order, (batch, depth, rows, columns) = _order(c, x, blocksize, mode), x.shape
    channels, rest = depth // blocksize**2, depth % blocksize**2
    c.require(ir.equal(rest, 0), f"{depth} channels do not fill blocks of {blocksize}")
    wide = (batch, channels, rows, blocksize, columns, blocksize)
    deep = c.reshape(x, [wide[axis] for axis in order])
    y = c(topi.transpose, deep, axes=tuple(order.index(axis) for axis in range(len(wide))))
    return c.reshape(y, (batch, channels, rows * blocksize, columns * blocksize))


@converts("SpaceToDepth", exact=True)
def space_to_depth(c: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order, (batch, channels, height, width) = _order(c, x, blocksize, mode), x.shape
    divides = ir.equal(height % blocksize, 0) & ir.equal(width % blocksize, 0)
    c.require(divides, f"{x.type} cannot be cut into blocks of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    wide = c.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    y = c(topi.transpose, wide, axes=order)
    return c.reshape(y, (batch, channels * blocksize**2, rows, columns))
