import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensmith import ir, te, topi

FLOATS = np.array([-np.inf, -30, -2.5, -1, -0.5, -0.0, 0, 0.3, 0.5, 1.5, 2.5, 30, np.inf, np.nan])
INTEGERS = np.array([-128, -7, -1, 0, 1, 2, 7, 127], np.int8)
erf = np.vectorize(math.erf)


@pytest.fixture(autouse=True)
def special_values_are_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("operator", "attributes", "reference"),
    [
        (topi.negative, {}, np.negative),
        (topi.absolute, {}, np.abs),
        (topi.sqrt, {}, np.sqrt),
        (topi.floor, {}, np.floor),
        (topi.ceil, {}, np.ceil),
        (topi.rint, {}, np.rint),
        (topi.exp, {}, np.exp),
        (topi.log, {}, np.log),
        (topi.tanh, {}, np.tanh),
        (topi.erf, {}, erf),
        (topi.sin, {}, np.sin),
        (topi.cos, {}, np.cos),
        (topi.reciprocal, {}, np.reciprocal),
        (topi.sign, {}, np.sign),
        (topi.is_nan, {}, np.isnan),
        (topi.is_infinite, {}, np.isinf),
        (topi.is_infinite, {"negative": False}, np.isposinf),
        (topi.is_infinite, {"positive": False}, np.isneginf),
        (topi.relu, {}, lambda x: np.maximum(x, 0)),
        (topi.sigmoid, {}, lambda x: np.exp(-np.logaddexp(0, -x))),
        (topi.hard_sigmoid, {}, lambda x: np.clip(x + 3, 0, 6) / 6),
        (topi.hard_sigmoid, {"alpha": 0.2, "beta": 0.1}, lambda x: np.clip(x / 5 + 0.1, 0, 1)),
        (topi.gelu, {}, lambda x: x / 2 * (1 + erf(x / 2**0.5))),
        (
            topi.gelu,
            {"approximate": True},
            lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        ),
        (topi.integer_power, {"exponent": 0}, np.ones_like),
        (topi.integer_power, {"exponent": 5}, lambda x: x**5),
        (topi.integer_power, {"exponent": 6}, lambda x: x**6),
        (topi.cast, {"dtype": ir.FLOAT32}, np.float32),
        (topi.cast, {"dtype": ir.BOOL}, np.bool_),
    ],
)
def test_functions_of_one_float(run, operator, attributes, reference):
    assert_allclose(run(operator, FLOATS, **attributes), reference(FLOATS), 1e-12, strict=True)


ON_ALL_NUMBERS = ["add", "subtract", "multiply", "fmod", "minimum", "maximum"]
ON_ALL_NUMBERS += ["less", "less_equal", "equal"]


@pytest.mark.parametrize("name", [*ON_ALL_NUMBERS, "divide", "power"])
def test_functions_of_two_floats(run, name):
    a, b = FLOATS[:, None], FLOATS
    assert_array_equal(run(getattr(topi, name), a, b), getattr(np, name)(a, b), strict=True)


@pytest.mark.parametrize(
    "name", [*ON_ALL_NUMBERS, "mod", "bitwise_and", "bitwise_or", "bitwise_xor"]
)
def test_functions_of_two_integers(run, name):
    a, b = INTEGERS[:, None], INTEGERS
    assert_array_equal(run(getattr(topi, name), a, b), getattr(np, name)(a, b), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_sign_and_bits_of_integers(run, dtype):
    x, counts = INTEGERS.astype(dtype)[:, None], np.arange(8, dtype=dtype)
    assert_array_equal(run(topi.sign, x), np.sign(x), strict=True)
    assert_array_equal(run(topi.bitwise_not, x), ~x, strict=True)
    assert_array_equal(run(topi.left_shift, x, counts), x << counts, strict=True)
    assert_array_equal(run(topi.right_shift, x, counts), x >> counts, strict=True)


def test_integer_division_rounds_towards_zero(run):
    assert run(topi.divide, [7, -7, 7, -7], [2, 2, -2, -2]).tolist() == [3, -3, -3, 3]


def test_leaky_relu_takes_a_slope_for_each_channel(run):
    assert run(topi.leaky_relu, [[-2.0, -2], [3, 3]], [0.5, 2]).tolist() == [[-1, -4], [3, 3]]


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(3,), (), (2, 1)],
        [(2, 1, 4), (3, 1), (1,)],
        [(0, 3), (1, 3), (3,)],
        [(1, 1), (0,), (5, 1, 1)],
    ],
)
def test_operands_broadcast(run, rng, shapes):
    test, a, b = (rng.standard_normal(shape) for shape in shapes)
    assert_array_equal(run(topi.where, test > 0, a, b), np.where(test > 0, a, b), strict=True)


def test_shapes_that_do_not_broadcast_are_named(run):
    with pytest.raises(ir.TypeCheckError, match=r"\[2, 3\] and \[4\] must broadcast"):
        run(topi.add, np.ones((2, 3)), np.ones(4))


def test_symbolic_sizes_must_agree_at_run_time():
    a, b = (te.placeholder((ir.Symbol(name),), name=name) for name in "nm")
    total = topi.add(a, b)
    assert te.evaluate(total, {a: np.ones(2), b: np.ones(2)}).tolist() == [2, 2]
    with pytest.raises(ir.CompileError, match="must broadcast"):
        te.evaluate(total, {a: np.ones(2), b: np.ones(3)})


def test_element_types_are_never_mixed(run):
    with pytest.raises(ir.TypeCheckError, match="float64 and int8"):
        run(topi.add, 1.0, INTEGERS)


def test_a_negative_integer_power_is_refused(run):
    with pytest.raises(ir.TypeCheckError, match="exponent -2 is negative"):
        run(topi.integer_power, FLOATS, exponent=-2)


@pytest.mark.parametrize(
    ("operator", "reference"), [(topi.atan2, np.arctan2), (topi.floor_divide, np.floor_divide)]
)
def test_quadrants_zeros_and_infinities_are_numpys(run, operator, reference):
    sizes = np.array([0, 0.1, 1, 2.5, 7, np.inf], np.float32)
    x = np.r_[sizes, -sizes, np.float32("nan")]
    with np.errstate(all="ignore"):
        actual, expected = run(operator, x[:, None], x), reference(x[:, None], x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()
