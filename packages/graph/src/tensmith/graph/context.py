"""What frontends build with: a builder that broadcasts, and reads sizes and axes from tensors."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.control import switch
from tensmith.graph.core import Operator, Value
from tensmith.graph.sizes import broadcast, measure, stretched
from tensmith.ir import Dim

Integers: TypeAlias = Value | Sequence[int]
"""An operand that a model may give as an attribute or as a tensor."""

_MOST_ALTERNATIVES = 128


@dataclass(frozen=True, slots=True)
class Context:
    builder: Builder

    def __call__(self, op: Operator, *inputs: Value | float, **attributes: Any) -> Value:
        """Adds a node. A Python number becomes a constant of the last tensor's type."""
        tensors = [x for x in inputs if isinstance(x, Value)]
        operands = [
            x if isinstance(x, Value) else self.scalar(x, tensors[-1].dtype) for x in inputs
        ]
        if op is topi.matmul:
            operands = broadcast(self.builder, operands, kept=2)
        elif len(tensors) > 1 and topi.is_elementwise(op):
            operands = broadcast(self.builder, operands)
        return self.builder.apply(op, *operands, **attributes)

    def within(self, builder: Builder) -> Self:
        """The same for a region of a branch or loop."""
        return dataclasses.replace(self, builder=builder)

    def scalar(self, number: ir.Operand, dtype: ir.DType) -> Value:
        """A tensor of one number or size."""
        element = number if isinstance(number, ir.Expr) else ir.const(number, dtype)
        return self.builder.literal([element], (), dtype)

    def onto(self, op: Operator, x: Value, y: Value) -> Value:
        """An elementwise operator that broadcasts one way only: `y` may stretch, but not `x`."""
        result = self.builder.apply(op, x, stretched(self.builder, y, x.shape))
        same = result.ndim == x.ndim and ir.all_of(map(ir.equal, result.shape, x.shape))
        self.require(same, f"{y.type} must broadcast to {x.type}")
        return result

    def require(self, condition: ir.Operand, message: str) -> None:
        self.builder.require(ir.require(condition, message))

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        sizes = ir.as_shape(shape)
        return x if sizes == x.shape else self(topi.reshape, x, shape=sizes)

    def slice(self, x: Value, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Value:
        start, count, step = ir.as_shape([start, count, step])
        axis = topi.resolve_axis(axis, x.ndim)
        return self(topi.strided_slice, x, axis=axis, start=start, count=count, step=step)

    def flip(self, x: Value, axis: int) -> Value:
        return self.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.ndim))
        moved = order.pop(topi.resolve_axis(source, x.ndim))
        order.insert(topi.resolve_axis(destination, x.ndim), moved)
        return x if order == sorted(order) else self(topi.transpose, x, axes=tuple(order))

    def cast(self, x: Value, dtype: ir.DType) -> Value:
        return x if x.dtype is dtype else self(topi.cast, x, dtype=dtype)

    def channels_last(self, x: Value) -> Value:
        return self(topi.transpose, x, axes=(0, *range(2, x.ndim), 1))

    def channels_first(self, x: Value) -> Value:
        return self(topi.transpose, x, axes=(0, x.ndim - 1, *range(1, x.ndim - 1)))

    def per_channel(self, vector: Value, like: Value) -> Value:
        """A vector, shaped to broadcast along axis 1 of `like`."""
        channels = like.shape[1] if like.ndim > 1 else 1
        message = f"{vector.type} must have one element for each channel of {like.type}"
        self.require(ir.equal(vector.type.size, channels), message)
        return self.reshape(vector, (vector.type.size, *[1] * (like.ndim - 2)))

    # Arguments that may be constant, follow from shapes, or depend on data

    def sizes(self, value: Integers, role: str, least: float = -math.inf) -> ir.Shape:
        """Integers, of which a constant one is an int. None of them may be below `least`."""
        tensor = value if isinstance(value, Value) else self.builder.constant(value, ir.INT64)
        return measure(self.builder, tensor, role, least)

    def size(self, value: Value, role: str, least: float = -math.inf) -> Dim:
        self.require(ir.equal(value.type.size, 1), f"{role} must be one number, not {value.type}")
        return self.sizes(self.reshape(value, ()), role, least)[0]

    def axes(self, axes: Integers | None, rank: int) -> list[Dim]:
        """Distinct axes, counted from the front, in the order given. None means all."""
        given = self.sizes(range(rank) if axes is None else axes, "an axis")
        for axis in given:
            exists = (ir.as_expr(axis) >= -rank) & (axis < rank)
            self.require(exists, f"there is no axis {axis} in a tensor of rank {rank}")
        self.require(len(given) <= rank, f"{len(given)} axes of {rank} name one axis twice")
        found = [ir.as_dim(axis % rank) for axis in given]
        for pair in itertools.combinations(found, 2):
            self.require(~ir.equal(*pair), f"the axes {ir.format_shape(given)} name one axis twice")
        return found

    def with_axes(
        self, axes: Integers, rank: int, build: Callable[[Self, tuple[int, ...]], Value]
    ) -> Value:
        """What `build` makes for a set of axes. Each set that data can choose gets a branch."""
        chosen = self.axes(axes, rank)
        if len(known := [axis for axis in chosen if isinstance(axis, int)]) == len(chosen):
            return build(self, tuple(sorted(known)))
        if math.comb(rank, len(chosen)) > _MOST_ALTERNATIVES:
            raise ir.UnsupportedError(f"{len(chosen)} of {rank} axes, chosen at run time")
        key = sum(spread(chosen, [1] * len(chosen), rank, 0)[at] * 2**at for at in range(rank))

        def arm(option: tuple[int, ...]) -> Callable[[Builder], list[Value]]:
            return lambda b: [build(self.within(b), option)]

        options = itertools.combinations(range(rank), len(chosen))
        arms = {sum(2**at for at in option): arm(option) for option in options}
        [result] = switch(self.builder, key, arms)
        assert isinstance(result, Value)
        return result


def spread(axes: Sequence[Dim], values: Sequence[Dim], rank: int, default: Dim) -> list[Dim]:
    """For each axis up to `rank`, the value that goes with it among `axes`, or the default."""
    found = [default] * rank
    for at, (axis, value) in itertools.product(range(rank), zip(axes, values, strict=True)):
        found[at] = ir.as_dim(ir.select(ir.equal(axis, at), value, found[at]))
    return found


def numbers(value: Value | Sequence[Any], role: str) -> tuple[Any, ...]:
    """An input or attribute that must be constant."""
    if not isinstance(value, Value):
        return tuple(value)
    if value.data is None:
        raise ir.UnsupportedError(f"{role} that is not constant")
    return tuple(np.ravel(value.data).tolist())


def one_of(value: Any, role: str, *choices: Any) -> Any:
    if value not in choices:
        raise ir.UnsupportedError(f"{role}={value!r}")
    return value
