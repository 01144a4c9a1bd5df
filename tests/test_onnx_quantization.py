"""The quantisation operators, against the onnx package's evaluator and plain integer arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from tensmith import ir
from tensmith.topi import gguf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["uint8", "int8", "uint16", "int16", "int4", "uint4", "int2", "uint2"]
FLOATS = ["float8_e4m3fn", "float8_e5m2fnuz", "float6_e3m2fn", "float4_e2m1fn"]
GRANULARITIES = [
    ((), {}),
    ((5,), {}),
    ((19,), {"axis": -1}),
    ((3, 3, 19), {"block_size": 2}),
    ((3, 5, 3), {"block_size": 8, "axis": 2}),
]


def codes(shape, dtype, seed=0):
    info = ml_dtypes.iinfo(np.dtype(dtype))
    return np.random.default_rng(seed).integers(info.min, info.max + 1, shape).astype(dtype)


def scales(shape, dtype="float32"):
    return np.random.default_rng(1).uniform(0.1, 2, shape).astype(dtype)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        *((dtype, *GRANULARITIES[at % 5]) for at, dtype in enumerate(INTEGERS + FLOATS)),
        *(("uint8", *granularity) for granularity in GRANULARITIES[1:]),
    ],
)
def test_there_and_back(run_node, reference_node, dtype, shape, attributes):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((3, 5, 19)) * 10.0 ** rng.integers(0, 6, 19)).astype(np.float32)
    zero = codes(shape, dtype) if dtype in INTEGERS else np.zeros(shape, dtype)
    for op in ("QuantizeLinear", "DequantizeLinear"):
        expected = reference_node(op, x, scales(shape), zero, **attributes)
        assert_same(run_node(op, x, scales(shape), zero, **attributes), expected)
        x = expected


def test_ties_go_to_even_before_the_zero_point_is_added(run_node):
    x = np.float32([0.5, 1.5, 2.5, -0.5, 1e30, np.inf, -np.inf])
    y = run_node("QuantizeLinear", x, np.float32(1), np.uint8(3))
    assert y.tolist() == [3, 5, 5, 3, 255, 255, 0]


def test_the_scale_sets_the_precision_of_the_division(run_node):
    x, to = np.float32([2049]), {"output_dtype": TensorProto.INT16}
    assert run_node("QuantizeLinear", x, np.float16(1), **to).tolist() == [2048]
    y = run_node("QuantizeLinear", x, np.float16(1), precision=TensorProto.FLOAT, **to)
    assert y.tolist() == [2049]
    assert run_node("QuantizeLinear", np.int32([7, 5]), np.int32(2)).tolist() == [4, 2]
    power = np.array(4, ml_dtypes.float8_e8m0fnu)
    assert run_node("QuantizeLinear", np.float32([12]), power).tolist() == [3]


def test_dequantizing_to_float16_rounds_once(run_node):
    y = run_node("DequantizeLinear", np.uint16([65535]), np.float16(0.5))
    assert_same(y, np.float16([32768]))


@pytest.mark.parametrize("x", [scales((4, 37)) - 1, -scales(9), scales(()), np.zeros(3, "f")])
def test_dynamic_quantization(run_node, reference_node, x):
    actual, expected = (
        f("DynamicQuantizeLinear", x, outputs=3) for f in (run_node, reference_node)
    )
    for pair in zip(actual, expected, strict=True):
        assert_same(*pair)


def requantized(total, ratio, zero):
    info = np.iinfo(zero.dtype)
    steps = np.rint(total.astype(np.float32) * ratio)
    return np.clip(steps + zero, info.min, info.max).astype(zero.dtype)


@pytest.mark.parametrize(
    ("a_shape", "rows", "b_shape", "columns"),
    [
        ((7, 1200), (), (1200, 21), ()),
        ((7, 7), (7,), (7, 7), (7,)),
        ((2, 7, 30), (2, 7, 1), (2, 30, 21), (2, 1, 21)),
        ((7, 30), (7,), (30,), (1,)),
        ((30,), (), (2, 30, 21), (2, 1, 21)),
        ((7, 0), (), (0, 21), ()),
    ],
)
def test_matrix_products_are_exact(run_node, a_shape, rows, b_shape, columns):
    a, a_zero = codes(a_shape, "uint8"), codes(rows, "uint8", 1)
    b, b_zero = codes(b_shape, "int8", 2), codes(columns, "int8", 3)
    by_row = (-1, 1) if len(rows) == 1 else rows
    total = (a.astype(np.int32) - a_zero.reshape(by_row)) @ (b.astype(np.int32) - b_zero)
    assert_same(run_node("MatMulInteger", a, b, a_zero, b_zero), total)
    a_scale, b_scale, scale, zero = scales(rows), scales(columns), np.float32(4000), np.int8(5)
    ratio = a_scale.reshape(by_row) * b_scale / scale
    ratio = ratio.reshape(total.shape) if ratio.size == total.size else ratio
    y = run_node("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)
    assert_same(y, requantized(total, ratio, zero))


def test_a_product_of_eight_bit_floats(run_node):
    a, b = (scales(shape, "float8_e4m3fn") for shape in ((3, 8), (8, 5)))
    half, zero = np.float32(0.5), np.zeros((), a.dtype)
    y = run_node("QLinearMatMul", a, half, zero, b, half, zero, half, zero)
    assert_same(y, (a.astype(np.float32) @ b.astype(np.float32) * half).astype(a.dtype))


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((2, 32, 12, 12), (32, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 6, 9, 8), (6, 1, 3, 3), {"group": 6, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 17), (2, 1, 3), {"group": 2, "dilations": [2], "pads": [3, 0]}),
    ],
)
def test_convolutions_are_exact(run_node, reference_node, x_shape, w_shape, attributes):
    x, x_zero, w = codes(x_shape, "uint8"), np.uint8(100), codes(w_shape, "int8")
    w_zero, w_scale, bias = codes(len(w), "int8"), scales(len(w)), codes(len(w), "int16")
    by_channel = (-1, *[1] * (x.ndim - 2))
    centred = x - np.float64(x_zero), w - np.float64(w_zero).reshape(*by_channel, 1)
    total = reference_node("Conv", *centred, **attributes).astype(np.int32)
    assert_same(run_node("ConvInteger", x, w, x_zero, w_zero, **attributes), total)
    one, scale, zero = np.float32(1), np.float32(2000), np.uint8(128)
    inputs = (x, one, x_zero, w, w_scale, w_zero, scale, zero, bias.astype(np.int32))
    ratio = (w_scale / scale).reshape(by_channel)
    expected = requantized(total + bias.reshape(by_channel), ratio, zero)
    assert_same(run_node("QLinearConv", *inputs, **attributes), expected)


@pytest.mark.parametrize("name", gguf.FORMATS)
def test_packed_formats(run_node, reference_node, name):
    elements, size, _ = gguf.FORMATS[name]
    blocks = codes((256, size), "uint8")
    blocks[:, 0] = range(256)
    attributes = {"format": f"gguf:{name}", "shape": [128, 2 * elements]}
    expected = reference_node("DequantizePacked", blocks.ravel(), **attributes)
    assert_same(run_node("DequantizePacked", blocks.ravel(), **attributes), expected)


X, ONE = np.zeros((2, 6), np.float32), np.float32(1)
BYTES, INT4 = np.zeros(18, np.uint8), helper.np_dtype_to_tensor_dtype(np.dtype("int4"))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", (X, scales(5)), {}, "fit axis 1"),
        ("QuantizeLinear", (X, scales(6)), {"axis": 2}, "no axis 2"),
        ("QuantizeLinear", (X, scales((2, 2))), {"block_size": 2}, "one element for each 2"),
        ("QuantizeLinear", (X, scales((2, 3))), {"block_size": -2}, "one element for each -2"),
        ("QuantizeLinear", (X, scales((1, 3))), {"block_size": 2}, "must have the shape"),
        ("QuantizeLinear", (X, ONE, np.int8(0)), {"output_dtype": INT4}, "must be int4"),
        ("QuantizeLinear", (X, ONE), {"output_dtype": TensorProto.FLOAT}, "cannot be float32"),
        ("DequantizePacked", (BYTES,), {"format": "gguf:q4_0", "shape": [64]}, "takes 36 bytes"),
        ("DequantizePacked", (BYTES,), {"format": "gguf:q4_0", "shape": [2, 16]}, "whole blocks"),
        ("DequantizePacked", (BYTES,), {"format": "gguf:iq2_xs", "shape": [256]}, "gguf:iq2_xs"),
    ],
)
def test_what_does_not_fit_is_explained(run_node, op, inputs, attributes, message):
    with pytest.raises(ir.CompileError, match=message):
        run_node(op, *inputs, **attributes)
