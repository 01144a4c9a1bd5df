"""The PyTorch frontend. PyTorch itself is imported only to load a model."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensmith import ir
from tensmith.graph import Graph
from tensmith.graph.importing import Shapes

__all__ = ["FRONTEND"]

_CHECKPOINTS = (".pt", ".pth")


def _is_module(source: object) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


class TorchFrontend:
    """What `tensmith.compiler.Frontend` asks for."""

    description = "PyTorch (a .pt2 file, an ExportedProgram, or a module with example_inputs)"

    def accepts(self, source: object) -> bool:
        if isinstance(source, Path):
            return source.suffix.lower() in (".pt2", *_CHECKPOINTS)
        export = sys.modules.get("torch.export")
        return _is_module(source) or bool(export and isinstance(source, export.ExportedProgram))

    def options(self, source: object) -> tuple[str, ...]:
        return ("example_inputs",) if _is_module(source) else ()

    def load(
        self,
        source: Any,
        shapes: Shapes,
        example_inputs: tuple[Any, ...] | Mapping[str, Any] | None = None,
    ) -> Graph:
        if isinstance(source, Path) and source.suffix.lower() in _CHECKPOINTS:
            raise ir.UnsupportedError(
                f"{source} is named as a pickled checkpoint, which Tensmith never opens; load it "
                "yourself and compile the module, or write a .pt2 file with torch.export.save"
            )
        from tensmith.frontends.torch import modules, program, replay

        if isinstance(source, Path):
            return program.translate(*replay.retrace(source), shapes)
        if _is_module(source):
            traced, limits = modules.trace(source, example_inputs, shapes)
            return program.translate(traced, None, shapes, limits)
        return program.translate(source, None, shapes)

    def companions(self, path: Path) -> list[str]:
        return []


FRONTEND = TorchFrontend()
