"""Filters on the mel scale, which is linear in `log(1 + hertz / 700)`."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor, maths

_CORNER_HERTZ = 700


def mel_weights(
    rate: Tensor, lowest: Tensor, highest: Tensor, *, bands: Dim, length: Dim
) -> Tensor:
    """`[length // 2 + 1, bands]`: triangles over the bins of a transform of `length` points.

    As in ONNX, their corners are rounded down to bins, and the last lies a step below `highest`.
    """
    low, high = (maths.log1p(x[()].astype(ir.FLOAT64) / _CORNER_HERTZ) for x in (lowest, highest))

    def corner(i: Expr) -> Expr:
        mel = low + (high - low) * i.astype(ir.FLOAT64) / ir.cast(bands + 2, ir.FLOAT64)
        hertz = ir.select(i < 1, lowest[()].astype(ir.FLOAT64), maths.expm1(mel) * _CORNER_HERTZ)
        return te.floor(ir.cast(length + 1, ir.FLOAT64) * hertz / rate[()].astype(ir.FLOAT64))

    corners = te.compute((bands + 2,), corner, "corners")

    def weight(k: Expr, band: Expr) -> Expr:
        at, (left, peak, right) = k.astype(ir.FLOAT64), (corners[band + i] for i in range(3))
        rises = at < peak
        foot = ir.select(rises, left, right)
        slope = ir.select((at > left) & (at < right), (at - foot) / (peak - foot), 0)
        return ir.select(ir.equal(at, peak), 1, slope)

    return te.compute((length // 2 + 1, bands), weight, "mel_weights")
