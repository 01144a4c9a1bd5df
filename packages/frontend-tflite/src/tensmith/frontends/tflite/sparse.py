"""Pruned weights, which a file may hold without their zeros."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensmith import ir


class Compressed(NamedTuple):
    """A level that lists its indices. Each place in the levels above it has a segment of them."""

    segments: ir.Array
    indices: ir.Array


@dataclass(frozen=True)
class Sparsity:
    order: tuple[int, ...]
    """The axis of each level. Those beyond the tensor's rank run within a block."""
    blocked: tuple[int, ...]
    """The tensor's axis for each axis of a block."""
    levels: tuple[int | Compressed, ...]
    """A level that holds all its indices has just their count."""

    def densified(self, values: ir.Array, shape: tuple[int, ...]) -> ir.Array:
        """Raises ValueError or IndexError if the parts do not fit together."""
        is_order = sorted(self.order) == list(range(len(shape) + len(self.blocked)))
        if not is_order or not all(0 <= axis < len(shape) for axis in self.blocked):
            raise ValueError("its order of axes is not valid")
        places: dict[int, ir.Array] = {}
        count = 1
        for axis, level in zip(self.order, self.levels, strict=True):
            counts = np.full(count, level) if isinstance(level, int) else np.diff(level.segments)
            if len(counts) != count or np.abs(counts).sum() > math.prod(shape):
                raise ValueError("its indices do not fit its shape")
            places = {at: np.repeat(indices, counts) for at, indices in places.items()}
            count = int(counts.sum())
            places[axis] = np.arange(count) % level if isinstance(level, int) else level.indices
        for inner, axis in enumerate(self.blocked, len(shape)):
            if not isinstance(size := self.levels[self.order.index(inner)], int):
                raise ValueError("its blocks are not dense")
            places[axis] = places[axis] * size + places[inner]
        dense = np.zeros(shape, values.dtype)
        dense[tuple(places[axis] for axis in range(len(shape)))] = values
        return dense
