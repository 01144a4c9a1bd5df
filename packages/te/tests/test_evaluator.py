"""The evaluator against NumPy written directly."""

import numpy as np
import pytest

from tensmith import ir, te

n, m = te.Symbol("n"), te.Symbol("m")
X = te.placeholder((n,), "float64", "X")


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize(("rows", "depth"), [(5, 7), (1, 1), (0, 3), (3, 0)])
def test_matmul_with_a_bias(rows, depth):
    A, B = te.placeholder((n, m), "float64"), te.placeholder((m, 4), "float64")
    k = te.reduce_axis(m)
    C = te.compute((n, 4), lambda i, j: te.sum(A[i, k] * B[k, j], k, init=j.astype("float64")))
    a, b = noise(rows, depth), noise(4, depth).T
    np.testing.assert_allclose(te.evaluate(C, {A: a, B: b}), a @ b + np.arange(4), rtol=1e-12)


def test_padded_convolution():
    W, k = te.placeholder((3,), "float64"), te.reduce_axis(3)
    padded = te.compute((n + 2,), lambda i: te.select((i > 0) & (i <= n), X[i - 1], 0))
    Y = te.compute((n,), lambda i: te.sum(padded[i + k] * W[2 - k], k))
    x, w = noise(9), noise(3)
    np.testing.assert_allclose(te.evaluate(Y, {X: x, W: w}), np.convolve(x, w, "same"), rtol=1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
def test_flattening_any_layout(order):
    A, a = te.placeholder((n, m), "float64"), noise(3, 5).copy(order)
    flat = te.compute((n * m,), lambda i: A[i // m, i % m])
    np.testing.assert_array_equal(te.evaluate(flat, {A: a}), a.ravel())


def test_a_term_that_ignores_its_axis_counts_each_time():
    k, x = te.reduce_axis(4), noise(3)
    Y = te.compute((n,), lambda i: te.sum(X[i] * X[0], k) + te.prod(X[i], k))
    np.testing.assert_allclose(te.evaluate(Y, {X: x}), 4 * x * x[0] + x**4, rtol=1e-12)


def test_nested_reductions():
    j, k, x = te.reduce_axis(n), te.reduce_axis(n), noise(6)
    widest = te.compute((), lambda: te.max(te.sum(abs(X[j] - X[k]), k), j))
    assert te.evaluate(widest, {X: x}) == pytest.approx(abs(x[:, None] - x).sum(1).max(), rel=1e-12)


def test_an_empty_reduction_reads_nothing():
    k = te.reduce_axis(n)
    assert te.evaluate(te.compute((), lambda: te.max(X[0] + X[k], k)), {X: []}) == -np.inf


def test_gather():
    P = te.placeholder((3,), "int64")
    Y = te.compute((3,), lambda i: X[P[i].astype("index")])
    assert te.evaluate(Y, {X: [5, 6, 7], P: [2, 0, 2]}).tolist() == [7, 5, 7]
    for stray in (3, -1):
        with pytest.raises(te.EvaluationError, match="out of range"):
            te.evaluate(Y, {X: [5, 6, 7], P: [2, 0, stray]})


@pytest.mark.parametrize(
    ("tensor", "inputs", "complaint"),
    [
        (te.copy(X), {}, "no array is given"),
        (te.copy(X), {X: noise(2, 2)}, r"array of shape \(2, 2\)"),
        (te.compute((n,), lambda i: X[i + 1]), {X: noise(3)}, "out of range"),
        (te.compute((n - 4,), lambda i: X[i]), {X: noise(3)}, "must not be negative"),
        (te.compute((m,), lambda i: X[0]), {X: noise(3)}, "size m does not follow"),
        (te.compute((n,), lambda i: i + m), {X: noise(3)}, "size m does not follow"),
        (te.compute((), lambda: X[3], guards=ir.require(n > 3, "short")), {X: noise(3)}, "short"),
    ],
)
def test_a_failure_is_explained(tensor, inputs, complaint):
    with pytest.raises(te.EvaluationError, match=complaint):
        te.evaluate(tensor, inputs)
