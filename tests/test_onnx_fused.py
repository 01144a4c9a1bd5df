"""The operators that ONNX Runtime's tools write, against ONNX Runtime itself."""

import math

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tensmith import compiler, ir, runtime

RANDOM = np.random.default_rng(0)
BATCH, LENGTH, PAST = 3, 5, 7
TOTAL = PAST + LENGTH
NAMES = {BATCH: "batch", LENGTH: "length", PAST: "past", TOTAL: "total"}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*numbers, dtype=np.int32):
    return np.array(numbers, dtype)


def below(stop, *shape, dtype=np.int32):
    return RANDOM.integers(0, stop, shape).astype(dtype)


def codes(*shape, dtype=np.uint8):
    return below(256, *shape, dtype=dtype)


def coded(*shape, dtype=np.uint8):
    return codes(*shape, dtype=dtype), *coding(dtype)


def coding(dtype=np.uint8, scale=0.031):
    return np.float32(scale), dtype(RANDOM.integers(20, 100))


def output(name):
    if name == "q":  # ONNX Runtime cannot infer the type of attention's scores
        return helper.make_tensor_value_info(name, 1, None)
    return helper.make_empty_tensor_value_info(name)


def node(op, *inputs, outputs="y", constants=(), domain="com.microsoft", **attributes):
    """Builds a model and its feed on demand. Outputs have one letter each, or `-` if left out."""

    def build(symbolic=False):
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        fixed = [numpy_helper.from_array(feed.pop(names[at]), names[at]) for at in constants]
        infos = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [NAMES.get(size, size) if symbolic else size for size in x.shape],
            )
            for name, x in feed.items()
        ]
        results = [name.strip("-") for name in outputs]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            infos,
            [output(name) for name in results if name],
            fixed,
        )
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed

    build.__name__ = op
    return build


def run(case, *, symbolic=False):
    model, feed = case(symbolic)
    return compiler.compile(model, threads=1).run(feed)


def peer(case):
    model, feed = case()
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def rows(width=16, length=LENGTH):
    return normal(BATCH, length, width)


def cache(heads=2, width=8, length=PAST):
    return normal(BATCH, heads, length, width)


def attention(*more, **options):
    return node("Attention", rows(), normal(16, 48) / 4, normal(48), *more, num_heads=2, **options)


def multi_head(*inputs, **options):
    return node("MultiHeadAttention", *inputs, num_heads=2, **options)


def grouped(length, last, total, *more, past=PAST, packed=False, **options):
    parts = [rows(128, length), None, None] if packed else [rows(n, length) for n in (64, 32, 32)]
    caches = [cache(2, 16, past) if past else None for _ in range(2)]
    inputs = *parts, *caches, ints(*last), np.int32(total), *more
    options = {"outputs": "ykv", "num_heads": 4, "kv_num_heads": 2} | options
    return node("GroupQueryAttention", *inputs, **options)


def low_bit(bits, depth, *more, **options):
    blocks = -(-depth // 16)
    weights = codes(6, blocks, 2 * bits), normal(6, blocks) / 2**bits
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 16}
    return node("MatMulNBits", rows(depth), *weights, *more, **sizes, **options)


def gather(table, *parameters, **options):
    indices = ints([0, -1], [2, 1], dtype=np.int64)
    return node("GatherBlockQuantized", table, indices, *parameters, block_size=16, **options)


def nibbles(*shape):
    return (below(16, *shape) - 8).astype(ml_dtypes.int4)


ANGLES = normal(20, 8), normal(20, 8)
IMAGE, FILTERS = normal(BATCH, 4, 6, 6), normal(8, 4, 2, 2) / 4
TABLES = normal(30, 16), normal(9, 16)
WORDS, KEPT = below(30, BATCH, LENGTH), np.arange(LENGTH) < ints([5], [2], [4])

CASES = [
    node("Gelu", rows()),
    node("BiasGelu", rows(), normal(16)),
    node("FastGelu", rows(), normal(16)),
    node("QuickGelu", rows(), alpha=1.3),
    node("LayerNormalization", rows(), normal(16), normal(16), domain=""),
    node("SimplifiedLayerNormalization", rows(), normal(16), domain="", epsilon=0.1),
    node("SkipLayerNormalization", rows(), rows(), *normal(3, 16), outputs="y--s"),
    node("SkipLayerNormalization", rows(), normal(LENGTH, 16), normal(16), epsilon=0.1),
    node("SkipSimplifiedLayerNormalization", rows(), rows(), *normal(2, 16), outputs="y--s"),
    node("EmbedLayerNormalization", WORDS, None, *TABLES, None, *normal(2, 16), outputs="ym"),
    node(
        "EmbedLayerNormalization",
        *(WORDS, WORDS % 2, *TABLES, normal(2, 16), *normal(2, 16)),
        *(KEPT.astype(np.int32), below(9, 1, LENGTH)),
        outputs="yms",
    ),
    node("FusedConv", IMAGE, FILTERS, normal(8), normal(BATCH, 8, 5, 5), activation="Relu"),
    node("FusedConv", IMAGE, FILTERS, activation="Clip", activation_params=[-0.5, 1.0]),
    node("FusedConv", IMAGE, FILTERS, activation="HardSigmoid", activation_params=[0.3, 0.4]),
    node("FusedGemm", normal(4, BATCH), normal(4, 6), normal(6), transA=1, activation="Tanh"),
    node("FusedGemm", *normal(2, 4, 4), activation="LeakyRelu", activation_alpha=0.2, alpha=0.5),
    node(
        "FusedGemm", *normal(2, 4, 4), activation="Selu", activation_alpha=2.0, activation_gamma=0.5
    ),
    node("FusedMatMul", rows(), rows(), transB=1, alpha=0.5),
    node("FusedMatMul", normal(4, 2, 6), normal(4, 2, 8), transA=1, transBatchA=1, transBatchB=1),
    node("RotaryEmbedding", rows(32), ints(4, dtype=np.int64), *ANGLES),
    node(
        "RotaryEmbedding", cache(2, 16), below(20, BATCH, PAST, dtype=int), *ANGLES, interleaved=1
    ),
    node(
        "RotaryEmbedding",
        *(rows(40), below(20, BATCH, LENGTH, dtype=np.int64), *ANGLES),
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    attention(),
    attention(ints(5, 3, 4, 1, 0, 2)),
    attention(ints(5, 2, 4), scale=0.2),
    attention(KEPT.astype(np.int32), None, normal(1, 2, LENGTH, LENGTH), mask_filter_value=-3.0),
    attention(below(2, BATCH, LENGTH, LENGTH) | np.eye(LENGTH, dtype=np.int32), unidirectional=1),
    attention(None, normal(2, BATCH, 2, PAST, 8), outputs="yp", unidirectional=1),
    attention(qkv_hidden_sizes=[20, 20, 8]),
    multi_head(rows(), rows(16, PAST), rows(8, PAST), normal(40), ints(7, 1, 3)),
    multi_head(rows(), cache(), cache(), None, None, normal(BATCH, 1, LENGTH, PAST)),
    multi_head(rows(), cache(), cache(), normal(48)),
    multi_head(
        *(rows(), rows(), rows(), None, below(9, BATCH, TOTAL), None, cache(), cache()),
        outputs="ykv",
        unidirectional=1,
    ),
    multi_head(*(rows() for _ in range(3)), None, None, normal(1, 2, 5, 5), outputs="ykvq"),
    grouped(LENGTH, [4, 4, 4], LENGTH, past=0),
    grouped(LENGTH, [4, 4, 4], LENGTH, *ANGLES, do_rotary=1, packed=True, local_window_size=2),
    grouped(1, [7, 2, 5], PAST + 1, *ANGLES, do_rotary=1, rotary_interleaved=1, softcap=1.5),
    grouped(1, [3, 2, 1], 4, smooth_softmax=1, scale=0.5, local_window_size=3),
    grouped(1, [7, 7, 7], 8, *ANGLES, below(20, BATCH, 1, dtype=np.int64), do_rotary=1),
    grouped(1, [7, 6, 7], 8, None, None, None, normal(BATCH, 1, 1, 8), normal(4)),
    grouped(1, [7, 6, 7], 8, outputs="ykvw", qk_output=2),
    grouped(LENGTH, [4, 4, 4], LENGTH, past=0, causal=0),
    low_bit(4, 40, constants=[1, 2]),
    low_bit(4, 48, codes(6, 2), None, normal(6)),
    low_bit(4, 32, normal(6, 2), below(2, 32), constants=[1, 2, 3, 4]),
    low_bit(2, 32, constants=[1, 2]),
    low_bit(8, 32, codes(6, 2), constants=[1, 2, 3]),
    gather(codes(4, 24), normal(4, 3), codes(4, 2), constants=[0, 2, 3]),
    gather(codes(4, 32), normal(4, 2), bits=8),
    gather(nibbles(4, 40), normal(4, 3), nibbles(4, 3), constants=[0, 2, 3]),
    gather(nibbles(20, 4), normal(2, 4), quantize_axis=0, constants=[0, 2]),
    node("DynamicQuantizeMatMul", rows(), codes(16, 6), normal(6) / 99, codes(6), normal(6)),
    node("MatMulIntegerToFloat", codes(BATCH, 16), codes(16, 6), *normal(2) / 99, *codes(2)),
    node("QGemm", *coded(BATCH, 16), *coded(6, 16), below(999, 6), transB=1, alpha=0.5),
    node("QGemm", *coded(16, 4), *coded(16, 6), None, *coding(scale=0.9), transA=1),
    node(
        "QAttention",
        *(codes(BATCH, LENGTH, 16), codes(16, 48), normal(48), *np.float32([0.01, 0.004])),
        *(ints(5, 2, 4), np.uint8(120), np.uint8(130)),
        num_heads=2,
    ),
    node(
        "QEmbedLayerNormalization",
        *(WORDS, WORDS % 2, codes(30, 16), codes(9, 16), codes(2, 16), *codes(2, 16), None),
        *(*abs(normal(5) / 99), *codes(5)),
        outputs="ym",
    ),
    node("QuantizeLinear", rows(), np.float32(0.001), np.int16(5)),
    node("DequantizeLinear", codes(BATCH, 4, dtype=np.uint16), normal(4), axis=1),
    node("QLinearAdd", *coded(BATCH, 16), *coded(16), *coding(scale=0.07)),
    node("QLinearMul", *coded(4, 9, dtype=np.int8), *coded(dtype=np.int8), np.float32(0.13)),
    node("QLinearSigmoid", *coded(BATCH, 16), *coding(scale=0.007)),
    node("QLinearLeakyRelu", *coded(BATCH, 16), *coding(scale=0.047), alpha=0.3),
    node("QLinearSoftmax", *coded(BATCH, 4, 6), np.float32(1 / 256), np.uint8(0), axis=1, opset=11),
    node("QLinearSoftmax", *coded(BATCH, 4, 6), np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    node("QLinearConcat", *coding(scale=0.047), *coded(BATCH, 4), *coded(BATCH, 6), axis=1),
    node("QLinearWhere", codes(9) > 99, *coded(9), *coded(9), *coding(scale=0.047)),
    node("QLinearAveragePool", *coded(1, 4, 6, 6), *coding(), kernel_shape=[3, 3], pads=[1] * 4),
    node("QLinearAveragePool", *coded(1, 6, 4), *coding(), kernel_shape=[3], channels_last=1),
    node("QLinearGlobalAveragePool", *coded(BATCH, 4, 9, 9), *coding()),
    node("QLinearGlobalAveragePool", *coded(BATCH, 9, 9, 4), *coding(), channels_last=1),
]


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(case):
    for ours, theirs in zip(run(case, symbolic=True), peer(case), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5)
        else:  # a number halfway between two codes may round either way
            assert np.abs(ours.astype(int) - theirs).max() <= 1
            assert np.mean(ours != theirs) < 0.05


def test_a_quantised_lstm_is_that_of_its_dequantised_weights():
    x, weights, scales, zeros = rows(4), codes(2, 2, 4, 16), normal(2, 2, 16) / 99, codes(2, 2, 16)
    codings, options = (scales[0], zeros[0], scales[1], zeros[1]), {"hidden_size": 4}
    options["direction"] = "bidirectional"
    case = node("DynamicQuantizeLSTM", x, *weights, *[None] * 5, *codings, **options)
    floats = (weights.swapaxes(2, 3).astype("f4") - zeros[..., None]) * scales[..., None]
    expected = peer(node("LSTM", x, *floats, domain="", **options))
    np.testing.assert_allclose(run(case), expected, 1e-4, 1e-5)


def test_a_padded_prompt_is_right_up_to_its_length():
    case = grouped(LENGTH, [4, 1, 3], LENGTH, past=0)
    np.testing.assert_allclose(run(case)[0][KEPT], peer(case)[0][KEPT], 1e-4, 2e-5)


@pytest.mark.parametrize("last", [-2, 9, 2**31 - 1])
def test_a_position_outside_the_cache_fails_the_run(last):
    with pytest.raises(runtime.InputError, match="GroupQueryAttention"):
        run(grouped(1, [7, last, 7], 8))


# ONNX Runtime has the following only for GPUs, so they are compared with what they stand for.


def test_packed_heads():
    packed = normal(BATCH, LENGTH, 2, 3, 8)
    parts = [packed[:, :, :, at].reshape(BATCH, LENGTH, 16) for at in range(3)]
    expected = peer(multi_head(*parts))
    for case in (multi_head(packed), multi_head(parts[0], packed[:, :, :, 1:])):
        np.testing.assert_allclose(run(case), expected, 1e-4, 2e-5)


def test_biased_sums():
    x, bias, skip = rows(), normal(16), rows()
    np.testing.assert_array_equal(run(node("BiasAdd", x, bias, skip))[0], x + bias + skip)
    left, right = np.split(x + bias, 2, -1)
    expected = left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2
    np.testing.assert_allclose(run(node("BiasSplitGelu", x, bias))[0], expected, 1e-5, 1e-5)


def test_group_norms():
    x, skip, (scale, shift, bias) = normal(BATCH, 4, 6, 8), normal(BATCH, 8), normal(3, 8)
    total = x + skip[:, None, None] + bias
    parts = total.reshape(BATCH, 24, 2, 4)
    parts = (parts - parts.mean((1, 3), keepdims=True)) / parts.std((1, 3), keepdims=True)
    y, options = parts.reshape(x.shape) * scale + shift, {"groups": 2, "epsilon": 0.0}
    case = node("SkipGroupNorm", x, scale, shift, skip, bias, outputs="ys", activation=1, **options)
    np.testing.assert_allclose(run(case), [y / (1 + np.exp(-y)), total], 1e-5, 1e-5)
    first = np.moveaxis(total, 3, 1)
    case = node("GroupNorm", first, scale, shift, activation=0, channels_last=0, **options)
    np.testing.assert_allclose(run(case)[0], np.moveaxis(y, 3, 1), 1e-5, 1e-5)


def test_channels_last_convolution():
    [y] = run(node("NhwcConv", *(np.moveaxis(x, 1, 3) for x in (IMAGE, FILTERS)), strides=[2, 1]))
    [expected] = peer(node("Conv", IMAGE, FILTERS, strides=[2, 1], domain=""))
    np.testing.assert_allclose(np.moveaxis(y, 3, 1), expected, 1e-5, 1e-5)


def test_half_precision_keeps_its_statistics_in_float32():
    inputs = [x.astype(np.float16) for x in (rows(), rows(), normal(16))]
    y, mean, _, total = run(node("SkipLayerNormalization", *inputs, outputs="ymis"))
    assert (y.dtype, mean.dtype, total.dtype) == (np.float16, np.float32, np.float16)
    np.testing.assert_allclose(mean[..., 0], np.add(*inputs[:2], dtype="f4").mean(-1), 0, 1e-6)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (node("BiasAdd", rows(), None, rows()), ir.CompileError, "bias is left out"),
        (node("QuickGelu", rows(), alpha="a"), ir.CompileError, "alpha cannot be 'a'"),
        (node("Gelu", WORDS), ir.TypeCheckError, "needs floats"),
        (node("Attention", rows(), normal(16, 48)), ir.CompileError, "num_heads"),
        (attention(qkv_hidden_sizes=[8, 8, 8]), ir.TypeCheckError, "cannot be cut"),
        (gather(codes(4, 8), normal(4, 1), bits=2**40), ir.UnsupportedError, "with bits"),
        (attention(do_rotary=1), ir.UnsupportedError, "Attention with do_rotary"),
        (node("FusedConv", IMAGE, FILTERS, activation="Odd"), ir.UnsupportedError, "activation"),
    ],
)
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        run(case)
