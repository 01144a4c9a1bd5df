"""Operators on signals and their spectra."""

from __future__ import annotations

from tensmith import ir
from tensmith.frontends.onnx.converter import Context, converts
from tensmith.frontends.onnx.tensors import element_type
from tensmith.graph import Value, signals
from tensmith.topi import mel


@converts("DFT")
def dft(
    c: Context,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = (-2 if c.opset >= 20 else 1) if axis is None else axis
    chosen = c.size(axis, "its axis") if isinstance(axis, Value) else axis
    is_valid = (ir.as_expr(chosen) >= -x.ndim) & (chosen < x.ndim - 1) & ~ir.equal(chosen, -1)
    c.require(is_valid, f"{x.type} has no signal along axis {chosen}")
    given = None if dft_length is None else c.size(dft_length, "its length", 1)

    def along(c: Context, axes: tuple[int, ...]) -> Value:
        size = x.shape[axes[0]]
        default = ir.as_dim(2 * (size - 1) if inverse and onesided else size)
        length = default if given is None else given
        return signals.fourier_transform(
            c.builder, x, axes[0], length, inverse=bool(inverse), onesided=bool(onesided)
        )

    return c.with_axes(c.scalar(ir.as_expr(chosen % x.ndim), ir.INT64), x.ndim - 1, along)


@converts("STFT")
def stft(
    c: Context,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if signal.ndim == 2:  # as PyTorch exports a real one, and ONNX Runtime accepts
        signal = c.reshape(signal, (*signal.shape, 1))
    c.require(signal.ndim == 3, f"the signal must have three axes, and is {signal.type}")
    step, length = (
        c.size(frame_step, "its step", 1),
        window.type.size if window else signal.shape[1],
    )
    if frame_length is not None:
        given = c.size(frame_length, "the length of a frame", 1)
        if window is None or not isinstance(length, int):
            length = given
        c.require(ir.equal(length, given), "its window must be as long as a frame")
    return signals.short_time_transform(
        c.builder, signal, length, step, window, onesided=bool(onesided)
    )


@converts("MelWeightMatrix")
def mel_weight_matrix(
    c: Context,
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    weights = c(
        mel.mel_weights,
        *(c.reshape(x, ()) for x in (rate, lowest, highest)),
        bands=c.size(bands, "its count of bands", 0),
        length=c.size(length, "the length of its transform", 0),
    )
    return c.cast(weights, element_type(output_datatype))
