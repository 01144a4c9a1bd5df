"""Random tensors.

An element is a function of its position and of `draw`, the integers that tell this tensor from all
others, so it is the same however the work is vectorised, shared among threads or repeated. The
function is Threefry-2x32 with 13 rounds, from Salmon et al., "Parallel random numbers: as easy as
1, 2, 3", which needs only additions, shifts and exclusive ors of 32 bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensmith import ir, te, tir
from tensmith.ir import UINT32, UINT64, DType, Expr, Shape
from tensmith.te import Tensor
from tensmith.topi import reduction

Words = tuple[Expr, Expr]

_ROUNDS, _ROTATIONS, _PARITY = 13, (13, 15, 26, 6, 17, 29, 16, 24), 0x1BD11BDA


def threefry(key: Words, counter: Words) -> Words:
    keys = [*key, key[0] ^ key[1] ^ _PARITY]
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for at in range(_ROUNDS):
        x, turn = x + y, _ROTATIONS[at % len(_ROTATIONS)]
        y = (y << turn | y >> 32 - turn) ^ x
        if at % 4 == 3:
            count = at // 4 + 1
            x, y = x + keys[count % 3], y + (keys[(count + 1) % 3] + count)
    return x, y


def _halves(number: Expr) -> Words:
    return number.astype(UINT32), (number >> 32).astype(UINT32)


def _bits(draw: Shape, at: Sequence[Expr], shape: Shape) -> Words:
    key: Expr = ir.const(0, UINT64)
    for number in draw:  # SplitMix64's step, which is one to one
        key += ir.cast(number, UINT64) + 0x9E3779B97F4A7C15
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9
        key = (key ^ key >> 27) * 0x94D049BB133111EB
        key ^= key >> 31
    return threefry(_halves(key), _halves(ir.cast(ir.ravel(at, shape), UINT64)))


def _fraction(words: Sequence[Expr], dtype: DType) -> Expr:
    """From 0 to just under 1, in even steps. float64 takes two words, and float32 the first."""
    if dtype is ir.FLOAT64:
        whole = words[0].astype(UINT64) << 20 | (words[1] >> 12).astype(UINT64)
        return ir.bitcast(whole | 0x3FF << 52, dtype) - 1
    return (words[0] >> 8).astype(ir.INT32).astype(dtype) * 2.0**-24


def uniform(*, shape: Shape, draw: Shape, dtype: DType, low: float = 0, high: float = 1) -> Tensor:
    """From `low` up to `high`, which is left out."""
    first, last = (ir.const(x, dtype).value for x in (low, high))
    ir.require(math.isfinite(first - last), f"{low} and {high} must be finite in {dtype}")
    last = float(np.nextafter(*np.array([last, first], dtype.numpy)))

    def element(*at: Expr) -> Expr:
        share = _fraction(_bits(draw, at, shape), dtype.wide)
        number = share * high + (1 - share) * low  # their difference may overflow
        return ir.clamp(number, min(first, last), max(first, last)).astype(dtype)

    return te.compute(shape, element, "uniform")


def normal(*, shape: Shape, draw: Shape, dtype: DType, mean: float = 0, scale: float = 1) -> Tensor:
    """By the transform of Box and Muller. What `dtype` cannot hold saturates."""
    ir.require(math.isfinite(mean + scale), f"the mean {mean} and the scale {scale} must be finite")

    def element(*at: Expr) -> Expr:
        words = _bits(draw, at, shape)
        others = _bits((*draw, 0), at, shape) if dtype is ir.FLOAT64 else words[1:]
        radius = te.sqrt(-2 * te.log(1 - _fraction(words, dtype.wide)))
        number = radius * te.cos(_fraction(others, dtype.wide) * math.tau) * scale + mean
        return ir.clamp(number, *dtype.finite_limits).astype(dtype)

    return te.compute(shape, element, "normal")


def categorical(logits: Tensor, *, count: int, draw: Shape, dtype: DType) -> Tensor:
    """For each row of unnormalised log-probabilities, `count` column numbers."""
    ir.require(logits.ndim == 2, f"the log-probabilities must be a matrix, not {logits.type}")
    rows, classes = logits.shape
    guards = ir.require(classes > 0, "there must be a class to choose")
    peak = reduction.reduce_max(logits, axes=(1,))

    def weight(row: Expr, at: Expr) -> Expr:
        x, most = logits[row, at], peak[row]
        return te.exp(ir.select(ir.equal(x, most), 0, x - most)).astype(ir.FLOAT64)  # even if inf

    totals = reduction.cumulative_sum(te.compute(logits.shape, weight, "weights"), axis=1)
    shares = uniform(shape=(rows, count), draw=draw, dtype=ir.FLOAT64)

    def bisect(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("row", rows, 50 * count) as row, b.loop("sample", count) as sample:
            goal = b.let("goal", shares[row, sample] * totals[row, classes - 1])
            first, left = b.variable("first", ir.as_expr(0)), b.variable("left", classes)
            with b.repeat_while(left > 1):
                half = b.let("half", left // 2)
                b.store(
                    first, ir.select(totals[row, first + half - 1] <= goal, first + half, first)
                )
                b.store(left, left - half)
            b.store(result[row, sample], first.astype(dtype))

    return te.procedure((rows, count), dtype, bisect, "categorical", guards)
