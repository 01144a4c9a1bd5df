"""Convolution by Winograd's minimal filtering, F(m, r).

Along one axis, `m` outputs of an `r`-tap filter take `m + r - 1` products instead of `m * r`:
input tiles and filters are evaluated at that many points, multiplied there, and interpolated.
Summed over channels, the products at each point are a matrix product.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from tensmith import ir, te
from tensmith.ir import Expr
from tensmith.te import Tensor
from tensmith.topi.conv import convolution_shape
from tensmith.topi.creation import choose
from tensmith.topi.movement import read_or
from tensmith.topi.window import Window

Matrix = list[list[Fraction]]

# The finite points for each tile length; infinity is always the last. Reciprocal pairs near 1 keep
# the transforms well conditioned, and opposite points let two rows share their partial sums.
_POINTS = {
    2: "0 -1",
    3: "0 1 -1",
    4: "0 1 -1 1/2",
    5: "0 2/3 -2/3 3/2 -3/2",
    6: "0 1 -1 1/2 -1/2 2",
    7: "0 1 -1 1/2 -1/2 2 -2",
}
_ROUNDING_VARIANCE = 2.0**-48 / 9
"""Of the relative error that one more term brings to a float32 sum."""
_ROUNDINGS_IN_TRANSFORMS = 24
"""The transforms add as much error as this many terms."""
_WORST_CORRELATION = 2
"""Weights that all have one sign raise the variance by up to this factor."""


def _polynomial(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the monic polynomial with these roots, constant term first."""
    terms = [Fraction(1)]
    for root in roots:
        terms = [a - root * b for a, b in itertools.pairwise([Fraction(0), *terms, Fraction(0)])]
    return terms


def point_count(m: int, r: int, stride: int = 1) -> int | None:
    """How many products `m` outputs take along one axis; None if there is no such transform."""
    phases = [len(range(phase, r, stride)) for phase in range(min(stride, r))]
    if m < 1 or any(taps > 1 and m + taps - 2 not in _POINTS for taps in phases):
        return None
    return sum(m + taps - 1 for taps in phases)


@functools.cache
def transforms(m: int, r: int, stride: int) -> tuple[Matrix, Matrix, Matrix]:
    """The input, filter and output transforms along one axis.

    A strided filter is the sum of unstrided ones, each over every `stride`-th tap and input.
    """

    def spread(row: list[Fraction], phase: int, length: int) -> list[Fraction]:
        full = [Fraction(0)] * length
        full[phase : phase + len(row) * stride : stride] = row
        return full

    inputs: Matrix = []
    filters: Matrix = []
    outputs: Matrix = [[] for _ in range(m)]
    for phase in range(min(stride, r)):
        to_points, filter_to_points, from_points = _cook_toom(m, len(range(phase, r, stride)))
        inputs += [spread(row, phase, (m - 1) * stride + r) for row in to_points]
        filters += [spread(row, phase, r) for row in filter_to_points]
        outputs = [a + b for a, b in zip(outputs, from_points, strict=True)]
    return inputs, filters, outputs


def _cook_toom(m: int, r: int) -> tuple[Matrix, Matrix, Matrix]:
    if r == 1:
        unit = [[Fraction(i == j) for j in range(m)] for i in range(m)]
        return unit, [[Fraction(1)]] * m, unit
    points = [Fraction(point) for point in _POINTS[m + r - 2].split()]
    others = [[q for q in points if q != p] for p in points]
    inputs = [[*_polynomial(roots), Fraction(0)] for roots in others] + [_polynomial(points)]
    filters = [
        [p**k / math.prod(p - q for q in roots) for k in range(r)]
        for p, roots in zip(points, others, strict=True)
    ] + [[Fraction(k == r - 1) for k in range(r)]]
    outputs = [[p**i for p in points] + [Fraction(i == m - 1)] for i in range(m)]
    return inputs, filters, outputs


def winograd_error(window: Window, tile: tuple[int, ...], channels: int) -> float:
    """An estimate from above of the relative L2 error in float32.

    Each point's sum over the channels gathers rounding errors as a random walk does, in proportion
    to its terms. Interpolation then cancels most of those sums, and none of their errors.
    """
    variance = _WORST_CORRELATION * _ROUNDING_VARIANCE * (channels + _ROUNDINGS_IN_TRANSFORMS)
    for m, r, stride in zip(tile, window.size, window.strides, strict=True):
        inputs, filters, outputs = transforms(m, r, stride)
        points = zip(inputs, filters, zip(*outputs, strict=True), strict=True)
        power = sum(math.prod(sum(c * c for c in row) for row in point) for point in points)
        variance *= power / (m * r)
    return math.sqrt(variance)


def _combination(coefficients: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """The dot product, begun with a coefficient of 1 if there is one, to save a multiplication."""
    terms = sorted(
        [(c, x) for c, x in zip(coefficients, values, strict=True) if c], key=lambda t: t[0] != 1
    )
    total = terms[0][1] * float(terms[0][0])
    for c, x in terms[1:]:
        total = total - x if c == -1 else total + x * float(c)
    return total


def _apply_by_rows(matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`. Two rows that differ by alternate signs share their two halves."""
    results: dict[int, Expr] = {}
    for at, row in enumerate(matrix):
        used = [k for k, c in enumerate(row) if c]
        upper = [c if k in used[::-2] else Fraction(0) for k, c in enumerate(row)]
        lower = [c - u for c, u in zip(row, upper, strict=True)]
        mirror = [u - c for u, c in zip(upper, lower, strict=True)]
        if at not in results and any(lower) and mirror in matrix:
            scale = next(c for c in reversed(lower) if c)
            halves = _combination(upper, values), _combination([c / scale for c in lower], values)
            results[at] = _combination([Fraction(1), scale], halves)
            results[matrix.index(mirror)] = _combination([Fraction(1), -scale], halves)
        elif at not in results:
            results[at] = _combination(row, values)
    return [results[at] for at in range(len(matrix))]


def _apply_by_columns(matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`. Two columns that differ by alternate signs share two sums."""
    columns = [list(column) for column in zip(*matrix, strict=True)]
    rows, sums, differences = [list(row) for row in matrix], list(values), list(values)
    unpaired = set(range(len(columns)))
    for a, b in itertools.combinations(range(len(columns)), 2):
        mirror = [c * (-1) ** i for i, c in enumerate(columns[a])]
        if {a, b} <= unpaired and columns[b] == mirror != columns[a]:
            unpaired -= {a, b}
            sums[a], differences[a] = values[a] + values[b], values[a] - values[b]
            for row in rows:
                row[b] = Fraction(0)
    return [_combination(row, differences if i % 2 else sums) for i, row in enumerate(rows)]


def _separable(
    apply: Callable[[Matrix, Sequence[Expr]], list[Expr]],
    matrices: Sequence[Matrix],
    rows: Sequence[Expr],
    read: Callable[[tuple[int, ...]], Expr],
) -> Expr:
    """One element of a tile that is transformed along each axis by that axis's matrix."""

    def along(axis: int, later: tuple[int, ...]) -> Expr:
        if axis < 0:
            return read(later)
        values = [along(axis - 1, (k, *later)) for k in range(len(matrices[axis][0]))]
        return choose(rows[axis], apply(matrices[axis], values))

    return along(len(matrices) - 1, ())


def winograd_convolution(
    x: Tensor, weights: Tensor, *, window: Window, tile: tuple[int, ...]
) -> Tensor:
    """`convolution` with one group and no dilation, computed `tile` outputs at a time."""
    shape, guards = convolution_shape(x, weights, window, 1)
    counts = list(map(point_count, tile, window.size, window.strides))
    if len(tile) != len(window.size) or set(window.dilations) != {1} or None in counts:
        raise ir.UnsupportedError(f"Winograd tiles of {tile} do not apply to {window}")
    if not weights.dtype.is_float:
        raise ir.TypeCheckError(f"Winograd's fractions cannot be held in {weights.dtype}")
    to_points, filter_to_points, from_points = zip(
        *map(transforms, tile, window.size, window.strides), strict=True
    )
    lengths = [len(matrix) for matrix in to_points]
    grid = (shape[0], *map(ir.ceildiv, shape[1:-1], tile))
    tiles, (outputs, inputs) = ir.product(grid), weights.shape[:2]

    def input_at_point(t: Expr, *at: Expr) -> Expr:
        n, *cell = ir.unravel(t, grid)
        steps = zip(cell, tile, window.strides, window.padding, strict=True)
        corner = [i * m * stride - before for i, m, stride, (before, _) in steps]

        def read(offsets: tuple[int, ...]) -> Expr:
            pixel = [i + k for i, k in zip(corner, offsets, strict=True)]
            return read_or(x, [n, *pixel, at[-1]], 0)

        return _separable(_apply_by_rows, to_points, at[:-1], read)

    def filter_at_point(*at: Expr) -> Expr:
        taps, factor = window.taps(), ir.as_expr(1, ir.FLOAT64)
        for matrix, point, tap in zip(filter_to_points, at, taps, strict=False):
            rows = [choose(tap, [ir.const(float(c), ir.FLOAT64) for c in row]) for row in matrix]
            factor *= choose(point, rows)
        weight = weights[(at[-1], at[-2], *taps)].astype(ir.FLOAT64)
        return te.sum(factor * weight, taps).astype(weights.dtype)

    samples = te.compute((tiles, *lengths, inputs), input_at_point, "input_transform", guards)
    filters = te.compute((*lengths, inputs, outputs), filter_at_point, "filter_transform")
    c = te.reduce_axis(inputs, "c")
    products = te.compute(
        (tiles, *lengths, outputs),
        lambda t, *at: te.sum(samples[(t, *at[:-1], c)] * filters[(*at[:-1], c, at[-1])], c),
        "products",
    )
    results = te.compute(
        (tiles, *tile, outputs),
        lambda t, *at: _separable(
            _apply_by_columns, from_points, at[:-1], lambda point: products[(t, *point, at[-1])]
        ),
        "output_transform",
    )

    def element(n: Expr, *at: Expr) -> Expr:
        cell = [i // m for i, m in zip(at, tile, strict=False)]
        within = [i % m for i, m in zip(at, tile, strict=False)]
        return results[(ir.ravel([n, *cell], grid), *within, at[-1])]

    return te.compute(shape, element, "convolution")
