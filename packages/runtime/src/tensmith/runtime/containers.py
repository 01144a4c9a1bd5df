"""Sequences and optionals among the inputs and outputs, and the tensors that stand for them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from tensmith.runtime.artifact import Artifact, Port, TensorSpec
from tensmith.runtime.errors import InputError
from tensmith.runtime.inputs import conformed

_T = TypeVar("_T")
Array = npt.NDArray[Any]


@dataclass(frozen=True, slots=True)
class ContainerSpec(TensorSpec):
    """An input or output that may be None, or is a list of arrays of any shapes, or both."""

    is_optional: bool
    is_sequence: bool

    def __str__(self) -> str:
        content = f"sequence({self.dtype})" if self.is_sequence else TensorSpec.__str__(self)
        return f"optional({content})" if self.is_optional else content


def _parts(ports: Sequence[Port], tensors: Iterable[_T]) -> Iterator[tuple[Port, list[_T]]]:
    remaining = iter(tensors)
    for port in ports:
        yield port, [next(remaining) for _ in range(1 + port.is_optional + port.is_sequence)]


def interface_of(artifact: Artifact) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and the outputs, as the caller sees them."""

    def spec(port: Port, parts: list[TensorSpec]) -> TensorSpec:
        content = parts[port.is_optional]
        if len(parts) == 1:
            return content
        shape = () if port.is_sequence else content.shape
        return ContainerSpec(port.name, content.dtype, shape, port.is_optional, port.is_sequence)

    if artifact.ports is None:
        return artifact.inputs, artifact.outputs
    return (
        tuple(spec(*pair) for pair in _parts(artifact.ports[0], artifact.inputs)),
        tuple(spec(*pair) for pair in _parts(artifact.ports[1], artifact.outputs)),
    )


def flatten(artifact: Artifact, values: Iterable[Any]) -> list[Any]:
    """The tensors for the caller's inputs."""
    if artifact.ports is None:
        return list(values)
    tensors: list[Any] = []
    for (port, parts), value in zip(
        _parts(artifact.ports[0], artifact.inputs), values, strict=True
    ):
        if port.is_optional:
            tensors.append(np.array(value is not None))
            parts = parts[1:]
        if port.is_optional and value is None:
            shapes = [[0 if isinstance(n, str) else n for n in part.shape] for part in parts]
            tensors += map(np.zeros, shapes, [part.dtype for part in parts])
        else:
            tensors += _ragged(port.name, value, *parts) if port.is_sequence else [value]
    return tensors


def _ragged(name: str, items: object, contents: TensorSpec, table: TensorSpec) -> list[Array]:
    if not isinstance(items, list | tuple):
        raise InputError(f"the input {name!r} is a sequence; give a list of arrays")
    arrays = [conformed(TensorSpec(name, contents.dtype, ()), item) for item in items]
    rows, start = np.ones((len(arrays), int(table.shape[1])), np.int64), 0
    for row, array in zip(rows, arrays, strict=True):
        if 2 + array.ndim > len(row):
            raise InputError(f"the elements of {name!r} may have at most {len(row) - 2} axes")
        row[: 2 + array.ndim] = start, array.ndim, *array.shape
        start += array.size
    return [np.concatenate([np.empty(0, contents.dtype), *map(np.ravel, arrays)]), rows]


def group(artifact: Artifact, tensors: Iterable[Array]) -> list[Any]:
    """The caller's outputs, from their tensors."""

    def value(port: Port, parts: list[Array]) -> Any:
        if port.is_optional and not parts[0]:
            return None
        if not port.is_sequence:
            return parts[-1]
        rows = [(start, sizes[:rank]) for start, rank, *sizes in parts[-1].tolist()]
        return [parts[-2][at : at + math.prod(shape)].reshape(shape) for at, shape in rows]

    assert artifact.ports is not None
    return [value(*pair) for pair in _parts(artifact.ports[1], tensors)]
