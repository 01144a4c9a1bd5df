"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith import ir, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Builder, Value
from tensmith.graph.recurrent import Activation, Cell, GruCell, LstmCell, Weights, recurrent

_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda c, x: c(topi.relu, x), ()),
    "tanh": (lambda c, x: c(topi.tanh, x), ()),
    "sigmoid": (lambda c, x: c(topi.sigmoid, x), ()),
    "softsign": (lambda c, x: c(topi.softsign, x), ()),
    "softplus": (lambda c, x: c(topi.softplus, x), ()),
    "leakyrelu": (lambda c, x, a: c(topi.leaky_relu, x, a), (0.01,)),
    "elu": (lambda c, x, a: c(topi.elu, x, alpha=a), (1.0,)),
    "thresholdedrelu": (lambda c, x, a: c(topi.where, c(topi.less, x, a), 0, x), (1.0,)),
    "hardsigmoid": (lambda c, x, a, b: c(topi.hard_sigmoid, x, alpha=a, beta=b), (0.2, 0.5)),
    "affine": (lambda c, x, a, b: c(topi.add, c(topi.multiply, x, a), b), (1.0, 0.0)),
    "scaledtanh": (
        lambda c, x, a, b: c(topi.multiply, c(topi.tanh, c(topi.multiply, x, b)), a),
        (1.0, 1.0),
    ),
}
"""By name in lower case: how to build each, and the defaults of its alpha and beta."""


@dataclass(frozen=True)
class _Activation:
    c: Context
    name: str
    parameters: tuple[float, ...]
    clip: float

    def __call__(self, b: Builder, x: Value) -> Value:
        c = self.c.within(b)
        if self.clip < math.inf:
            x = c(topi.minimum, c(topi.maximum, x, -self.clip), self.clip)
        return ACTIVATIONS[self.name][0](c, x, *self.parameters)


def _layer(
    op_type: str,
    c: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    def make_cell(functions: Sequence[Activation]) -> Cell:
        if op_type == "GRU":
            return GruCell(functions, resets_product=bool(linear_before_reset))
        return LstmCell(functions, bool(input_forget)) if op_type == "LSTM" else Cell(functions)

    defaults, state = _DEFAULTS[op_type], [h, memory] if op_type == "LSTM" else [h]
    backward, each = _DIRECTIONS[one_of(direction, "direction", *_DIRECTIONS)], len(defaults)
    c.require(clip >= 0, f"its clip must not be {clip}")
    if hidden_size is not None:
        fits = r.ndim > 0 and ir.equal(r.shape[-1], hidden_size)
        c.require(fits, f"{r.type} must be for {hidden_size} hidden units")
    names = activations or defaults * len(backward)
    fits = len(names) == each * len(backward) or len(names) == 2 * each == 2  # as RNN's default
    c.require(fits, f"it needs {each} activations for each direction, not {len(names)} in all")
    given, functions = (iter(activation_alpha), iter(activation_beta)), []
    for name in names:
        usual = ACTIVATIONS[one_of(name.lower(), "activation", *ACTIVATIONS)][1]
        functions.append(_Activation(c, name.lower(), tuple(map(next, given, usual)), clip))
    cells = [make_cell(functions[at * each :][:each]) for at in range(len(backward))]

    if one_of(layout, "layout", 0, 1):
        x, state = c.move_axis(x, 0, 1), [part and c.move_axis(part, 0, 1) for part in state]
    biases: list[Value | None] = [None, None]
    if bias:
        fits = bias.ndim == 2 and ir.equal(bias.shape[1] % 2, 0)
        c.require(fits, f"{bias.type} must hold two biases for each direction")
        biases = [c.slice(bias, 1, at * (half := bias.shape[1] // 2), half) for at in range(2)]
    weights = Weights(w, r, biases[0], biases[1], peepholes)

    def run_alone(at: int) -> list[Value]:
        def own(part: Value | None) -> Value | None:
            if part:
                has_two = part.ndim > 0 and ir.equal(part.shape[0], 2)
                c.require(has_two, f"{part.type} must have two directions")
            return part and c.slice(part, 0, at, 1)

        operands = weights._make(map(own, weights)), [*map(own, state)], (backward[at],), lengths
        y, last = recurrent(c.builder, cells[at], x, *operands)
        return [y, *last]

    if cells[0] == cells[-1]:
        y, last = recurrent(c.builder, cells[0], x, weights, state, backward, lengths)
    else:
        pairs = zip(run_alone(0), run_alone(1), strict=True)
        y, *last = (c(topi.concatenate, *pair, axis=pair[0].ndim - 3) for pair in pairs)
    if lengths:  # a sequence without steps has no last output
        is_empty = c.reshape(c(topi.equal, lengths, 0), (lengths.shape[0], 1))
        last = [c(topi.where, is_empty, 0, part) for part in last]
    return [c.move_axis(part, -2, 0) if layout else part for part in (y, *last)]


for _op_type in _DEFAULTS:
    converts(_op_type)(functools.partial(_layer, _op_type))
