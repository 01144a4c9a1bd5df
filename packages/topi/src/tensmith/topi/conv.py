"""Convolution over channels-last tensors."""

from __future__ import annotations

from tensmith import ir, te
from tensmith.ir import Expr, Guard, Shape
from tensmith.te import Tensor
from tensmith.topi.shapes import same_size
from tensmith.topi.window import Window


def convolution_shape(
    x: Tensor, weights: Tensor, window: Window, groups: int
) -> tuple[Shape, list[Guard]]:
    counts, guards = window.output_shape(x)
    message = f"weights of {weights.type} in {groups} groups do not fit {x.shape[-1]} channels"
    ir.require(groups > 0 and weights.ndim == x.ndim and weights.shape[2:] == window.size, message)
    guards += ir.require(ir.equal(weights.shape[0] % groups, 0), message)
    guards += same_size(weights.shape[1] * groups, x.shape[-1], message)[1]
    return (x.shape[0], *counts, weights.shape[0]), guards


def convolution(x: Tensor, weights: Tensor, *, window: Window, groups: int = 1) -> Tensor:
    """Cross-correlation with `weights[outputs, inputs per group, *window.size]`."""
    shape, guards = convolution_shape(x, weights, window, groups)
    padded, taps = window.padded(x, 0), window.taps()
    outputs, inputs = weights.shape[0] // groups, weights.shape[1]
    c = te.reduce_axis(inputs, "c")

    def element(n: Expr, *at: Expr) -> Expr:
        *pixel, o = at
        sample = padded[(n, *window.positions(pixel, taps), o // outputs * inputs + c)]
        return te.sum(sample * weights[(o, c, *taps)], [*taps, c])

    return te.compute(shape, element, "convolution", guards)
