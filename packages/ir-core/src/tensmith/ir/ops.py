"""The scalar operators and their meaning.

An operator's NumPy function is its definition: constant folding and the evaluator call it, and
generated code is tested against it. No operator traps. Integers wrap. Floats follow IEEE 754,
except that a multiplication and an addition may be fused into one rounding. An operator on a narrow
type is the operator on its wide type, with the result cast back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith.ir.dtype import Array, DType

_NUMBERS = ("int", "uint", "float", "index")
_ORDERED = (*_NUMBERS, "bool")
_BITS = ("int", "uint", "bool")
_INTEGERS = ("int", "uint")
_FLOATS = ("float",)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op:
    """A scalar operator: `kinds` are the kinds of element type that its operands may have."""

    name: str
    kinds: tuple[str, ...]
    numpy: Callable[..., Any]

    def __repr__(self) -> str:
        return self.name


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return np.true_divide(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x)).astype(x.dtype)


def convert(x: Array, dtype: DType) -> Array:
    """CAST: integers wrap; floats truncate towards zero and saturate, and NaN becomes 0.

    A float that a narrow integer cannot hold becomes 0 too, as in ml_dtypes.
    """
    if x.dtype.kind in "biu" or not dtype.is_integer:
        return x.astype(dtype.numpy, copy=False)
    wide = np.nan_to_num(x.astype(np.float64))
    if dtype.is_narrow:
        fits = (wide > dtype.limits[0] - 1) & (wide < dtype.limits[1] + 1)
        return np.where(fits, wide, 0).astype(dtype.wide.numpy).astype(dtype.numpy)
    lo, hi = (dtype.numpy.type(limit) for limit in dtype.limits)
    return np.where(wide >= hi, hi, np.where(wide <= lo, lo, wide.astype(dtype.numpy)))


ADD = Op("add", _NUMBERS, np.add)
SUB = Op("sub", _NUMBERS, np.subtract)
MUL = Op("mul", _NUMBERS, np.multiply)
NEG = Op("neg", _NUMBERS, np.negative)
ABS = Op("abs", _NUMBERS, np.abs)

# Integer division by zero gives 0 and leaves remainder 0. The least integer over -1 wraps.
DIV = Op("div", (*_INTEGERS, "float"), _divide)  # integers round towards zero
REM = Op("rem", (*_INTEGERS, "float"), np.fmod)  # has the sign of the dividend
FLOORDIV = Op("floordiv", (*_INTEGERS, "index"), np.floor_divide)
MOD = Op("mod", (*_INTEGERS, "index"), np.mod)  # has the sign of the divisor

# NaN if either operand is NaN. Between +0 and -0, either may be chosen.
MIN = Op("min", _ORDERED, np.minimum)
MAX = Op("max", _ORDERED, np.maximum)

# False if either operand is NaN.
LT = Op("lt", _ORDERED, np.less)
LE = Op("le", _ORDERED, np.less_equal)
EQ = Op("eq", _ORDERED, np.equal)

AND = Op("and", _BITS, np.bitwise_and)
OR = Op("or", _BITS, np.bitwise_or)
XOR = Op("xor", (*_BITS, "index"), np.bitwise_xor)
NOT = Op("not", _BITS, np.invert)
# A negative or over-wide count shifts every bit out. Signed integers shift in their sign.
SHL = Op("shl", _INTEGERS, np.left_shift)
SHR = Op("shr", _INTEGERS, np.right_shift)

SQRT = Op("sqrt", _FLOATS, np.sqrt)
FLOOR = Op("floor", _FLOATS, np.floor)
CEIL = Op("ceil", _FLOATS, np.ceil)
ROUND = Op("round", _FLOATS, np.rint)  # halves go to the even neighbour
# Generated code approximates these: see `elementary` for the error bounds.
EXP = Op("exp", _FLOATS, np.exp)
EXPM1 = Op("expm1", _FLOATS, np.expm1)
LOG = Op("log", _FLOATS, np.log)
TANH = Op("tanh", _FLOATS, np.tanh)
ERF = Op("erf", _FLOATS, _erf)
SIN = Op("sin", _FLOATS, np.sin)
COS = Op("cos", _FLOATS, np.cos)
ATAN = Op("atan", _FLOATS, np.arctan)
POW = Op("pow", _FLOATS, np.power)

# select(condition, a, b): the branch that is not chosen reads no memory and fails no check.
SELECT = Op("select", (*_ORDERED, "handle"), np.where)
# check(condition, x): x if the condition holds. If not, x is not read and the run fails.
CHECK = Op("check", _ORDERED, lambda _, x: x)
CAST = Op("cast", _ORDERED, convert)
BITCAST = Op("bitcast", (*_INTEGERS, "float"), lambda x, dtype: x.view(dtype.numpy))

COMPARISONS = frozenset({LT, LE, EQ})
TRANSCENDENTALS = frozenset({EXP, EXPM1, LOG, TANH, ERF, SIN, COS, ATAN, POW})
