"""The Fourier transform, and the ways from its complex numbers back to real ones."""

from __future__ import annotations

from tensmith.frontends.tflite.converter import Complex, Context, converts
from tensmith.graph import Value, arrays, slicing
from tensmith.graph.signals import fourier_transform


@converts("RFFT2D")
def real_fft(c: Context, x: Value, lengths: Value) -> Complex:
    """The converter writes a transform along one axis as that of images with one row."""
    sizes = c.sizes(lengths, "a transform's length", 1)
    c.require(len(sizes) == 2 <= x.ndim, f"it needs two lengths, and two axes in {x.type}")
    y = fourier_transform(c.builder, c.reshape(x, (*x.shape, 1)), -2, sizes[1], onesided=True)
    if (sizes[0], x.shape[-2]) != (1, 1):
        y = fourier_transform(c.builder, y, -3, sizes[0])
    return Complex(*slicing.unstack(c, y, -1, 2))


@converts("REAL")
def real(c: Context, z: Complex) -> Value:
    return z.real


@converts("IMAG")
def imaginary(c: Context, z: Complex) -> Value:
    return z.imaginary


@converts("COMPLEX_ABS")
def magnitude(c: Context, z: Complex) -> Value:
    return arrays.magnitude(c, z.real, z.imaginary)
