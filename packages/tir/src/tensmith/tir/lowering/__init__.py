"""Lowering: from scheduled loops to the plain form that code generators accept."""

from __future__ import annotations

import dataclasses

from tensmith.tir.buffer import Load
from tensmith.tir.lowering.boundaries import split_boundaries
from tensmith.tir.lowering.expand import (
    expand_blocks,
    flatten_buffers,
    hold_extents,
    report_failures,
    unroll,
)
from tensmith.tir.lowering.tails import specialise_tails
from tensmith.tir.stmt import Function


def lower(function: Function, failed: Load | None = None, *, versions: bool = True) -> Function:
    """`function` with no blocks, checks or unrolled loops, and one index to each access.

    A failed check sets `failed` to 1. Vector loops stay as loops until they are emitted.
    Without `versions`, no loop is copied to rid it of tails and conditions.
    """
    body = expand_blocks(function.body)
    body = report_failures(body, failed)
    body = hold_extents(body)
    params, body = flatten_buffers(function.params, body)
    if versions:
        body = split_boundaries(specialise_tails(body))
    body = unroll(body)
    return dataclasses.replace(function, params=params, body=body)
