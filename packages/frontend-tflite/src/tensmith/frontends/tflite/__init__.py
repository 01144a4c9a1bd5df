"""The TFLite frontend."""

from __future__ import annotations

from pathlib import Path

from tensmith.graph import Graph
from tensmith.graph.importing import Shapes

__all__ = ["FRONTEND", "IDENTIFIER"]

IDENTIFIER = b"TFL3"
"""What a model has after its first four bytes."""


class TfliteFrontend:
    """What `tensmith.compiler.Frontend` asks for."""

    description = "TFLite (a .tflite file, or its bytes)"

    def accepts(self, source: object) -> bool:
        if isinstance(source, bytes):
            return source[4:8] == IDENTIFIER
        return isinstance(source, Path) and source.suffix.lower() == ".tflite"

    def options(self, source: object) -> tuple[str, ...]:
        return ("signature",)

    def load(self, source: Path | bytes, shapes: Shapes, signature: str | None = None) -> Graph:
        from tensmith.frontends.tflite import importer, reader  # the schema is slow to import

        return importer.translate(reader.read(source), shapes, signature)

    def companions(self, path: Path) -> list[str]:
        return []


FRONTEND = TfliteFrontend()
