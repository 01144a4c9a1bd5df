"""The arrangement of a pipeline's tiles in shared memory.

A tile is cut into panels whose rows have at most 128 bytes, which is all the banks. The 16-byte
chunks of each row are permuted, so that neither a row nor a column of eight chunks uses a bank
twice. It is the arrangement that Hopper's matrix instructions read.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Expr

CHUNK_BYTES, BANK_BYTES = 16, 128


@dataclass(frozen=True, slots=True)
class Tile:
    rows: int
    columns: int
    element_bytes: int

    @staticmethod
    def of(buffer: tir.Buffer) -> Tile:
        *rows, columns = map(ir.estimate, buffer.shape or (1,))
        return Tile(math.prod(rows), columns, buffer.dtype.bytes)

    @property
    def panel_bytes(self) -> int:
        """Of one row of a panel."""
        return math.gcd(self.columns * self.element_bytes, BANK_BYTES)

    def position(self, row: Expr, column: Expr) -> Expr:
        if self.panel_bytes <= CHUNK_BYTES:
            return row * self.columns + column
        width, chunk = self.panel_bytes // self.element_bytes, CHUNK_BYTES // self.element_bytes
        phase = row // (BANK_BYTES // self.panel_bytes) % (width // chunk)
        within = (column % width // chunk ^ phase) * chunk + column % chunk
        return (column // width * self.rows + row) * width + within
