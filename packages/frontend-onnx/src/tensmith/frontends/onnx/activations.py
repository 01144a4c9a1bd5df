"""Activations by name, as an operator may give one in an attribute."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from tensmith import topi
from tensmith.frontends.onnx.context import Context
from tensmith.graph import Value
from tensmith.graph.context import one_of

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda c, x: c(topi.relu, x), ()),
    "tanh": (lambda c, x: c(topi.tanh, x), ()),
    "sigmoid": (lambda c, x: c(topi.sigmoid, x), ()),
    "softsign": (lambda c, x: c(topi.softsign, x), ()),
    "softplus": (lambda c, x: c(topi.softplus, x), ()),
    "hardswish": (lambda c, x: c(topi.multiply, x, c(topi.hard_sigmoid, x)), ()),
    "swish": (lambda c, x, a: c(topi.multiply, x, c(topi.sigmoid, c(topi.multiply, x, a))), (1.0,)),
    "leakyrelu": (lambda c, x, a: c(topi.leaky_relu, x, a), (0.01,)),
    "elu": (lambda c, x, a: c(topi.elu, x, alpha=a), (1.0,)),
    "thresholdedrelu": (lambda c, x, a: c(topi.thresholded_relu, x, threshold=a), (1.0,)),
    "hardsigmoid": (lambda c, x, a, b: c(topi.hard_sigmoid, x, alpha=a, beta=b), (0.2, 0.5)),
    "affine": (lambda c, x, a, b: c(topi.add, c(topi.multiply, x, a), b), (1.0, 0.0)),
    "clip": (lambda c, x, a, b: c(topi.minimum, c(topi.maximum, x, a), b), (-math.inf, math.inf)),
    "selu": (
        lambda c, x, a, b: c(topi.multiply, c(topi.elu, x, alpha=a), b),
        (1.6732632423543772, 1.0507009873554805),
    ),
    "scaledtanh": (
        lambda c, x, a, b: c(topi.multiply, c(topi.tanh, c(topi.multiply, x, b)), a),
        (1.0, 1.0),
    ),
}
"""By name in lower case: how to build each, and the defaults of its parameters."""


def defaults(name: str) -> tuple[float, ...]:
    return _ACTIVATIONS[one_of(name.lower(), "activation", *_ACTIVATIONS)][1]


def activate(c: Context, x: Value, name: str, parameters: Sequence[float | None] = ()) -> Value:
    pairs = zip(defaults(name), itertools.chain(parameters, itertools.repeat(None)), strict=False)
    chosen = [usual if given is None else given for usual, given in pairs]
    return _ACTIVATIONS[name.lower()][0](c, x, *chosen)
