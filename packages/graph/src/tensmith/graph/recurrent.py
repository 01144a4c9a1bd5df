"""Recurrent layers, for all frontends to share.

The inputs of all steps are projected by one product. Both directions then run in one loop, as the
batch axis of a product, so a step has as few kernels as for one, and each has twice the work to
share among the cores.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.containers import Operand
from tensmith.graph.control import Iteration, branch, scan
from tensmith.graph.core import Value
from tensmith.topi import recurrence

Activation = Callable[[Builder, Value], Value]


class Weights(NamedTuple):
    """Each starts with `[direction, gates * hidden]`. The matrices then have an axis of inputs."""

    input: Value
    recurrent: Value
    input_bias: Value | None = None
    recurrent_bias: Value | None = None
    peepholes: Value | None = None
    """For an LSTM's input, output and forget gates."""
    projection: Value | None = None
    """`[direction, outputs, hidden]`, for an LSTM whose output is narrower than its memory."""


def _add(b: Builder, x: Value, y: Value | None) -> Value:
    return x if y is None else b.apply(topi.add, x, y)


def _gates(b: Builder, x: Value, hidden: ir.Dim, first: int, count: int = 1) -> Value:
    start, length = ir.as_shape([first * hidden, count * hidden])
    return b.apply(topi.strided_slice, x, axis=x.ndim - 1, start=start, count=length)


@dataclass(frozen=True)
class Cell:
    """Elman's cell, which the others extend."""

    activations: Sequence[Activation]
    gates: ClassVar[int] = 1

    @property
    def sums_biases(self) -> bool:
        """Whether the recurrent bias can be added to the projected inputs, before the loop."""
        return True

    def step(self, b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> list[Value]:
        """The next state, output first. `w` is laid out to multiply and broadcast as it is."""
        return [self.activations[0](b, _add(b, b.apply(topi.matmul, state[0], w.recurrent), x))]


@dataclass(frozen=True)
class GruCell(Cell):
    """Gates: update, reset, candidate. Activations: for the first two, and for the candidate."""

    resets_product: bool = True
    """Whether the reset gate scales the state's projection, and not the state."""
    gates: ClassVar[int] = 3

    @property
    def sums_biases(self) -> bool:
        return not self.resets_product

    def step(self, b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> list[Value]:
        [h], (gate, squash) = state, self.activations

        def part(y: Value, first: int, count: int = 1) -> Value:
            return _gates(b, y, h.shape[-1], first, count)

        if self.resets_product:
            product = _add(b, b.apply(topi.matmul, h, w.recurrent), w.recurrent_bias)
        else:
            product = b.apply(topi.matmul, h, part(w.recurrent, 0, 2))
        update, reset = (gate(b, _add(b, part(product, at), part(x, at))) for at in range(2))
        if self.resets_product:
            recalled = b.apply(topi.multiply, reset, part(product, 2))
        else:
            recalled = b.apply(topi.matmul, b.apply(topi.multiply, reset, h), part(w.recurrent, 2))
        candidate = squash(b, _add(b, recalled, part(x, 2)))
        fresh = b.apply(topi.multiply, _complement(b, update), candidate)
        return [_add(b, fresh, b.apply(topi.multiply, update, h))]


@dataclass(frozen=True)
class LstmCell(Cell):
    """Gates: input, output, forget, candidate. Activations: for gates, candidate and output."""

    is_coupled: bool = False
    """Whether it forgets as much as it takes in."""
    limit: float | None = None
    """The largest size that an element of its memory may have."""
    gates: ClassVar[int] = 4

    def step(self, b: Builder, w: Weights, x: Value, state: Sequence[Value]) -> list[Value]:
        (h, memory), (opening, squash, emit) = state, self.activations
        sums, hidden = _add(b, b.apply(topi.matmul, h, w.recurrent), x), memory.shape[-1]

        def gate(at: int, seen: Value) -> Value:
            peep = w.peepholes and b.apply(topi.multiply, _gates(b, w.peepholes, hidden, at), seen)
            return opening(b, _add(b, _gates(b, sums, hidden, at), peep))

        taken = gate(0, memory)
        kept = _complement(b, taken) if self.is_coupled else gate(2, memory)
        fresh = b.apply(topi.multiply, taken, squash(b, _gates(b, sums, hidden, 3)))
        memory = _add(b, b.apply(topi.multiply, kept, memory), fresh)
        if self.limit is not None:
            memory = b.apply(topi.maximum, memory, b.constant(-self.limit, x.dtype))
            memory = b.apply(topi.minimum, memory, b.constant(self.limit, x.dtype))
        h = b.apply(topi.multiply, gate(1, memory), emit(b, memory))
        return [b.apply(topi.matmul, h, w.projection) if w.projection else h, memory]


def _complement(b: Builder, x: Value) -> Value:
    return b.apply(topi.subtract, b.constant(1, x.dtype), x)


def _require_shape(b: Builder, x: Value | None, role: str, *shape: ir.Dim) -> None:
    if x is not None:
        fits = x.ndim == len(shape) and ir.all_of(map(ir.equal, x.shape, shape))
        message = f"{role} must have the shape {ir.format_shape(shape)}, and is {x.type}"
        b.require(ir.require(fits, message))


def _laid_out(b: Builder, w: Value) -> Value:
    if w.ndim == 3:
        return b.apply(topi.transpose, w, axes=(0, 2, 1))
    return b.apply(topi.reshape, w, shape=(w.shape[0], 1, w.shape[1]))


def _tensors(operands: Sequence[Operand]) -> list[Value]:
    return [x for x in operands if isinstance(x, Value)]


def recurrent(
    b: Builder,
    cell: Cell,
    x: Value,
    weights: Weights,
    state: Sequence[Value | None],
    backward: tuple[bool, ...] = (False,),
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """The outputs, `[time, direction, batch, hidden]`, and the last state.

    `x` is `[time, batch, inputs]`. Each part of the state is `[direction, batch, hidden]`, or None
    for zeros. Beyond the `lengths` of the sequences, the state stands still and the outputs are 0.
    """
    has_ranks = x.ndim == weights.recurrent.ndim == 3
    b.require(ir.require(has_ranks, f"{x.type} and {weights.recurrent.type} must have three axes"))
    (length, batch, inputs), outputs = x.shape, weights.recurrent.shape[2]
    hidden = weights.projection.shape[-1] if weights.projection else outputs
    rows = len(backward), cell.gates * hidden
    shapes = [(len(backward), batch, width) for width in (outputs, hidden)[: len(state)]]
    _require_shape(b, weights.input, "the input weights", *rows, inputs)
    _require_shape(b, weights.recurrent, "the recurrent weights", *rows, outputs)
    _require_shape(b, weights.input_bias, "the input bias", *rows)
    _require_shape(b, weights.recurrent_bias, "the recurrent bias", *rows)
    _require_shape(b, weights.peepholes, "the peepholes", len(backward), 3 * hidden)
    _require_shape(b, lengths, "the lengths", batch)
    for part, shape in zip(state, shapes, strict=True):
        _require_shape(b, part, "the initial state", *shape)

    w = Weights._make(part and _laid_out(b, part) for part in weights)
    bias = w.input_bias
    if cell.sums_biases and w.recurrent_bias:
        bias = _add(b, w.recurrent_bias, bias)
    x = b.apply(topi.reshape, x, shape=(length, 1, batch, inputs))
    x = b.apply(recurrence.mirror, x, backward=backward)
    scanned = [_add(b, b.apply(topi.matmul, x, w.input), bias)]
    if lengths:
        scanned.append(b.apply(recurrence.is_running, lengths, length=length, backward=backward))

    first = [
        part or b.apply(topi.full, shape=shape, value=ir.const(0, x.dtype))
        for part, shape in zip(state, shapes, strict=True)
    ]

    def run(b: Builder, count: ir.Dim) -> list[Value]:
        def with_batch(x: Value, size: ir.Dim) -> Value:
            sizes = (*x.shape[:-2], size, x.shape[-1])
            return x if sizes == x.shape else b.apply(topi.reshape, x, shape=sizes)

        def iterate(b: Builder, now: Sequence[Operand], slices: Sequence[Value]) -> Iteration:
            following = cell.step(b, w, slices[0], before := _tensors(now))
            if lengths:
                pairs = zip(following, before, strict=True)
                following = [b.apply(topi.where, slices[1], *pair) for pair in pairs]
            following = [own(b, x) for x in following]
            return Iteration(following, following[:1])

        def own(b: Builder, x: Value) -> Value:
            return b.apply(topi.reshape, x, shape=(len(backward), count, x.shape[-1]))

        start = [own(b, part) for part in first]
        last, [y] = scan(b, start, [with_batch(x, count) for x in scanned], iterate)
        y = with_batch(y, batch)
        if lengths:
            y = b.apply(topi.where, scanned[1], y, b.constant(0, y.dtype))
        y = b.apply(recurrence.mirror, y, backward=backward)
        return [y, *(with_batch(part, batch) for part in _tensors(last))]

    # One sequence is the commonest batch, and its products are fastest with a tile of their own.
    y, *last = _tensors(branch(b, ir.equal(batch, 1), lambda b: run(b, 1), lambda b: run(b, batch)))
    return y, last
