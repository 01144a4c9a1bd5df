"""Sliding windows over channels-last tensors, `[batch, *spatial, channels]`, of any rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import ir, te
from tensmith.ir import Dim, Expr, Guard, Shape, Var
from tensmith.te import Tensor
from tensmith.topi.movement import Padding, pad


@dataclass(frozen=True, slots=True)
class Window:
    """A window's extent and motion along each spatial axis.

    With `ceil`, a last window that overhangs the padding counts too, if it starts before the
    input's end.
    """

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding
    ceil: bool = False

    def __post_init__(self) -> None:
        rank = len(self.size)
        if not len(self.strides) == len(self.dilations) == len(self.padding) == rank:
            raise ir.TypeCheckError(
                f"a window of {rank} axes needs {rank} strides, dilations and pads"
            )
        if min((*self.size, *self.strides, *self.dilations), default=1) < 1:
            raise ir.TypeCheckError("a window's size, strides and dilations must be positive")

    @property
    def spans(self) -> list[int]:
        """How many input elements lie between a window's first tap and its last, inclusive."""
        return [(k - 1) * d + 1 for k, d in zip(self.size, self.dilations, strict=True)]

    def output_shape(self, x: Tensor) -> tuple[Shape, list[Guard]]:
        """The number of windows along each spatial axis of `x`."""
        if x.ndim != len(self.size) + 2:
            raise ir.TypeCheckError(f"a window of {len(self.size)} axes does not fit {x.type}")
        counts: list[Dim] = []
        guards: list[Guard] = []
        axes = zip(x.shape[1:-1], self.spans, self.strides, self.padding, strict=True)
        for size, span, stride, (before, after) in axes:
            room = before + size + after - span
            if self.ceil:
                room = ir.minimum(room + stride - 1, before + size - 1)
            guards += ir.require(
                room >= 0, f"a window of {span} does not fit a padded axis of {size}"
            )
            counts.append(room // stride + 1)
        return ir.as_shape(counts), guards

    def padded(self, x: Tensor, value: float) -> Tensor:
        """`x`, extended by `value` as far as the windows reach."""
        widths = []
        axes = zip(
            x.shape[1:-1],
            self.output_shape(x)[0],
            self.spans,
            self.strides,
            self.padding,
            strict=True,
        )
        for size, count, span, stride, (before, after) in axes:
            needed = ir.maximum((count - 1) * stride + span - before - size, 0)
            widths.append((before, ir.as_dim(needed) if self.ceil else after))
        if all(width == (0, 0) for width in widths):
            return x
        return pad(x, widths=((0, 0), *widths, (0, 0)), value=value)

    def taps(self) -> list[Var]:
        return [te.reduce_axis(size, f"r{at}") for at, size in enumerate(self.size)]

    def positions(self, outputs: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
        """Where a tap of a window lies in the padded input."""
        axes = zip(outputs, self.strides, taps, self.dilations, strict=True)
        return [i * stride + tap * dilation for i, stride, tap, dilation in axes]
