import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensmith import ir, topi


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (4, 5)],
        [(4,), (4,)],
        [(4,), (2, 4, 5)],
        [(2, 3, 4), (4,)],
        [(2, 1, 3, 4), (6, 4, 5)],
        [(1, 1), (1, 1)],
        [(3, 0), (0, 5)],
        [(0, 3, 4), (1, 4, 5)],
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_matmul_is_that_of_numpy(run, rng, shapes, dtype):
    a, b = (rng.integers(-20, 20, shape).astype(dtype) for shape in shapes)
    assert_array_equal(run(topi.matmul, a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ((), (3,), "cannot be multiplied"),
        ((3, 4), (5, 3), "cannot be multiplied"),
        ((3, 1), (4, 3), "cannot be multiplied"),
        ((2, 3, 4), (3, 4, 5), "must broadcast"),
    ],
)
def test_refusals(run, left, right, message):
    with pytest.raises(ir.TypeCheckError, match=message):
        run(topi.matmul, np.ones(left), np.ones(right))
