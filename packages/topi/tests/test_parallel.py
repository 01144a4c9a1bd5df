"""The scans and sorts for devices, run by the evaluator, which refuses accesses outside buffers."""

import numpy as np
import pytest

from tensmith import te
from tensmith.ir import ops
from tensmith.topi import parallel


def evaluate(op, x, **attributes):
    X = te.placeholder(x.shape, x.dtype)
    return te.evaluate(op(X, **attributes), {X: x})


@pytest.mark.parametrize("length", [0, 1, 40, 161])
def test_a_chunked_scan(length):
    x = np.random.default_rng(0).integers(-9, 9, (length, 2))
    totals = evaluate(parallel.chunked_scan, x, by=ops.ADD, axis=0)
    np.testing.assert_array_equal(totals, np.cumsum(x, 0))


@pytest.mark.parametrize(("size", "count"), [(0, 0), (9, 0), (9, 9), (131, 7)])
def test_a_ranked_sort(size, count):
    x = np.random.default_rng(0).integers(-9, 9, size)
    indices = evaluate(parallel.ranked_argsort, x, count=count)
    np.testing.assert_array_equal(indices, np.argsort(x, kind="stable")[:count])
