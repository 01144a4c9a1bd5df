"""The models, with seeded weights, and their files."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from tensmith.cli.engines import Inputs

NAMES = ("ResNet50", "MobileNetV3Large", "EfficientNetB0", "DenseNet121", "LSTM")
FILES = {"keras": "model.keras", "SavedModel": "saved_model", "tflite": "model.tflite"}

_WORDS, _LENGTH, _SIDE = 10_000, 128, 224
_CALIBRATION_BATCH = 4
_LOGITS = {"classifier_activation": None}


def inputs(name: str, seed: int = 0, batch: int = 1) -> Inputs:
    rng = np.random.default_rng(seed)
    if name == "LSTM":
        return {"x": rng.integers(_WORDS, size=(batch, _LENGTH), dtype=np.int32)}
    # Patches give each image features of its own, which noise alone would average out.
    patches = rng.uniform(0, 191, (batch, 7, 7, 3)).repeat(_SIDE // 7, 1).repeat(_SIDE // 7, 2)
    return {"x": (patches + rng.uniform(0, 64, patches.shape)).astype(np.float32)}


def _text_model(keras: Any) -> Any:
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32", name="x"),
            layers.Embedding(_WORDS, 128, keras.initializers.RandomNormal(stddev=1)),
            layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
            layers.LSTM(128),
            layers.Dense(64, "relu"),
            layers.Dense(20),
        ]
    )


def _image_model(keras: Any, name: str) -> Any:
    """Its norms get the statistics of real activations. With the defaults those fade to nothing."""
    pixels = keras.Input((_SIDE, _SIDE, 3), name="x")
    make = getattr(keras.applications, name)
    model = keras.Model(pixels, make(weights=None, input_tensor=pixels, **_LOGITS).output)
    rng = np.random.default_rng(0)
    for bias in (w for w in model.weights if w.name == "bias"):
        bias.assign(rng.normal(0, 0.1, bias.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.4, 1, layer.gamma.shape))
            layer.beta.assign(rng.normal(0.4, 0.2, layer.beta.shape))
    model(inputs(name, 1, _CALIBRATION_BATCH)["x"], training=True)
    return model


def folder(name: str) -> Path:
    """Where a model's `FILES` are. They are written on first use."""
    path = Path(user_cache_path("tensmith-benchmark"), "keras", name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (partial := Path(scratch, name)).mkdir()
            _write(name, partial)
            shutil.move(partial, path)
    return path


def _write(name: str, path: Path) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = _text_model(keras) if name == "LSTM" else _image_model(keras, name)
    model.save(path / FILES["keras"])
    model.export(path / FILES["SavedModel"], verbose=False)
    # TFLite's own operators serve a recurrent layer only in fixed shapes, with frozen weights.
    x = inputs(name)["x"]
    infer = tf.function(lambda x: model(x, training=False))
    concrete = infer.get_concrete_function(tf.TensorSpec(x.shape, x.dtype, "x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    (path / FILES["tflite"]).write_bytes(converter.convert())
