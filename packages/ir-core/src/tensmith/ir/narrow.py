"""Conversions to and from the narrow types, as expressions over integer bits for every target.

They agree with ml_dtypes bit for bit, except in the payload of a NaN. Floats round to the nearest,
once, and halves go to the even neighbour (in float8_e8m0fnu, upwards). What is too large becomes an
infinity if the type has one, or else NaN if it has that, or else the largest value.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from tensmith.ir.dtype import FLOAT32, FLOAT64, INT32, DType, as_dtype
from tensmith.ir.expr import Expr
from tensmith.ir.scalar import bitcast, const, equal, minimum, select

_FRACTION, _BIAS, _MAGNITUDE, _INFINITY = 23, 127, 0x7FFFFFFF, 0x7F800000
"""The layout of a float32."""


def storage(dtype: DType) -> DType:
    """The unsigned integers that hold the bits of a type."""
    return as_dtype(f"uint{8 * dtype.bytes}")


def encoding(number: float, dtype: DType) -> int:
    """The bits of a number in a type."""
    with np.errstate(all="ignore"):
        return int(np.array(number, dtype.numpy).view(storage(dtype).numpy))


class _Format(NamedTuple):
    fraction: int
    """The number of stored fraction bits."""
    least: int
    """The exponent of the least normal number."""
    largest: int
    overflow: int
    nan: int
    """The encodings of the largest finite number, and of what infinity and NaN become."""


@functools.cache
def _format(dtype: DType) -> _Format:
    codes = [encoding(x, dtype) for x in (dtype.finite_limits[1], math.inf, math.nan)]
    return _Format(dtype.info.nmant, dtype.info.minexp, *codes)


def _is_unsigned(dtype: DType) -> bool:
    return dtype.limits[0] >= 0


def widened(x: Expr) -> Expr:
    """A value of a narrow type in its wide type, which holds it exactly."""
    dtype = x.dtype
    if dtype.is_integer:
        spare = 8 - dtype.bits
        return bitcast(x, dtype.wide) << spare >> spare
    code, form, sign_bit = bitcast(x, storage(dtype)).astype(INT32), _format(dtype), dtype.bits - 1
    shift = _FRACTION - form.fraction
    if _is_unsigned(dtype):  # an exponent alone, whose least value is subnormal in float32
        power = select(equal(code, 0), 2.0**form.least, bitcast(code << shift, FLOAT32))
        return select(equal(code, form.nan), math.nan, power)
    if form.least == 1 - _BIAS:
        return bitcast(code << shift, FLOAT32)
    size = code & (1 << sign_bit) - 1
    normal = bitcast((size << shift) + (form.least - 1 + _BIAS << _FRACTION), FLOAT32)
    subnormal = size.astype(FLOAT32) * 2.0 ** (form.least - form.fraction)
    value = select(size < 1 << form.fraction, subnormal, normal)
    if form.nan > form.largest and form.nan != 1 << sign_bit:
        value = select(size > form.largest, math.nan, value)
    elif form.nan == form.overflow:  # in the place of -0
        value = select(equal(code, form.nan), math.nan, value)
    if dtype.limits[1] == math.inf:
        value = select(equal(size, form.overflow), math.inf, value)
    return bitcast(bitcast(value, INT32) | code >> sign_bit << 31, FLOAT32)


def narrowed(x: Expr, dtype: DType) -> Expr:
    """A value of any other type in a narrow one, as `ops.convert` defines."""
    if dtype.is_integer:
        if x.dtype.is_float:
            lo, hi = dtype.limits
            x = select((x > lo - 1) & (x < hi + 1), x, 0).astype(dtype.wide)
        return bitcast(x.astype(storage(dtype)) & (1 << dtype.bits) - 1, dtype)
    if x.dtype is not FLOAT32:
        return _rounded_to_odd(x).astype(dtype)
    code = _encode_power(x, _format(dtype)) if _is_unsigned(dtype) else _encode(x, dtype)
    return bitcast(code.astype(storage(dtype)), dtype)


def _encode(x: Expr, dtype: DType) -> Expr:
    bits, form, sign_bit = bitcast(x, INT32), _format(dtype), 1 << dtype.bits - 1
    size, shift = bits & _MAGNITUDE, _FRACTION - form.fraction
    # Just under half a step, and the last kept bit to break a tie. A carry raises the exponent.
    rounding = (1 << shift - 1) - 1 - (form.least - 1 + _BIAS << _FRACTION)
    code = size + rounding + (size >> shift & 1) >> shift
    if form.least > 1 - _BIAS:
        # A sum with a number whose last place is the subnormal step is rounded to that step.
        anchor = const(2.0 ** (form.least + shift), FLOAT32)
        steps = bitcast(bitcast(size, FLOAT32) + anchor, INT32) - bitcast(anchor, INT32)
        is_subnormal = size < form.least + _BIAS << _FRACTION
        code = minimum(select(is_subnormal, steps, code), form.overflow)
    code = select(size > _INFINITY, form.nan, code)
    sign = bits >> 31 & sign_bit
    if form.nan == form.overflow == sign_bit:  # there is no -0
        return select(equal(code, 0), 0, code | sign)
    return code ^ sign


def _encode_power(x: Expr, form: _Format) -> Expr:
    bits = bitcast(x, INT32)
    code = select(x < 1.5 * 2.0**form.least, 0, bits + (1 << _FRACTION - 1) >> _FRACTION)
    return select(x > 0, code, form.nan)


def _rounded_to_odd(x: Expr) -> Expr:
    """A float32 that rounds as `x` does to narrower types: its last bit says if any were lost."""
    if x.dtype.bits <= 16:
        return x.astype(FLOAT32)
    if x.dtype.is_integer and x.dtype.bits == 64:
        x = x.astype("uint64" if _is_unsigned(x.dtype) else "int64")
        is_exact = x < 2**53 if _is_unsigned(x.dtype) else (x < 2**53) & (x > -(2**53))
        x = select(is_exact | equal(x & 0xFFF, 0), x, x >> 12 << 12 | 0x800)
    exact = x.astype(FLOAT64)
    nearest = exact.astype(FLOAT32)
    size, rounded, bits = abs(exact), abs(nearest.astype(FLOAT64)), bitcast(nearest, INT32)
    odd = select(rounded > size, bits - 1, bits) | 1
    return bitcast(select(equal(rounded, size), bits, odd), FLOAT32)
