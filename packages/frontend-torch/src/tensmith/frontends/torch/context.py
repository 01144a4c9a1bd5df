"""What a converter builds with, and the table of converters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

import torch
from tensmith import graph, ir, topi
from tensmith.frontends.torch.tensors import element_type
from tensmith.graph import Value

Number: TypeAlias = float | ir.Expr
"""A Python number, or one that follows from sizes."""
Operand: TypeAlias = Value | Number
Ints: TypeAlias = Sequence[int]
Sizes: TypeAlias = Sequence[ir.Dim]


@dataclass(frozen=True, slots=True)
class Complex:
    pairs: Value
    """With one more axis, for the real and the imaginary part."""


_F = TypeVar("_F", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
"""By operator, as `aten.add` for all its overloads or `aten.max.dim` for one.

A converter gets the arguments of the operator's schema, with their defaults. Its results are cast
to the types that PyTorch gives them. One that is None cannot be read.
"""
EXACT: set[Callable[..., Any]] = set()
"""The converters that get tensors of narrow types as they are, and not widened."""
DRAWING: set[Callable[..., Any]] = set()
"""Those that make random numbers, which are not PyTorch's."""


def converts(*operators: str, exact: bool = False, draws: bool = False) -> Callable[[_F], _F]:
    """Registers a converter. A name that has no namespace before `::` is ATen's."""

    def register(function: _F) -> _F:
        for name in operators:
            CONVERTERS[name.replace("::", ".") if "::" in name else f"aten.{name}"] = function
        EXACT.update([function] * exact)
        DRAWING.update([function] * draws)
        return function

    return register


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"python.{getattr(target, '__name__', target)}"


def converter_for(target: Any, *, on_complex: bool = False) -> Callable[..., Any] | None:
    name = "complex." * on_complex + name_of(target)
    return CONVERTERS.get(name) or CONVERTERS.get(name.rpartition(".")[0])


def example(argument: Any) -> Any:
    """What PyTorch traced with: a tensor without elements, or a number."""
    return argument.meta.get("val") if isinstance(argument, torch.fx.Node) else argument


def touches_complex(node: Any) -> bool:
    traced = torch.utils._pytree.tree_leaves([*map(example, [node, *node.all_input_nodes])])
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in traced)


def lower_bound(size: Any) -> float:
    """Of a traced integer. Tracing takes a dimension to be 2 or more, which it need not be."""
    if isinstance(size, int):
        return min(size, 0)
    return 0 if size.node.shape_env.bound_sympy(size.node.expr).lower >= 0 else -math.inf


@dataclass(frozen=True, slots=True)
class Context(graph.Context):
    node: Any

    @property
    def result_type(self) -> ir.DType:
        """That of the node's first result. PyTorch has done its promotion to find it."""
        result = example(self.node)
        return element_type((result[0] if isinstance(result, Sequence) else result).dtype.to_real())

    @property
    def dtype(self) -> ir.DType:
        """The type in which to do the node's arithmetic."""
        return ir.INT64 if self.result_type is ir.BOOL else self.result_type.wide

    def tensor(self, x: Operand, dtype: ir.DType | None = None) -> Value:
        """`x` as a tensor, by default for the node's arithmetic. An integer wraps."""
        if dtype is None and self.result_type is ir.BOOL:
            x = self.tensor(x, ir.BOOL)
        dtype = dtype or self.dtype
        if isinstance(x, Value):
            return self.cast(x, dtype)
        if isinstance(x, ir.Expr):
            return self.scalar(x, dtype)
        with np.errstate(all="ignore"):
            return self.builder.constant(np.array(x).astype(dtype.numpy))

    def full(self, shape: Sizes, value: Operand, dtype: ir.DType | None = None) -> Value:
        element = self.tensor(value, dtype or self.result_type)
        return self(topi.broadcast_to, element, shape=ir.as_shape(shape))

    def positions(self, count: ir.Dim) -> Value:
        zero, one = (ir.const(number, ir.INT64) for number in (0, 1))
        return self(topi.arange, count=ir.as_dim(count), start=zero, step=one)


def at_least_1d(c: Context, x: Value) -> Value:
    """PyTorch lets a scalar have the axes 0 and -1."""
    return x if x.ndim else c.reshape(x, (1,))


def fixed(values: Sequence[Any], role: str) -> tuple[Any, ...]:
    if not all(isinstance(x, int | float) for x in values):
        raise ir.UnsupportedError(f"{role} that is not constant")
    return tuple(values)
