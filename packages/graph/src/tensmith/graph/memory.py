"""Placing intermediate tensors in one arena."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tensmith import ir
from tensmith.ir import Dim

_K = TypeVar("_K", bound=Hashable)

_MOST_SLOTS_CONSIDERED = 32


@dataclass(frozen=True, slots=True)
class MemoryPlan(Generic[_K]):
    offsets: dict[_K, Dim]
    size: Dim
    slots: dict[_K, int]
    """Numbered from 0."""


def plan_memory(steps: Sequence[Sequence[_K]], sizes: Mapping[_K, Dim]) -> MemoryPlan[_K]:
    """Offsets for the tensors in `sizes`, given which of them each step uses.

    A tensor lives from its first use to its last. Those whose lives do not overlap may share a
    slot, which is as large as the largest of them, so the plan holds for all symbolic sizes.

    Each lies in the middle of its slot. Threads divide a tensor in order, so the first keeps to the
    cache lines before the middle and the last to those after it, whatever the sizes.
    """
    last_use = {key: at for at, step in enumerate(steps) for key in step}
    capacities: list[Dim] = []
    slots: dict[_K, int] = {}
    free: list[int] = []
    for at, step in enumerate(steps):
        used = [key for key in dict.fromkeys(step) if key in sizes]
        for key in used:
            if key not in slots:
                slots[key] = _take_slot(free, capacities, ir.aligned(sizes[key]))
        free += [slots[key] for key in used if last_use[key] == at]
    starts = list(itertools.accumulate(capacities, initial=0))
    offsets = {
        key: ir.as_dim(starts[slot] + ir.aligned((capacities[slot] - ir.aligned(sizes[key])) // 2))
        for key, slot in slots.items()
    }
    return MemoryPlan(offsets, ir.as_dim(starts[-1]), slots)


def _take_slot(free: list[int], capacities: list[Dim], size: Dim) -> int:
    """The free slot that must grow least; of those, the last freed, as it may be cached."""
    if not free:
        capacities.append(size)
        return len(capacities) - 1
    needed = ir.estimate(size)
    recent = range(len(free))[::-1][:_MOST_SLOTS_CONSIDERED]
    slot = free.pop(min(recent, key=lambda at: max(needed - ir.estimate(capacities[free[at]]), 0)))
    capacities[slot] = ir.as_dim(ir.maximum(capacities[slot], size))
    return slot
