"""The activations that an operator may have fused into it."""

from __future__ import annotations

from tensmith import graph, topi
from tensmith.graph import Value
from tensmith.graph.context import one_of

RANGES = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def clip(c: graph.Context, x: Value, low: float, high: float) -> Value:
    return c(topi.minimum, c(topi.maximum, x, low), high)


def activate(c: graph.Context, x: Value, name: str) -> Value:
    """TANH is refused, since outside recurrent layers LiteRT ignores it."""
    if one_of(name, "fused_activation_function", "NONE", "RELU", *RANGES) in RANGES:
        return clip(c, x, *RANGES[name])
    return x if name == "NONE" else c(topi.relu, x)
