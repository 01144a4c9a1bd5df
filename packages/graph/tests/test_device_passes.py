"""What the passes and fusion do for a device alone."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from tensmith import graph, ir, topi
from tensmith.topi import quantization

PRODUCTS = (topi.matmul, topi.convolution)
WINDOW = topi.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))


@pytest.fixture
def device(context):
    return dataclasses.replace(context.target, host="baseline")


@pytest.fixture
def optimized(b, device):
    def run(*results, precision="float32"):
        old = b.finish({f"y{at}": y for at, y in enumerate(results)})
        new = graph.optimize(old, ir.PassContext(device, precision))
        assert new.type == old.type
        return new

    return run


def operand_types(model):
    return [tuple(x.dtype.name for x in node.inputs) for node in model.nodes if node.op in PRODUCTS]


def stored_types(model, device):
    return [kernel.result.dtype.name for kernel in graph.fuse(model, device).kernels]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_a_residual_reads_the_same_rounded_tensor(b, optimized, device, evaluate, random, half):
    x, first, second = random(5, 8), random(8, 8), random(8, 8)
    hidden = b.apply(topi.relu, b.apply(topi.matmul, b.input("x", x.shape), b.constant(first)))
    y = b.apply(topi.add, b.apply(topi.matmul, hidden, b.constant(second)), hidden)
    name = np.dtype(half).name
    model = optimized(y, precision=name)
    assert operand_types(model) == [(name, name)] * 2
    assert stored_types(model, device) == [name, "float32"]

    def rounded(array):
        return array.astype(half).astype(np.float32)

    h = rounded(np.maximum(rounded(x) @ rounded(first), 0))
    np.testing.assert_allclose(evaluate(model, x)[0], h @ rounded(second) + h, atol=1e-5)


def test_an_output_is_not_rounded_for_a_product_that_reads_it(b, optimized, evaluate, random):
    x = random(4, 8)
    hidden = b.apply(topi.negative, b.input("x", x.shape))
    y = b.apply(topi.matmul, hidden, b.constant(random(8, 8)))
    model = optimized(b.apply(topi.transpose, hidden, axes=(1, 0)), y, precision="float16")
    assert operand_types(model) == [("float16", "float16")]
    np.testing.assert_array_equal(evaluate(model, x)[0], -x.T)


def test_no_kernel_only_casts_an_input_that_several_products_read(b, optimized, device, random):
    x = b.input("x", (1, 6, 6, 4))
    ys = [
        b.apply(topi.convolution, x, b.constant(random(n, 4, 3, 3)), window=WINDOW) for n in (2, 3)
    ]
    assert stored_types(optimized(*ys, precision="float16"), device) == ["float32"] * 2


def test_rounding_comes_before_pooling_and_joining(b, optimized, device, random):
    def convolved(x):
        return b.apply(topi.convolution, x, b.constant(random(4, x.shape[3], 3, 3)), window=WINDOW)

    x = convolved(b.input("x", (1, 6, 6, 4)))
    joined = b.apply(topi.concatenate, x, b.apply(topi.max_pool, x, window=WINDOW), axis=3)
    model = optimized(convolved(joined), precision="float16")
    assert stored_types(model, device) == ["float16", "float16", "float32"]


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_beyond_the_range_of_float16_keep_float32(b, optimized, random, scale):
    y = b.apply(topi.matmul, b.input("x", (4, 8)), b.constant(random(8, 8) * np.float32(scale)))
    assert operand_types(optimized(y, precision="float16")) == [("float32", "float32")]


def test_an_outer_product_keeps_float32(b, optimized, random):
    y = b.apply(topi.matmul, b.input("positions", (9, 1)), b.constant(random(1, 8)))
    assert operand_types(optimized(y, precision="float16")) == [("float32", "float32")]


def test_a_float16_product_is_one_kernel_of_halves_by_default(b, optimized, device):
    x, y = (graph.widened(b, b.input(name, (8, 8), "float16")) for name in "xy")
    product = b.apply(topi.matmul, x, b.apply(topi.transpose, y, axes=(1, 0)))
    model = optimized(graph.narrowed(b, product, ir.FLOAT16))
    assert operand_types(model) == [("float16", "float16")]
    assert stored_types(model, device) == ["float16"]


def test_nothing_is_rounded_by_default(b, optimized, random):
    x = graph.widened(b, b.input("x", (4, 8), "float16"))
    y = b.apply(topi.matmul, x, b.constant(random(8, 8)))
    y = b.apply(topi.matmul, y, b.constant(random(8, 8).astype(np.float16), "float32"))
    assert operand_types(optimized(y)) == [("float32", "float32"), ("float32", "float16")]


def test_scores_are_scaled_instead_of_queries_and_keys(b, optimized, evaluate, random):
    q, k = random(3, 8), random(5, 8)
    queries = b.apply(topi.multiply, b.constant(0.5, "float32"), b.input("q", q.shape))
    keys = b.apply(topi.divide, b.input("k", k.shape), b.constant(3, "float32"))
    model = optimized(b.apply(topi.matmul, queries, b.apply(topi.transpose, keys, axes=(1, 0))))
    assert [node.op.__name__ for node in model.nodes] == ["transpose", "matmul", "multiply"]
    np.testing.assert_allclose(evaluate(model, q, k)[0], q @ k.T / 6, atol=1e-6)


@pytest.mark.parametrize(("axis", "count"), [(1, 1), (0, 2)])
def test_a_product_joins_a_norm_of_its_rows(b, optimized, device, random, axis, count):
    y = b.apply(topi.matmul, b.input("x", (8, 8)), b.constant(random(8, 8)))
    model = optimized(b.apply(topi.standardize, y, axes=(axis,)))
    assert len(graph.fuse(model, device).kernels) == count
    assert len(graph.fuse(model).kernels) == 2


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("shapes", "window"),
    [
        ([(2, 5, 40), (5, 1), (40, 3), (3,)], None),
        ([(5, 40), (), (2, 40, 3), ()], None),
        ([(2, 5, 4, 3), (), (4, 3, 3, 3), (4, 1, 1, 1)], WINDOW),
        ([(1, 5, 6, 3), (), (4, 3, 3, 3), ()], topi.Window((3, 3), (2, 1), (1, 2), ((0, 0),) * 2)),
    ],
)
def test_zero_points_leave_a_product_of_codes(
    b, optimized, evaluate, shapes, window, dtype, is_constant
):
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.integers(0, 256, shape)).astype(dtype) for shape in shapes]
    given = arrays[:2] if is_constant else arrays
    values = [b.input(f"x{at}", x.shape, x.dtype) for at, x in enumerate(given)]
    values += map(b.constant, arrays[len(given) :])
    operands = [b.apply(quantization.centre, *values[at : at + 2]) for at in (0, 2)]
    x, w = (arrays[at].astype(np.int32) - arrays[at + 1] for at in (0, 2))
    if window is None:
        y, expected = b.apply(topi.matmul, *operands), x @ w
    else:
        y = b.apply(topi.convolution, *operands, window=window)
        padded = np.pad(x, ((0, 0), *window.padding, (0, 0)))
        patches = np.lib.stride_tricks.sliding_window_view(padded, window.spans, (1, 2))
        (down, across), (tall, wide) = window.strides, window.dilations
        expected = np.einsum(
            "nhwcij,ocij->nhwo", patches[:, ::down, ::across, :, ::tall, ::wide], w
        )
    model = optimized(y)
    name = np.dtype(dtype).name
    assert (name, "int8" if is_constant else name) in operand_types(model)
    np.testing.assert_array_equal(evaluate(model, *given)[0], expected, strict=True)
