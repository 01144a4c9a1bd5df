"""What the generator knows of a tensor: its value in each run, and how precisely."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Size: TypeAlias = int | tuple[int, ...]
"""An int if it is the same in all runs, and otherwise what it is in each."""


class RejectedError(Exception):
    """The proposal is not valid ONNX, or its result is not determined well enough to compare."""


def need(condition: object) -> None:
    if not condition:
        raise RejectedError


def static(size: Size) -> int:
    if not isinstance(size, int):
        raise RejectedError
    return size


def least(size: Size) -> int:
    return size if isinstance(size, int) else min(size)


def magnitude(*arrays: Array) -> float:
    """Of the largest finite element."""
    return max(
        (float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)) for x in arrays), default=0
    )


@dataclass(eq=False)
class Tensor:
    name: str
    values: list[Array]
    error: float = 0.0
    """How far rounding may take a right element from these."""
    signed: bool = True
    """Whether the signs of its zeros are determined."""
    disputed: bool = False
    """The oracles differ on it, so it can be an output but not an operand."""

    @property
    def dims(self) -> list[Size]:
        sizes = zip(*[x.shape for x in self.values], strict=True)
        return [n[0] if len(set(n)) == 1 else n for n in sizes]

    @property
    def ndim(self) -> int:
        return self.values[0].ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values[0].dtype

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def finite(self) -> bool:
        return all(np.isfinite(x).all() for x in self.values)

    @property
    def has_nan(self) -> bool:
        return any(np.isnan(x).any() for x in self.values)

    @property
    def filled(self) -> bool:
        """Empty in no run."""
        return all(x.size for x in self.values)

    @property
    def magnitude(self) -> float:
        return magnitude(*self.values)

    def admits(self, actual: Array, expected: Array) -> bool:
        """Whether two values of it differ by no more than they may."""
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return False
        if self.error:
            return np.allclose(actual.astype(float), expected, 0, self.error, equal_nan=True)
        if not np.array_equal(actual, expected, equal_nan=True):
            return False
        zeros = (expected == 0) & self.signed
        return np.array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
