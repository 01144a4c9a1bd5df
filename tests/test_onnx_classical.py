"""N-grams, tree ensembles and the other operators of classical machine learning."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from tests.conftest import node_model

from tensmith import compiler, ir, runtime

EDGES = np.array([-np.inf, -2, -1, -0.0, 0, 1e-45, 0.5, 1, 3, np.inf, np.nan])


def model_of(op, *inputs, version=3, **options):
    tensors = {k: numpy_helper.from_array(x) for k, x in options.items() if hasattr(x, "dtype")}
    model, feed = node_model(op, inputs, opset=21, **options | tensors)
    model.ir_version = 10
    if op != "TfIdfVectorizer":
        model.graph.node[0].domain = "ai.onnx.ml"
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return model, feed


def run(op, *inputs, **options):
    model, feed = model_of(op, *inputs, **options)
    return compiler.compile(model, threads=2).run(feed)


def check(op, *inputs, **options):
    """Against ONNX Runtime: as it is, and with its longer axes symbolic."""
    model, feed = model_of(op, *inputs, **options)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for symbolic in (False, True):
        for pair in zip(run(op, *inputs, symbolic=symbolic, **options), expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-4, 1e-5, strict=True)


def ngrams(random):
    pools = [random.permutation([*itertools.product(range(-2, 3), repeat=n)]) for n in (1, 2, 3)]
    pools = [pool[: len(pool) * 2 // 3] for pool in pools]
    count = sum(map(len, pools))
    return {
        "pool_int64s": np.concatenate(pools, None).tolist(),
        "ngram_counts": [0, pools[0].size, pools[0].size + pools[1].size],
        "ngram_indexes": random.permutation(count).tolist(),
        "weights": random.normal(size=count).tolist(),
    }


@pytest.mark.parametrize(
    ("mode", "shortest", "longest", "skips", "shape"),
    [
        ("TF", 1, 3, 2, (300, 41)),
        ("IDF", 2, 2, 0, (30,)),
        ("TFIDF", 2, 3, 50, (2, 17)),
        ("TFIDF", 1, 1, 3, (9,)),
        ("TF", 1, 2, 1, (2, 0)),
    ],
)
def test_ngrams(mode, shortest, longest, skips, shape):
    random = np.random.default_rng(0)
    x = random.integers(-3, 4, shape, np.int32)
    lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    check("TfIdfVectorizer", x, mode=mode, **lengths, **ngrams(random))


def test_ngrams_with_boundless_skips():
    options = {"pool_int64s": [7, 7], "ngram_counts": [0, 0], "ngram_indexes": [1], "mode": "TF"}
    options |= {"min_gram_length": 1, "max_gram_length": 2**62, "max_skip_count": 2**63 - 1}
    [y] = run("TfIdfVectorizer", np.full(10, 7), symbolic=True, **options)
    assert y.tolist() == [0, 45]


def ensemble(random, dtype, modes=range(7), trees=11, splits=12):
    """Trees of random shapes, whose nodes are numbered depth first."""
    nodes, leaves = [], itertools.count()

    def grow(size):
        if not size:
            return next(leaves), 1
        nodes.append(node := [])
        at, left = len(nodes) - 1, int(random.integers(size))
        node += *grow(left), *grow(size - 1 - left)
        return at, 0

    roots = [grow(splits)[0] for _ in range(trees)]
    count, leaf_count = len(nodes), next(leaves)
    names = "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
    options = {f"nodes_{name}": [x[at] for x in nodes] for at, name in enumerate(names)} | {
        "version": 5,
        "tree_roots": roots,
        "n_targets": 3,
        "nodes_modes": random.choice(modes, count).astype(np.uint8),
        "nodes_splits": random.choice(EDGES, count).astype(dtype),
        "nodes_featureids": random.integers(5, size=count).tolist(),
        "nodes_missing_value_tracks_true": random.integers(2, size=count).tolist(),
        "leaf_targetids": random.integers(3, size=leaf_count).tolist(),
        "leaf_weights": (random.integers(1, 32, leaf_count) / 32).astype(dtype),
    }
    sizes = random.integers(1, 5, np.sum(options["nodes_modes"] == 6))
    if sets := [[*random.choice([-np.inf, -2, 0.5, 1, 3], size), np.nan] for size in sizes]:
        options["membership_values"] = np.concatenate(sets).astype(dtype)
    return options


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_mode_on_edge_values(dtype):
    random = np.random.default_rng(0)
    x, options = random.choice(EDGES, (150, 5)).astype(dtype), ensemble(random, dtype)
    model, feed = model_of("TreeEnsemble", x, **options)
    [expected] = ReferenceEvaluator(model).run(None, feed)
    [y] = run("TreeEnsemble", x, symbolic=True, **options)
    np.testing.assert_array_equal(y, expected, strict=True)
    assert run("TreeEnsemble", x[:0], **options)[0].shape == (0, 3)


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 4), (1, 0), (2, 3), (3, 0)])
def test_aggregates_and_transforms(aggregate, transform):
    random = np.random.default_rng(0)
    x = random.choice(EDGES, (70, 5)).astype(np.float32)
    options = ensemble(random, np.float32, range(6), trees=30 if transform == 4 else 4)
    check("TreeEnsemble", x, aggregate_function=aggregate, post_transform=transform, **options)


def test_softmax_and_logistic_have_the_numbers_that_the_specification_gives():
    """ONNX Runtime swaps them."""
    random = np.random.default_rng(0)
    x, options = random.normal(size=(9, 5)), ensemble(random, np.float64)
    scores, softmax, logistic = (
        run("TreeEnsemble", x, post_transform=n, **options)[0] for n in range(3)
    )
    np.testing.assert_allclose(softmax, np.exp(scores) / np.exp(scores).sum(1, keepdims=True))
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-scores)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", [1, 0], "cycle"),
        ("nodes_truenodeids", [0, 1], "cycle"),
        ("nodes_truenodeids", [1, 2], "does not exist"),
        ("nodes_truenodeids", [1, -1], "does not exist"),
        ("nodes_falsenodeids", [0, 99], "does not exist"),
        ("tree_roots", [2], "does not exist"),
        ("nodes_featureids", [0, -1], "feature that does not exist"),
        ("nodes_featureids", [0, 5], "read 6 features"),
        ("nodes_featureids", [0], "differ in length"),
        ("nodes_modes", np.uint8([0, 7]), "mode that does not exist"),
        ("nodes_modes", np.uint8([0, 6]), "0 sets for 1 nodes"),
        ("leaf_targetids", [0, 1, 3], "target that does not exist"),
    ],
)
def test_a_damaged_tree_is_refused(name, value, message):
    options = ensemble(np.random.default_rng(0), np.float32, [0], trees=1, splits=2)
    options |= {"nodes_truenodeids": [1, 0], "nodes_falsenodeids": [1, 2]}
    options |= {"nodes_trueleafs": [0, name != "nodes_truenodeids"], "nodes_falseleafs": [1, 1]}
    with pytest.raises(ir.CompileError, match=message):
        run("TreeEnsemble", np.zeros((1, 5), np.float32), **options | {name: value})


def listed(random, prefix, targets, least=0.0):
    """Full trees of 7 nodes, and one that is only a leaf. Each leaf votes for all `targets`."""
    nodes = [*itertools.product(range(9), range(7)), (9, 0)]
    modes = random.choice(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"], len(nodes))
    is_leaf = [node >= 3 or tree == 9 for tree, node in nodes]
    votes = [(*node, target) for node in itertools.compress(nodes, is_leaf) for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": np.where(is_leaf, "LEAF", np.char.add("BRANCH_", modes)).tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, [2 * n + 1 for _, n in nodes]).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, [2 * n + 2 for _, n in nodes]).tolist(),
        "nodes_featureids": random.integers(5, size=len(nodes)).tolist(),
        "nodes_values": random.choice([-1, 0, 0.5, 1], len(nodes)).tolist(),
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": random.uniform(least, 0.1, len(votes)).tolist(),
    }


@pytest.mark.parametrize(("dtype", "aggregate"), [("float64", "AVERAGE"), ("float32", "MAX")])
def test_tree_regressor(dtype, aggregate):
    random = np.random.default_rng(0)
    x, options = random.integers(-2, 3, (40, 5)).astype(dtype), listed(random, "target", [0, 1])
    options |= {"n_targets": 2, "base_values": [1.0, -2.0], "aggregate_function": aggregate}
    check("TreeEnsembleRegressor", x, **options)


@pytest.mark.parametrize(
    ("labels", "voted", "least", "transform", "base"),
    [
        ([5, -3, 8], [0, 1, 2], -0.1, "SOFTMAX", [0.1, 0.0, -0.1]),
        ([0, 1], [0], 0, "NONE", None),
        ([0, 1], [0], -0.1, "NONE", None),
        ([0, 1], [0], -0.1, "LOGISTIC", [0.05]),
    ],
)
def test_tree_classifier(labels, voted, least, transform, base):
    random = np.random.default_rng(0)
    x, options = random.normal(size=(40, 5)).astype("f"), listed(random, "class", voted, least)
    options |= {"classlabels_int64s": labels, "post_transform": transform, "base_values": base}
    check("TreeEnsembleClassifier", x, outputs=2, **options)


@pytest.mark.parametrize(("labels", "scores"), [([4, 2, 9], 3), ([3, 7], 2), ([3, 7], 1)])
def test_linear_models(labels, scores):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(9, 5)).astype("f"), random.normal(size=6 * scores).tolist()
    options = {"coefficients": weights[scores:], "intercepts": weights[:scores]}
    check("LinearRegressor", x, targets=scores, **options)
    options |= {"classlabels_ints": labels, "post_transform": "LOGISTIC"}
    check("LinearClassifier", x, outputs=2, **options)


@pytest.mark.parametrize(
    ("op", "dtype", "options"),
    [
        ("Binarizer", "float32", {"threshold": 1.0}),
        ("Scaler", "int64", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
        ("Scaler", "float64", {"offset": [1.5], "scale": [3.0]}),
        ("Imputer", "int64", {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": -1}),
        ("Imputer", "float32", {"imputed_value_floats": [0.5]}),
        *(("Normalizer", "int32", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ],
)
def test_preparing_features(op, dtype, options):
    check(op, np.array([*itertools.product([-1, 0, 1, 2], repeat=3)], dtype), **options)


def test_imputing_nan_and_binarizing_integers():
    x = np.float32([[np.nan, 1], [2, np.nan]])
    [y] = run("Imputer", x, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan)
    assert y.tolist() == [[5, 1], [2, 6]]
    assert run("Binarizer", np.int32([-1, 0, 1]), threshold=-0.5)[0].tolist() == [0, 1, 1]


def test_extracting_features():
    x = np.arange(24).reshape(2, 3, 4)
    check("ArrayFeatureExtractor", x, np.array([[3, 0], [1, 1]]))
    check("ArrayFeatureExtractor", x[0, 0], np.array([2]))
    with pytest.raises(runtime.InputError):
        run("ArrayFeatureExtractor", x, np.array([4]))


@pytest.mark.parametrize(
    ("source", "result", "count"),
    [("int64", "float32", 5000), ("int16", "int64", 3), ("int32", "float64", 0)],
)
def test_labels(source, result, count):
    random, limits = np.random.default_rng(0), np.iinfo(source)
    x = np.append(
        random.integers(limits.min, limits.max, 3000, source), np.arange(3000, dtype=source)
    )
    keys, values = random.choice(x, count), random.normal(0, 99, count).astype(result)
    options = {"keys_tensor": keys, "values_tensor": values, "default_tensor": np.ones(1, result)}
    entries = dict(zip(keys, values, strict=True))
    expected = np.array([entries.get(key, 1) for key in x], result)
    np.testing.assert_array_equal(
        run("LabelEncoder", x, version=4, **options)[0], expected, strict=True
    )


@pytest.mark.parametrize(("version", "expected"), [(2, [1, -1, 2, -1, -1]), (4, [1, 1, 2, 2, -1])])
def test_float_keys_match_by_bits_and_later_by_value(version, expected):
    x = np.float32([np.nan, -np.nan, 0.0, -0.0, 7])
    [y] = run("LabelEncoder", x, version=version, keys_floats=[np.nan, 0.0], values_int64s=[1, 2])
    assert y.tolist() == expected


@pytest.mark.parametrize(
    ("op", "options", "name"),
    [
        ("LabelEncoder", {"keys_floats": [1.0], "values_strings": ["a"]}, "values_strings"),
        ("LinearClassifier", {"classlabels_strings": ["a"]}, "classlabels_strings"),
        ("ZipMap", {"classlabels_int64s": [1]}, "ZipMap"),
    ],
)
def test_strings_and_maps_are_refused(op, options, name):
    with pytest.raises(ir.UnsupportedError, match=name):
        run(op, np.ones((1, 1), np.float32), **options)
