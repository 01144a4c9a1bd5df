"""Operators that search and sort."""

import numpy as np
import onnxruntime
import pytest
from tests.conftest import node_model

from tensmith import compiler, runtime


@pytest.mark.parametrize("shape", [(0, 3), (5, 1, 4), (70, 101)])
def test_nonzero(run_node, shape):
    x = np.random.default_rng(0).choice(np.float32([0, -0.0, 1e-40, np.nan]), shape)
    np.testing.assert_array_equal(run_node("NonZero", x), np.array(np.nonzero(x)), strict=True)


def test_a_scalar_has_no_coordinates(run_node):
    assert [run_node("NonZero", x).shape for x in (0, 3)] == [(0, 0), (0, 1)]


@pytest.mark.parametrize("axis", [None, -1])
def test_compress_with_a_short_condition(run_node, axis):
    x, mask = np.arange(30).reshape(5, 6), np.array([True, False, False, True])
    np.testing.assert_array_equal(run_node("Compress", x, mask, axis=axis), x.compress(mask, axis))


@pytest.mark.parametrize(
    ("dtype", "largest", "axis"), [("float32", 1, 1), ("float64", 0, 0), ("uint64", 1, -1)]
)
def test_top_k_is_stable_for_every_k_and_order(dtype, largest, axis):
    random = np.random.default_rng(0)
    pool = random.integers(0, 256, 300 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if pool.dtype.kind == "f":
        pool[:6] = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0
    row = random.choice(pool, 1001)
    x = np.stack([row, np.sort(row), np.sort(row)[::-1], np.ones_like(row)], 1 - axis % 2)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable")
    source, _ = node_model("TopK", [x, [1]], outputs=2, symbolic=True, axis=axis, largest=largest)
    model = compiler.compile(source, threads=2)
    for k in (0, 1, 7, 48, 49, 130, 1001):
        values, indices = model(x, np.array([k]))
        np.testing.assert_array_equal(indices, order.take(np.arange(k), axis))
        np.testing.assert_array_equal(values, np.take_along_axis(x, indices, axis))
    for k in (-1, 1002):
        with pytest.raises(runtime.InputError, match="TopK"):
            model(x, np.array([k]))


def test_top_k_with_an_attribute(run_node):
    values, indices = run_node("TopK", np.float16([1, 5, 2, 5, 0]), k=3, opset=9, outputs=2)
    assert (values.tolist(), indices.tolist()) == ([5, 5, 2], [1, 3, 2])


@pytest.mark.parametrize(
    ("shape", "axis", "ascending"),
    [((9, 20), None, 0), ((2, 40), 1, 1), ((30, 2), 0, 0), ((1, 3), 0, 1), ((0,), None, 1)],
)
def test_unique(run_node, shape, axis, ascending):
    x = np.random.default_rng(0).integers(-2, 3, shape, np.int8)
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if ascending else np.argsort(firsts)
    firsts, inverse = firsts[order], np.argsort(order)[inverse.ravel()]
    results = run_node("Unique", x, axis=axis, sorted=ascending, outputs=4)
    expected = x.take(firsts, axis), firsts, inverse, counts[order]
    for y, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)


def test_unique_joins_the_zeros_and_the_nans(run_node):
    x = np.float32([np.nan, 0, -np.nan, -0.0, -1])
    assert run_node("Unique", x, outputs=4)[2].tolist() == [2, 1, 2, 1, 0]


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_agrees_with_onnx_runtime(centred):
    random = np.random.default_rng(0)
    # Small whole numbers make for equal scores, empty boxes and overlaps right at the threshold.
    boxes, scores = (random.integers(0, 6, s).astype("f") for s in ((2, 400, 4), (2, 3, 400)))
    inputs = [boxes, scores, [1], np.float32([0.5]), np.float32([0])]
    source, feed = node_model("NonMaxSuppression", inputs, opset=11, center_point_box=centred)
    source.ir_version = 10
    model, peer = compiler.compile(source), onnxruntime.InferenceSession(source.SerializeToString())
    for most, overlap, floor in [(0, 0.5, 0), (9, 0, -1), (2**63 - 1, 0.25, 2), (60, 0.5, 9)]:
        feed |= {"x2": np.array([most]), "x3": np.float32([overlap]), "x4": np.float32([floor])}
        np.testing.assert_array_equal(model.run(feed)[0], peer.run(None, feed)[0], strict=True)
    with pytest.raises(runtime.InputError, match="iou_threshold"):
        model.run(feed | {"x3": np.float32([1.5])})


@pytest.mark.parametrize(("opset", "hot"), [(11, [[0, 0, 1]]), (13, [[0, 0, 1], [0, 1, 0]])])
def test_hardmax_takes_the_first_of_equals(run_node, opset, hot):
    x = np.float32([[[1, 4, 4, 0], [4, 2, 4, 3]]])
    assert np.argwhere(run_node("Hardmax", x, opset=opset)).tolist() == hot
    assert run_node("Hardmax", x[..., :0], opset=opset).shape == (1, 2, 0)
