"""float32 exp, log, tanh and erf as branch-free expressions, which vectorise on every target.

Each keeps NaN, the infinities and the sign of zero. With or without fused multiply-adds, their
relative errors stay below 1.2e-7 for exp, 2.5e-7 for log, 4e-7 for tanh and 3e-7 for erf,
wherever the result is at least 2e-38 in size. exp gives 0 where it would be under 1.6e-38. The
coefficients are minimax fits of the relative error over the ranges that are named below.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensmith.ir import ops
from tensmith.ir.dtype import FLOAT32, INT32
from tensmith.ir.expr import Expr
from tensmith.ir.scalar import apply, as_expr, bitcast, clamp, const, equal, minimum, select

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule; the constant term comes first."""
    total = as_expr(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _exp(x: Expr) -> Expr:
    # exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Adding 1.5 * 2^23 rounds to an integer and leaves
    # it in the low bits. The scale is built as 2^(n - 1), since 2^128 is not a float.
    x = clamp(x, -87.5, 89.0)
    shift = 1.5 * 2**23 + 126
    biased = x * math.log2(math.e) + shift
    n = biased - shift
    r = (n * -_LN2_HIGH + x) + n * -_LN2_LOW
    series = (1, 1, 0.499999934, 0.166665206, 0.0416683879, 0.0083687152, 0.0013814602)
    return _polynomial(r, [2 * c for c in series]) * bitcast(bitcast(biased, INT32) << 23, FLOAT32)


def _log(x: Expr) -> Expr:
    # x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    subnormal = x < 2.0**-126
    bits = bitcast(select(subnormal, x * 2.0**24, x), INT32)
    exponent = (bits - 0x3F3504F3) >> 23
    m = bitcast(bits - (exponent << 23), FLOAT32)
    n = exponent.astype(FLOAT32) - select(subnormal, const(24, FLOAT32), 0.0)
    s = (m - 1.0) / (m + 1.0)
    log_m = s * _polynomial(s * s, (2, 0.666667765, 0.39977527, 0.298721531))
    result = n * _LN2_HIGH + (n * _LN2_LOW + log_m)
    special = select(equal(x, 0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, special)


def _tanh(x: Expr) -> Expr:
    # x P(x^2) / Q(x^2) for |x| <= 9.02. Past that it grows with x, and is clamped to exactly 1.
    square = minimum(x * x, 9.02**2)
    p = _polynomial(square, (1, 0.133797194, 0.00349403621, 2.0583507e-05, 1.33191049e-08))
    q = _polynomial(square, (1, 0.467130346, 0.0258710796, 0.000328309548, 7.76203353e-07))
    return clamp(x * p / q, -1, 1)


def _erf(x: Expr) -> Expr:
    # n / sqrt(n^2 + 1), with n = x P(x^2) for |x| <= 4.2. Near 1, where GELU's 1 + erf(x) cancels,
    # the errors of P drop out; at the limit the result is exactly 1.
    x = clamp(x, -4.2, 4.2)
    low = (1.12837921, 0.342219707, 0.0804802922, 0.0125898046, 0.00146018656)
    high = (9.33407965e-05, 2.51246443e-05, -1.5930549e-06, 2.18810282e-07)
    n = x * _polynomial(x * x, (*low, *high))
    return n / apply(ops.SQRT, n * n + 1)


APPROXIMATIONS: dict[ops.Op, Callable[[Expr], Expr]] = {
    ops.EXP: _exp,
    ops.LOG: _log,
    ops.TANH: _tanh,
    ops.ERF: _erf,
}
