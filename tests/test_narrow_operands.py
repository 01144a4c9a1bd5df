"""Products of 16-bit operands: exact by default, and rounded only when that is asked for."""

import ml_dtypes
import numpy as np
import pytest

from tensmith import compiler, graph, ir, topi

RANDOM = np.random.default_rng(0)
WINDOW = topi.Window((3, 3), (1, 1), (2, 2), ((2, 1), (0, 2)))
LAYERS = {
    "dense": (topi.matmul, (2, 37, 128), (128, 75), {}),
    "odd depth": (topi.matmul, (5, 67), (67, 80), {}),
    "vector": (topi.matmul, (96,), (96, 48), {}),
    "convolution": (topi.convolution, (1, 9, 11, 19), (40, 19, 3, 3), {"window": WINDOW}),
    "groups": (topi.convolution, (1, 8, 8, 32), (64, 8, 3, 3), {"window": WINDOW, "groups": 4}),
}


def layer(name, weights, dtype="float32"):
    op, shape, _, attributes = LAYERS[name]
    b = graph.Builder()
    x = b.input("x", shape, dtype)
    x = b.apply(topi.cast, x, dtype=ir.as_dtype(weights.dtype))
    return b.finish({"y": b.apply(op, x, b.constant(weights), **attributes)})


def oracle(name, x, weights):
    """In float64, with NumPy alone."""
    op, _, _, attributes = LAYERS[name]
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    if op is topi.matmul:
        return x @ weights
    groups, padded = attributes.get("groups", 1), np.pad(x, [(0, 0), *WINDOW.padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))[..., ::2, ::2]
    windows = windows.reshape(*windows.shape[:3], groups, -1)
    filters = weights.reshape(groups, -1, windows.shape[-1])
    return np.einsum("nhwgk,gok->nhwgo", windows, filters).reshape(*windows.shape[:3], -1)


def operands(name):
    return (RANDOM.standard_normal(shape, np.float32) for shape in LAYERS[name][1:3])


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", LAYERS)
def test_bfloat16_rounds_the_operands_and_sums_in_float32(name):
    """With the dot instruction where this CPU has it, and spelled out where it has not."""
    x, weights = operands(name)
    target = {"name": "native", "dot_types": ["bfloat16"]}
    model = compiler.compile(layer(name, weights), target=target, precision="bfloat16")
    assert (
        error(model(x), oracle(name, *(y.astype(ml_dtypes.bfloat16) for y in (x, weights)))) < 1e-6
    )


@pytest.mark.parametrize("name", LAYERS)
def test_bfloat16_without_dot_instructions_is_no_less_exact(name):
    x, weights = operands(name)
    target = {"name": "native", "dot_types": []}
    model = compiler.compile(layer(name, weights), target=target, precision="bfloat16")
    assert error(model(x), oracle(name, x, weights)) < 2**-8


def test_float32_is_the_default_even_with_dot_instructions():
    x, weights = operands("dense")
    model = compiler.compile(layer("dense", weights), target={"dot_types": ["bfloat16"]})
    assert error(model(x), oracle("dense", x, weights)) < 1e-6


@pytest.mark.parametrize(
    ("name", "half"), [*((x, np.float16) for x in LAYERS), ("vector", ml_dtypes.bfloat16)]
)
def test_weights_that_16_bits_hold_exactly_take_half_the_room(name, half):
    x, weights = operands(name)
    weights = weights.astype(half).astype(np.float32)
    nudged = weights.copy()
    nudged.flat[-1] = np.nextafter(nudged.flat[-1], np.float32(9))
    target = {"load_types": ["float16"] if half is np.float16 else []}
    narrow, wide = (compiler.compile(layer(name, w), target=target) for w in (weights, nudged))
    assert narrow.artifact.weights.size < 0.55 * wide.artifact.weights.size
    assert error(narrow(x), oracle(name, x, weights)) < 1e-6


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("largest", [2**15 - 1, 2**15], ids=["16 bits", "17 bits"])
def test_integer_products_are_exact(name, largest):
    x = RANDOM.choice([0, 1, 255], LAYERS[name][1]).astype(np.uint8)
    weights = RANDOM.choice([-(2**15), -1, 3, largest], LAYERS[name][2]).astype(np.int32)
    model = compiler.compile(layer(name, weights, "uint8"), target={"dot_types": ["int16"]})
    np.testing.assert_array_equal(model(x), oracle(name, x, weights))


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [("x86-64-v4-bf16", "float32", "vdpbf16ps"), ("x86-64-v3", "int32", "vpmaddwd")],
)
def test_the_dot_instructions_are_used(target, dtype, instruction):
    model = layer("dense", np.ones((128, 75), dtype), "uint8")
    target = {"name": target, "triple": "x86_64-unknown-linux-gnu"}
    assert (
        compiler.inspect(model, "assembly", target=target, precision="bfloat16").count(instruction)
        >= 10
    )


def test_an_unknown_precision_is_named():
    with pytest.raises(
        ir.UnsupportedError, match="'int3' is not supported; choose from float32, bfloat16"
    ):
        compiler.compile(layer("vector", np.ones((96, 48), np.float32)), precision="int3")
