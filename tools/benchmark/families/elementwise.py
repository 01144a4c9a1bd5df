"""Arithmetic, elementary functions, activations, casts and quantisation."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from benchmark.families import Array, Case, Families, integers, normal

_SHAPES = {"small": (1, 16, 128), "large": (8, 512, 768)}
_FUNCTIONS = "Exp Log Sqrt Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh"
_ACTIVATIONS = (
    "Relu LeakyRelu Sigmoid HardSigmoid HardSwish Gelu Elu Selu Celu Softplus Softsign Mish Shrink "
    "ThresholdedRelu"
)
_SCALE, _ZERO = np.float32(0.02), np.uint8(128)


def _codes(dtype: str, *shape: int) -> Array:
    """Signed ones keep to 7 bits, since ONNX Runtime's products saturate on some CPUs."""
    return (integers(256, *shape) if dtype == "uint8" else integers(128, *shape) - 64).astype(dtype)


def _elementwise(size: str) -> Families:
    shape = _SHAPES[size]
    x, z, row, i = normal(*shape), normal(*shape), normal(shape[-1]), integers(1000, *shape)
    fraction, j = integers(998, *shape).astype(np.float32) / 1000 + 0.001, integers(6, *shape) + 1

    def case(name: str, node: str, x: Array, z: Array | None = None, **constants: object) -> Case:
        inputs = {"x": x} if z is None else {"x": x, "z": z}
        return Case(f"{name}, {size}", f"y = {node}", inputs, constants)

    def cast(source: Array, to: str) -> Case:
        code = TensorProto.DataType.Value(to.upper())
        return case(f"{source.dtype} to {to}", f"Cast<to = {code}>(x)", source)

    double, blocks = fraction.astype(np.float64), (*shape[:-1], shape[-1] // 32)
    blocked = {"s": abs(normal(*blocks)) / 50 + _SCALE, "p": _codes("int8", *blocks)}
    by_axis = {"s": abs(normal(shape[1])) / 50 + _SCALE, "p": _codes("int8", shape[1])}
    return {
        "arithmetic": [
            case("sum", "Add(x, z)", x, z),
            case("sum of float16", "Add(x, z)", x.astype(np.float16), z.astype(np.float16)),
            case("product with a row", "Mul(x, z)", x, row),
            case("quotient", "Div(x, z)", x, fraction),
            case("quotient of int64", "Div(x, z)", i, j),
            case("remainder", "Mod<fmod = 1>(x, z)", x, fraction),
            case("remainder of int64", "Mod(x, z)", i, j),
            case("maximum", "Max(x, z)", x, z),
            case("comparison", "Less(x, z)", x, z),
            case("choice", "Where(z, x, c)", x, z > 0, c=np.float32(0)),
            case("clip", "Clip(x, a, b)", x, a=np.float32(0), b=np.float32(6)),
            case("square", "Pow(x, c)", x, c=np.float32(2)),
            case("power", "Pow(x, z)", fraction, z),
            case("power of float64", "Pow(x, z)", double, z.astype(np.float64)),
            case("power of int64", "Pow(x, z)", j, j),
        ],
        "elementary function": [
            *(case(op, f"{op}(x)", fraction) for op in _FUNCTIONS.split()),
            case("Acosh", "Acosh(x)", fraction + 1),
            case("Sin of large phases", "Sin(x)", x * 1e5),
            *(case(f"{op} of float64", f"{op}(x)", double) for op in ("Exp", "Log", "Tanh", "Sin")),
        ],
        "activation": [
            *(case(op, f"{op}(x)", x) for op in _ACTIVATIONS.split()),
            case("PRelu", "PRelu(x, c)", x, c=row),
        ],
        "cast": [
            *(cast(x * 20, to) for to in ("float16", "double", "int32", "int64", "bool")),
            *(cast(a, "float") for a in (x.astype(np.float16), _codes("uint8", *shape), i, x > 0)),
        ],
        "quantisation": [
            case("quantise", "QuantizeLinear(x, s, p)", x, s=_SCALE, p=_ZERO),
            case("quantise by axis", "QuantizeLinear(x, s, p)", x, None, **by_axis),
            case(
                "quantise by block",
                "QuantizeLinear<axis = 2, block_size = 32>(x, s, p)",
                x,
                None,
                **blocked,
            ),
            case(
                "dequantise",
                "DequantizeLinear(x, s, p)",
                _codes("uint8", *shape),
                s=_SCALE,
                p=_ZERO,
            ),
            case(
                "dequantise by block",
                "DequantizeLinear<axis = 2, block_size = 32>(x, s, p)",
                _codes("int8", *shape),
                None,
                **blocked,
            ),
            Case(
                f"dynamic, {size}",
                "y, s, p = DynamicQuantizeLinear(x)",
                {"x": x},
                outputs=("y", "s", "p"),
            ),
        ],
    }


def _products(size: str, op: str, x: tuple[int, ...], w: tuple[int, ...]) -> list[Case]:
    attributes = "<pads = [1, 1, 1, 1]>" if op == "Conv" else ""
    inputs = {"x": _codes("uint8", *x)}
    constants = {"w": _codes("int8", *w), "s": _SCALE, "p": _ZERO, "q": np.int8(0)}
    constants["t"] = np.float32(1)
    nodes = {
        f"{op}Integer": "(x, w, p)",
        f"QLinear{op}": "(x, s, p, w, s, q, t, p)",
    }
    return [
        Case(f"{name}, {size}", f"y = {name}{attributes}{operands}", inputs, constants)
        for name, operands in nodes.items()
    ]


def families() -> Families:
    small, large = map(_elementwise, _SHAPES)
    return {
        **{family: small[family] + large[family] for family in small},
        "integer product": [
            *_products("small", "MatMul", (16, 64), (64, 64)),
            *_products("large", "MatMul", (128, 768), (768, 3072)),
            *_products("small", "Conv", (1, 8, 14, 14), (8, 8, 3, 3)),
            *_products("large", "Conv", (1, 64, 56, 56), (64, 64, 3, 3)),
        ],
    }
