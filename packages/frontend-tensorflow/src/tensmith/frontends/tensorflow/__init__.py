"""The TensorFlow and Keras frontend. TensorFlow is imported only once a model is loaded."""

from __future__ import annotations

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tensmith.graph import Graph
from tensmith.graph.importing import Shapes

__all__ = ["FRONTEND"]

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def _kind(source: object) -> str | None:
    if isinstance(source, Path):
        if source.suffix.lower() == ".keras":
            return "keras"
        if source.is_dir():
            return "saved" if any((source / x).is_file() for x in _SAVED_MODEL_FILES) else None
        if source.name.lower() in _SAVED_MODEL_FILES:
            return "saved"
        return "frozen" if source.suffix.lower() in (".pb", ".pbtxt") else None
    # Nothing can be an object of a library that has not been imported.
    if (keras := sys.modules.get("keras")) and isinstance(source, keras.layers.Layer):
        return "keras"
    if not (tf := sys.modules.get("tensorflow")):
        return None
    if isinstance(source, tf.compat.v1.GraphDef | tf.Graph):
        return "frozen"
    kinds = tf.types.experimental.Callable, tf.__internal__.tracking.Trackable
    return "function" if isinstance(source, kinds) else None


class TensorFlowFrontend:
    """What `tensmith.compiler.Frontend` asks for."""

    description = (
        "TensorFlow (a SavedModel folder, a frozen .pb file or GraphDef, a tf.function, "
        "a Keras model or a .keras file)"
    )

    def accepts(self, source: object) -> bool:
        return _kind(source) is not None

    def options(self, source: object) -> Collection[str]:
        traced = {"keras": ["example_inputs"], "function": ["example_inputs", "signature"]}
        return traced.get(_kind(source) or "", ["signature"])

    def load(self, source: Any, shapes: Shapes, **options: Any) -> Graph:
        from tensmith.frontends.tensorflow.importer import translate
        from tensmith.frontends.tensorflow.sources import frozen, functions, keras_models, saved

        match _kind(source):
            case "keras":
                return translate(keras_models.read(source, shapes, **options), shapes)
            case "function":
                return translate(functions.read(source, shapes, **options), shapes)
            case "frozen":
                return translate(frozen.read(source, **options), shapes)
        if source.is_dir():
            source = next(source / x for x in _SAVED_MODEL_FILES if (source / x).is_file())
        with saved.read(source, **options) as program:
            return translate(program, shapes)

    def companions(self, path: Path) -> list[str]:
        if _kind(path) != "saved":
            return []
        from tensmith.frontends.tensorflow.sources import saved

        return saved.checkpoint_files(path)


FRONTEND = TensorFlowFrontend()
