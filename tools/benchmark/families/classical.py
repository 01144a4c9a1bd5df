"""N-grams, tree ensembles and the other operators of classical machine learning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from benchmark.families import Array, Case, Families, integers, normal

Attributes = Callable[[], Mapping[str, Any]]


@dataclass(frozen=True)
class _Learned(Case):
    attributes: Attributes = dict
    """They are too long for text, and are made only for a case that runs."""

    def model(self) -> onnx.ModelProto:
        model = super().model()
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 5))
        for name, x in self.attributes().items():
            value = onnx.numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x
            model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, value))
        return model


def _case(op: str, size: str, x: Array, attributes: Attributes = dict) -> Case:
    return _Learned(f"{op}, {size}", f"y = ai.onnx.ml.{op}(x)", {"x": x}, attributes=attributes)


def _trees(size: str, rows: int, trees: int, depth: int, modes: tuple[int, ...] = (0,)) -> Case:
    def attributes() -> Mapping[str, Any]:
        splits = 2**depth - 1
        tree, node = np.divmod(np.arange(trees * splits), splits)
        is_last = node >= splits // 2
        left = 2 * node + 1 + np.where(is_last, tree * (splits + 1) - splits, tree * splits)
        chosen = np.array(modes, np.uint8)[integers(len(modes), len(node))]
        sets = np.pad(
            integers(8, (chosen == 6).sum(), 4) + 1.0, ((0, 0), (0, 1)), constant_values=np.nan
        )
        return {
            "n_targets": 1,
            "tree_roots": range(0, len(node), splits),
            "nodes_modes": chosen,
            "nodes_splits": normal(len(node)) * 4,
            "nodes_featureids": integers(50, len(node)).tolist(),
            "nodes_truenodeids": left.tolist(),
            "nodes_falsenodeids": (left + 1).tolist(),
            "nodes_trueleafs": is_last.astype(int).tolist(),
            "nodes_falseleafs": is_last.astype(int).tolist(),
            "leaf_targetids": [0] * (trees << depth),
            "leaf_weights": normal(trees << depth),
        } | ({"membership_values": sets.astype(np.float32).ravel()} if sets.size else {})

    return _case("TreeEnsemble", size, np.round(normal(rows, 50) * 4), attributes)


def _ngrams(size: str, rows: int, length: int, words: int) -> Case:
    def attributes() -> Mapping[str, Any]:
        pairs = np.unique(integers(words // 10, words, 2), axis=0)
        count = words + len(pairs)
        return {
            "pool_int64s": [*range(words), *pairs.ravel().tolist()],
            "ngram_counts": [0, words],
            "ngram_indexes": range(count),
            "weights": np.abs(normal(count)).tolist(),
        }

    lengths = "min_gram_length = 1, max_gram_length = 2, max_skip_count = 1"
    x = integers(words, rows, length) // (1 + integers(20, rows, length))
    node = f'y = TfIdfVectorizer<mode = "TFIDF", {lengths}>(x)'
    return _Learned(f"TfIdfVectorizer, {size}", node, {"x": x}, attributes=attributes)


def _features(size: str, rows: int, columns: int) -> list[Case]:
    x, vector = normal(rows, columns), normal(columns).tolist()
    labels = {"keys_int64s": range(0, 3000, 3), "values_int64s": range(1000)}
    imputed = {"imputed_value_floats": vector, "replaced_value_float": np.nan}
    linear = {"coefficients": vector * 10, "intercepts": vector[:10]}
    return [
        _case("Binarizer", size, x),
        _case("Scaler", size, x, lambda: {"offset": vector, "scale": vector}),
        _case("Imputer", size, np.where(x > 1.5, np.nan, x), lambda: imputed),
        _case("Normalizer", size, x, lambda: {"norm": "L2"}),
        _case("LabelEncoder", size, integers(3000, rows, columns), lambda: labels),
        _case("LinearRegressor", size, x, lambda: linear | {"targets": 10}),
        _Learned(
            f"LinearClassifier, {size}",
            'z, y = ai.onnx.ml.LinearClassifier<post_transform = "SOFTMAX">(x)',
            {"x": x},
            outputs=("z", "y"),
            attributes=lambda: linear | {"classlabels_ints": range(10)},
        ),
        _Learned(
            f"ArrayFeatureExtractor, {size}",
            "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)",
            {"x": x},
            {"i": integers(columns, columns // 2)},
        ),
    ]


def families() -> Families:
    return {
        "trees": [
            _trees("boosted, one row", 1, 100, 6),
            _trees("boosted, large", 5000, 100, 6),
            _trees("deep, one row", 1, 50, 11),
            _trees("deep, large", 2000, 50, 11),
            _trees("with sets, large", 2000, 100, 6, (0, 0, 6)),
        ],
        "ngrams": [_ngrams("small", 1, 50, 1000), _ngrams("large", 64, 500, 20000)],
        "features": _features("small", 1, 32) + _features("large", 10000, 100),
    }
