"""The fast Fourier transform. The last axis is 2 for complex numbers, and 1 for real ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensmith import ir, te, tir
from tensmith.ir import Dim, DType, Expr, Operand
from tensmith.te import Tensor
from tensmith.topi.shapes import broadcast_indices, replaced

_RADICES = (7, 5, 3, 4, 2)
"""Odd ones first, so that the middle bin of a real signal meets no twiddle, and stays real."""
_ROWS_IN_STEP = 8
_LONGEST_IN_STEP = 4096
"""Beyond it, the rows that go in step would not stay in the cache."""


class _Complex(NamedTuple):
    real: Expr
    imaginary: Expr

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def times(self, other: _Complex) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(a * c - b * d, a * d + b * c)

    def scaled(self, factor: Operand) -> _Complex:
        return _Complex(self.real * factor, self.imaginary * factor)

    def turned(self) -> _Complex:
        """Times -i."""
        return _Complex(self.imaginary, -self.real)

    def part(self, which: Expr) -> Expr:
        return ir.select(which < 1, self.real, self.imaginary)


def _read(x: Tensor, at: Sequence[Operand]) -> _Complex:
    return _Complex(x[*at, 0], ir.const(0, x.dtype) if x.shape[-1] == 1 else x[*at, 1])


def _root(power: Expr, order: Dim) -> _Complex:
    """`exp(-2 pi i power / order)`, exact at the quarter turns."""
    share = power.astype(ir.FLOAT64) * 4 / ir.cast(order, ir.FLOAT64)
    quarters = te.round(share)
    angle = (share - quarters) * (-math.pi / 2)
    root = _Complex(te.cos(angle), te.sin(angle))
    for bit, turned in ((1, _Complex.turned), (2, lambda z: z.scaled(-1))):
        is_set = (quarters.astype(ir.INT32) & bit) > 0
        root = _Complex(
            *(ir.select(is_set, *pair) for pair in zip(turned(root), root, strict=True))
        )
    return root


def roots_of_unity(*, order: Dim, dtype: DType) -> Tensor:
    return te.compute((order, 2), lambda k, c: _root(k, order).part(c).astype(dtype), "roots")


def real_basis(*, length: int, bins: int) -> Tensor:
    """The float64 matrix that takes a real signal to the parts of its first bins, interleaved."""

    def element(i: Expr, column: Expr) -> Expr:
        angle = (i * (column // 2) % length).astype(ir.FLOAT64) * (-2 * math.pi / length)
        return _Complex(te.cos(angle), te.sin(angle)).part(column % 2)

    return te.compute((length, 2 * bins), element, "real_basis")


def chirp(*, length: Dim, inverse: bool = False) -> Tensor:
    """`exp(-pi i k^2 / length)` in float64, or its conjugate."""

    def element(k: Expr, part: Expr) -> Expr:
        power = k * k % (2 * length)
        return _root(-power if inverse else power, 2 * length).part(part)

    return te.compute((length, 2), element, "chirp")


def wrapped(x: Tensor, *, length: Dim) -> Tensor:
    """The even sequence of which `x` is one side, laid around a circle, with zeros between."""

    def element(k: Expr, part: Expr) -> Expr:
        distance = ir.minimum(k, length - k)
        return ir.select(distance < x.shape[0], x[distance, part], 0)

    return te.compute((length, 2), element, "wrapped")


def complex_multiply(x: Tensor, y: Tensor) -> Tensor:
    """`y` broadcasts to `x`."""

    def element(*at: Expr) -> Expr:
        factor = _read(y, broadcast_indices(y.shape[:-1], at[:-1]))
        return _read(x, at[:-1]).times(factor).part(at[-1])

    return te.compute((*x.shape[:-1], 2), element, "complex_multiply")


def whole_spectrum(half: Tensor, *, axis: int, length: Dim) -> Tensor:
    """The spectrum of a real signal, from its first `length // 2 + 1` bins."""
    fits = ir.require(half.shape[axis] > length // 2, f"{half.type} has too few bins")

    def element(*at: Expr) -> Expr:
        k = at[axis]
        real, imaginary = _read(half, replaced(at[:-1], axis, ir.minimum(k, length - k)))
        is_real = ir.equal(k, 0) | ir.equal(2 * k, length)
        imaginary = ir.select(is_real, 0, ir.select(2 * k < length, imaginary, -imaginary))
        return _Complex(real, imaginary).part(at[-1])

    return te.compute((*replaced(half.shape[:-1], axis, length), 2), element, "spectrum", fits)


def frames(x: Tensor, *, length: Dim, step: Dim, count: Dim) -> Tensor:
    """From `[batch, samples, parts]`, `[batch, count, length, parts]`."""
    batch, samples, parts = x.shape
    fits = ir.as_expr((count - 1) * step + length <= samples) & (step > 0)
    guards = ir.require(fits, f"frames of {length} samples must lie within {x.type}")
    return te.compute(
        (batch, count, length, parts), lambda n, f, i, c: x[n, f * step + i, c], "frames", guards
    )


def radices(length: int) -> list[int] | None:
    """The passes that `fft` takes for a length, or None if it has a large prime factor."""
    found = []
    for radix in _RADICES:
        while length > 1 and length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def _butterfly(x: Sequence[_Complex]) -> list[_Complex]:
    """The transform of a few numbers: one, two, four, or an odd count."""
    if (n := len(x)) == 1:
        return list(x)
    if n % 2 == 0:
        even, odd = _butterfly(x[::2]), _butterfly(x[1::2])
        pairs = list(zip(even, [odd[0], *(z.turned() for z in odd[1:])], strict=True))
        return [a.plus(z) for a, z in pairs] + [a.minus(z) for a, z in pairs]
    half = range(1, n // 2 + 1)
    y = [x[0]] * n
    for k in half:
        y[0] = y[0].plus(x[k].plus(x[-k]))
        cosines, sines = x[0], None
        for j in half:
            angle = 2 * math.pi * j * k / n
            cosines = cosines.plus(x[j].plus(x[-j]).scaled(math.cos(angle)))
            term = x[j].minus(x[-j]).scaled(math.sin(angle)).turned()
            sines = sines.plus(term) if sines else term
        assert sines
        y[k], y[-k] = cosines.plus(sines), cosines.minus(sines)
    return y


class _Stockham:
    """Transforms of a few interleaved rows. Each pass reads one buffer and writes another.

    A pass splits each transform into shorter ones, and interleaves those too. So vectors run along
    independent transforms, and the results come out in order.
    """

    def __init__(self, b: tir.Builder, roots: Tensor, rows: Dim) -> None:
        self._b, self._roots, self._rows, self._length = b, roots, rows, roots.shape[0]
        # The spare elements keep the four parts from falling into the same cache sets.
        shape = (2, self._length * rows + 16)
        self.current, self._next = (b.allocate("work", shape, roots.dtype) for _ in range(2))

    def run(self) -> None:
        """Transforms what `current` holds."""
        b, length = self._b, self._length
        if isinstance(length, int):
            passes = radices(length) or []
            for at, radix in enumerate(passes):
                self._pass(radix, math.prod(passes[:at]), math.prod(passes[at + 1 :]))
            return
        parts = b.variable("parts", 1)
        for pair in ((4, 4), (2, 2), (2, 1)):  # after two passes, the buffers have their old roles
            with b.repeat_while(parts * math.prod(pair) <= length):
                for radix in pair:
                    done = b.let("done", parts)
                    self._pass(radix, done, b.let("count", length // ir.maximum(done * radix, 1)))
                    b.store(parts, done * radix)

    def _pass(self, radix: int, parts: Dim, count: Dim) -> None:
        """Each row has been split into `parts` transforms, of the length `radix * count`."""
        b, old, new, run = self._b, self.current, self._next, parts * self._rows
        with b.loop("group", count) as group:
            twiddles = [
                _Complex(*(b.let("w", self._roots[group * parts * k, part]) for part in (0, 1)))
                for k in range(1, radix if count != 1 else 1)
            ]
            with b.lanes("i", run, 32 // old.dtype.bytes) as i:
                places = [(group + j * count) * run + i for j in range(radix)]
                results = _butterfly([_Complex(old[0, at], old[1, at]) for at in places])
                for k, z in enumerate(results):
                    for part, value in enumerate(z.times(twiddles[k - 1]) if k and twiddles else z):
                        b.store(new[part, (group * radix + k) * run + i], value)
        self.current, self._next = new, old


def _rows_in_step(total: Dim, length: Dim) -> Dim:
    """A fixed count makes for whole vectors, which is worth some idle lanes in a short row."""
    if not isinstance(length, int):
        most = ir.clamp(total, 1, _ROWS_IN_STEP)
        return ir.as_dim(ir.select(length <= _LONGEST_IN_STEP, most, 1))
    has_many = ir.estimate(total) >= _ROWS_IN_STEP // 2
    return _ROWS_IN_STEP if has_many and length <= _LONGEST_IN_STEP else 1


def fft(x: Tensor, roots: Tensor, *, axis: int, bins: Dim, inverse: bool = False) -> Tensor:
    """The first `bins` of the transform along `axis`. The inverse is not divided by the length.

    `x` is cut, or filled up with zeros, to the order of the `roots_of_unity`. That must have
    `radices`, or be a power of two if it is symbolic.
    """
    length = roots.shape[0]
    message = f"there is no fast transform of {length} elements to {bins} bins"
    if isinstance(length, int):
        ir.require(radices(length) is not None, message)
        guards = ir.require(bins <= length, message)
    else:
        bits = length.astype(ir.INT64)
        guards = ir.require(ir.equal(bits & (bits - 1), 0) & (bins <= length), message)
    others = replaced(x.shape[:-1], axis)
    total, given = ir.product(others), ir.minimum(x.shape[axis], length)
    rows = _rows_in_step(total, length)
    # To exchange the parts, before and after, gives the inverse.
    order = (1, 0) if inverse else (0, 1)

    def write(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("rows", ir.ceildiv(total, rows), 10 * rows * length) as task:
            transform = _Stockham(b, roots, rows)
            work, present = transform.current, ir.minimum(total - task * rows, rows)
            with b.lanes("i", length * rows) as i:
                for part in order:
                    b.store(work[part, i], 0)
            with b.loop("row", present) as row, b.loop("k", given) as k:
                at = ir.unravel(task * rows + row, others)
                for part, place in zip(range(ir.estimate(x.shape[-1])), order, strict=False):
                    b.store(work[place, k * rows + row], x[*at[:axis], k, *at[axis:], part])
            transform.run()
            with b.loop("row", present) as row, b.loop("k", bins) as k:
                at = ir.unravel(task * rows + row, others)
                for part, place in enumerate(order):
                    value = transform.current[place, k * rows + row]
                    b.store(result[*at[:axis], k, *at[axis:], part], value)

    return te.procedure((*replaced(x.shape[:-1], axis, bins), 2), x.dtype, write, "fft", guards)
