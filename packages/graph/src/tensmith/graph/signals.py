"""Fourier transforms of any length. A last axis of two holds complex numbers."""

from __future__ import annotations

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.control import branch
from tensmith.graph.core import Value
from tensmith.graph.sizes import settle
from tensmith.ir import Dim
from tensmith.topi import fourier

_LONGEST_DIRECT_FRAME = 32


def _resized(b: Builder, x: Value, axis: int, length: Dim) -> Value:
    """Cut, or filled up with zeros."""
    widths = [(0, ir.as_dim(length - n) if at == axis else 0) for at, n in enumerate(x.shape)]
    return x if x.shape[axis] == length else b.apply(topi.pad, x, widths=tuple(widths))


def _divided(b: Builder, x: Value, count: Dim) -> Value:
    return b.apply(topi.divide, x, b.literal([ir.as_expr(count)], (), x.dtype))


def _fft(b: Builder, x: Value, axis: int, length: Dim, bins: Dim, inverse: bool = False) -> Value:
    roots = b.apply(fourier.roots_of_unity, order=length, dtype=x.dtype)
    return b.apply(fourier.fft, x, roots, axis=axis, bins=bins, inverse=inverse)


def _fast_length(b: Builder, least: Dim) -> Dim:
    """A length that `fft` takes, and that is not below `least`."""
    if isinstance(least, int):
        return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9))
    bits = (least - 1).astype(ir.INT64)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return settle(b, (bits + 1).astype(ir.INDEX), least=1)


def _bluestein(b: Builder, x: Value, axis: int, length: Dim, bins: Dim, inverse: bool) -> Value:
    """The transform as a convolution with a chirp. Its FFTs are in float64, to lose nothing."""
    size = _fast_length(b, 2 * length - 1)

    def times(y: Value, factors: Value) -> Value:
        shape = (factors.shape[0], *[1] * (x.ndim - 2 - axis), 2)
        return b.apply(fourier.complex_multiply, y, b.apply(topi.reshape, factors, shape=shape))

    chirp = b.apply(fourier.chirp, length=length, inverse=inverse)
    taps = b.apply(fourier.chirp, length=length, inverse=not inverse)
    taps = _divided(b, b.apply(fourier.wrapped, taps, length=size), size)
    y = times(b.apply(topi.cast, _resized(b, x, axis, length), dtype=ir.FLOAT64), chirp)
    y = times(_fft(b, y, axis, size, size), _fft(b, taps, 0, size, size))
    y = times(_fft(b, y, axis, size, bins, inverse=True), _resized(b, chirp, 0, bins))
    return b.apply(topi.cast, y, dtype=x.dtype)


def _transform(b: Builder, x: Value, axis: int, length: Dim, bins: Dim, inverse: bool) -> Value:
    if isinstance(length, int):
        method = _fft if fourier.radices(length) is not None else _bluestein
        return method(b, x, axis, length, bins, inverse)
    bits = length.astype(ir.INT64)
    [y] = branch(
        b,
        ir.equal(bits & (bits - 1), 0),
        lambda b: [_fft(b, x, axis, length, bins, inverse)],
        lambda b: [_bluestein(b, x, axis, length, bins, inverse)],
    )
    assert isinstance(y, Value)
    return y


def fourier_transform(
    b: Builder, x: Value, axis: int, length: Dim, *, inverse: bool = False, onesided: bool = False
) -> Value:
    """The DFT of `length` points along `axis`. The last axis of `x` is 1 if it is real, or else 2.

    If `onesided`, the signal is real, and the spectrum has only the bins up to `length // 2`.
    """
    axis = topi.resolve_axis(axis, x.ndim)
    ir.require(axis < x.ndim - 1, "the last axis holds the parts of numbers, not a signal")
    parts, allowed = x.shape[-1], (2 if inverse else 1,) if onesided else (1, 2)
    wanted = " or ".join(map(str, allowed))
    fits = (ir.as_expr(parts) >= allowed[0]) & (parts <= allowed[-1])
    b.require(ir.require(fits, f"the last axis of {x.type} must have the size {wanted}"))
    if not isinstance(parts, int):  # what may be real gets imaginary parts of 0
        x = _resized(b, x, x.ndim - 1, allowed[-1])
    b.require(ir.require(length > 0, "a transform must have at least one point"))
    half = ir.as_dim(length // 2 + 1)
    if not inverse:
        return _transform(b, x, axis, length, half if onesided else length, inverse)
    if onesided:
        x = b.apply(fourier.whole_spectrum, _resized(b, x, axis, half), axis=axis, length=length)
    y = _transform(b, x, axis, length, length, inverse)
    return _divided(b, _resized(b, y, x.ndim - 1, 1) if onesided else y, length)


def _direct(b: Builder, frames: Value, window: Value | None, length: int, bins: int) -> Value:
    """The spectra of short real frames, as one product in float64.

    Vocoders take the phase as `atan(imaginary / real)`. On a steady signal an FFT in float32
    cancels weak bins to exactly zero, which makes that NaN. This keeps what little they hold.
    """
    basis, outer = b.apply(fourier.real_basis, length=length, bins=bins), frames.shape[:2]
    if window is not None:
        basis = b.apply(topi.multiply, basis, b.apply(topi.cast, window, dtype=ir.FLOAT64))
    rows = b.apply(topi.reshape, frames, shape=(*outer, length))
    y = b.apply(topi.matmul, b.apply(topi.cast, rows, dtype=ir.FLOAT64), basis)
    return b.apply(topi.reshape, b.apply(topi.cast, y, dtype=frames.dtype), shape=(*outer, bins, 2))


def short_time_transform(
    b: Builder, x: Value, length: Dim, step: Dim, window: Value | None, *, onesided: bool
) -> Value:
    """From `[batch, samples, parts]`, the spectra of its frames: `[batch, frames, bins, 2]`."""
    ir.require(x.ndim == 3, f"the signal must have three axes, and is {x.type}")
    b.require(ir.require(length <= x.shape[1], f"{x.type} is shorter than a frame of {length}"))
    count = settle(b, (x.shape[1] - length) // step + 1)
    y = b.apply(fourier.frames, x, length=length, step=step, count=count)
    if window is not None:
        fits = window.ndim == 1 and ir.equal(window.shape[0], length)
        b.require(ir.require(fits, f"a window of {window.type} does not fit frames of {length}"))
        window = b.apply(topi.reshape, window, shape=(length, 1))
    if isinstance(length, int) and 0 < length <= _LONGEST_DIRECT_FRAME and x.shape[2] == 1:
        return _direct(b, y, window, length, length // 2 + 1 if onesided else length)
    y = y if window is None else b.apply(topi.multiply, y, window)
    return fourier_transform(b, y, 2, length, onesided=onesided)
