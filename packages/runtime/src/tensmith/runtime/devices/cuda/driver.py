"""Calling the driver."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from tensmith.runtime.errors import DeviceError

__all__ = ["Arguments", "checked", "cu", "describe"]


def checked(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The function's result, if it has one."""
    answer = function(*arguments)
    if status := answer[0]:
        is_full = status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (MemoryError if is_full else DeviceError)(f"{function.__name__}: {describe(status)}")
    return answer[-1]


def describe(status: Any) -> str:
    failed, text = cu.cuGetErrorString(status)
    return str(status.name) if failed else f"{status.name}, {text.decode()}"


class Arguments:
    """A kernel's arguments, and at `pointers` the address of each, as the driver takes them."""

    def __init__(self, values: Sequence[int]) -> None:
        count = len(values)
        self.words: Any = (ctypes.c_int64 * (2 * count))(*values)
        start = ctypes.addressof(self.words)
        self.pointers = start + 8 * count
        self.words[count:] = list(range(start, self.pointers, 8))
