"""Loops that are written by hand, and not as blocks for the rules to shape."""

from __future__ import annotations

from tensmith import ir, tir


def bind_handwritten(function: tir.Function, target: ir.Target) -> tir.Function:
    """Leaves to the CPU a function whose loops were not written for a device."""
    kinds = {x.kind for x in tir.statements(function.body) if isinstance(x, tir.For)}
    if kinds and kinds.isdisjoint(("block", "thread")):
        raise ir.UnsupportedError("its loops are written for a CPU")
    return function
