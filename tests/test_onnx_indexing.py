"""Scatters, and the other operators that take positions from data."""

import numpy as np
import pytest
from tests.conftest import node_model

from tensmith import compiler, ir, runtime

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize(
    ("reduction", "dtype"), [("add", "int8"), ("mul", "int64"), ("max", "float32"), ("min", "bool")]
)
def test_repeated_indices_are_reduced(run_node, reduction, dtype):
    random = np.random.default_rng(0)
    x, updates = (random.integers(-3, 90, shape).astype(dtype) for shape in ((5, 6, 4), (4, 9, 2)))
    if dtype == "float32":
        updates[1, 2, 0] = np.nan
    indices = random.integers(-6, 6, updates.shape, np.int32)
    expected, (first, _, last) = x.copy(), np.indices(indices.shape)
    UFUNCS[reduction].at(expected, (first, indices, last), updates)
    y = run_node("ScatterElements", x, indices, updates, axis=-2, reduction=reduction)
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(("shape", "depth"), [((7, 300), 1), ((7, 5), 2), ((2, 5), 0)])
def test_scattered_slices(run_node, shape, depth):
    random = np.random.default_rng(0)
    x, updates = random.integers(9, size=shape), random.integers(9, size=(2, 6, *shape[depth:]))
    indices, expected = random.integers(-5, 5, (2, 6, depth)), x.copy()
    for at in np.ndindex(2, 6):
        expected[tuple(indices[at])] += updates[at]
    y = run_node("ScatterND", x, indices, updates, reduction="add")
    np.testing.assert_array_equal(y, expected)


def test_a_mean_neither_overflows_nor_rounds_towards_zero(run_node):
    big, indices = 2**63 - 1, np.array([0, 0, 1])
    x, updates = np.array([big, -1, 5]), np.array([big, big - 3, -2])
    y = run_node("ScatterElements", x, indices, updates, reduction="mean")
    assert y.tolist() == [big - 1, -2, 5]
    x, updates = np.array([1.5e308, 1, 5]), np.array([1.5e308, 1.5e308, -np.inf])
    y = run_node("ScatterND", x, indices[:, None], updates, reduction="mean")
    np.testing.assert_allclose(y, [1.5e308, -np.inf, 5], 1e-15)


def test_a_circular_cache_wraps_any_start(run_node, reference_node):
    cache, update = np.zeros((3, 2, 5, 4), "f2"), np.arange(72, dtype="f2").reshape(3, 2, 3, 4)
    inputs = cache, update, np.array([4, -1, 2**40])
    expected = reference_node("TensorScatter", *inputs, mode="circular")
    np.testing.assert_array_equal(run_node("TensorScatter", *inputs, mode="circular"), expected)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("ScatterElements", ([1.0, 2], [2], [0.0])),
        ("ScatterElements", ([1.0, 2], [-(2**63)], [0.0])),
        ("ScatterND", ([[1.0, 2]], [[0, -3]], [0.0])),
        ("TensorScatter", (np.zeros((1, 4, 2)), np.ones((1, 2, 2)), [3])),
        ("TensorScatter", (np.zeros((1, 4, 2)), np.ones((1, 2, 2)), [2**63 - 1])),
        ("ReverseSequence", (np.zeros((3, 2)), [1, 4])),
        ("ReverseSequence", (np.zeros((3, 2)), [-1, 1])),
        ("GatherND", (np.zeros((3, 2)), np.int32([[1, 2]]))),
        ("Compress", ([1.0, 2], [True, False, True])),
    ],
)
def test_an_index_out_of_range_names_the_node(op, inputs):
    model, feed = node_model(op, inputs)
    with pytest.raises(runtime.InputError, match=f"'y0' \\({op}\\)"):
        compiler.compile(model, threads=1).run(feed)
    model, _ = node_model(op, inputs, constants=range(len(inputs)))
    with pytest.raises(ir.CompileError, match=f"'y0' \\({op}\\)"):
        compiler.compile(model, threads=1)


@pytest.mark.parametrize(("opset", "hot"), [(9, [[0, 2]]), (11, [[0, 2], [1, 2], [3, 0]])])
def test_one_hot_counts_from_the_end_since_opset_11(run_node, opset, hot):
    y = run_node("OneHot", np.float32([2.5, -1, 3, -3, -4]), 3.0, [7, 9], opset=opset)
    assert np.argwhere(y == 9).tolist() == hot
    assert (y == 7).sum() == 15 - len(hot)


def test_reversed_sequences(run_node):
    y = run_node("ReverseSequence", np.arange(12).reshape(4, 3), [0, 3, 4])
    assert y.T.tolist() == [[0, 3, 6, 9], [7, 4, 1, 10], [11, 8, 5, 2]]


def test_centred_crops_and_padding(run_node, reference_node):
    inputs = np.arange(42).reshape(2, 3, 7), np.int32([4, 6])
    expected = reference_node("CenterCropPad", *inputs, axes=[-1, 1])
    np.testing.assert_array_equal(run_node("CenterCropPad", *inputs, axes=[-1, 1]), expected)
