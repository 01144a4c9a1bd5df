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


def conformed(spec: TensorSpec, given: Any) -> npt.NDArray[Any]:
    """`given` as a dense, aligned array of the right type. Only a lossless conversion is made."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input {spec.name!r} is not an array: {error}") from None
    if isinstance(given, list | tuple | int | float):  # Python's numbers have no width of their own
        fits = (
            array.size == 0
            or np.can_cast(array.dtype, spec.dtype, "same_kind")
            or array.dtype.kind == "i"
        )
        fits = fits and (spec.dtype.kind == "f" or np.array_equal(array.astype(spec.dtype), array))
    else:
        widens = array.dtype.kind == spec.dtype.kind or (array.dtype.kind, spec.dtype.kind) == (
            "u",
            "i",
        )
        fits = widens and np.can_cast(array.dtype, spec.dtype, "safe")
    if not fits:
        raise InputError(
            f"the input {spec.name!r} is {array.dtype.name}, and the model takes {spec.dtype}; "
            f"convert it with .astype('{spec.dtype}')"
        )
    return np.require(array, spec.dtype, ["C_CONTIGUOUS", "ALIGNED"])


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
