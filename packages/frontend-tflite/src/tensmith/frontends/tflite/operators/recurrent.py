"""The fused layers that run over a whole sequence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import graph, ir, topi
from tensmith.frontends.tflite.activations import activate, clip
from tensmith.frontends.tflite.converter import Context, State, converts
from tensmith.graph import Builder, Value, recurrent
from tensmith.graph.recurrent import Activation, Cell, LstmCell, Weights

_WEIGHTS = 17
"""Of one direction of an LSTM: 4 for inputs, 4 for outputs, 3 peepholes, 4 biases, 2 to project."""

_Input = Value | State | None


@dataclass(frozen=True)
class _LstmCell(LstmCell):
    projection_bias: Value | None = None
    projection_limit: float = 0

    def step(self, b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> list[Value]:
        c, (y, memory) = graph.Context(b), super().step(b, w, x, state)
        if self.projection_bias:
            y = c.onto(topi.add, y, self.projection_bias)
        if self.projection_limit > 0:
            y = clip(c, y, -self.projection_limit, self.projection_limit)
        return [y, memory]


def _activation(name: str) -> Activation:
    if name == "TANH":
        return lambda b, x: b.apply(topi.tanh, x)
    return lambda b, x: activate(graph.Context(b), x, name)


def _sigmoid(b: Builder, x: Value) -> Value:
    return b.apply(topi.sigmoid, x)


def _joined(c: Context, *parts: _Input) -> Value:
    """The gates' weights as those of one direction."""
    if len(given := [x for x in parts if isinstance(x, Value)]) < len(parts):
        raise ir.TypeCheckError("some of its weights are left out")
    whole = c(topi.concatenate, *given, axis=0)
    return c.reshape(whole, (1, *whole.shape))


def _over_time(
    c: Context, cell: Cell, x: Value, weights: Weights, time_major: bool, backward: bool = False
) -> Value:
    state = [None] * (2 if isinstance(cell, LstmCell) else 1)
    x = x if time_major else c.move_axis(x, 0, 1)
    y, _ = recurrent.recurrent(c.builder, cell, x, weights, state, (backward,))
    y = c.reshape(y, (y.shape[0], *y.shape[2:]))
    return y if time_major else c.move_axis(y, 0, 1)


def _lstm(
    c: Context, inputs: Sequence[_Input], activation: str, cell_clip: float, proj_clip: float
) -> tuple[Cell, Weights]:
    def gates(taken: _Input, kept: _Input, *others: _Input) -> Value:
        """From input, forget, candidate and output. Peepholes have no candidate."""
        if taken is None and isinstance(kept, Value):  # it takes in as much as it forgets
            taken = c(topi.negative, kept)
        return _joined(c, taken, others[-1], kept, *others[:-1])

    peepholes, (projection, bias) = inputs[8:11], inputs[15:]
    weights = Weights(
        gates(*inputs[:4]),
        gates(*inputs[4:8]),
        gates(*inputs[11:15]),
        peepholes=gates(*peepholes) if any(peepholes) else None,
        projection=_joined(c, projection) if projection else None,
    )
    cell = _LstmCell(
        (_sigmoid, _activation(activation), _activation(activation)),
        limit=cell_clip if cell_clip > 0 else None,
        projection_bias=_joined(c, bias) if projection and bias else None,
        projection_limit=proj_clip if projection else 0,
    )
    return cell, weights


def _require_states(c: Context, states: Sequence[_Input], count: int) -> None:
    are_states = len(states) == count and all(isinstance(x, State) for x in states)
    c.require(are_states, f"its weights must be followed by {count} variable tensors")


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    c: Context,
    x: Value,
    *inputs: _Input,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
) -> Value:
    _require_states(c, inputs[_WEIGHTS : _WEIGHTS + 2], 2)
    if any(inputs[_WEIGHTS + 2 :]) or diagonal_recurrent_tensors:
        raise ir.UnsupportedError("an LSTM with layer norms or diagonal recurrent weights")
    cell, weights = _lstm(c, inputs[:_WEIGHTS], fused_activation_function, cell_clip, proj_clip)
    return _over_time(c, cell, x, weights, time_major)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    c: Context,
    x: Value,
    *inputs: _Input,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Value]:
    _require_states(c, inputs[2 * _WEIGHTS : 2 * _WEIGHTS + 4], 4)
    if any(inputs[2 * _WEIGHTS + 4 :]):
        raise ir.UnsupportedError("an LSTM with an auxiliary input")
    outputs = []
    for first in (0, _WEIGHTS):
        own = inputs[first : first + _WEIGHTS]
        cell, weights = _lstm(c, own, fused_activation_function, cell_clip, proj_clip)
        outputs.append(_over_time(c, cell, x, weights, time_major, backward=first > 0))
    return [c(topi.concatenate, *outputs, axis=2)] if merge_outputs else outputs


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    c: Context,
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    bias: Value,
    state: State,
    *,
    fused_activation_function: str,
    time_major: bool,
) -> Value:
    parts = Weights(*(_joined(c, w) for w in (weights, recurrent_weights, bias)))
    return _over_time(c, Cell([_activation(fused_activation_function)]), x, parts, time_major)
