"""The ONNX frontend."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from pathlib import Path

import onnx
from tensmith import ir
from tensmith.frontends.onnx.importer import from_onnx
from tensmith.frontends.onnx.operators import CONVERTERS
from tensmith.frontends.onnx.storage import data_files
from tensmith.graph import Graph

__all__ = ["CONVERTERS", "FRONTEND", "from_onnx"]


class OnnxFrontend:
    """What `tensmith.compiler.Frontend` asks for."""

    description = "ONNX (a .onnx file or an onnx.ModelProto)"

    def accepts(self, source: object) -> bool:
        is_file = isinstance(source, Path) and source.suffix.lower() == ".onnx"
        return is_file or isinstance(source, onnx.ModelProto)

    def options(self, source: object) -> tuple[str, ...]:
        return ()

    def load(
        self, source: Path | onnx.ModelProto, shapes: Mapping[str, tuple[int | str, ...]]
    ) -> Graph:
        if isinstance(source, Path):
            return from_onnx(_read(source), shapes, source)
        return from_onnx(source, shapes)

    def companions(self, path: Path) -> list[str]:
        return data_files(_read(path))


def _read(path: Path) -> onnx.ModelProto:
    remedy = "It may be truncated, or another kind of file; download or export it again"
    try:
        # onnx.load would first read the whole file into memory, which takes longer than parsing.
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as contents,
        ):
            model: onnx.ModelProto = onnx.ModelProto.FromString(contents)
    except OSError as error:
        raise ir.CompileError(
            f"cannot read {error.filename or path}: {error.strerror or error}"
        ) from None
    except Exception as error:  # protobuf has its own, and an empty file cannot be mapped
        raise ir.CompileError(
            f"{path} cannot be read as an ONNX model ({error}). {remedy}"
        ) from None
    if not model.graph.output or not model.opset_import:
        raise ir.CompileError(f"{path} is not a whole ONNX model. {remedy}")
    return model


FRONTEND = OnnxFrontend()
