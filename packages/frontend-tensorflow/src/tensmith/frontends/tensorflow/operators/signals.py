"""Fourier transforms, and the ways into and out of complex numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensmith import ir, topi
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operands import Complex, Operand, tensor
from tensmith.graph import Value, arrays, shaping, signals, slicing


def _parts(x: Operand) -> Value:
    if not isinstance(x, Complex):
        raise ir.UnsupportedError("complex numbers, other than to and from a Fourier transform")
    return x.parts


@converts("Complex")
def make_complex(c: Context, real: Value, imaginary: Value) -> Complex:
    shape = c(topi.add, real, imaginary).shape
    parts = [shaping.expand(c, x, shape) for x in (real, imaginary)]
    return Complex(slicing.stack(c, parts, -1))


def _measure(how: Callable[[Context, Value, Value], Value], c: Context, x: Operand) -> Value:
    return how(c, *slicing.unstack(c, _parts(x), -1, 2))


_MEASURES: dict[str, Callable[[Context, Value, Value], Value]] = {
    "Angle": lambda c, real, imaginary: c(topi.atan2, imaginary, real),
    "ComplexAbs": arrays.magnitude,
    "Imag": lambda c, real, imaginary: imaginary,
    "Real": lambda c, real, imaginary: real,
}
for _name, _how in _MEASURES.items():
    converts(_name, raw=True)(functools.partial(_measure, _how))


def _transform(inverse: bool, c: Context, x: Operand) -> Complex:
    parts = _parts(x)
    length = parts.shape[topi.resolve_axis(-2, parts.ndim)]
    return Complex(signals.fourier_transform(c.builder, parts, -2, length, inverse=inverse))


converts("FFT", raw=True)(functools.partial(_transform, False))
converts("IFFT", raw=True)(functools.partial(_transform, True))


@converts("RFFT")
def real_transform(c: Context, x: Value, length: Value) -> Complex:
    x, count = c.reshape(x, (*x.shape, 1)), c.size(length, "its length", 1)
    return Complex(signals.fourier_transform(c.builder, x, -2, count, onesided=True))


@converts("IRFFT", raw=True)
def inverse_real_transform(c: Context, x: Operand, length: Operand) -> Value:
    count = c.size(tensor(c.builder, length), "its length", 1)
    y = signals.fourier_transform(c.builder, _parts(x), -2, count, inverse=True, onesided=True)
    return c.reshape(y, y.shape[:-1])
