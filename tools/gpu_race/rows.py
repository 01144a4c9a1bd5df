"""What is raced, and how close each result must be to its reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tensmith.cli.errors import CommandError

PYTORCH_MODES = ("eager", "compile", "graph")
_SHRINKAGE = 64


@dataclass(frozen=True)
class Network:
    """A case of `benchmark.zoo`. Tensmith's inputs and outputs are float32 at any precision."""

    name: str
    case: str
    precision: str

    @property
    def most_error(self) -> float:
        return 1e-2 if self.precision == "float16" else 1e-4

    @property
    def peers(self) -> tuple[str, ...]:
        return PYTORCH_MODES if self.precision == "float16" else ()


@dataclass(frozen=True)
class Gemm:
    """A product of two inputs, in a type or in tf32. The second may be stored transposed."""

    kind: str
    m: int
    n: int
    k: int
    transposed: bool = False

    peers = ("cublas",)

    @property
    def name(self) -> str:
        return f"gemm-{self.kind}-{self.m}x{self.n}x{self.k}{'-t' * self.transposed}"

    @property
    def dtype(self) -> str:
        return "float32" if self.kind == "tf32" else self.kind

    @property
    def precision(self) -> str:
        return "tf32" if self.kind == "tf32" else "float32"

    @property
    def most_error(self) -> float:
        """About three times what rounding the result, or the operands in tf32, costs."""
        return {"float16": 7e-4, "bfloat16": 5e-3, "tf32": 2e-3, "float32": 1e-5, "int8": 0}[
            self.kind
        ]


Row: TypeAlias = Network | Gemm

_GEMMS = [
    ("float16", 1024, 1024, 1024, False),
    ("float16", 4096, 4096, 4096, False),
    ("float16", 8192, 8192, 8192, False),
    ("float16", 4096, 4096, 4096, True),
    ("float16", 128, 3072, 768, False),
    ("float16", 16, 4096, 4096, False),
    ("float16", 256, 256, 16384, False),
    ("float16", 1000, 1531, 777, False),
    ("bfloat16", 4096, 4096, 4096, False),
    ("tf32", 4096, 4096, 4096, False),
    ("float32", 4096, 4096, 4096, False),
    ("int8", 4096, 4096, 4096, True),  # the layout that cuBLAS has its fast kernels for
]


def select(patterns: list[str], *, tiny: bool) -> list[Row]:
    """The rows whose names hold one of the patterns, or all rows."""
    rows: list[Row] = [
        Network(f"{model}-{precision}", f"{model}_{'tiny' if tiny else 'seeded'}", precision)
        for model in ("resnet50", "bert")
        for precision in ("float16", "float32")
    ]
    for kind, *sizes, transposed in _GEMMS:
        m, n, k = (-(-size // _SHRINKAGE) if tiny else size for size in sizes)
        rows.append(Gemm(kind, m, n, k, transposed))
    for pattern in patterns:
        if not any(pattern in row.name for row in rows):
            names = ", ".join(row.name for row in rows)
            raise CommandError(f"no row's name holds {pattern!r}; the rows are {names}")
    return [row for row in rows if any(pattern in row.name for pattern in patterns or [""])]
