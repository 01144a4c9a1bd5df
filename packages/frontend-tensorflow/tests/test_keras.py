"""Keras's layers, with seeded weights, against Keras itself."""

import random

import keras
import numpy as np
import pytest
from keras import layers
from keras.src.saving.serialization_lib import SafeModeScope

from tensmith import compiler, graph, ir
from tensmith.frontends.tensorflow import FRONTEND

TARGET = ir.Target("test", "cpu", "x86_64-unknown-linux-gnu", "generic", (), 32, 16)


def seeded(model):
    rng = np.random.default_rng(0)
    for w in model.trainable_weights:
        w.assign(rng.normal(0, 0.3, w.shape))
    return model


def side_by_side(shape, *choices, dtype="float32", stem=lambda x: x):
    """A model that gives the result of each layer under its name."""
    x = stem(given := keras.Input(shape, dtype=dtype, name="x"))
    return seeded(keras.Model(given, {y.name: y(x) for y in choices}))


def test_image_layers(sample, agree):
    model = side_by_side(
        (6, 8, 4),
        layers.Conv2DTranspose(3, 3, 2, "same", activation="hard_swish"),
        layers.SeparableConv2D(3, 3, depth_multiplier=2, activation="mish"),
        layers.Conv2D(3, 2, dilation_rate=2, padding="same", activation="gelu"),
        layers.BatchNormalization(),
        layers.GroupNormalization(2),
        layers.LayerNormalization(),
        layers.PReLU(),
        layers.UpSampling2D(),
        layers.UpSampling2D((2, 3), interpolation="bilinear"),
        layers.Cropping2D(1),
        layers.CenterCrop(3, 3),
        layers.GlobalMaxPooling2D(),
        layers.Normalization(mean=1.0, variance=4.0),
        layers.SpatialDropout2D(0.5),
        layers.RandomFlip(),
        layers.Flatten(),
        layers.TimeDistributed(layers.Dense(2)),
    )
    compiled, x = compiler.compile(model), sample(2, 6, 8, 4)
    agree(compiled(x), model(x, training=False))


def test_layers_of_three_dimensions(sample, agree):
    model = side_by_side(
        (3, 4, 4, 2),
        layers.Conv3D(3, 2, padding="same", activation="relu"),
        layers.Conv3DTranspose(2, 2, 2),
        layers.AveragePooling3D(2, padding="same"),
        layers.UpSampling3D((1, 2, 2)),
        layers.ZeroPadding3D(),
        layers.ConvLSTM2D(2, 2),
    )
    x = sample(2, 3, 4, 4, 2)
    agree(compiler.compile(model, shapes={"x": x.shape})(x), model(x))


def test_recurrent_layers_with_a_mask(sample, agree):
    model = side_by_side(
        (None,),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.GRU(3, go_backwards=True, return_state=True),
        layers.SimpleRNN(2, recurrent_dropout=0.5),
        layers.GlobalAveragePooling1D(),
        dtype="int32",
        stem=layers.Embedding(5, 4, mask_zero=True),
    )
    compiled = compiler.compile(model)
    for ids in (sample(1, 1, below=5), sample(3, 7, below=5)):
        agree(compiled(ids), model(ids))


def test_attention_over_two_inputs(sample, agree):
    query, memory = keras.Input((None, 6), name="query"), keras.Input((None, 4), name="memory")
    x = layers.Conv1D(6, 3, padding="causal", dilation_rate=2)(query)
    x += layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    model = keras.Model([query, memory], [x, layers.MultiHeadAttention(2, 3)(x, memory)])
    compiled = compiler.compile(model)
    for batch, length in ((1, 1), (2, 5)):
        inputs = [sample(batch, length, 6), sample(batch, 3, 4)]
        agree(compiled(*inputs), model(inputs))


@pytest.fixture(scope="module")
def text_model():
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32", name="ids"),
            layers.Embedding(9, 4),
            layers.LSTM(3, dropout=0.5),
            layers.Dropout(0.5),
            layers.Dense(2, "softmax"),
        ]
    )


def test_its_files(text_model, sample, agree, tmp_path):
    text_model.save(tmp_path / "model.keras")
    text_model.export(tmp_path / "saved", verbose=False)
    ids, state = sample(2, 5, below=9), random.getstate()
    for path in ((tmp_path / "model.keras").rename(tmp_path / "M.KERAS"), tmp_path / "saved"):
        agree(compiler.compile(path).run({"ids": ids}), text_model(ids))
    assert random.getstate() == state


def test_a_recurrent_layer_projects_its_inputs_before_the_loop(text_model):
    [loop] = FRONTEND.load(text_model, {}).statements
    assert [node.op.__name__ for node in loop.regions[0].nodes].count("matmul") == 1


def test_padding_norm_and_dilation_cost_no_kernel():
    model = keras.Sequential(
        [
            keras.Input((12, 12, 3), name="x"),
            layers.ZeroPadding2D(((0, 1), (0, 1))),
            layers.Conv2D(4, 3, 2),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.ZeroPadding2D(1),
            layers.MaxPooling2D(3, 2),
            layers.DepthwiseConv2D(3, padding="same", dilation_rate=2),
        ]
    )
    nodes = graph.optimize(FRONTEND.load(seeded(model), {}), ir.PassContext(TARGET)).nodes
    names = " ".join(node.op.__name__ for node in nodes)
    assert names == "convolution add relu max_pool convolution add"


def test_a_subclass_needs_examples(sample, agree):
    class Gated(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3)

        def call(self, x, gate):
            return self.dense(x) * gate

    model, examples = Gated(), (sample(2, 4), sample(2, 1))
    with pytest.raises(ir.CompileError, match="build or call it first"):
        compiler.compile(model, example_inputs=examples)
    expected = model(*examples)
    agree(compiler.compile(model, example_inputs=examples)(*examples), expected)
    with pytest.raises(ir.CompileError, match="give `example_inputs`"):
        compiler.compile(model)


def test_dropout_that_stays_on_is_refused():
    x = keras.Input((4,))
    with pytest.raises(ir.UnsupportedError, match="StatelessRandomUniform"):
        FRONTEND.load(keras.Model(x, layers.Dropout(0.5)(x, training=True)), {})


def test_named_examples_keep_the_order_of_the_inputs(sample, agree):
    b, a = (keras.Input((2,), name=name) for name in "ba")
    model, inputs = keras.Model([b, a], a - b), [sample(1, 2), sample(1, 2)]
    compiled = compiler.compile(model, example_inputs={"a": inputs[1], "b": inputs[0]})
    agree(compiled(*inputs), model(inputs))


def test_a_trace_leaves_nothing_in_the_model(sample):
    class Keeping(layers.Layer):
        def call(self, x):
            self.last = x
            return x

    dense, keeping = layers.Dense(2, activity_regularizer="l2"), Keeping()
    model = keras.Sequential([keras.Input((3,)), dense, keeping])
    model(sample(1, 3))
    [loss], last = model.losses, keeping.last
    FRONTEND.load(model, {})
    assert [*map(id, model.losses)] == [id(loss)]
    assert keeping.last is last


def test_a_file_with_code_or_damage_is_refused(tmp_path):
    path = tmp_path / "model.keras"
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x + 1)]).save(path)
    for setting in (None, False):  # the second is what enable_unsafe_deserialization() sets
        with SafeModeScope(setting), pytest.raises(ir.CompileError, match=r"cannot load .* safely"):
            compiler.compile(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ir.CompileError, match="truncated"):
        compiler.compile(path)
