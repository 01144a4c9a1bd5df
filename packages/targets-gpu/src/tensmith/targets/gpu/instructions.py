"""The marks that a device may have instructions for. One that has none runs the marked loops."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith import ir, tir

ROW_LANES, COLUMN_LANES = 8, 4
WARP = ROW_LANES * COLUMN_LANES
WARPS_IN_A_GROUP = 4
FRAGMENT_ROWS, FRAGMENT_COLUMNS, FRAGMENT_BYTES = 16, 8, 32
"""What one instruction of a warp multiplies. The bytes lie along the reduction."""
GROUP_FEATURE = "wgmma"

COMMIT, AWAIT, BARRIER = "commit_copies", "await_copies", "barrier"
"""Calls that end a batch of copies, wait until so many are left, and wait for the block."""
SHUFFLE = "shuffle"
"""`shuffle(x, mask)` gives the `x` of the thread whose number differs in the bits of `mask`."""


def waits(stmt: tir.Stmt) -> bool:
    """Whether it waits anywhere, for copies or for the block."""
    calls = (x for x in tir.statements(stmt) if isinstance(x, tir.Call))
    return any(call.callee in (AWAIT, BARRIER) for call in calls)


@dataclass(frozen=True, slots=True)
class MatrixProduct(tir.Mark):
    """Loops that add products of two shared tiles to a tile in the registers of each warp.

    `row` and `column` are the innermost thread loops, of 8 and 4. Of each 16 by 8 results, a thread
    has those in the rows `row` and `row + 8`, and the columns `2 * column` and `2 * column + 1`.

    With `by_groups`, each warp has 16 rows, four neighbours have 64 adjacent ones, and they go on
    while their product is made. So its tiles stay in use for one more turn of a pipeline.
    """

    row: ir.Var
    column: ir.Var
    by_groups: bool = False


@dataclass(frozen=True, slots=True)
class Asynchronous(tir.Mark):
    """Stores to shared memory that need not land until their batch of copies is awaited."""
