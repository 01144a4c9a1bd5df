"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import ir, topi
from tensmith.frontends.onnx.activations import activate, defaults
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Builder, Value
from tensmith.graph.recurrent import Activation, Cell, GruCell, LstmCell, Weights, recurrent

_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class _Activation:
    c: Context
    name: str
    parameters: tuple[float, ...]
    clip: float

    def __call__(self, b: Builder, x: Value) -> Value:
        c = self.c.within(b)
        if self.clip < math.inf:
            x = activate(c, x, "Clip", (-self.clip, self.clip))
        return activate(c, x, self.name, self.parameters)


def recurrent_layer(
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

    usual, state = _DEFAULTS[op_type], [h, memory] if op_type == "LSTM" else [h]
    backward, each = _DIRECTIONS[one_of(direction, "direction", *_DIRECTIONS)], len(usual)
    c.require(clip >= 0, f"its clip must not be {clip}")
    if hidden_size is not None:
        fits = r.ndim > 0 and ir.equal(r.shape[-1], hidden_size)
        c.require(fits, f"{r.type} must be for {hidden_size} hidden units")
    names = activations or usual * len(backward)
    suffice = len(names) == each * len(backward) or len(names) == 2 * each == 2  # as RNN's default
    c.require(suffice, f"it needs {each} activations for each direction, not {len(names)} in all")
    given = iter(activation_alpha), iter(activation_beta)  # each goes to the next that has one
    functions = [_Activation(c, x, tuple(map(next, given, defaults(x))), clip) for x in names]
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

        operands = Weights._make(map(own, weights)), [*map(own, state)], (backward[at],), lengths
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
    converts(_op_type)(functools.partial(recurrent_layer, _op_type))
