"""Branches, loops, assertions, and numbers that Python computes with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensmith import graph, ir
from tensmith.frontends.torch.context import Context, Number, Operand, converts
from tensmith.frontends.torch.sizes import FUNCTIONS
from tensmith.graph import Builder, Iteration, Value, counting

Subgraph = Callable[[Builder, Sequence[Any]], list[Value]]


def _on_sizes(function: Callable[..., ir.Expr], c: Context, *operands: Number) -> ir.Expr:
    return function(*operands)


for _name, _function in FUNCTIONS.items():
    converts(f"python::{_name}")(functools.partial(_on_sizes, _function))


@converts("sym_size.int", exact=True)
def size(c: Context, x: Value, axis: int) -> ir.Dim:
    return x.shape[axis]


@converts("sym_numel", exact=True)
def count(c: Context, x: Value) -> ir.Dim:
    return x.type.size


@converts("_local_scalar_dense")
def item(c: Context, x: Value) -> Value:
    return c.reshape(x, ())


def _condition(c: Context, x: Operand) -> ir.Expr:
    return graph.truth(c.builder, c.cast(x, ir.BOOL)) if isinstance(x, Value) else ir.as_expr(x)


@converts("_assert_scalar", "_assert_async")
def check(c: Context, condition: Operand, message: str = "an assertion has failed") -> None:
    c.require(_condition(c, condition), message)


@converts("sym_constrain_range", "sym_constrain_range_for_size")
def check_range(c: Context, n: ir.Dim, *, min: int | None, max: int | None) -> None:
    c.require(min is None or n >= min, f"{n} must be at least {min}")
    c.require(max is None or n <= max, f"{n} must be at most {max}")


@converts("_assert_tensor_metadata", exact=True)
def check_type(c: Context, x: Value, *properties: Any) -> None:
    """Tracing has checked it, and no type can change afterwards."""


@converts("higher_order::cond", exact=True)
def cond(
    c: Context, condition: Operand, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any]
) -> Sequence[graph.Operand]:
    test = _condition(c, condition)
    return graph.branch(
        c.builder, test, lambda b: then(b, operands), lambda b: otherwise(b, operands)
    )


@converts("higher_order::while_loop", exact=True)
def while_loop(
    c: Context, holds: Subgraph, step: Subgraph, state: Sequence[Operand], others: Sequence[Any]
) -> Sequence[graph.Operand]:
    return counting.while_loop(
        c.builder,
        [x if isinstance(x, Value) else c.tensor(x, ir.INT64) for x in state],
        lambda b, now: holds(b, [*now, *others])[0],
        lambda b, now: step(b, [*now, *others]),
    )


@converts("higher_order::scan", exact=True)
def scan(
    c: Context, body: Subgraph, state: Sequence[Value], xs: Sequence[Value], others: Sequence[Any]
) -> list[graph.Operand]:
    def iterate(b: Builder, now: Sequence[graph.Operand], slices: Sequence[Value]) -> Iteration:
        results = body(b, [*now, *slices, *others])
        return Iteration(results[: len(state)], results[len(state) :])

    last, stacked = graph.scan(c.builder, state, xs, iterate)
    return [*last, *stacked]


@converts("higher_order::map_impl", exact=True)
def map_(
    c: Context, body: Subgraph, xs: Sequence[Value], others: Sequence[Any]
) -> list[graph.Operand]:
    return scan(c, body, (), xs, others)
