"""The ONNX frontend."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx
from tensmith import ir
from tensmith.frontends.onnx.importer import from_onnx
from tensmith.frontends.onnx.operators import CONVERTERS
from tensmith.graph import Graph

__all__ = ["CONVERTERS", "FRONTEND", "from_onnx"]


class OnnxFrontend:
    """What `tensmith.compiler.Frontend` asks for."""

    description = "ONNX (a .onnx file or an onnx.ModelProto)"

    def accepts(self, source: object) -> bool:
        is_file = isinstance(source, Path) and source.suffix.lower() == ".onnx"
        return is_file or isinstance(source, onnx.ModelProto)

    def load(
        self, source: Path | onnx.ModelProto, shapes: Mapping[str, tuple[int | str, ...]]
    ) -> Graph:
        return from_onnx(_read(source) if isinstance(source, Path) else source, shapes)


def _read(path: Path) -> onnx.ModelProto:
    remedy = "It may be truncated, or another kind of file; download or export it again"
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise ir.CompileError(
            f"cannot read {error.filename or path}: {error.strerror or error}"
        ) from None
    except Exception as error:  # protobuf and onnx each have their own, with no common base
        raise ir.CompileError(
            f"{path} cannot be read as an ONNX model ({error}). {remedy}"
        ) from None
    if not model.graph.output or not model.opset_import:
        raise ir.CompileError(f"{path} is not a whole ONNX model. {remedy}")
    return model


FRONTEND = OnnxFrontend()
