"""Every operator against LiteRT, with fixed sizes and with dynamic ones."""

from typing import NamedTuple

import numpy as np
import pytest

from tensmith import compiler
from tensmith.frontends.tflite.operators import CONVERTERS

RNG = np.random.default_rng(0)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class Given(NamedTuple):
    """An operand that is an input of the model. Any other is a constant."""

    array: np.ndarray


def weights(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def floats(*shape, scale=1):
    return Given(weights(*shape) * np.float32(scale))


def given(values, dtype=np.int32):
    return Given(np.array(values, dtype))


def case(operator, *operands, gives="float32", table=None, **options):
    return operator, operands, gives, table and (table, options)


def strided(padding, height, width, **others):
    return {"padding": padding, "strideH": height, "strideW": width, **others}


one, i32 = np.float32, np.int32
X, Y, ROW, IMAGE = floats(3, 8, scale=4), floats(3, 8), floats(8), floats(2, 7, 6, 4)
POSITIVE, CUBE, VOLUME = Given(abs(X.array) + 0.1), floats(3, 4, 5), floats(1, 4, 5, 4, 2)
HALVES = given([[-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 7]], np.float32)
M, N = given([[-7, 7, 9, -9, 0, 5]]), given([[2, -2, 4, -4, 3, 5]])
P, Q = Given(X.array > 0), Given(Y.array > 0)
BOXES = given([[0, 0, 2, 2], [0, 0, 2, 1], [0, 1, 2, 3], [5, 5, 6, 6], [3, 3, 1, 1]], np.float32)
SCORES = given([0.9, 0.8, 0.7, 0.1, 0.75], np.float32)

GROUPS = {
    "functions": [
        *(case(name, X) for name in ("ABS", "COS", "ELU", "EXP", "HARD_SWISH", "LOGISTIC", "NEG")),
        *(case(name, X) for name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SIN")),
        *(case(name, X) for name in ("SQUARE", "TANH", "ZEROS_LIKE")),
        *(case(name, HALVES) for name in ("CEIL", "FLOOR", "ROUND", "SIGN")),
        *(case(name, POSITIVE) for name in ("LOG", "RSQRT", "SQRT")),
        case("LEAKY_RELU", X, table="LeakyRelu", alpha=0.3),
        *(case("GELU", X, table="Gelu", approximate=flag) for flag in (False, True)),
    ],
    "arithmetic": [
        case("ADD", X, ROW, table="Add", fusedActivationFunction=RELU6),
        case("SUB", ROW, X, table="Sub", fusedActivationFunction=RELU),
        case("MUL", X, Y, table="Mul", fusedActivationFunction=RELU_N1_TO_1),
        case("DIV", X, Y, table="Div"),
        *(case(name, X, ROW) for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM")),
        *(case(name, X, Y) for name in ("ATAN2", "PRELU", "SQUARED_DIFFERENCE")),
        *(case("POW", POSITIVE, power) for power in (Y, one(3), one(-0.5))),
        case("ADD_N", X, Y, POSITIVE),
        case("DEQUANTIZE", Given(X.array.astype(np.float16))),
    ],
    "integers": [
        case("DIV", M, N, gives="int32", table="Div"),
        *(case(name, M, N, gives="int32") for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
        case("RIGHT_SHIFT", M, [[1, 2, 0, 3, 1, 1]], gives="int32"),
        case("POW", M, [3], gives="int32"),
        case("MEAN", M, [1], gives="int32", table="Reducer"),
        case("MEAN", given([[2**31 - 1] * 3, [-1, -2, -2]]), [1], gives="int32", table="Reducer"),
        *(case("CAST", X, gives=dtype) for dtype in ("int32", "bool", "float16")),
        case("CAST", M),
        case("BITCAST", X, gives="int32"),
        case("BUCKETIZE", HALVES, gives="int32", table="Bucketize", boundaries=[-1.5, 0, 2]),
    ],
    "logic": [
        *(case(name, M, N, gives="bool") for name in ("EQUAL", "NOT_EQUAL", "LESS", "GREATER")),
        *(case(name, M, N, gives="bool") for name in ("LESS_EQUAL", "GREATER_EQUAL")),
        *(case(name, P, Q, gives="bool") for name in ("LOGICAL_AND", "LOGICAL_OR")),
        case("LOGICAL_NOT", P, gives="bool"),
        *(case("SELECT", test, X, Y) for test in (P, given([True, False, True], bool))),
        case("SELECT_V2", P, ROW, one(2)),
    ],
    "products": [
        case("FULLY_CONNECTED", CUBE, weights(6, 5), weights(6), table="FullyConnected"),
        case("FULLY_CONNECTED", CUBE, weights(6, 10), None, table="FullyConnected"),
        case("FULLY_CONNECTED", CUBE, floats(2, 5), None, table="FullyConnected", keepNumDims=True),
        case("BATCH_MATMUL", CUBE, floats(1, 5, 2), table="BatchMatMul"),
        case("BATCH_MATMUL", CUBE, floats(3, 2, 4), table="BatchMatMul", adjX=True, adjY=True),
    ],
    "convolutions": [
        case(name, IMAGE, weights(*kernel), weights(8), table=table, **options)
        for name, kernel, table, options in [
            ("CONV_2D", (8, 3, 2, 4), "Conv2D", strided(SAME, 2, 3, fusedActivationFunction=RELU)),
            ("CONV_2D", (8, 2, 3, 2), "Conv2D", strided(VALID, 1, 1, dilationHFactor=2)),
            (
                "DEPTHWISE_CONV_2D",
                (1, 3, 2, 8),
                "DepthwiseConv2D",
                strided(SAME, 1, 1, dilationWFactor=3, depthMultiplier=2),
            ),
        ]
    ],
    "transposed and deep convolutions": [
        *(
            case("TRANSPOSE_CONV", shape, weights(3, 3, 2, 4), IMAGE, *bias, table=table, **options)
            for table in ["TransposeConv"]
            for shape, bias, options in [
                ([2, 13, 6, 3], [weights(3)], strided(SAME, 2, 1, fusedActivationFunction=RELU)),
                ([2, 9, 13, 3], [], strided(VALID, 1, 2)),
            ]
        ),
        case(
            *("CONV_3D", VOLUME, weights(2, 3, 1, 2, 3), weights(3)),
            **strided(SAME, 1, 2, strideD=1, dilationDFactor=2, table="Conv3D"),
        ),
        case(
            *("CONV_3D_TRANSPOSE", [1, 8, 5, 4, 3], weights(2, 3, 1, 3, 2), VOLUME),
            **strided(SAME, 1, 1, strideD=2, table="Conv3D"),
        ),
    ],
    "pooling and norms": [
        *(
            case(f"{kind}_POOL_2D", IMAGE, table="Pool2D", filterHeight=3, filterWidth=2, **options)
            for kind, options in [
                ("AVERAGE", strided(SAME, 2, 1)),
                ("L2", strided(SAME, 1, 2)),
                ("MAX", strided(VALID, 2, 2, fusedActivationFunction=RELU_N1_TO_1)),
            ]
        ),
        case("SOFTMAX", X, table="Softmax", beta=0.5),
        case("LOG_SOFTMAX", X),
        case("L2_NORMALIZATION", given([[3, 4], [0, 0], [1e-8, 0]], np.float32), table="L2Norm"),
        case(
            *("LOCAL_RESPONSE_NORMALIZATION", IMAGE),
            table="LocalResponseNormalization",
            radius=1,
            bias=2,
            alpha=0.5,
            beta=0.75,
        ),
    ],
    "resizing": [
        case(name, IMAGE, size, table=table, **options)
        for name, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for size, options in [
            ([10, 4], {}),
            ([13, 11], {"alignCorners": True}),
            ([5, 12], {"halfPixelCenters": True}),
        ]
    ],
    "reductions": [
        *(
            case(name, CUBE, axes, table="Reducer", keepDims=keeps)
            for name, axes, keeps in [
                ("MEAN", [0, -1], True),
                ("REDUCE_MAX", [1, -2], False),
                ("REDUCE_MIN", i32(0), False),
                ("REDUCE_PROD", [2], True),
                ("SUM", [], False),
                ("SUM", given([1]), False),
            ]
        ),
        *(case(f"REDUCE_{name}", P, [0], gives="bool", table="Reducer") for name in ("ALL", "ANY")),
        case("ARG_MAX", CUBE, [1], gives="int32", table="ArgMax", outputType=2),
        case("ARG_MIN", CUBE, i32(-1), gives="int64", table="ArgMin", outputType=4),
        case("CUMSUM", CUBE, i32(1), table="Cumsum", exclusive=True, reverse=True),
        case("SEGMENT_SUM", X, given([0, 0, 1])),
        *(
            case(f"UNSORTED_SEGMENT_{name}", CUBE, given([2, -1, 2]), i32(3))
            for name in ("MAX", "MIN", "PROD", "SUM")
        ),
    ],
    "making": [
        case("SHAPE", CUBE, gives="int64", table="Shape", outType=4),
        case("RANK", CUBE, gives="int32"),
        case("FILL", given([2, 3]), given(1.5, np.float32)),
        case("RANGE", given(9), i32(-2), i32(-3), gives="int32"),
        case("RANGE", one(0.5), given(2.6, np.float32), one(0.25)),
        case("BROADCAST_TO", ROW, [2, 3, 8]),
        case("BROADCAST_ARGS", given([3, 1, 2]), given([4, 1]), gives="int32"),
        case("MATRIX_DIAG", X),
        case("MATRIX_SET_DIAG", CUBE, floats(3, 4)),
        case("ONE_HOT", given([[0, 2, -1, 3]]), i32(3), one(5), one(-1), table="OneHot", axis=1),
        case("SPARSE_TO_DENSE", given([[0, 1], [2, 2]]), [3, 4], floats(2), one(7)),
        case("SPARSE_TO_DENSE", given([1, 3]), [5], one(2), one(0)),
    ],
    "rearranging": [
        case("RESHAPE", CUBE, [-1, 10]),
        case("RESHAPE", CUBE, given([6, -1])),
        case("RESHAPE", CUBE, table="Reshape", newShape=[5, 12]),
        case("SQUEEZE", HALVES, table="Squeeze", squeezeDims=[-2]),
        case("EXPAND_DIMS", CUBE, i32(-2)),
        case("TRANSPOSE", CUBE, [2, 0, 1]),
        case("TILE", X, [2, 3]),
        case("REVERSE_V2", CUBE, [1, 2]),
        case("CONCATENATION", X, Y, weights(3, 2), table="Concatenation", axis=-1),
        case("PACK", X, Y, table="Pack", valuesCount=2, axis=1),
        case("UNPACK", CUBE, gives="float32 " * 4, table="Unpack", num=4, axis=1),
        case("SPLIT", i32(-1), X, gives="float32 " * 2, table="Split", numSplits=2),
        case("SPLIT_V", CUBE, [3, -1], i32(1), gives="float32 " * 2, table="SplitV", numSplits=2),
    ],
    "slicing": [
        case("SLICE", CUBE, [1, 0, 2], [-1, 3, 2]),
        case("SLICE", CUBE, given([1, 0, 2]), given([-1, 3, 2])),
        *(
            case("STRIDED_SLICE", CUBE, *bounds, table="StridedSlice", **options)
            for bounds, options in [
                (([2, -1, 1], [0, 0, 99], [-1, -2, 3]), {"endMask": 2}),
                (([-1, 3, 0], [0, 4, 5], [1, 1, 2]), {"shrinkAxisMask": 3, "beginMask": 6}),
                (([0, 0, 1], [0, 0, 3], [1, 1, 1]), {"ellipsisMask": 1, "newAxisMask": 2}),
                (([1, 1, 1], [2, 2, 3], [1, 1, 1]), {"offset": True}),
            ]
        ),
        case("DYNAMIC_UPDATE_SLICE", CUBE, floats(1, 2, 5), given([1, 3, -1])),
    ],
    "padding and blocks": [
        case("PAD", X, [[1, 0], [2, 3]]),
        case("PADV2", X, given([[1, 0], [2, 3]]), given(4, np.float32)),
        *(case("MIRROR_PAD", X, [[2, 1], [0, 3]], table="MirrorPad", mode=mode) for mode in (0, 1)),
        case("DEPTH_TO_SPACE", floats(2, 3, 2, 8), table="DepthToSpace", blockSize=2),
        case("SPACE_TO_DEPTH", floats(2, 4, 6, 3), table="SpaceToDepth", blockSize=2),
        case("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[0, 1], [1, 2]]),
        case("BATCH_TO_SPACE_ND", floats(6, 2, 3, 2), [2, 3], [[0, 1], [1, 2]]),
    ],
    "indexing": [
        case("GATHER", CUBE, given([[3, 0], [1, 1]]), table="Gather", axis=1),
        case("GATHER", CUBE, given([[3, 0], [1, 1], [4, 2]]), table="Gather", axis=2, batchDims=1),
        case("GATHER_ND", CUBE, given([[2, 3], [0, 1]], np.int64)),
        case("EMBEDDING_LOOKUP", given([2, 0, 2]), weights(3, 4)),
        case("SCATTER_ND", given([[1], [3], [1]]), X, [4, 8]),
        case(
            *("REVERSE_SEQUENCE", CUBE, given([1, 4, 3])),
            table="ReverseSequence",
            seqDim=1,
            batchDim=0,
        ),
    ],
    "searching": [
        case("WHERE", P, gives="int64"),
        case("UNIQUE", given([4, 1, 4, 7, 1]), gives="int32 int32", table="Unique"),
        case("TOPK_V2", given([[1, 5, 5, 2], [0, 0, 3, 0]]), given(3), gives="int32 int32"),
        case(
            *("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, i32(6), one(0.5), one(0.1)),
            gives="int32 int32",
        ),
        case(
            *("NON_MAX_SUPPRESSION_V5", BOXES, SCORES, i32(4), one(0.3), one(0), one(0)),
            gives="int32 float32 int32",
        ),
    ],
}
ELSEWHERE = {
    *("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "STABLEHLO_COMPOSITE", "VAR_HANDLE"),
    *("BIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    *("COMPLEX_ABS", "IMAG", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "REAL"),
    *("DENSIFY", "RFFT2D", "WHILE"),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("group", GROUPS)
def test_operators_agree_with_litert(g, agree, group, dynamic):
    arrays, inputs, outputs = [], {}, []

    def operand(x):
        if not isinstance(x, Given):
            return x
        if id(x) not in inputs:
            *leading, last = x.array.shape or [None]
            is_open = dynamic and x.array.dtype.kind != "i"
            shape = [-1] * len(leading) + [last] if is_open and leading else x.array.shape
            inputs[id(x)] = g.input(shape, x.array.dtype)
            arrays.append(x.array)
        return inputs[id(x)]

    for operator, operands, gives, options in GROUPS[group]:
        outputs += np.ravel(
            g(operator, *map(operand, operands), gives=gives, options=options)
        ).tolist()
    agree(g.returns(*outputs), arrays)


def test_every_operator_has_a_test():
    assert {row[0] for rows in GROUPS.values() for row in rows} | ELSEWHERE == CONVERTERS.keys()


@pytest.mark.parametrize(("shape", "lengths"), [((3, 1, 20), [1, 16]), ((2, 3, 6), [4, 8])])
def test_spectra(g, agree, shape, lengths):
    z = g("RFFT2D", g.input(shape), lengths, gives="complex64")
    z = g("RESHAPE", z, [-1, lengths[1] // 2 + 1], gives="complex64")
    agree(g.returns(*(g(name, z) for name in ("REAL", "IMAG", "COMPLEX_ABS"))), [weights(*shape)])


def test_random_numbers_have_their_distributions(g):
    seeded, chances = ("Random", {"seed": 1, "seed2": 2}), np.float32([[0.25, 0.75]])
    g.returns(
        g("RANDOM_UNIFORM", [10_000], options=seeded),
        g("RANDOM_STANDARD_NORMAL", [10_000], options=seeded),
        g("MULTINOMIAL", np.log(chances), i32(10_000), gives="int64", options=seeded),
    )
    draws = compiler.compile(bytes(g))()
    expected = [(0.5, 1 / 12), (0, 1), (0.75, 0.1875)]
    np.testing.assert_allclose([(x.mean(), x.var()) for x in draws], expected, atol=0.05)


@pytest.mark.parametrize("block", [[2, 2], [1, 3]])
def test_a_dilated_convolution_is_one_kernel(g, agree, block):
    """The converter leaves it in three parts where the image's size is dynamic."""
    x = g("SPACE_TO_BATCH_ND", g.input([-1, -1, -1, 4]), block, [[2, 3], [3, 3]])
    options = "Conv2D", strided(VALID, 1, 1, fusedActivationFunction=RELU6)
    x = g("CONV_2D", x, weights(8, 3, 3, 4), weights(8), options=options)
    g.returns(g("BATCH_TO_SPACE_ND", x, block, [[0, 1], [0, 0]]))
    agree(g, [IMAGE.array])
    assert "transpose" not in compiler.inspect(bytes(g), "fused")
