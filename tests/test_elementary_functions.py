"""The elementary functions keep their stated error bounds, and their special values."""

import itertools
import math

import numpy as np
import pytest

from tensmith import compiler, te

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPOSED = (6e-7, 1.2e-15)
BOUNDS = {
    "exp": (1.2e-7, 3e-16),
    "expm1": (2e-7, 4e-16),
    "log": (2.5e-7, 5e-16),
    "sin": (2e-7, 5e-16),
    "cos": (2e-7, 5e-16),
    "atan": (2.5e-7, 3e-16),
    "tanh": (4e-7, 6e-16),
    "erf": (3e-7, 3e-16),
    **dict.fromkeys(["log1p", "tan", "asin", "acos", "sinh", "cosh"], COMPOSED),
    **dict.fromkeys(["asinh", "acosh", "atanh"], COMPOSED),
}
SPECIAL = [0, 1e-45, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 2**24 + 2, 3e38, np.inf]
SPECIAL = [*SPECIAL, *(-float(x) for x in SPECIAL), np.nan]


def compiled(function, target, *arrays):
    n = te.Symbol("n")
    inputs = [te.placeholder((n,), x.dtype, name) for x, name in zip(arrays, "xy", strict=False)]
    Y = te.compute((n,), lambda i: function(*[x[i] for x in inputs]))
    return compiler.compile(te.function(inputs, [Y]), target=target, threads=1)(*arrays)


def exactly(name, x):
    if name == "erf":
        return np.vectorize(math.erf)(x.astype(np.float64))
    function = getattr(np, f"arc{name[1:]}" if name.startswith("a") else name)
    return function(x.astype(np.float64 if x.dtype == np.float32 else np.longdouble))


def arguments(dtype):
    """Every magnitude, the usual range densely, and where functions vanish or overflow."""
    bits = f"i{np.dtype(dtype).itemsize}"
    last = np.array(np.inf, dtype).view(bits)
    rng = np.random.default_rng(0)
    parts = [rng.integers(1, last, 100_000, bits).view(dtype), rng.uniform(0, 12, 100_000)]
    parts += [1 + np.geomspace(1e-16, 1, 3000) * side for side in (1, -1)]
    parts += [np.arange(40_000) * (np.pi / 2), rng.integers(0, 2**26, 20_000) * (np.pi / 2)]
    parts += [np.linspace(85, 91, 5000), np.linspace(700, 750, 5000), SPECIAL]
    x = np.concatenate(parts).astype(dtype)
    return np.concatenate([x, -x])


def assert_close(actual, exact, bound):
    rounded = exact.astype(actual.dtype)
    tiny = 2e-38 if actual.dtype == np.float32 else np.finfo(np.float64).tiny
    ordinary = np.isfinite(rounded) & (abs(exact) >= tiny)
    assert np.max(abs(actual[ordinary] / exact[ordinary] - 1)) <= bound
    np.testing.assert_allclose(actual[~ordinary], rounded[~ordinary], rtol=0, atol=tiny)
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    assert not actual[exact == 0].any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BOUNDS)
def test_a_function_stays_within_its_bound(name, dtype, cpu):
    x, bound = arguments(dtype), BOUNDS[name][dtype == "float64"]
    oracle_error = float(np.finfo(np.longdouble).eps)
    assert_close(compiled(getattr(te, name), cpu, x), exactly(name, x), bound + oracle_error)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("exp", [(0, 1), (-0.0, 1), (88.73, np.inf), (-88, 0), (-np.inf, 0)]),
        ("expm1", [(-np.inf, -1), (-30, -1), (1e-45, 1e-45)]),
        ("tanh", [(9.1, 1), (-1e30, -1), (np.inf, 1), (-np.inf, -1)]),
        ("erf", [(4, 1), (-1e30, -1), (np.inf, 1), (-np.inf, -1)]),
        ("sin", [(np.pi / 2, 1), (-np.pi / 2, -1), (1e-45, 1e-45)]),
        ("cos", [(0, 1), (np.pi, -1)]),
        ("cosh", [(0, 1)]),
    ],
)
def test_some_values_are_exact(name, table, cpu):
    x, expected = np.array(table, np.float32).T
    np.testing.assert_array_equal(compiled(getattr(te, name), cpu, x), expected)


def pairs():
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, (2, 100_000), np.uint32).view(np.float32)
    usual = rng.standard_normal((2, 100_000)) * 10.0 ** rng.integers(-3, 9, (2, 100_000))
    beside_one = [1 + rng.standard_normal(10_000) * 1e-5, rng.standard_normal(10_000) * 3e6]
    whole = rng.integers(-12, 12, (2, 2000))
    special = np.transpose(list(itertools.product(SPECIAL, repeat=2)))
    every = np.concatenate([anything, usual, beside_one, whole, special], axis=1)
    return np.where(np.isnan(every), np.nan, every).astype(np.float32)


def test_power_is_rounded_once(cpu):
    x, y = pairs()
    assert_close(compiled(te.power, cpu, x, y), np.power(x, y, dtype=np.float64), 6e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_remainder_is_exact(cpu, dtype):
    x, y = pairs().astype(dtype) / np.array(3, dtype)
    multiples = y * np.rint(x % 1e6)
    x = np.concatenate(
        [x, multiples, np.nextafter(multiples, 0), np.full_like(y, np.finfo(dtype).max)]
    )
    y = np.concatenate([y, y, y, np.finfo(dtype).max / np.rint(y % 1e4)])
    actual, expected = compiled(te.fmod, cpu, x, y), np.fmod(x, y)
    np.testing.assert_array_equal(actual, expected)
    assert_close(actual, expected, 0)
