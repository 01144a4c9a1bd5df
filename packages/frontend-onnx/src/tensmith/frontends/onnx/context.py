"""What a converter builds with."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith import graph


@dataclass(frozen=True, slots=True)
class Context(graph.Context):
    opset: int
    output_count: int
