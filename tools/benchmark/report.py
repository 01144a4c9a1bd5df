"""Results as tables, in Markdown and JSON."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from statistics import geometric_mean

_LIBRARIES = {
    "tensmith",
    "llvmlite",
    "onnxruntime",
    "openvino",
    "torch",
    "tensorflow_cpu",
    "ai-edge-litert",
}


@dataclass
class Table:
    """Figures by row and column. Columns appear in the order of their first use."""

    title: str
    rows: dict[str, dict[str, float]] = field(default_factory=dict)

    def add_geometric_mean(self, column: str) -> None:
        if figures := [row[column] for row in self.rows.values() if column in row]:
            self.rows["geometric mean"] = {column: geometric_mean(figures)}

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        cells = [["", *columns]] + [
            [name, *(_figure(row[column]) if column in row else "" for column in columns)]
            for name, row in self.rows.items()
        ]
        first, *rest = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        cells.insert(1, ["-" * first, *(":".rjust(width, "-") for width in rest)])
        lines = (
            " | ".join([name.ljust(first), *map(str.rjust, figures, rest)])
            for name, *figures in cells
        )
        return "\n".join([f"### {self.title}", "", *(f"| {line} |" for line in lines)])


@dataclass
class Report:
    """The tables of one run, the conditions under which it ran, and what went wrong."""

    conditions: Mapping[str, object]
    tables: list[Table] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def table(self, title: str) -> Table:
        """Starts another table."""
        self.tables.append(Table(title))
        return self.tables[-1]

    def markdown(self) -> str:
        parts = [
            "; ".join(f"{key}: {value}" for key, value in self.conditions.items()),
            *(table.markdown() for table in self.tables if table.rows),
            *(f"FAILED {failure}" for failure in self.failures),
        ]
        return "\n\n".join(parts) + "\n"

    def json(self) -> str:
        tables = {table.title: table.rows for table in self.tables}
        content = {"conditions": self.conditions, "tables": tables, "failures": self.failures}
        return json.dumps(content, indent=2) + "\n"


def machine() -> dict[str, str]:
    """The processor, and the version of each engine that is installed."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = sorted((d.name, d.version) for d in distributions() if d.name in _LIBRARIES)
    return {"cpu": named[1] if named else platform.machine(), **dict(versions)}


def _figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if 0 < value < 1e-3:
        return f"{value:.1e}"
    return f"{value:.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"
