"""The elementary functions as branch-free expressions, which vectorise on every target.

Each keeps NaN, the infinities and the sign of zero. With or without fused multiply-adds, their
relative errors stay below these bounds, wherever a float32 result is at least 2e-38 in size:

             exp     expm1   log     sin, cos  atan    tanh    erf     pow     rem
    float32  1.2e-7  2e-7    2.5e-7  2e-7      2.5e-7  4e-7    3e-7    6e-8    0
    float64  3e-16   4e-16   5e-16   5e-16             6e-16                   0

float32 exp gives 0 where it would be under 1.6e-38. Coefficients that are written out are minimax
fits of the relative error over the ranges named beside them. The C library computes the blanks in
the table, and the rare arguments that an approximation does not cover.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from tensmith.ir import ops
from tensmith.ir.dtype import FLOAT32, FLOAT64, INT32, DType, as_dtype
from tensmith.ir.expr import Apply, Expr, Operand
from tensmith.ir.index import TRUE
from tensmith.ir.scalar import apply, as_expr, bitcast, clamp, const, equal, minimum, select

_LN2 = Fraction(0xB17217F7D1CF79ABC9E3B398, 2**96)
_HALF_PI = Fraction(0x1921FB54442D18469898CC51701B839A252049C1114CF98E804177D4C76, 2**232)


class Approximation(NamedTuple):
    value: Expr
    covers: Expr = TRUE
    """Where this is false, `value` means nothing."""


def copysign(size: Operand, sign: Expr) -> Expr:
    """The absolute value of `size`, with the sign bit of `sign`."""
    if (dtype := sign.dtype).is_narrow:
        return copysign(as_expr(size, dtype).astype(dtype.wide), sign.astype(dtype.wide)).astype(
            dtype
        )
    sign_bit = _bits(sign) & -(1 << dtype.bits - 1)
    return bitcast(_bits(abs(as_expr(size, dtype))) | sign_bit, dtype)


def _bits(x: Expr) -> Expr:
    return bitcast(x, as_dtype(f"int{x.dtype.bits}"))


def _precision(dtype: DType) -> int:
    """The number of stored fraction bits."""
    return int(dtype.info.nmant)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule; the constant term comes first."""
    total = as_expr(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _parts(number: Fraction, bits: int, count: int) -> list[float]:
    """Positive terms that sum to `number`. Each but the last holds its next `bits` binary places.

    Their products with a small integer are exact, so subtracting those one by one loses nothing.
    """
    parts = []
    for places in range(bits, bits * count, bits):
        parts.append(math.floor(number * 2**places) / 2**places)
        number -= Fraction(parts[-1])
    return [*parts, float(number)]


def _reduce(x: Expr, period: Sequence[float], offset: int = 0) -> tuple[Expr, Expr]:
    """For `x = n sum(period) + r`, an integer with `n + offset` in its low bits, and `r`."""
    shift = 1.5 * 2 ** _precision(x.dtype) + offset  # adding this rounds to an integer
    biased = x * (1 / sum(period)) + shift
    n = biased - shift
    for part in period:
        x = n * -part + x
    return _bits(biased), x


def _ln2(dtype: DType) -> list[float]:
    return _parts(_LN2, 15 if dtype is FLOAT32 else 40, 2)


def _exponential(x: Expr) -> tuple[Expr, Expr]:
    """`2^(n - 1)` and `r`, where `exp(x) = 2^n exp(r)` and `|r| <= ln(2) / 2`. 2^n may overflow."""
    lo, hi, bias = (-87.5, 89.0, 127) if x.dtype is FLOAT32 else (-708.7, 710.0, 1023)
    exponent, r = _reduce(clamp(x, lo, hi), _ln2(x.dtype), bias - 1)
    return bitcast(exponent << _precision(x.dtype), x.dtype), r


def _exp(x: Expr) -> Approximation:
    scale, r = _exponential(x)
    if x.dtype is FLOAT32:
        series = (1, 1, 0.499999934, 0.166665206, 0.0416683879, 0.0083687152, 0.0013814602)
        return Approximation(_polynomial(r, [2 * c for c in series]) * scale)
    is_subnormal = (x < -708) & (x > -746)
    taylor = [2 / math.factorial(k) for k in range(14)]
    return Approximation(_polynomial(r, taylor) * scale, ~is_subnormal)


def _expm1(x: Expr) -> Approximation:
    scale, r = _exponential(x)
    taylor = [1 / math.factorial(k) for k in range(2, 8 if x.dtype is FLOAT32 else 14)]
    half = (r * r * _polynomial(r, taylor) + r) * scale + (scale - 0.5)
    return Approximation(select(abs(x) < 2.0**-60, x, half * 2))


def _log(x: Expr) -> Approximation:
    # x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    dtype, places = x.dtype, _precision(x.dtype)
    subnormal = x < float(dtype.info.smallest_normal)
    bits = _bits(select(subnormal, x * 2.0**places, x))
    exponent = (bits - _bits(const(math.sqrt(0.5), dtype))) >> places
    m = bitcast(bits - (exponent << places), dtype)
    n = exponent.astype(INT32).astype(dtype) - select(subnormal, const(places, dtype), 0.0)
    s = (m - 1.0) / (m + 1.0)
    fitted = (2, 0.666667765, 0.39977527, 0.298721531)
    log_m = s * _polynomial(s * s, fitted if dtype is FLOAT32 else [2 / k for k in range(1, 21, 2)])
    high, low = _ln2(dtype)
    special = select(equal(x, 0.0), -math.inf, select(x < 0.0, math.nan, x))
    return Approximation(select((x > 0.0) & (x < math.inf), n * high + (n * low + log_m), special))


def _reduce_any_float32(x: Expr) -> tuple[Expr, Expr]:
    """As `_reduce` by pi / 2. Its products with 28 bits of 2 / pi at a time are exact."""
    turns = rest = as_expr(0.0, FLOAT64)
    for part in _parts(1 / _HALF_PI, 28, 8):
        product = x.astype(FLOAT64) * part
        rest += product - 4 * apply(ops.ROUND, product * 0.25)
        turns, rest = turns + apply(ops.ROUND, rest), rest - apply(ops.ROUND, rest)
    return turns.astype(INT32), select(equal(x, 0), x.astype(FLOAT64), rest * float(_HALF_PI))


def _sine(x: Expr, quarter_turns: int, *, anywhere: bool = False) -> Approximation:
    # The remainder by pi / 2 is taken in float64, which leaves it accurate even beside a zero.
    single = x.dtype is FLOAT32
    period = _parts(_HALF_PI, 28, 2 if single else 4)
    n, r = _reduce_any_float32(x) if anywhere else _reduce(x.astype(FLOAT64), period)
    r, quadrant = r.astype(x.dtype), n.astype(_bits(x).dtype) + quarter_turns
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(11 if single else 18)]
    sine, cosine = r * _polynomial(r * r, taylor[1::2]), _polynomial(r * r, taylor[::2])
    value = _bits(select(equal(quadrant & 1, 0), sine, cosine))
    value ^= (quadrant & 2) << x.dtype.bits - 2
    return Approximation(bitcast(value, x.dtype), ~(abs(x) > 2.0**24))


def _atan(x: Expr) -> Approximation:
    # t P(t^2) for t <= 1, and atan(x) = pi / 2 - atan(1 / x) beyond.
    is_steep = abs(x) > 1
    t = select(is_steep, 1 / abs(x), abs(x))
    low = (1, -0.333331527, 0.199937728, -0.142110551, 0.106660039)
    high = (-0.0755221241, 0.0432118364, -0.0163679116, 0.00292068779)
    angle = t * _polynomial(t * t, (*low, *high))
    return Approximation(copysign(select(is_steep, math.pi / 2 - angle, angle), x))


def _tanh(x: Expr) -> Approximation:
    if x.dtype is FLOAT64:
        e = _expm1(-2 * abs(x)).value
        return Approximation(copysign(e / (e + 2), x))
    # x P(x^2) / Q(x^2) for |x| <= 9.02. Past that it grows with x, and is clamped to exactly 1.
    square = minimum(x * x, 9.02**2)
    p = _polynomial(square, (1, 0.133797194, 0.00349403621, 2.0583507e-05, 1.33191049e-08))
    q = _polynomial(square, (1, 0.467130346, 0.0258710796, 0.000328309548, 7.76203353e-07))
    return Approximation(clamp(x * p / q, -1, 1))


def _erf(x: Expr) -> Approximation:
    # n / sqrt(n^2 + 1), with n = x P(x^2) for |x| <= 4.2. Near 1, where GELU's 1 + erf(x) cancels,
    # the errors of P drop out; at the limit the result is exactly 1.
    x = clamp(x, -4.2, 4.2)
    low = (1.12837921, 0.342219707, 0.0804802922, 0.0125898046, 0.00146018656)
    high = (9.33407965e-05, 2.51246443e-05, -1.5930549e-06, 2.18810282e-07)
    n = x * _polynomial(x * x, (*low, *high))
    return Approximation(n / apply(ops.SQRT, n * n + 1))


def _power(x: Expr, y: Expr) -> Approximation:
    # exp multiplies the error of its argument by up to 100, which float64 has the room for.
    logarithm = y.astype(FLOAT64) * _log(abs(x).astype(FLOAT64)).value
    size = select(equal(abs(x), 1) | equal(y, 0), 1, _exp(logarithm).value.astype(FLOAT32))
    is_whole = equal(apply(ops.ROUND, y), y)
    is_odd = is_whole & ~equal(apply(ops.ROUND, y * 0.5), y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return Approximation(select(is_complex, math.nan, select(is_odd, copysign(size, x), size)))


def _remainder(x: Expr, y: Expr) -> Approximation:
    # In float64, a quotient of 25 bits times a divisor, or each half of a long one, is exact.
    a, b = abs(x).astype(FLOAT64), abs(y).astype(FLOAT64)
    quotient, covers = apply(ops.FLOOR, a / b), (abs(x) < abs(y) * 2.0**25) & (abs(y) < math.inf)
    if x.dtype is FLOAT32:
        return Approximation(copysign((a - quotient * b).astype(FLOAT32), x), covers)
    high = bitcast(_bits(b) & -(1 << 27), FLOAT64)
    rest = a - quotient * high - quotient * (b - high)
    rest = select(rest < 0, rest + b, rest)  # the division rounded up to an integer
    return Approximation(copysign(rest, x), covers & (a < 2.0**1023))


_FOR_BOTH: dict[ops.Op, Callable[..., Approximation]] = {
    ops.EXP: _exp,
    ops.EXPM1: _expm1,
    ops.LOG: _log,
    ops.SIN: lambda x: _sine(x, 0),
    ops.COS: lambda x: _sine(x, 1),
    ops.TANH: _tanh,
    ops.REM: _remainder,
}
_APPROXIMATIONS: dict[DType, dict[ops.Op, Callable[..., Approximation]]] = {
    FLOAT32: {**_FOR_BOTH, ops.ATAN: _atan, ops.ERF: _erf, ops.POW: _power},
    FLOAT64: _FOR_BOTH,
}


def approximate(node: Apply) -> Approximation | None:
    """`node` in simpler operators, if it is an elementary function that is written here."""
    function = _APPROXIMATIONS.get(node.dtype, {}).get(node.op)
    return None if function is None else function(*node.args)


def without_library(node: Apply) -> Expr | None:
    """As `approximate`, for all arguments, where there is no C library to take the rare ones."""
    x = node.args[0]
    if node.op in (ops.SIN, ops.COS) and x.dtype is FLOAT32:
        return _sine(x, int(node.op is ops.COS), anywhere=True).value
    if (approximation := approximate(node)) is None:
        return None
    if node.op is ops.EXP and x.dtype is FLOAT64:
        root = _exp(x * 0.5).value
        return select(approximation.covers, approximation.value, root * root)
    return approximation.value if approximation.covers is TRUE else None


def needs_library(node: Apply) -> bool:
    is_elementary = node.op in ops.TRANSCENDENTALS or (node.op is ops.REM and node.dtype.is_float)
    return is_elementary and without_library(node) is None
