"""Complex tensors within a model, as far as Fourier transforms and rotary embeddings need them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tensmith import ir, topi
from tensmith.frontends.torch.context import Complex, Context, Ints, Operand, converts, example
from tensmith.frontends.torch.operators import arithmetic, control, shapes
from tensmith.graph import Value, shaping, signals, slicing

_F = TypeVar("_F", bound=Callable[..., Any])


def on_complex(*operators: str) -> Callable[[_F], _F]:
    """Registers a converter for nodes that take or give a complex tensor. It gives its `pairs`."""
    return converts(*(f"complex.aten::{name}" for name in operators))


def _parts(c: Context, z: Complex | Operand) -> list[Value]:
    if isinstance(z, Complex):
        return slicing.unstack(c, c.tensor(z.pairs), -1, 2)
    return [c.tensor(z), c.tensor(0)]


@on_complex("complex")
def _joined(c: Context, real: Value, imaginary: Value) -> Value:
    real = shaping.expand(c, real, imaginary.shape)
    return slicing.stack(c, [real, shaping.expand(c, imaginary, real.shape)], -1)


@on_complex("_to_copy")
def to(c: Context, z: Complex | Value) -> Value:
    if not example(c.node).is_complex():
        raise ir.UnsupportedError("a cast that drops imaginary parts")
    return _joined(c, *_parts(c, z))


@on_complex("polar")
def polar(c: Context, size: Value, angle: Value) -> Value:
    return _joined(c, *(c(topi.multiply, size, c(op, angle)) for op in (topi.cos, topi.sin)))


@on_complex("_conj", "_conj_physical")
def conjugate(c: Context, z: Complex) -> Value:
    real, imaginary = _parts(c, z)
    return _joined(c, real, c(topi.negative, imaginary))


@on_complex("mul")
def multiply(c: Context, y: Complex | Operand, z: Complex | Operand) -> Value:
    (a, b), (p, q), times = _parts(c, y), _parts(c, z), functools.partial(c, topi.multiply)
    real = c(topi.subtract, times(a, p), times(b, q))
    return _joined(c, real, c(topi.add, times(a, q), times(b, p)))


def _by_parts(
    combine: Callable[..., Value], c: Context, y: Any, z: Any, alpha: Operand = 1
) -> Value:
    pairs = zip(_parts(c, y), _parts(c, z), strict=True)
    return _joined(c, *(combine(c, a, b, alpha) for a, b in pairs))


def _along(move: Callable[..., Any], c: Context, z: Complex, axis: int, *rest: Any) -> Any:
    """An operator with one axis. A negative one must not count the axis of the parts."""
    return move(c, z.pairs, axis - (axis < 0), *rest)


def _permute(c: Context, z: Complex, axes: Ints) -> Value:
    return shapes.permute(c, z.pairs, [*(axis % len(axes) for axis in axes), len(axes)])


_CONVERTERS: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda c, x: x,
    "view_as_real alias clone detach": lambda c, z: z.pairs,
    "_assert_tensor_metadata": control.check_type,
    "abs": lambda c, z: c(arithmetic.hypot, *_parts(c, z)),
    "angle": lambda c, z: c(topi.atan2, *reversed(_parts(c, z))),
    "add": functools.partial(_by_parts, arithmetic.add),
    "sub": functools.partial(_by_parts, arithmetic.subtract),
    "view.default _unsafe_view": lambda c, z, shape: shapes.view(c, z.pairs, [*shape, 2]),
    "permute": _permute,
    "sym_size.int": functools.partial(_along, control.size),
    "slice.Tensor": functools.partial(_along, shapes.slice_),
    "select.int": functools.partial(_along, shapes.select),
    "unsqueeze": functools.partial(_along, shapes.unsqueeze),
    "squeeze.dim squeeze.dims": lambda c, z, axes: shapes.squeeze(
        c, z.pairs, [at - (at < 0) for at in ([axes] if isinstance(axes, int) else axes)]
    ),
}
for _names, _convert in _CONVERTERS.items():
    on_complex(*_names.split())(_convert)


def _transform(
    c: Context, x: Value, lengths: dict[int, ir.Dim], norm: int, inverse: bool, half: int | None
) -> Value:
    """Along some axes, in order. `half` is the one that has a real signal and half a spectrum."""
    for axis, length in lengths.items():
        x = signals.fourier_transform(
            c.builder, x, axis, length, inverse=inverse, onesided=axis == half
        )
    # PyTorch divides by the count to the power `norm / 2`, and an inverse has divided already.
    if exponent := inverse - norm / 2:
        count = c.tensor(ir.product(lengths.values()), ir.FLOAT64)
        x = c(topi.multiply, x, c.tensor(c(topi.power, count, exponent)))
    return x


@on_complex("_fft_r2c")
def real_transform(c: Context, x: Value, axes: Ints, norm: int, onesided: bool) -> Value:
    lengths, half = {at: x.shape[at] for at in reversed(axes)}, axes[-1] if onesided else None
    return _transform(c, c.reshape(x, (*x.shape, 1)), lengths, norm, False, half)


@on_complex("_fft_c2c")
def transform(c: Context, z: Complex, axes: Ints, norm: int, forward: bool) -> Value:
    lengths = {at: z.pairs.shape[at] for at in axes}
    return _transform(c, z.pairs, lengths, norm, not forward, None)


@on_complex("_fft_c2r")
def real_inverse(c: Context, z: Complex, axes: Ints, norm: int, length: ir.Dim) -> Value:
    lengths = {at: z.pairs.shape[at] for at in axes} | {axes[-1]: length}
    y = _transform(c, z.pairs, lengths, norm, True, axes[-1])
    return c.reshape(y, y.shape[:-1])
