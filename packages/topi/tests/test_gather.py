import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensmith import ir, topi

X = np.arange(60.0).reshape(3, 4, 5)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3)])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_take(run, rng, axis, shape, dtype):
    indices = rng.integers(-X.shape[axis], X.shape[axis], shape, dtype)
    assert_array_equal(run(topi.take, X, indices, axis=axis), X.take(indices, axis), strict=True)


def test_take_of_known_indices_needs_no_check(run):
    assert_array_equal(run(topi.take, X, [2, 0], checked=False), X[[2, 0]])


def test_narrow_indices_wrap_along_a_long_axis(run):
    assert run(topi.take, np.arange(1000), np.int8([-128, 127])).tolist() == [872, 127]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_take_along_axis(run, rng, axis):
    shape = list(X.shape)
    shape[axis] = 7
    indices = rng.integers(-X.shape[axis], X.shape[axis], shape)
    y = run(topi.take_along_axis, X, indices, axis=axis)
    assert_array_equal(y, np.take_along_axis(X, indices, axis), strict=True)


def test_take_along_axis_may_cover_a_corner(run):
    assert run(topi.take_along_axis, X[0], [[3, 1]]).tolist() == [[15, 6]]


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("outer", [(), (0,), (2, 6)])
def test_gather_nd(run, rng, depth, outer):
    indices = rng.integers(-3, 3, (*outer, depth))
    expected = X[tuple(np.moveaxis(indices, -1, 0))]
    assert_array_equal(run(topi.gather_nd, X, indices), expected, strict=True)


def test_gather_nd_with_a_batch_axis(run, rng):
    indices = rng.integers(-4, 4, (3, 6, 1))
    expected = [x[rows[:, 0]] for x, rows in zip(X, indices, strict=True)]
    assert_array_equal(run(topi.gather_nd, X, indices, batch_axes=1), expected)


@pytest.mark.parametrize("operator", [topi.take, topi.take_along_axis, topi.gather_nd])
@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_fails(run, operator, index):
    with pytest.raises(ir.CompileError, match="out of range"):
        run(operator, X, [[[index]]])


@pytest.mark.parametrize(
    ("operator", "indices", "attributes", "message"),
    [
        (topi.take, [1.0], {}, "must be signed integers"),
        (topi.take, [1], {"axis": -4}, "no axis -4"),
        (topi.take_along_axis, [1], {}, "do not fit"),
        (topi.take_along_axis, [[[0] * 6]], {}, "do not fit"),
        (topi.gather_nd, 0, {}, "do not fit"),
        (topi.gather_nd, [0, 0, 0, 0], {}, "do not fit"),
        (topi.gather_nd, [[0], [0]], {"batch_axes": 1}, "do not fit"),
    ],
)
def test_refusals(run, operator, indices, attributes, message):
    with pytest.raises(ir.TypeCheckError, match=message):
        run(operator, X, indices, **attributes)
