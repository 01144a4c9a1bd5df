"""Recurrent layers, rotary embedding, and the less usual modes of Gemm and the normalisations."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tensmith import compiler, ir, runtime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
PARAMETERS = {"activation_alpha": [0.3, 0.5] * 2, "activation_beta": [0.4, -0.1] * 2}
LENGTH, BATCH, INPUTS, HIDDEN = 6, 4, 3, 9


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def layer(op, direction="bidirectional", **attributes):
    """A model with every input, for any length and batch."""
    count, rows = 1 + (direction == "bidirectional"), GATES[op] * HIDDEN
    weights = {"w": (rows, INPUTS), "r": (rows, HIDDEN), "b": (2 * rows,), "p": (3 * HIDDEN,)}
    states = ["h", "c"] if op == "LSTM" else ["h"]
    names, outputs = ["x", "w", "r", "b", "n", *states], ["y", *(f"last_{x}" for x in states)]
    names += ["p"] * (op == "LSTM")
    node = helper.make_node(
        op, names, outputs, hidden_size=HIDDEN, direction=direction, **attributes
    )
    graph = helper.make_graph(
        [node],
        op,
        [
            helper.make_tensor_value_info("x", 1, ["length", "batch", INPUTS]),
            helper.make_tensor_value_info("n", 6, ["batch"]),
            *(helper.make_tensor_value_info(x, 1, [count, "batch", HIDDEN]) for x in states),
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [
            numpy_helper.from_array(normal(count, *s) / 3, x)
            for x, s in weights.items()
            if x in names
        ],
    )
    feed = {"x": normal(LENGTH, BATCH, INPUTS), "n": np.int32([6, 1, 0, 4])}
    feed |= {x: normal(count, BATCH, HIDDEN) + at for at, x in enumerate(states)}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10
    ), feed


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("RNN", {"activations": ["LeakyRelu", "Elu"], "activation_alpha": [0.5, 2.0], "clip": 0.8}),
        ("GRU", {"clip": 0.5}),
        ("GRU", {"linear_before_reset": 1, "direction": "reverse"}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "direction": "forward"}),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Affine"] * 2} | PARAMETERS),
    ],
)
def test_recurrent_layers_agree_with_onnx_runtime(op, attributes):
    model, feed = layer(op, **attributes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for pair in zip(compiler.compile(model, threads=2).run(feed), expected, strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5, strict=True)


def test_empty_and_impossible_lengths():
    model, feed = layer("LSTM")
    run = compiler.compile(model, threads=1).run
    y, h, _ = run(feed | {"x": feed["x"][:0], "n": 0 * feed["n"]})
    assert y.shape == (0, 2, BATCH, HIDDEN)
    assert not h.any()
    y, *_ = run({name: x[:0] if name == "n" else x[:, :0] for name, x in feed.items()})
    assert y.shape == (LENGTH, 2, 0, HIDDEN)
    for length in (-1, LENGTH + 1):
        with pytest.raises(runtime.InputError, match="LSTM"):
            run(feed | {"n": np.int32([1, 1, length, 1])})


def test_what_lies_beyond_a_length_has_no_effect():
    model, feed = layer("GRU")
    run, padded = compiler.compile(model, threads=1).run, feed["x"].copy()
    padded[np.arange(LENGTH)[:, None] >= feed["n"]] = np.nan
    for pair in zip(run(feed | {"x": padded}), run(feed), strict=True):
        np.testing.assert_array_equal(*pair)


def test_the_batch_may_come_first(run_node, reference_node):
    shapes = (BATCH, LENGTH, 3), (2, 8, 3), (2, 8, 2), (2, 16), None, (BATCH, 2, 2)
    inputs = [shape and normal(*shape, dtype=np.float64) for shape in shapes]
    options = {"layout": 1, "direction": "bidirectional", "outputs": 3, "hidden_size": 2}
    ours, theirs = (run("LSTM", *inputs, **options) for run in (run_node, reference_node))
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(*pair, 1e-12, strict=True)


def test_an_lstm_clips_the_input_of_every_activation(run_node):
    one, memory = np.ones((1, 4, 1), np.float32), np.full((1, 1, 1), 9, np.float32)
    y = run_node("LSTM", memory, one, one, None, None, None, memory, clip=0.5)
    np.testing.assert_allclose(y.item(), np.tanh(0.5) / (1 + np.exp(-0.5)), 1e-6)


def test_weights_that_do_not_fit_are_refused(run_node):
    with pytest.raises(ir.TypeCheckError, match="input weights must have the shape"):
        run_node("GRU", normal(2, 1, 3), normal(1, 6, 2), normal(1, 6, 2))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 20])
def test_rotary_embedding(run_node, reference_node, interleaved, turned):
    half = (turned or 36) // 2
    inputs = normal(2, 5, 72), normal(9, half), -normal(9, half), np.arange(10).reshape(2, 5) % 9
    inputs = [np.round(8 * x) / 8 if x.dtype.kind == "f" else x for x in inputs]  # exact products
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 2}
    ours, theirs = (
        run("RotaryEmbedding", *inputs, **options) for run in (run_node, reference_node)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_batch_norm_for_each_activation(run_node):
    x, (scale, bias, mean, variance) = normal(5, 2, 3) + 9, np.abs(normal(4, 2, 3)) + 1
    y = run_node("BatchNormalization", x, scale, bias, mean, variance, spatial=0, opset=7)
    np.testing.assert_allclose(y, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias, 1e-5, 1e-6)


def test_a_stash_type_adds_precision(run_node):
    x = np.float32([[1e30, -1e30, 1e30]])
    assert run_node("RMSNormalization", x, np.ones(3, "f4"), stash_type=11).tolist() == [[1, -1, 1]]
    _, mean, _ = run_node("LayerNormalization", x / x, x[0], stash_type=16, outputs=3)
    assert (mean.dtype, mean.item()) == (ml_dtypes.bfloat16, 1)


@pytest.mark.parametrize(("dtype", "alpha"), [("i4", 0.5), ("u4", 2.5), ("i8", -3.0), ("u8", 1.0)])
def test_gemm_of_integers(run_node, dtype, alpha):
    a, b, bias = (np.arange(n, dtype=dtype).reshape(-1, 3) for n in (6, 9, 3))
    y = run_node("Gemm", a, b, bias, alpha=alpha, beta=2.0)
    np.testing.assert_array_equal(y, (alpha * (a @ b) + 2 * bias).astype(dtype), strict=True)
