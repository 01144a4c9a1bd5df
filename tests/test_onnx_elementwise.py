"""Elementwise operators and casts, where the node cases of ONNX do not reach."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensmith import ir

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

E8M0 = ml_dtypes.float8_e8m0fnu
REALS = [0, 1e-20, 1e-3, 0.5, 1, 2.5, 19, 30, 80, 1e4, 1e30, np.inf]
REALS = [*REALS, *(-float(x) for x in REALS), np.nan]


def all_pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("op", "attributes", "exact"),
    [
        ("Softplus", {}, lambda x: np.logaddexp(0, x)),
        ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
        ("Softsign", {}, lambda x: x / (1 + abs(x))),
        ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
        ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
        ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
        ("ThresholdedRelu", {}, lambda x: np.where(x > 1, x, 0)),
        ("Shrink", {"bias": 1.5}, lambda x: np.where(abs(x) > 0.5, x - np.sign(x) * 1.5, 0)),
    ],
)
def test_activations_are_accurate_at_every_size(run_node, op, attributes, exact, dtype):
    x = np.array(REALS, dtype)
    expected = exact(x.astype(np.float64)).astype(dtype)
    rtol = 6 * np.finfo(dtype).eps
    np.testing.assert_allclose(run_node(op, x, **attributes), expected, rtol, strict=True)


def test_shrink_keeps_integers_exact(run_node):
    x = np.array([2**62 + 1, -(2**62) - 1, 2, 0])
    assert run_node("Shrink", x, lambd=2.0, bias=1.0).tolist() == [2**62, -(2**62), 0, 0]
    assert run_node("Shrink", np.uint8([0, 1, 9]), bias=1.5).tolist() == [0, 0, 7]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("fmod", "exact"), [(0, np.mod), (1, np.fmod)])
def test_remainders_of_floats(run_node, fmod, exact, dtype):
    a, b = all_pairs(np.array(REALS, dtype), np.array(REALS, dtype))
    assert list(map(str, run_node("Mod", a, b, fmod=fmod))) == list(map(str, exact(a, b)))


@pytest.mark.parametrize(
    ("base", "exponent"),
    list(itertools.product(["int32", "int64"], ["int8", "uint8", "int64", "uint64"])),
)
def test_powers_of_integers_are_exact(run_node, base, exponent):
    info = np.iinfo(exponent)
    exponents = [y for y in (0, 1, 2, 19, 39, 62, 127, -1, -2, info.min) if y >= info.min]
    x, y = all_pairs(np.array([0, 1, -1, 2, -2, 3, -7], base), np.array(exponents, exponent))
    exact = [
        pow(a, b, 2**64) if b >= 0 else pow(a, -b, 2**64) * (abs(a) == 1)
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    expected = np.array(exact, np.uint64).astype(base)
    np.testing.assert_array_equal(run_node("Pow", x, y), expected, strict=True)
    x, y = all_pairs(np.array([0, 1, -1], base), np.array([info.max - 1, info.max], exponent))
    assert run_node("Pow", x, y).tolist() == [0, 0, 1, 1, 1, -1]


@pytest.mark.parametrize("exponent", [0.5, -0.5, 3, -1, -2, 0, 1.5, -20])
def test_constant_exponents_keep_the_special_values(run_node, exponent):
    x = np.float32(REALS)
    expected = np.power(x, np.full(x.shape, exponent, np.float64)).astype(np.float32)
    actual = run_node("Pow", x, np.float64(exponent), constants=[1])
    np.testing.assert_allclose(actual, expected, 3e-7, 2e-38, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_powers_of_mixed_types(run_node):
    odd = np.array([2**24 + 1])
    assert run_node("Pow", np.float32([-1, 1]), odd).tolist() == [-1, 1]
    assert run_node("Pow", np.int32([9, 10, 2]), np.float32([0.5, 2, -1])).tolist() == [3, 100, 0]
    assert run_node("Pow", np.float16([4, -2]), np.float64([-2])).tolist() == [1 / 16, 1 / 4]


@pytest.mark.parametrize(
    ("opset", "saturate", "expected"),
    [
        (24, 1, [240, -240, 240, -240, 0, np.nan]),
        (23, 1, [np.nan, np.nan, 240, -240, 0, np.nan]),
        (24, 0, [np.nan, np.nan, np.nan, np.nan, 0, np.nan]),
    ],
)
def test_saturation_follows_the_opset(run_node, opset, saturate, expected):
    x = np.array([np.inf, -np.inf, 1e300, -250, -0.0, np.nan])
    y = run_node("Cast", x, to=TensorProto.FLOAT8E4M3FNUZ, saturate=saturate, opset=opset)
    np.testing.assert_array_equal(y.astype(np.float32), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("mode", "powers"),
    [("up", [0, 1, 1, 1, -126]), ("down", [0, 0, 0, 0, -127]), ("nearest", [0, 0, 1, 1, -127])],
)
def test_rounding_to_a_power_of_two(run_node, mode, powers, dtype):
    x = np.array([1, 1 + np.finfo(dtype).eps, 1.5, 1.9, 1.25 * 2.0**-127], dtype)
    x = np.concatenate([x, np.array([0, 1e-45, 3e38, np.inf, np.nan], dtype)])
    for saturate, beyond in enumerate([[np.nan] * 5, [-127, -127, 127, 127, np.nan]]):
        y = run_node("CastLike", x, np.ones(1, E8M0), round_mode=mode, saturate=saturate)
        np.testing.assert_array_equal(y.astype(np.float64), 2.0 ** np.array([*powers, *beyond]))


def test_bitcasts(run_node):
    halves = np.float16([1, -2])
    assert run_node("BitCast", halves, to=TensorProto.BFLOAT16).tobytes() == halves.tobytes()
    nibbles = np.array([-1, 2], ml_dtypes.int4)
    assert run_node("BitCast", nibbles, to=TensorProto.FLOAT4E2M1).tolist() == [-6, 1]
    assert run_node("BitCast", np.int8([0, 1, -2]), to=TensorProto.BOOL).tobytes() == b"\0\1\1"
    with pytest.raises(ir.CompileError, match="the bits of int4 do not make one uint8"):
        run_node("BitCast", nibbles, to=TensorProto.UINT8)
