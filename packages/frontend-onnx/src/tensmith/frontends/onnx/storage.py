"""Where a model keeps its tensors' data: inside itself, or in files beside it."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import onnx
from onnx import TensorProto
from tensmith import ir
from tensmith.frontends.onnx import tensors

_MOST_DENSE_BYTES = 1 << 34


def data_files(model: onnx.ModelProto) -> list[str]:
    """The files in its folder in which a model says that it keeps data."""
    found = [*_in_graph(model.graph)]
    for function in model.functions:
        found += _in_attributes(function.attribute_proto)
        found += (x for node in function.node for x in _in_attributes(node.attribute))
    external = [x for x in found if x.data_location == TensorProto.EXTERNAL]
    locations = [_entries(x).get("location", "") for x in external]
    return [*dict.fromkeys(os.path.normpath(x) for x in locations if x and not _escapes(x))]


def _in_graph(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _in_attributes(node.attribute)


def _in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[TensorProto]:
    for x in attributes:
        yield from (x.t, x.sparse_tensor.values, x.sparse_tensor.indices)
        yield from _in_graph(x.g)


def _entries(tensor: TensorProto) -> dict[str, str]:
    if not all(isinstance(entry.value, str) for entry in tensor.external_data):  # but bytes
        raise ir.CompileError(f"the place of the data of {tensor.name!r} is damaged")
    return {entry.key: entry.value for entry in tensor.external_data}


def _escapes(location: str) -> bool:
    return Path(location).is_absolute() or ".." in Path(os.path.normpath(location)).parts


class Storage:
    """`path` is the model's own file, if it has one."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, ir.Array] = {}

    def array(self, tensor: TensorProto | onnx.SparseTensorProto) -> ir.Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        if tensor.data_location != TensorProto.EXTERNAL:
            return tensors.array(tensor)
        dtype, data = tensors.element_type(tensor.data_type), self._bytes(tensor)
        size = math.prod(tensor.dims) * dtype.bytes
        is_plain = dtype.bits >= 8 and dtype is not ir.BOOL and data.size == size
        if is_plain and min(tensor.dims, default=1) > 0:  # it stays mapped, and costs no memory
            return data.view(dtype.numpy).reshape(tensor.dims)
        fields = {"name": tensor.name, "data_type": tensor.data_type, "dims": tensor.dims}
        return tensors.array(TensorProto(**fields, raw_data=data.tobytes()))

    def _bytes(self, tensor: TensorProto) -> ir.Array:
        entries = _entries(tensor)
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._map(tensor.name, location)
        whole = self._files[location]
        offset, length = entries.get("offset") or "0", entries.get("length") or "0"
        if not re.fullmatch(r"\d{2,40}", offset + length) or int(offset) + int(length) > whole.size:
            raise ir.CompileError(
                f"{location} does not hold the data of {tensor.name!r}; it may be truncated"
            )
        return whole[int(offset) :][: int(length) or (None if math.prod(tensor.dims) else 0)]

    def _map(self, name: str, location: str) -> ir.Array:
        if self._path is None:
            raise ir.CompileError(
                f"the data of {name!r} is in another file; compile the model by its path"
            )
        try:
            file = self._confined(self._path, location)
            return (
                np.asarray(np.memmap(file, np.uint8, "r"))
                if file.stat().st_size
                else np.empty(0, np.uint8)
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ir.CompileError(
                f"the model keeps data in {location!r}, which cannot be read ({cause})"
            ) from None

    @staticmethod
    def _confined(model: Path, location: str) -> Path:
        """The file, if it lies in the model's folder.

        A download cache links every file to one store, so the folder that the model itself is
        linked to counts as well.
        """
        file = Path(os.path.realpath(model.parent / location))
        folders = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent
        if _escapes(location) or not any(map(file.is_relative_to, folders)):
            raise ValueError("it must lie inside the model's folder")
        if file.exists() and not file.is_file():
            raise ValueError("it is not a regular file")
        return file

    def _dense(self, sparse: onnx.SparseTensorProto) -> ir.Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        if math.prod(sparse.dims) * values.itemsize > _MOST_DENSE_BYTES:
            raise ir.UnsupportedError(f"a sparse tensor of over {_MOST_DENSE_BYTES >> 30} GiB")
        try:
            dense = np.zeros(sparse.dims, values.dtype)
            flat = (
                indices
                if indices.ndim == 1
                else np.ravel_multi_index(tuple(indices.T), dense.shape)
            )
            dense.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ir.CompileError(
                f"the data of {sparse.values.name!r} is damaged: {error}"
            ) from None
        return dense
