"""The ways in which a graph grows. A step proposes an operator's other operands and attributes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fuzz.generator import TYPES, Generator
from fuzz.tensors import Tensor, need

Propose: TypeAlias = Callable[[Generator, str, Tensor], Tensor]


@dataclass(frozen=True)
class Step:
    op: str
    propose: Propose
    weight: float
    ranks: tuple[int, int]
    types: tuple[str, ...] | None


STEPS: dict[tuple[str, str], Step] = {}


def step(
    operators: str,
    weight: float = 1,
    ranks: tuple[int, int] = (0, 6),
    types: tuple[str, ...] | None = None,
) -> Callable[[Propose], Propose]:
    """Registers a step for each operator. Its tensor suits the first input, or `types`."""

    def register(propose: Propose) -> Propose:
        for op in operators.split():
            STEPS[op, propose.__name__] = Step(op, propose, weight, ranks, types)
        return propose

    return register


def _fitted(g: Generator, chosen: Step, x: Tensor) -> Tensor:
    schema = g.schema(chosen.op)
    types = chosen.types or [
        name
        for name in TYPES
        if f"tensor({name.replace('float32', 'float').replace('float64', 'double')})"
        in schema.inputs[0].types
    ]
    low, high = chosen.ranks
    if x.ndim > high or (x.ndim < low and g.chance(0.6)):
        x = g.operand(g.dims(g.randint(low, min(high, 4))), g.choice(types), fixed=0)
    if x.dtype.name not in types:
        x = g.cast(x, g.choice(types))
    if x.ndim < low:
        x = g.node("Unsqueeze", x, axes=sorted(g.axes(low, low - x.ndim)))
    need(low <= x.ndim <= high)
    return x


def grow(g: Generator) -> None:
    """Takes one step, mostly from a recent tensor. Trying again keeps fussy operators common."""
    steps = [STEPS[key] for key in sorted(STEPS)]
    [chosen] = g.random.choices(steps, [each.weight for each in steps])
    for _ in range(4):
        with g.attempt():
            x = g.pool[-1] if g.chance(0.75) else g.choice(g.pool)
            y = chosen.propose(g, chosen.op, _fitted(g, chosen, x))
            if not y.disputed:
                g.pool.append(y)
            return
