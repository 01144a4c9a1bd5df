"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tensmith.ir.errors import UnsupportedError

Array: TypeAlias = npt.NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, so compare them with `is`."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "index", "handle"]
    numpy: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "index")

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.is_float:
            return -np.inf, np.inf
        if self.kind == "bool":
            return 0, 1
        return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool", "bool", np.dtype(np.bool_))
INDEX = DType("index", "index", np.dtype(np.int64))
"""Sizes and positions: exact integers, which never overflow the 64 bits that hold them."""
HANDLE = DType("handle", "handle", np.dtype(np.uint64))
"""An address."""

_BY_NAME = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        INDEX,
        HANDLE,
        *(DType(f"int{bits}", "int", np.dtype(f"int{bits}")) for bits in (8, 16, 32, 64)),
        *(DType(f"uint{bits}", "uint", np.dtype(f"uint{bits}")) for bits in (8, 16, 32, 64)),
        *(DType(f"float{bits}", "float", np.dtype(f"float{bits}")) for bits in (16, 32, 64)),
        DType("bfloat16", "float", np.dtype(ml_dtypes.bfloat16)),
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


UINT8, INT32, INT64 = map(as_dtype, ("uint8", "int32", "int64"))
FLOAT32, FLOAT64 = map(as_dtype, ("float32", "float64"))
