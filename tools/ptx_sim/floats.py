"""Arithmetic on floats, and the comparisons and conversions of all types."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ptx_sim.program import TYPES, Array
from ptx_sim.threads import Threads, instruction

_FLOAT = r"(b?f16(?:x2)?|f32|f64)"
_SCALAR = r"([su](?:8|16|32|64)|b?f16|f32|f64)"


def _bits(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


def _canonical(x: Array) -> Array:
    """Only float64 keeps a NaN's sign and payload."""
    if x.itemsize == 8 or not (is_nan := x != x).any():
        return x
    return np.where(is_nan, np.iinfo(_bits(x).dtype).max, _bits(x)).view(x.dtype)


def _flushed(x: Array) -> Array:
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def _to_odd(x: Array, error: Array) -> Array:
    """Makes an inexact `x` the odd neighbour of x + error, so that it can be rounded again."""
    is_wrong = (abs(error) > 0) & (_bits(x) % 2 == 0) & np.isfinite(x)
    return np.where(is_wrong, np.nextafter(x, np.copysign(np.inf, error).astype(x.dtype)), x)


def _rounded(x: Array, dtype: np.dtype[Any]) -> Array:
    if dtype == TYPES["bf16"]:  # ml_dtypes goes through float32
        single = x.astype(np.float32)
        x = _to_odd(single, x.astype(np.longdouble) - single)
    return x.astype(dtype)


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.itemsize == 8:
        fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(None)))
        return np.array(list(map(fma, a.tolist(), b.tolist(), c.tolist())))
    product, term = a.astype(float) * b.astype(float), c.astype(float)
    total = product + term
    part = total - product
    return _rounded(_to_odd(total, (product - (total - part)) + (term - part)), a.dtype)


_ROUNDED: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": _fma,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "neg": np.negative,
}


@instruction(rf"({'|'.join(_ROUNDED)})(?:\.rn)?\.{_FLOAT}")
def _arithmetic(t: Threads, name: str, kind: str, d: str, *sources: str) -> None:
    t.put(d, _canonical(t.spread(_ROUNDED[name](*(t.get(x, kind)[t.who] for x in sources)))))


@instruction(r"copysign\.(f32|f64)")
def _copy_sign(t: Threads, kind: str, d: str, sign: str, size: str) -> None:
    t.put(d, np.copysign(t.get(size, kind), t.get(sign, kind)))


@instruction(r"(rcp|rsqrt|ex2)\.approx(\.ftz)?\.f32")
def _approximate(t: Threads, name: str, flush: str, d: str, a: str) -> None:
    """An inexact result is the further of its two neighbours."""
    x = (_flushed(t.get(a, "f32")) if flush else t.get(a, "f32")).astype(float)
    exact = np.exp2(x) if name == "ex2" else 1 / (x if name == "rcp" else np.sqrt(x))
    near = exact.astype(np.float32)
    far = np.nextafter(near, np.copysign(np.inf, exact - near).astype(np.float32))
    result = np.where((near == exact) | np.isinf(near), near, far)
    t.put(d, _canonical(_flushed(result) if flush else result))


@instruction(rf"(min|max)(\.NaN)?\.{_FLOAT}")
def _extreme(t: Threads, name: str, keeps_nan: str, kind: str, d: str, a: str, b: str) -> None:
    x, y = t.get(a, kind), t.get(b, kind)
    is_less = (x < y) | ((x == y) & (_bits(x) < 0))
    result = np.where(is_less == (name == "min"), x, y)
    result = np.where(x != x, x if keeps_nan else y, result)
    t.put(d, _canonical(np.where(y != y, y if keeps_nan else x, result)))


_ORDERS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_ORDERS |= {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}


@instruction(rf"setp\.({'|'.join(_ORDERS)})(u?)\.(\w+)")
def _compare(t: Threads, order: str, or_nan: str, kind: str, d: Any, a: str, b: str) -> None:
    x, y = t.get(a, kind), t.get(b, kind)
    result = _ORDERS[order](x, y) | _ORDERS["nan"](x, y) if or_nan else _ORDERS[order](x, y)
    if isinstance(d, str):
        t.put(d, result)
    else:
        for name, flags in zip(d, result.T if result.ndim == 2 else (result, ~result), strict=True):
            t.put(name, flags)


@instruction(r"cvt\.([su]\d+)\.([su]\d+)")
def _resize(t: Threads, to: str, kind: str, d: str, a: str) -> None:
    t.put(d, t.get(a, kind).astype(TYPES[to]))


@instruction(rf"cvt(?:\.rn)?\.(b?f16|f32|f64)\.{_SCALAR}")
def _to_float(t: Threads, to: str, kind: str, d: str, a: str) -> None:
    t.put(d, _canonical(_rounded(t.get(a, kind), TYPES[to])))


@instruction(r"cvt\.rn\.(b?f16)x2\.f32")
def _to_pair(t: Threads, to: str, d: str, high: str, low: str) -> None:
    t.put(d, _canonical(np.stack([t.get(low, "f32"), t.get(high, "f32")], 1).astype(TYPES[to])))


@instruction(r"cvt\.rna\.tf32\.f32")
def _to_tf32(t: Threads, d: str, a: str) -> None:
    bits = t.get(a, "b32")
    t.put(d, np.where(np.isfinite(t.get(a, "f32")), (bits + 0x1000) >> 13 << 13, bits))


@instruction(rf"cvt\.r([nzmp])i\.{_SCALAR}\.{_FLOAT}")
def _to_whole(t: Threads, mode: str, to: str, kind: str, d: str, a: str) -> None:
    rounding = (np.rint, np.trunc, np.floor, np.ceil)["nzmp".index(mode)]
    x, dtype = rounding(t.get(a, kind).astype(float)), TYPES[to]
    if dtype.kind not in "iu":
        t.put(d, _canonical(x.astype(dtype)))
        return
    limits = np.iinfo(dtype)
    result = np.maximum(x, limits.min).astype(dtype)
    result[x >= limits.max] = limits.max
    _bits(result)[x != x] = -1 << limits.bits - 1 if kind == "f64" or limits.bits == 64 else 0
    t.put(d, result)
