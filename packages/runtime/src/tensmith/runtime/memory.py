"""Memory for weights and arenas."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]

_HUGE_PAGE = 2 << 20
# NumPy's C ABI puts an array's data pointer after the object header, so this pointer, indexed by
# an array's own address in words, gives that of its data.
_DATA_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))


def allocate(size: int) -> Bytes:
    """Zeroed, page-aligned memory. If large, it is in huge pages, which spare the TLB."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else 0
    try:
        region = mmap.mmap(-1, max(size, 1) + 2 * slack, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size:,} bytes for the model") from None
    if slack and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel may be built without them
            region.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(region, np.uint8)
    start = -address(whole) % slack if slack else 0
    return whole[start : start + size]


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    try:
        return np.empty(shape, dtype)
    except ValueError:  # NumPy limits the other sizes even if one is 0
        raise MemoryError(f"cannot make an array of the shape {list(shape)}") from None


def copy_from(source: int, shape: Sequence[int], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """A new array, with the contents that lie at an address."""
    array = empty(shape, dtype)
    ctypes.memmove(address(array), source, array.nbytes)
    return array


def address(array: npt.NDArray[Any]) -> int:
    """`array.ctypes.data`, in a tenth of the time, which matters to a small model."""
    return _DATA_POINTERS[id(array) >> 3]  # type: ignore[no-any-return]
