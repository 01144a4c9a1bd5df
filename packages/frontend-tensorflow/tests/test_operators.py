"""Each family of operators is one model, whose outputs are compared with TensorFlow's."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tensmith import compiler, runtime

raw = tf.raw_ops

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite
    IsInf IsNan Log Log1p Neg OnesLike Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square
    Tan Tanh ZerosLike""".split()  # noqa: SIM905
BINARY = """Add AddV2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual
    Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv Xdivy
    Xlog1py Xlogy""".split()  # noqa: SIM905
ON_INTEGERS = """BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod LeftShift RightShift
    TruncateDiv TruncateMod""".split()  # noqa: SIM905


def test_elementwise_operators(check):
    def function(x, y, i, j):
        found = {op: getattr(raw, op)(x=x) for op in UNARY}
        found |= {op: getattr(raw, op)(x=x, y=y) for op in BINARY}
        found |= {f"integer {op}": getattr(raw, op)(x=i, y=j) for op in ON_INTEGERS}
        activations = "elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "softplus", "softsign"
        return found | {
            "activations": [getattr(tf.nn, name)(x) for name in activations],
            "atan2": tf.atan2(x, y),
            "logic": [(x > 0) & (y > 0), (x > 0) | ~(y > 0), tf.bitwise.invert(i), tf.round(i)],
            "clip": raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
            "select": [tf.where(x > y, x, y), raw.Select(condition=x[:, 0] > 0, x=x, y=-x)],
            "casts": [tf.cast(x, tf.int32), tf.cast(x, tf.bool), tf.bitcast(x, tf.int32)],
            "halves": tf.cast(x, tf.float16) * 2,
            "sum": tf.add_n([x, x * x, x]),
        }

    x = np.array([[-7.5], [-1], [-0.3], [0], [0.5], [1], [2.5], [9]], np.float32)
    y, i = np.array([-2, -0.7, 0, 0.5, 3], np.float32), np.array([[-9], [0], [7]], np.int32)
    check(function, (x, y, i, np.array([-4, 1, 2, 40], np.int32)))


def test_every_mask_of_a_strided_slice(check, sample):
    def function(x, i):
        _ = None
        return [
            *(x[1], x[-1, ::2], x[..., 1], x[_, 1:, ..., _], x[:, _, -3:-1], x[::-1, 3:0:-2]),
            *(x[0, ..., _, ::-2], x[5:100], x[-100::-1], x[-100:100, :-100:-1], x[1, 2, 3]),
            *(x[i], x[:, i:], x[..., :i:-1], x[::i], x[...], x[_, _], x[: tf.shape(x)[0] // 2]),
        ]

    check(function, (sample(3, 4, 5), np.int32(2)), (sample(6, 5, 5), np.int32(-1)))


def test_rearranging(check, sample):
    def function(x):
        n = tf.shape(x)[0]
        widths = [[0, 0], [1, 2], [2, 0]]
        return {
            "reshape": [tf.reshape(x, [n, -1]), tf.reshape(x, [n * 2, 2, -1]), tf.transpose(x)],
            "axes": [tf.expand_dims(x, -1), tf.squeeze(x[:, :1], [1])],
            "sizes": [tf.shape(x, tf.int64), tf.size(x), raw.Rank(input=x), *tf.shape_n([x, x[0]])],
            "join": [tf.concat([x, x * 2], -1), tf.stack([x, -x], 1), tf.unstack(x, axis=1)[2]],
            "split": [tf.split(x, 2, 1)[1], *tf.split(x, [1, -1, 2], 2)],
            "slice": tf.slice(x, [1, 0, 2], [-1, 2, -1]),
            "pad": [tf.pad(x, widths, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
            "pad_with": tf.pad(x, widths, constant_values=x[0, 0, 0]),
            "repeat": [tf.tile(x, [2, 1, 2]), tf.broadcast_to(x[:, :1], [2, n, 3, 6])],
            "repeat_each": tf.repeat(x, [1, 0, 2, 1], axis=1),
            "turn": [tf.reverse(x, [0, -1]), tf.roll(x, [1, -8], [0, 2])],
            "make": [
                tf.fill([n, 2], 3.0),
                tf.range(1, 3 * n, 2),
                tf.eye(n),
                tf.linspace(0.0, 1.0, n),
            ],
            "ensure": tf.ensure_shape(tf.debugging.check_numerics(x, "x"), [None, 4, 6]),
            "broadcast": tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1, 1]),
        }

    check(function, (sample(2, 4, 6),), (sample(3, 4, 6),))


def test_indexing(check, sample):
    def function(x, i):
        rows, updates, first = i[:, :1], x[:, 0] * 2, x[:, 1]
        scatters = [getattr(tf, f"tensor_scatter_nd_{x}") for x in ("add", "sub", "max", "min")]
        return {
            "gather": [tf.gather(x, i, axis=1), tf.gather(x, i, axis=2, batch_dims=1)],
            "gather_nd": [tf.gather_nd(x, i), tf.gather_nd(x, rows, batch_dims=1)],
            "scatter": [scatter(first, rows, updates) for scatter in scatters],
            "replace": tf.tensor_scatter_nd_update(x, [[1, 2]], x[:1, 0]),
            "scatter_nd": tf.scatter_nd(rows, updates, [4, 5]),
            "one_hot": [tf.one_hot(i - 1, 3), tf.one_hot(i, 2, 5, -1, axis=0)],
            "sequences": [tf.reverse_sequence(x, i[:, 0] + 1, 1), tf.sequence_mask(i[:, 0])],
            "search": [tf.where(x > 1), tf.boolean_mask(x, first[:, 0] > 0)],
            "unique": list(tf.unique_with_counts(tf.reshape(i, [-1]))),
            "sort": [
                *tf.math.top_k(x, 2),
                tf.argsort(first),
                tf.math.invert_permutation(tf.argsort(first[0])),
            ],
            "bounds": [tf.searchsorted(tf.sort(first), first, side) for side in ("left", "right")],
            "buckets": raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]),
            "bands": [tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, i[0, 0] - 1)],
            "diagonals": [tf.linalg.diag_part(x, k=2), tf.linalg.diag(first, k=-1)],
            "set_diagonal": tf.linalg.set_diag(x, first[:, :3], k=-1),
        }

    check(function, (sample(3, 4, 5), sample(3, 2, below=3)))


def test_reductions_and_products(check, sample):
    def function(x, i):
        ids, ordered = i[:, 0] - 1, tf.sort(i[:, 1]) * 2
        kinds = "sum", "prod", "max", "min"
        return {
            "reduce": [getattr(tf, f"reduce_{kind}")(x, [0, -1]) for kind in (*kinds, "mean")],
            "keep": [tf.reduce_logsumexp(x, 1, True), tf.reduce_sum(x, []), tf.reduce_mean(-i)],
            "logic": [tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, 2)],
            "places": [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)],
            "running": [tf.cumsum(x, 1, True, True), tf.math.cumprod(x, -1)],
            "softmax": [tf.nn.softmax(x, 1), tf.nn.log_softmax(x), tf.nn.l2_normalize(x, -1)],
            "unsorted": [getattr(tf.math, f"unsorted_segment_{k}")(x, ids, 3) for k in kinds],
            "sorted": [getattr(tf.math, f"segment_{k}")(x, ordered) for k in (*kinds, "mean")],
            "bins": [
                tf.math.bincount(i, maxlength=2),
                tf.math.bincount(i, axis=-1, binary_output=True),
            ],
            "matmul": [tf.matmul(x[0], x[1], True), tf.matmul(x, x[:1], adjoint_b=True)],
            "einsum": [tf.einsum("bij,bkj->bki", x, x), tf.tensordot(x, x[0], [[1], [0]])],
            "determinant": tf.linalg.det(x[:, :3, :3]),
        }

    check(
        function, (sample(5, 3, 4), sample(5, 2, below=3)), (sample(2, 3, 4), sample(2, 2, below=3))
    )


@pytest.mark.parametrize("sizes", [[(2, 7, 8)], [(1, 9, 6), (2, 6, 7)]], ids=["static", "symbolic"])
def test_windows_in_two_dimensions(check, sample, sizes):
    kernel, depthwise, shape = sample(3, 2, 4, 6), sample(2, 3, 4, 2), sample(2, 3, 4)

    def function(x):
        found = {}
        for padding, stride in (("SAME", 2), ("VALID", 1)):
            y, steps = tf.nn.conv2d(x, kernel, stride, padding), [1, stride, stride, 1]
            found[padding] = [
                y,
                tf.nn.conv2d_transpose(y, kernel / 8, tf.shape(x), stride, padding),
                tf.nn.depthwise_conv2d(x, depthwise, steps, padding),
                tf.nn.convolution(x, kernel, padding=padding, dilations=[2, 3]),
                tf.nn.max_pool2d(x, (3, 2), stride, padding),
                tf.nn.avg_pool2d(x, (2, 3), stride, padding),
                tf.nn.dilation2d(x, shape, steps, padding, "NHWC", [1, 2, 1, 1]),
            ]
        return found

    check(function, *[(sample(*size, 4),) for size in sizes])


def test_rarer_windows(check, sample):
    kernel, depthwise, vector = sample(3, 2, 4, 6), sample(2, 3, 4, 2), sample(4)
    solid, widths, steps = sample(2, 3, 2, 4, 3), [[0, 0], [2, 0], [1, 3], [0, 0]], [1, 2, 2, 1]

    def function(x, v):
        y, z = (
            tf.nn.conv3d(v, solid, [1, 1, 2, 2, 1], "SAME"),
            tf.nn.depthwise_conv2d(x, depthwise, steps, "SAME"),
        )
        statistics = x, vector, vector, vector, vector**2
        return {
            "explicit": [tf.nn.conv2d(x, kernel, 2, widths), tf.nn.max_pool2d(x, 4, 1, widths)],
            "padded": tf.nn.conv2d(tf.pad(x, widths), kernel, 2, "SAME"),
            "pooled": [
                tf.nn.max_pool2d(tf.pad(y, widths), k, 1, "VALID")
                for y in (x, tf.nn.relu(x))
                for k in (2, 4)
            ],
            "groups": tf.nn.conv2d(x, kernel[:, :, :2], 1, "SAME"),
            "one_axis": tf.nn.convolution(x[0], kernel[:, 0], padding="SAME", dilations=2),
            "dilated": tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME", dilations=[2, 2]),
            "depthwise_back": tf.nn.depthwise_conv2d_backprop_input(
                x.shape, depthwise, z, steps, "SAME"
            ),
            "three_axes": [y, tf.nn.conv3d_transpose(y, solid / 8, v.shape, [1, 2, 2], "SAME")],
            "pools": [tf.nn.max_pool3d(v, 2, 2, "SAME"), tf.nn.avg_pool3d(v, 2, 1, "VALID")],
            "places": [
                [*tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=flag)]
                for flag in (False, True)
            ],
            "erosion": tf.nn.erosion2d(x, kernel[..., 0], steps, "SAME", "NHWC", [1] * 4),
            "patches": tf.image.extract_patches(x, [1, 2, 3, 1], steps, [1, 2, 1, 1], "SAME"),
            "volumes": tf.extract_volume_patches(v, [1, 2, 2, 2, 1], [1, 2, 1, 2, 1], "VALID"),
            "response": tf.nn.local_response_normalization(x, 1, 2.0, 0.5, 0.75),
            "batch_norm": tf.compat.v1.nn.fused_batch_norm(*statistics, is_training=False)[0],
            "training": tf.compat.v1.nn.fused_batch_norm(*statistics, exponential_avg_factor=0.3),
        }

    check(function, (sample(2, 7, 6, 4), sample(1, 3, 5, 4, 4)))


def test_channels_may_come_first(agree, sample):
    """Not every CPU runs these in TensorFlow, so they are compared with channels-last ones."""
    kernel, bias, x = sample(3, 2, 4, 8), sample(8), sample(2, 6, 8, 4)

    def layers(x, order):
        y = tf.nn.bias_add(tf.nn.conv2d(x, kernel, (1, 2), "SAME", order), bias, order)
        y = tf.nn.depth_to_space(tf.nn.avg_pool2d(y, (2, 3), 1, "SAME", order), 2, order)
        y = tf.nn.space_to_depth(y * y, 2, order)
        return tf.nn.conv2d_transpose(y, kernel / 99, x.shape, (1, 2), "SAME", order)

    first = x.transpose(0, 3, 1, 2)
    model = compiler.compile(tf.function(layers), example_inputs=(first, "NCHW"))
    agree(model(first).transpose(0, 2, 3, 1), layers(x, "NHWC"))


def test_blocks(check, sample):
    def function(x):
        batched = tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]])
        return [
            tf.nn.space_to_depth(x, 2),
            tf.nn.depth_to_space(x, 2),
            batched,
            tf.batch_to_space(batched + 1, [3, 2], [[0, 2], [1, 0]]),
            raw.SpaceToBatch(input=x, paddings=[[0, 0], [2, 0]], block_size=2),
        ]

    check(function, (sample(1, 4, 6, 8),), (sample(2, 2, 6, 8),))


def test_resizing(check, sample):
    def function(x):
        found = {}
        ops = raw.ResizeNearestNeighbor, raw.ResizeBilinear, raw.ResizeBicubic
        for op, (aligned, centred) in itertools.product(ops, [(0, 0), (0, 1), (1, 0)]):
            options = {"align_corners": bool(aligned), "half_pixel_centers": bool(centred)}
            found[f"{op.__name__} {options}"] = op(images=x, size=[4, 82], **options)
        return found | {
            "area": tf.image.resize(x, [4, 3], "area"),
            "twice": tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
            "smooth": [
                tf.image.resize(x, [3, 5], how, antialias=True) for how in ("bilinear", "bicubic")
            ],
        }

    check(function, (sample(1, 7, 2, 2),), (sample(1, 10, 2, 2),))


def test_boxes(check, sample):
    def function(x, boxes, scores):
        items = tf.range(12) % 2
        padded = {"iou_threshold": 0.1, "score_threshold": 0.0, "pad_to_max_output_size": True}
        return [
            *(
                tf.image.crop_and_resize(x, boxes, items, [3, 2], how, 9)
                for how in ("bilinear", "nearest")
            ),
            tf.image.non_max_suppression(boxes, scores, 5, 0.2),
            *tf.image.non_max_suppression_with_scores(boxes, scores, 20, 0.3, -0.5),
            *raw.NonMaxSuppressionV4(boxes=boxes, scores=scores, max_output_size=9, **padded),
        ]

    check(function, (sample(2, 6, 5, 3), sample(12, 4) / 3 + 0.5, sample(12)))


def test_spectra(check, sample):
    def function(x):
        spectrum, whole = tf.signal.stft(x, 12, 5, 16), tf.signal.fft(tf.complex(x[:, :6], 1.0))
        back = tf.signal.irfft(tf.signal.rfft(x[:, :10]))
        return [tf.abs(spectrum), tf.math.imag(whole), tf.math.real(tf.signal.ifft(whole)), back]

    check(function, (sample(2, 40),))


def test_an_assertion_is_checked_on_each_run(check, sample):
    def function(x):
        tf.debugging.assert_less(x, 5.0, message="too loud")
        return -x

    model = check(function, (sample(3),))
    with pytest.raises(runtime.ModelError, match="too loud"):
        model(np.float32([0, 6, 0]))


def test_an_index_out_of_range_names_its_node(check, sample):
    model = check(lambda x, i: tf.gather(x, i, name="pick"), (sample(3), np.int32([2])))
    with pytest.raises(runtime.ModelError, match="pick"):
        model(sample(3), np.int32([3]))


def test_random_numbers_have_their_distributions():
    @tf.function(input_signature=[tf.TensorSpec([1, 2])])
    def draw(x):
        return (
            tf.random.uniform([4000], 1, 3),
            tf.random.normal([4000], 5, 2),
            tf.random.categorical(x, 4000),
        )

    samples = compiler.compile(draw)(np.log(np.float32([[1, 3]])))
    moments = [(x.mean(), x.std()) for x in samples]
    np.testing.assert_allclose(moments, [(2, 0.577), (5, 2), (0.75, 0.433)], rtol=0.1)


def test_older_and_rarer_spellings(check, sample):
    table, square = tf.Variable(sample(4, 3)), {"ksize": [1, 2, 2, 1], "strides": [1] * 4}

    def function(x, i):
        image, row = x[None, :, :, None], x[0]
        rows = raw.EmptyTensorList(element_shape=[3], max_num_elements=-1, element_dtype=x.dtype)
        rows = raw.TensorListPushBack(input_handle=rows, tensor=row)
        rows = raw.TensorListResize(input_handle=rows, size=2)
        shaped = {"element_shape": [3], "element_dtype": x.dtype}
        rows, last = raw.TensorListPopBack(input_handle=rows, **shaped)
        tf.print("a message", i[:0], end="")
        return [
            *(tf.gather(table, i), table.gather_nd(i[:, None]), raw.Gather(params=x, indices=i)),
            *(raw.VariableShape(input=table.handle), raw.Snapshot(input=x), *raw.Unique(x=i)),
            *(raw.Concat(concat_dim=1, values=[x, x]), raw.BiasAddV1(value=x, bias=row)),
            *(raw.MatrixDiag(diagonal=row), raw.MatrixDiagPart(input=x)),
            raw.MatrixSetDiag(input=x, diagonal=row),
            raw.BatchMatMulV3(
                x=tf.cast(x * 40, tf.int8), y=tf.cast(x[:3] * 40, tf.int8), Tout=tf.int32
            ),
            raw.Bincount(arr=i, size=3, weights=row),
            raw.BatchToSpace(input=x[:, None, :, None], crops=[[0, 0], [1, 0]], block_size=2),
            raw.MaxPoolV2(input=image, padding="SAME", **square),
            raw.NonMaxSuppressionV2(
                boxes=tf.transpose(x), scores=row, max_output_size=2, iou_threshold=0.5
            ),
            *(tf.math.angle(tf.complex(x, row)), tf.nn.l2_loss(x)),
            *(last, raw.TensorListStack(input_handle=rows, **shaped)),
        ]

    check(function, (sample(4, 3), np.int32([3, 0, 0])))
