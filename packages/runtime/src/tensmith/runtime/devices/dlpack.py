"""DLPack capsules: reading other libraries' tensors in place, and describing ours to them."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from tensmith.runtime.artifact import dtype_named

CUDA, _CUDA_MANAGED = 2, 13

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    (6, 8): "bool",
    **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)},
}
_CODES = {name: code for (code, _), name in _NAMES.items()}


class Tensor(ctypes.Structure):
    """`DLTensor`, with which the contents of a capsule start."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> Tensor:
    """It is valid while the capsule lives, whose destructor tells the producer when it is done."""
    return Tensor.from_address(_contents(capsule, b"dltensor"))


def is_on_cuda(device_type: int) -> bool:
    return device_type in (CUDA, _CUDA_MANAGED)


@functools.cache
def dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any] | None:
    name = _NAMES.get((code, bits)) if lanes == 1 else None
    return dtype_named(name) if name else None


class _Memory:
    """The base of an array that NumPy must describe and never read."""

    def __init__(self, owner: object, address: int, shape: tuple[int, ...], itemsize: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"<u{itemsize}",
            "shape": shape,
            "data": (address, False),
        }


def export(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> object:
    """A capsule that keeps `owner` alive.

    It is NumPy's, relabelled. A deleter written in Python would crash if a consumer called it
    while the interpreter exits; NumPy's is safe then, and in any thread.
    """
    if (code := _code_of(dtype)) is None:
        raise BufferError(f"DLPack cannot hold {dtype} in a byte for each element; use .numpy()")
    capsule = np.asarray(_Memory(owner, address, shape, dtype.itemsize)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.code = CUDA, code
    return capsule


@functools.cache
def _code_of(dtype: np.dtype[Any]) -> int | None:
    return _CODES.get(dtype.name)  # NumPy takes microseconds to spell a name
