import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensmith import ir, topi
from tensmith.topi.attention import softmax_or_zeros

AXES = [None, (), (0,), (-1,), (2, 0), (0, 1, 2)]


@pytest.mark.parametrize(
    ("operator", "reference"),
    [
        (topi.reduce_sum, np.sum),
        (topi.reduce_prod, np.prod),
        (topi.reduce_max, np.max),
        (topi.reduce_min, np.min),
        (topi.reduce_mean, np.mean),
        (topi.log_sum_exp, lambda x, axes, **rest: np.log(np.exp(x).sum(axes, **rest))),
    ],
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(run, rng, operator, reference, keepdims):
    cases = [(rng.standard_normal((3, 1, 5)), axes) for axes in AXES]
    cases += [(np.array(2.5), None), (np.ones((0, 3)), (1,)), (np.array([1, np.nan, 3]), None)]
    for x, axes in cases:
        y = run(operator, x, axes=axes, keepdims=keepdims)
        assert_allclose(y, reference(x, axes, keepdims=keepdims), 1e-12, strict=True)


@pytest.mark.parametrize(
    ("operator", "dtype", "expected"),
    [
        (topi.reduce_sum, "float32", 0),
        (topi.reduce_prod, "int32", 1),
        (topi.reduce_max, "float32", -np.inf),
        (topi.reduce_max, "int8", -128),
        (topi.reduce_max, "bool", False),
        (topi.reduce_min, "uint8", 255),
        (topi.reduce_mean, "float32", np.nan),
        (topi.log_sum_exp, "float32", -np.inf),
    ],
)
def test_reducing_nothing_gives_the_identity(run, operator, dtype, expected):
    y = run(operator, np.ones((2, 0), dtype), axes=(1,))
    assert_array_equal(y, np.full(2, expected, dtype), strict=True)


def test_log_sum_exp_survives_large_and_infinite_values(run):
    x = [[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, -1000]]
    assert_allclose(run(topi.log_sum_exp, x, axes=(1,)), np.logaddexp.reduce(x, 1))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_arg_extremum_with_ties_and_nan(run, rng, largest, axis, keepdims):
    x = rng.choice([-np.inf, 0, 1, np.inf, np.nan], (4, 5, 6), p=[0.2, 0.25, 0.25, 0.2, 0.1])
    find = np.argmax if largest else np.argmin
    options = {"axis": axis, "largest": largest, "keepdims": keepdims}
    first, last = (find(v, axis, keepdims=keepdims) for v in (x, np.flip(x, axis)))
    assert_array_equal(run(topi.arg_extremum, x, **options), first, strict=True)
    assert_array_equal(run(topi.arg_extremum, x, last=True, **options), x.shape[axis] - 1 - last)


@pytest.mark.parametrize("axes", AXES)
def test_softmax_ignores_a_large_offset(run, rng, axes):
    x = rng.standard_normal((3, 4, 5))
    expected = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    assert_allclose(run(topi.softmax, x + 1000, axes=axes), expected, 1e-11)
    assert_allclose(run(topi.log_softmax, x + 1000, axes=axes), np.log(expected), atol=1e-11)


def test_softmax_gives_masked_entries_no_weight(run):
    assert run(topi.softmax, [1, -np.inf, 1]).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize("axes", AXES)
def test_standardize(run, rng, axes):
    x = rng.standard_normal((3, 4, 5))
    expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)
    assert_allclose(run(topi.standardize, x, axes=axes, epsilon=0.01), expected, atol=1e-12)


def test_a_large_mean_does_not_cancel_the_variance(run):
    x = np.float32([9999, 10001])
    assert run(topi.standardize, x, epsilon=0.0).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        (topi.reduce_sum, {"axes": (2,)}, "no axis 2 in a tensor of rank 2"),
        (topi.softmax, {"axes": (1, -1)}, "name one axis twice"),
        (topi.arg_extremum, {"axis": 1}, "must not be empty"),
    ],
)
def test_refusals(run, operator, attributes, message):
    with pytest.raises(ir.TypeCheckError, match=message):
        run(operator, np.ones((2, 0)), **attributes)


def test_a_row_that_is_all_masked_may_give_zeros(run):
    x = np.array([[-np.inf, -np.inf], [0, -np.inf], [-3e38, -3e38], [np.nan, 0]], np.float32)
    expected = [[0, 0], [1, 0], [0.5, 0.5], [np.nan, np.nan]]
    np.testing.assert_equal(run(softmax_or_zeros, x), expected)
