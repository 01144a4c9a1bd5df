"""Fits the user's arrays to a model's inputs, and makes up those that timing needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.cli.arrays import stored_dtype
from tensmith.cli.containers import gathered
from tensmith.cli.engines import Inputs
from tensmith.cli.errors import CommandError
from tensmith.cli.options import Shape, format_shape
from tensmith.runtime import ContainerSpec, TensorSpec


def restore(specs: Sequence[TensorSpec], arrays: Inputs) -> Inputs:
    """The inputs that arrays stand for, where no .npy file can hold their type."""
    values = gathered(specs, arrays)
    return values | {x.name: _narrowed(values[x.name], x.dtype) for x in specs if x.name in values}


def _narrowed(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, list):
        return [_narrowed(item, dtype) for item in value]
    is_stand_in = value is not None and value.dtype == stored_dtype(dtype)
    return value.astype(dtype, copy=False) if is_stand_in else value


def complete(specs: Sequence[TensorSpec], given: Inputs, shapes: Mapping[str, Shape]) -> Inputs:
    """`given`, and seeded arrays for the other tensors. No sequence or optional is made up.

    A symbolic dimension takes its size from any input that shares it, in `given` or `shapes`.
    """
    given = restore(specs, given)
    arrays = {name: x.shape for name, x in given.items() if isinstance(x, np.ndarray)}
    sizes = _symbol_sizes(specs, {**shapes, **arrays})
    random = np.random.default_rng(0)
    return given | {
        spec.name: _make_up(spec.dtype, _concrete_shape(spec, sizes), random)
        for spec in specs
        if spec.name not in given
    }


def _symbol_sizes(specs: Sequence[TensorSpec], shapes: Mapping[str, Shape]) -> dict[str, int]:
    declared = {spec.name: spec.shape for spec in specs}
    sequences = {x.name for x in specs if isinstance(x, ContainerSpec) and x.is_sequence}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name in sequences:
            continue
        if name not in declared:
            raise CommandError(f"the model has no input '{name}', only {', '.join(declared)}")
        for dimension, size in zip(declared[name], shape, strict=False):
            if isinstance(dimension, str) and isinstance(size, int):
                sizes.setdefault(dimension, size)
        if (expected := _bind(declared[name], sizes)) != _bind(shape, sizes):
            raise CommandError(
                f"input '{name}' must have shape {format_shape(expected)}, "
                f"not {format_shape(shape)}"
            )
    return sizes


def _bind(shape: Shape, sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes.get(size, size) if isinstance(size, str) else size for size in shape)


def _concrete_shape(spec: TensorSpec, sizes: Mapping[str, int]) -> tuple[int, ...]:
    shape = _bind(spec.shape, sizes)
    concrete = tuple(size if isinstance(size, int) else 1 for size in shape)
    if concrete != shape:
        raise CommandError(
            f"input '{spec.name}' has the symbolic shape {format_shape(shape)}; "
            f"choose its size, as in --shape {spec.name}={','.join(map(str, concrete))}"
        )
    return concrete


def _make_up(dtype: np.dtype, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    try:
        if dtype.kind == "b" or "int" in dtype.name:
            return np.ones(shape, dtype)  # One is a valid token, mask entry and divisor alike.
        return random.standard_normal(shape, np.float32).astype(dtype)
    except ValueError:
        raise CommandError(f"the shape {format_shape(shape)} is too large") from None
