"""Ensembles of decision trees.

Every kind of split becomes one test, `x <= threshold` or `-x <= threshold`, which NaN fails. A
leaf leads to itself. So several trees are walked in step, with no branch on a test.
"""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensmith import ir, te, tir
from tensmith.ir import Array, DType, Expr, ops
from tensmith.te import Tensor

Aggregate = Literal["sum", "min", "max"]
TESTS = ("<=", "<", ">=", ">", "==", "!=", "in")

_COMBINE = {"sum": ops.ADD, "min": ops.MIN, "max": ops.MAX}
_TREES_IN_STEP = 8
_ROWS_PER_BLOCK = 64
"""They pass through the same few trees while those are in the cache."""
_CYCLES_PER_TREE = 20


def _within(numbers: Array, start: int, stop: int) -> bool:
    return bool(((numbers >= start) & (numbers < stop)).all())


@dataclass(frozen=True)
class Forest:
    """Splits and the votes of leaves, by column. In `roots`, `yes` and `no`, leaf `i` is `~i`."""

    roots: Array
    features: Array
    tests: Array
    """Positions in `TESTS`."""
    thresholds: Array
    members: Mapping[int, Array]
    """The set of each split whose test is "in"."""
    nan_passes: Array
    yes: Array
    no: Array
    leaf_count: int
    voters: Array
    """The leaf that each vote belongs to."""
    targets: Array
    weights: Array
    target_count: int

    def __post_init__(self) -> None:
        count = len(self.features)
        columns = self.tests, self.thresholds, self.nan_passes, self.yes, self.no
        ir.require(all(x.shape == (count,) for x in columns), "its lists of nodes differ in length")
        agree = self.voters.shape == self.targets.shape == self.weights.shape
        ir.require(agree, "its lists of leaves differ in length")
        ir.require(self.target_count > 0, "it must have at least one target")
        links = np.concatenate([self.roots, self.yes, self.no])
        for what, exists in {
            "node or leaf": _within(links, -self.leaf_count, count),
            "leaf": _within(self.voters, 0, self.leaf_count),
            "feature": _within(self.features, 0, 2**31),
            "mode": _within(self.tests, 0, len(TESTS)),
            "target": _within(self.targets, 0, min(self.target_count, 2**31)),
        }.items():
            ir.require(exists, f"a tree names a {what} that does not exist")
        children = np.stack([self.yes, self.no], 1)
        if not ((children < 0) | (children > np.arange(count)[:, None])).all():
            try:
                graphlib.TopologicalSorter(dict(enumerate(children.tolist()))).prepare()
            except graphlib.CycleError:
                raise ir.TypeCheckError("a tree has a cycle") from None

    def tabulate(self, dtype: DType) -> list[Array]:
        """The tables of `vote`, for features of a type."""
        bits, first = np.dtype(f"int{dtype.bits}"), self.leaf_count + 1
        with np.errstate(over="ignore"):
            features, negated, thresholds, yes, no = self._comparisons(dtype)

        def row(link: Array) -> Array:
            return np.where(link < 0, ~link, link + first)

        fields = features | negated * np.iinfo(bits).min, thresholds.view(bits), row(no), row(yes)
        nodes = np.vstack([np.outer(np.arange(first), [0, 0, 1, 1]), np.stack(fields, 1)])
        # One more leaf, which has no votes, fills the last group of trees up.
        spare = np.full(-len(self.roots) % _TREES_IN_STEP, self.leaf_count)
        roots = np.append(row(self.roots), spare).reshape(-1, _TREES_IN_STEP)
        order = np.argsort(self.voters, kind="stable")
        starts = np.searchsorted(self.voters[order], np.arange(first + 1))
        tables = [x.astype(bits) for x in (nodes, roots, starts, self.targets[order])]
        return [*tables, self.weights[order].astype(dtype.numpy)]

    def _comparisons(self, dtype: DType) -> tuple[Array, ...]:
        """Each split's feature, whether it is negated, its threshold, and where it leads."""
        splits = self.features, self.tests, self.thresholds, self.nan_passes, self.yes, self.no
        columns = [x.tolist() for x in splits]
        for at in np.flatnonzero(self.tests >= TESTS.index("==")).tolist():
            _expand_set(columns, at, self.members.get(at, self.thresholds[at : at + 1]))
        features, tests, limits, nan_passes, yes, no = (
            np.array(x, kind) for x, kind in zip(columns, "qqd?qq", strict=True)
        )
        # Where NaN is to pass, the opposite test leads the other way. No number passes a test
        # against NaN, so its opposite is that all do.
        negated = (tests >= TESTS.index(">=")) ^ nan_passes
        strict = np.isin(tests, [TESTS.index("<"), TESTS.index(">")]) ^ nan_passes
        limits = np.where(negated, -limits, limits)
        nearest = limits.astype(dtype.numpy)
        lower = np.where(nearest == -np.inf, np.nan, np.nextafter(nearest, -np.inf))
        thresholds = np.where((nearest > limits) | strict & (nearest == limits), lower, nearest)
        thresholds[nan_passes & np.isnan(limits)] = np.inf
        yes, no = np.where(nan_passes, [no, yes], [yes, no])
        return features, negated, thresholds, yes, no


def _expand_set(columns: list[list[float]], at: int, members: Array) -> None:
    """Turns a test of equality or membership into a binary search, by adding splits."""
    feature, test, _, nan_passes, inside, outside = (column[at] for column in columns)
    on_nan = inside if nan_passes else outside
    if test == TESTS.index("!="):
        inside, outside = outside, inside
    bounds = np.unique(members[~np.isnan(members)]).repeat(2).tolist()

    def search(start: int, stop: int) -> float:
        if start == stop:
            return inside if start % 2 else outside
        middle = (start + stop) // 2
        below, above = search(start, middle), search(middle + 1, stop)
        split = feature, TESTS.index("<=" if middle % 2 else "<"), bounds[middle], 0, below, above
        for column, field in zip(columns, split, strict=True):
            column.append(field)
        return len(columns[0]) - 1

    is_number = feature, TESTS.index("<="), np.inf, 0, search(0, len(bounds)), on_nan
    for column, field in zip(columns, is_number, strict=True):
        column[at] = field


def _child(b: tir.Builder, x: Tensor, row: Expr, nodes: Tensor, at: Expr) -> Expr:
    least, greatest = nodes.dtype.limits
    node = b.let("node", at.astype(ir.INDEX))
    field = b.let("field", nodes[node, 0])
    bits = ir.bitcast(x[row, (field & greatest).astype(ir.INDEX)], nodes.dtype) ^ field & least
    passes = ir.bitcast(bits, x.dtype) <= ir.bitcast(nodes[node, 1], x.dtype)
    return nodes[node, 2 + b.let("passes", passes.astype(ir.INDEX))]


def vote(
    x: Tensor,
    nodes: Tensor,
    roots: Tensor,
    starts: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    feature_count: int,
    target_count: int,
    aggregate: Aggregate = "sum",
) -> Tensor:
    """`[rows, target_count]`: the votes of the leaves that each row reaches, or 0 for none.

    Nothing checks the tables: they must be from `Forest.tabulate`, and fit the two counts.
    """
    rows, groups, leaf_count = x.shape[0], roots.shape[0], ir.estimate(starts.shape[0]) - 1
    message = f"the trees read {feature_count} features, and are given {x.type}"
    guards = ir.require(x.shape[1] >= feature_count, message)

    def write(b: tir.Builder, result: Tensor) -> None:
        cycles = _ROWS_PER_BLOCK * _CYCLES_PER_TREE * _TREES_IN_STEP * groups
        with b.tasks("block", ir.ceildiv(rows, _ROWS_PER_BLOCK), cycles) as block:
            first = block * _ROWS_PER_BLOCK
            height = ir.minimum(rows - first, _ROWS_PER_BLOCK)
            voted = b.allocate("voted", (_ROWS_PER_BLOCK, target_count), ir.BOOL)
            with b.grid(height, target_count) as (i, column):
                b.store(result[first + i, column], 0)
                b.store(voted[i, column], False)

            def collect(i: Expr, leaf: Expr) -> None:
                start = b.let("start", starts[leaf].astype(ir.INDEX))
                with b.loop("vote", b.let("count", starts[leaf + 1].astype(ir.INDEX) - start)) as k:
                    target = b.let("target", targets[start + k].astype(ir.INDEX))
                    total = ir.apply(
                        _COMBINE[aggregate], result[first + i, target], weights[start + k]
                    )
                    if aggregate != "sum":
                        total = b.let(
                            "total", ir.select(voted[i, target], total, weights[start + k])
                        )
                        b.store(voted[i, target], True)
                    b.store(result[first + i, target], total)

            with b.grid(groups, height) as (group, i):
                places = [b.variable("at", roots[group, k]) for k in range(_TREES_IN_STEP)]
                with b.repeat_while(
                    functools.reduce(ir.maximum, places[1:], ir.as_expr(places[0])) >= leaf_count
                ):
                    for at in places:
                        b.store(at, _child(b, x, first + i, nodes, at))
                for at in places:
                    collect(i, b.let("leaf", at.astype(ir.INDEX)))

    return te.procedure((rows, target_count), x.dtype, write, "vote", guards)
