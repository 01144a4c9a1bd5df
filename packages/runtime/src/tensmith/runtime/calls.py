"""The memory that one inference works in."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from tensmith.runtime.abi import Frame
from tensmith.runtime.memory import address, allocate
from tensmith.runtime.slots import Slots

Shapes = tuple[tuple[int, ...], ...]


class Plan(NamedTuple):
    """What follows from the shapes of the inputs."""

    dimensions: dict[str, int]
    arena_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    flops: list[int]


class Call:
    """A frame, with its arena and its slots. They are reused, by one thread at a time."""

    __slots__ = ("arena", "frame", "outputs", "pointer", "shapes", "slots")

    def __init__(self, words: int, slots: int) -> None:
        storage = (ctypes.c_int64 * (words + 2 * slots))()
        self.frame, self.pointer = memoryview(storage).cast("B").cast("q"), ctypes.byref(storage)
        self.arena = np.empty(0, np.uint8)
        self.shapes: Shapes | None = None
        self.outputs: list[tuple[tuple[int, ...], np.dtype[Any]]] = []
        self.slots = Slots(self.frame[words:])

    def set_dimensions(self, dimensions: dict[str, int]) -> None:
        for at, size in enumerate(dimensions.values(), len(Frame)):
            self.frame[at] = size

    def prepare(self, shapes: Shapes, plan: Plan) -> None:
        self.shapes = None  # until it has succeeded
        if self.arena.size < plan.arena_bytes:
            self.arena = np.empty(0, np.uint8)  # frees the old one first
            self.arena = allocate(plan.arena_bytes)
        self.frame[Frame.ARENA] = address(self.arena)
        self.set_dimensions(plan.dimensions)
        self.shapes, self.outputs = shapes, plan.outputs
