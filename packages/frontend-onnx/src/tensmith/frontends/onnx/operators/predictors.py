"""Tree ensembles and linear models. Labels that are strings are refused."""

from __future__ import annotations

import math

import numpy as np

from tensmith import ir, te, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.frontends.onnx.operators.features import Floats, Ints, as_rows
from tensmith.graph import Value
from tensmith.ir import Array, Expr
from tensmith.topi import forests

# In the order in which TreeEnsemble numbers them.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MODES = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))

_NEGLIGIBLE = 1e-7


@topi.elementwise
def _probit(p: Expr) -> Expr:
    """By Winitzki's approximation of the inverse of erf, which is what onnx.reference defines."""
    logarithm = te.log(4 * p * (1 - p)) / 0.147
    middle = 2 / (math.pi * 0.147) + 0.147 / 2 * logarithm
    square = -logarithm / (te.sqrt(middle * middle - logarithm) + middle)
    size = ir.select(ir.equal(logarithm, -math.inf), math.inf, te.sqrt(2 * abs(square)))
    return ir.copysign(size, p - 0.5)


def _transformed(c: Context, scores: Value, transform: str) -> Value:
    match one_of(transform, "post_transform", *_TRANSFORMS):
        case "SOFTMAX":
            return c(topi.softmax, scores)
        case "LOGISTIC":
            return c(topi.sigmoid, scores)
        case "PROBIT":
            return c(_probit, scores)
        case "SOFTMAX_ZERO":  # zeros stay, unless there is nothing else
            is_zero = c(topi.less_equal, c(topi.absolute, scores), _NEGLIGIBLE)
            least = float(np.finfo(scores.dtype.numpy).min)
            return c(topi.softmax, c(topi.where, is_zero, least, scores))
    return scores


def _shifted(c: Context, scores: Value, role: str, offsets: Floats | Array) -> Value:
    fits = np.size(offsets) in (0, scores.shape[1])
    c.require(fits, f"it has {np.size(offsets)} {role} for {scores.shape[1]} scores")
    if not np.size(offsets):
        return scores
    return c(topi.add, scores, c.builder.constant(np.ravel(offsets), scores.dtype))


def _classified(
    c: Context, scores: Value, labels: Ints, transform: str, total: float = 0
) -> list[Value]:
    """A single score is that of the second of two classes, whose scores add up to `total`."""
    if scores.shape[1] == 1 and len(labels) == 2:
        scores = c(topi.concatenate, c(topi.subtract, total, scores), scores, axis=1)
    c.require(scores.shape[1] == len(labels), f"it has {len(labels)} labels for {scores.type}")
    best = c.cast(c(topi.arg_extremum, scores, axis=1), ir.INT64)
    label = c(topi.take, c.builder.constant(labels, ir.INT64), best)
    return [label, c.cast(_transformed(c, scores, transform), ir.FLOAT32)]


def _linear(c: Context, x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    fits = count > 0 and len(coefficients) % count == 0
    c.require(fits, f"{len(coefficients)} coefficients do not make {count} scores")
    weights = c.builder.constant(np.array(coefficients, np.float32).reshape(count, -1).T.copy())
    scores = c(topi.matmul, c.cast(as_rows(c, x), ir.FLOAT32), weights)
    return _shifted(c, scores, "intercepts", intercepts)


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    c: Context,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return _transformed(c, _linear(c, x, coefficients, intercepts, targets), post_transform)


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    c: Context,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints,
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    """`multi_class` only tells how it was trained."""
    is_single = len(classlabels_ints) == 2 and x.shape[-1:] == (len(coefficients),)
    count = len(intercepts) or (1 if is_single else len(classlabels_ints))
    scores = _linear(c, x, coefficients, intercepts, count)
    return _classified(c, scores, classlabels_ints, post_transform)


def _integers(numbers: Ints | list[int] | Array) -> Array:
    return np.array(numbers, np.int64)


def _nan_passes(flags: Ints, tests: Array) -> Array:
    """NaN differs from all, whatever the flag says, as in ONNX Runtime and onnx.reference."""
    given: Array = _integers(flags or (0,) * tests.size) != 0
    if given.shape == tests.shape:  # otherwise the forest reports it
        given |= tests == forests.TESTS.index("!=")
    return given


def _votes(c: Context, x: Value, forest: forests.Forest, aggregate: str) -> Value:
    is_sum = one_of(aggregate, "aggregate_function", *_AGGREGATES) in ("SUM", "AVERAGE")
    x = as_rows(c, x if x.dtype.is_float else c.cast(x, ir.FLOAT64))
    scores = c(
        forests.vote,
        x,
        *map(c.builder.constant, forest.tabulate(x.dtype)),
        feature_count=int(forest.features.max(initial=-1)) + 1,
        target_count=forest.target_count,
        aggregate="sum" if is_sum else aggregate.lower(),
    )
    return c(topi.divide, scores, max(len(forest.roots), 1)) if aggregate == "AVERAGE" else scores


@converts("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(
    c: Context,
    x: Value,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    def links(ids: Ints, are_leaves: Ints) -> Array:
        c.require(len(ids) == len(are_leaves), "its lists of nodes differ in length")
        c.require(min(ids, default=0) >= 0, "a tree names a node or leaf that does not exist")
        return np.where(_integers(are_leaves), ~_integers(ids), _integers(ids))

    tests = _integers(nodes_modes).ravel()
    owners = np.flatnonzero(tests == forests.TESTS.index("in")).tolist()
    members = np.array(() if membership_values is None else membership_values, float).ravel()
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    sets = sets if sets[-1].size else sets[:-1]
    c.require(len(sets) == len(owners), f"it has {len(sets)} sets for {len(owners)} nodes")
    forest = forests.Forest(
        roots=links(tree_roots, (0,) * len(tree_roots)),
        features=_integers(nodes_featureids),
        tests=tests,
        thresholds=nodes_splits.astype(float).ravel(),
        members=dict(zip(owners, sets, strict=True)),
        nan_passes=_nan_passes(nodes_missing_value_tracks_true, tests),
        yes=links(nodes_truenodeids, nodes_trueleafs),
        no=links(nodes_falsenodeids, nodes_falseleafs),
        leaf_count=len(leaf_targetids),
        voters=np.arange(len(leaf_targetids)),
        targets=_integers(leaf_targetids),
        weights=leaf_weights.ravel(),
        target_count=max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets,
    )
    aggregate = _AGGREGATES[one_of(aggregate_function, "aggregate_function", *range(4))]
    transform = _TRANSFORMS[one_of(post_transform, "post_transform", *range(5))]
    return _transformed(c, _votes(c, x, forest, aggregate), transform)


@converts("ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier")
def listed_trees(
    c: Context,
    x: Value,
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: tuple[str, ...],
    nodes_truenodeids: Ints,
    nodes_falsenodeids: Ints,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    aggregate_function: str = "SUM",
    n_targets: int = 0,
    target_treeids: Ints = (),
    target_nodeids: Ints = (),
    target_ids: Ints = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    class_treeids: Ints = (),
    class_nodeids: Ints = (),
    class_ids: Ints = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
) -> Value | list[Value]:
    """The forerunners of TreeEnsemble. They list leaves among the nodes, each tree's root first."""

    def reals(*forms: Floats | Array | None) -> Array:
        return np.array(next((x for x in forms if x is not None and np.size(x)), ()), float).ravel()

    def find(trees: Ints, nodes: Ints) -> Array:
        """What does not exist is just out of range."""
        c.require(len(trees) == len(nodes), "its lists of nodes or leaves differ in length")
        return _integers([positions.get(key, count) for key in zip(trees, nodes, strict=True)])

    positions = {key: at for at, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=False))}
    count, thresholds = len(positions), reals(nodes_values_as_tensor, nodes_values)
    flags = nodes_missing_value_tracks_true
    lists = nodes_treeids, nodes_nodeids, nodes_modes, nodes_featureids, thresholds
    agree = all(len(x) == count for x in lists) and len(flags) in (0, count)
    c.require(agree, "its lists of nodes differ in length, or have a node twice")
    for mode in sorted(set(nodes_modes)):
        one_of(mode, "a node of mode", "LEAF", *_MODES)
    tests = _integers([-1 if mode == "LEAF" else _MODES.index(mode) for mode in nodes_modes])
    is_split = tests >= 0
    links = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    links = np.append(links, count)
    voters = find(target_treeids or class_treeids, target_nodeids or class_nodeids)
    weights = reals(
        target_weights_as_tensor, class_weights_as_tensor, target_weights, class_weights
    )
    targets, base = _integers(target_ids or class_ids), reals(base_values_as_tensor, base_values)
    # Exporters write the one score of a choice between two classes as that of the first.
    is_single = len(classlabels_int64s) == 2 and not targets.any() and base.size < 2
    forest = forests.Forest(
        roots=links[np.sort(np.unique(_integers(nodes_treeids), return_index=True)[1])],
        features=_integers(nodes_featureids)[is_split],
        tests=tests[is_split],
        thresholds=thresholds[is_split],
        members={},
        nan_passes=_nan_passes(flags, tests)[is_split],
        yes=links[find(nodes_treeids, nodes_truenodeids)[is_split]],
        no=links[find(nodes_treeids, nodes_falsenodeids)[is_split]],
        leaf_count=int((~is_split).sum()),
        voters=~links[voters],
        targets=targets,
        weights=weights,
        target_count=1 if is_single else n_targets or len(classlabels_int64s),
    )
    scores = _shifted(c, _votes(c, x, forest, aggregate_function), "base values", base)
    if not classlabels_int64s:
        return c.cast(_transformed(c, scores, post_transform), ir.FLOAT32)
    is_probability = post_transform in ("NONE", "PROBIT") and bool((weights >= 0).all())
    return _classified(c, scores, classlabels_int64s, post_transform, total=int(is_probability))
