"""Element types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tensmith.ir.errors import UnsupportedError

Array: TypeAlias = npt.NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, so compare them with `is`.

    A narrow type is a float of under 32 bits or an integer of under 8. It is a way to store
    numbers, and has no arithmetic of its own. An element of under 8 bits takes the low bits of a
    byte, as in ml_dtypes.
    """

    name: str
    kind: Literal["bool", "int", "uint", "float", "index", "handle"]
    numpy: np.dtype[Any]
    bits: int

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def wide(self) -> DType:
        """The type in which arithmetic is done: the type itself, unless it is narrow."""
        if not self.is_narrow:
            return self
        return FLOAT32 if self.is_float else as_dtype(f"{self.kind}8")

    @property
    def is_narrow(self) -> bool:
        return self.bits < (32 if self.kind == "float" else 8)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "index")

    @property
    def info(self) -> Any:
        """NumPy's `finfo` or `iinfo` of a type of numbers."""
        describe: Callable[..., Any] = ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo
        return describe(self.numpy)

    @property
    def finite_limits(self) -> tuple[float, float]:
        if self.kind == "bool":
            return 0, 1
        number = float if self.is_float else int
        return number(self.info.min), number(self.info.max)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        has_infinity = self.is_float and np.isinf(self.numpy.type(np.inf))
        return (-np.inf, np.inf) if has_infinity else self.finite_limits

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool", "bool", np.dtype(np.bool_), 8)
INDEX = DType("index", "index", np.dtype(np.int64), 64)
"""Sizes and positions: exact integers, which never overflow the 64 bits that hold them."""
HANDLE = DType("handle", "handle", np.dtype(np.uint64), 64)
"""An address."""

_FLOATS = {
    64: ("float64",),
    32: ("float32",),
    16: ("float16", "bfloat16"),
    8: ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    6: ("float6_e2m3fn", "float6_e3m2fn"),
    4: ("float4_e2m1fn",),
}
_INTEGER_BITS = (2, 4, 8, 16, 32, 64)

_BY_NAME = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        INDEX,
        HANDLE,
        *(DType(f"int{bits}", "int", np.dtype(f"int{bits}"), bits) for bits in _INTEGER_BITS),
        *(DType(f"uint{bits}", "uint", np.dtype(f"uint{bits}"), bits) for bits in _INTEGER_BITS),
        *(DType(name, "float", np.dtype(name), bits) for bits in _FLOATS for name in _FLOATS[bits]),
    )
}

DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type[np.generic]


def as_dtype(dtype: DTypeLike) -> DType:
    """The element type with this name, or that of this NumPy dtype or scalar type."""
    if isinstance(dtype, DType):
        return dtype
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _BY_NAME:
        raise UnsupportedError(f"unknown element type {name!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


INT32, INT64 = map(as_dtype, ("int32", "int64"))
UINT8, UINT32, UINT64 = map(as_dtype, ("uint8", "uint32", "uint64"))
FLOAT16, FLOAT32, FLOAT64 = map(as_dtype, ("float16", "float32", "float64"))
