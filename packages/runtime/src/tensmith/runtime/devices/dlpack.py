"""DLPack: reading other libraries' descriptions of their tensors, and describing ours to them."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tensmith.runtime.artifact import dtype_named

_CPU, CUDA = 1, 2
ON_CUDA = (CUDA, 13)  # the second is managed memory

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

_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """`DLTensor`. `kind` is a byte for the type's code, one for its bits, and two for its lanes."""

    _fields_ = (
        ("data", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_int64),
    )


def tensor_in(capsule: object) -> Tensor:
    """It is valid while the capsule lives, whose destructor tells the producer when it is done."""
    return Tensor.from_address(_contents(capsule, b"dltensor"))


class Exchange(NamedTuple):
    """The C functions that a type may offer. They take a tenth of the time of `__dlpack__`."""

    describe: Any
    """(array, tensor) fills the tensor, which is valid until the array is changed."""
    current_stream: Any
    """(device type, device, result)"""


@functools.lru_cache(64)
def exchange_of(kind: type) -> Exchange | None:
    """A subclass does not inherit them here, as it may stand for something else than its memory."""
    capsule = vars(kind).get("__dlpack_c_exchange_api__")
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = (ctypes.c_uint64 * 7).from_address(_contents(capsule, b"dlpack_exchange_api"))
    if table[0] % 2**32 != 1 or not table[5]:  # the major version
        return None
    function, integer, pointer = ctypes.PYFUNCTYPE, ctypes.c_int32, ctypes.POINTER
    return Exchange(
        function(integer, ctypes.py_object, pointer(Tensor))(table[5]),
        function(integer, integer, integer, pointer(ctypes.c_uint64))(table[6]),
    )


class Layout(NamedTuple):
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    is_dense: bool


def layout_of(tensor: Tensor) -> Layout:
    rank, strides = tensor.ndim, tensor.strides
    return _layout(tensor.kind, rank, *tensor.shape[:rank], *(strides[:rank] if strides else ()))


@functools.lru_cache(1024)
def _layout(kind: int, rank: int, *numbers: int) -> Layout:
    name = _NAMES.get((kind & 0xFF, kind >> 8 & 0xFF)) if kind >> 16 == 1 else None
    shape = numbers[:rank]
    dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(rank))
    strides = numbers[rank:] or dense
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    return Layout(dtype_named(name) if name else None, shape, strides, is_dense)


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


def host_array(given: Any) -> np.ndarray[Any, Any] | None:
    """A view of a tensor in the host's memory, also of a type that only ml_dtypes has."""
    if given.__dlpack_device__()[0] != _CPU:
        return None
    tensor = tensor_in(capsule := given.__dlpack__())
    if (dtype := layout_of(tensor).dtype) is None:
        return None
    tensor.kind = tensor.kind & ~0xFF | _CODES["uint8"]
    return np.from_dlpack(_Exported(capsule)).view(dtype)


class _Exported(NamedTuple):
    capsule: object

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def export(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> object:
    """A capsule that keeps `owner` alive.

    It is NumPy's, relabelled. A deleter written in Python would crash if a consumer called it
    while the interpreter exits; NumPy's is safe then, and in any thread.
    """
    if (code := _code_of(dtype)) is None:
        raise BufferError(f"a device array of {dtype} cannot be exported; .numpy() copies it")
    capsule = np.asarray(_Memory(owner, address, shape, dtype.itemsize)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.kind = CUDA, tensor.kind & ~0xFF | code
    return capsule


@functools.cache
def _code_of(dtype: np.dtype[Any]) -> int | None:
    return _CODES.get(dtype.name)  # NumPy takes microseconds to spell a name
