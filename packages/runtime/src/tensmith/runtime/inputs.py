"""Checking a caller's inputs against what a model takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith.runtime.artifact import TensorSpec
from tensmith.runtime.errors import InputError


def signature(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name!r}: {spec}" for spec in specs) or "no inputs"


def in_order(specs: Sequence[TensorSpec], inputs: Mapping[str, Any]) -> list[Any]:
    if not isinstance(inputs, Mapping):
        raise InputError(
            "run() takes a dict from names to arrays; call the model to pass arrays by position"
        )
    names = [spec.name for spec in specs]
    faults = [f"the input {name!r} is missing" for name in names if name not in inputs]
    faults += [f"there is no input {name!r}" for name in inputs if name not in names]
    if faults:
        raise InputError(f"{'; '.join(faults)}. The model takes {signature(specs)}")
    return [inputs[name] for name in names]


def as_array(given: Any) -> npt.NDArray[Any]:
    """An array, which shares the memory of another library's tensor if that has DLPack."""
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return np.asarray(given)
    if getattr(given, "requires_grad", False):  # PyTorch hands out no tensor that does
        given = given.detach()
    if getattr(given, "is_neg", bool)():  # nor does it apply a sign that it has put off
        given = given.resolve_neg()
    try:
        return np.from_dlpack(given)
    except (RuntimeError, BufferError):  # it is on a device, or NumPy's DLPack lacks its type
        from tensmith.runtime.devices import dlpack

        array = dlpack.host_array(given)
        return np.asarray(given) if array is None else array


def conformed(spec: TensorSpec, given: Any) -> npt.NDArray[Any]:
    """`given` as a dense, aligned array of the right type. Only a lossless conversion is made."""
    try:
        array = as_array(given)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"the input {spec.name!r} is not an array: {error}") from None
    if isinstance(given, np.ndarray) and type(given) is not np.ndarray and np.ma.is_masked(given):
        raise InputError(
            f"the input {spec.name!r} has masked elements; give them a value with .filled()"
        )
    if isinstance(given, list | tuple | int | float):
        if not _can_hold(spec.dtype, array):
            raise InputError(f"the input {spec.name!r} holds values that are not {spec.dtype}")
    elif not _widens(array.dtype, spec.dtype):
        raise InputError(
            f"the input {spec.name!r} is {array.dtype.name}, and the model takes {spec.dtype}; "
            f"convert it with .astype('{spec.dtype}')"
        )
    return np.require(array, spec.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _can_hold(dtype: np.dtype[Any], numbers: npt.NDArray[Any]) -> bool:
    """Python's numbers have no width of their own: floats may round, but not overflow."""
    if numbers.size == 0:
        return True
    if numbers.dtype.kind not in ("biuf" if _kind(dtype) == "f" else "biu"):
        return False
    with np.errstate(all="ignore"):
        narrowed = numbers.astype(dtype).astype(np.float64 if _kind(dtype) == "f" else dtype)
        if _kind(dtype) != "f":
            return np.array_equal(narrowed, numbers)
        # The smallest types have no infinity or NaN to show an overflow by.
        largest = np.array(np.inf).astype(dtype).astype(np.float64)
    if np.isfinite(largest) and not (abs(numbers) <= largest).all():
        return False
    return all(np.array_equal(test(narrowed), test(numbers)) for test in (np.isnan, np.isinf))


def _widens(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    kinds = _kind(given), _kind(wanted)
    if _is_extension(wanted):  # NumPy calls some casts to these safe that are not
        return given == wanted
    return (kinds[0] == kinds[1] or kinds == ("u", "i")) and np.can_cast(given, wanted, "safe")


def _is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether the type is one that a library such as ml_dtypes adds to NumPy."""
    return dtype.isbuiltin == 2


def _kind(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the kind of a type, which those of ml_dtypes do not give themselves."""
    if not _is_extension(dtype):
        return dtype.kind
    return "f" if "float" in dtype.name else dtype.name[0] if "int" in dtype.name else dtype.kind


def dimensions(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each named dimension, in order of first appearance."""
    found: dict[str, int] = {}
    for spec, shape in zip(specs, shapes, strict=True):
        fault = f"the input {spec.name!r} has shape {list(shape)}, and the model takes {spec}"
        if len(shape) != len(spec.shape):
            raise InputError(fault)
        for wanted, size in zip(spec.shape, shape, strict=True):
            if isinstance(wanted, int) and wanted != size:
                raise InputError(fault)
            if isinstance(wanted, str) and found.setdefault(wanted, size) != size:
                raise InputError(f"{fault}, where {wanted} is already {found[wanted]}")
    return found
