"""Each pass fires where it should, and leaves the near misses alone."""

import numpy as np
import pytest

from tensmith import ir, topi
from tensmith.graph.passes import (
    choose_algorithms,
    fold_scales,
    merge_projections,
    push_slices,
    simplify,
    sink_transposes,
    ungroup_norms,
)

n = ir.Symbol("n")


def window(size, stride=1, dilation=1):
    return topi.Window((size,) * 2, (stride,) * 2, (dilation,) * 2, ((size // 2,) * 2,) * 2)


def part(b, x, axis, start=1, count=1):
    return b.apply(topi.strided_slice, x, axis=axis, start=start, count=count)


class TestSimplify:
    def test_reshapes_merge_and_cancel(self, b, after):
        flat = b.apply(topi.reshape, b.input("x", (2, 6)), shape=(12,))
        assert after(simplify, b.apply(topi.reshape, flat, shape=(3, 4))) == ["reshape"]
        assert after(simplify, b.apply(topi.reshape, flat, shape=(2, 6))) == []

    def test_a_slice_of_everything_goes_but_a_reversal_stays(self, b, after):
        x = b.input("x", (4,))
        assert after(simplify, part(b, x, 0, 0, 4)) == []
        reversal = b.apply(topi.strided_slice, x, axis=0, start=3, count=4, step=-1)
        assert after(simplify, reversal) == ["strided_slice"]

    def test_one_constant_index_is_a_slice(self, b, after):
        x = b.input("x", (4, 3))
        assert after(simplify, b.apply(topi.take, x, b.constant(-1))) == [
            "strided_slice",
            "reshape",
        ]
        assert after(simplify, b.apply(topi.take, x, b.constant([-1, 2]))) == ["take"]

    def test_a_constant_index_is_checked_once(self, b, context):
        y = b.apply(topi.take, b.input("x", (n,)), b.constant([0, 3]))
        [condition] = simplify(b.finish({"y": y}), context).guards
        assert [ir.substitute(condition, {n: size}) for size in (3, 4)] == [ir.FALSE, ir.TRUE]
        y = b.apply(topi.take, b.input("z", (3,)), b.constant([0, -4]))
        with pytest.raises(ir.TypeCheckError, match="out of range"):
            simplify(b.finish({"y": y}), context)

    @pytest.mark.parametrize(
        ("shape", "rows", "kept"),
        [
            ((2, 2), [[1, 2], [1, 2]], (1, 2)),
            ((2, 2), [[0.0, 2], [-0.0, 2]], (2, 2)),
            ((1, 2), [[1, 2], [1, 2]], (2, 2)),
        ],
    )
    def test_a_constant_that_repeats_shrinks(self, b, context, shape, rows, kept):
        y = b.apply(topi.add, b.input("x", shape), b.constant(rows, "float32"))
        assert simplify(b.finish({"y": y}), context).results[0].inputs[1].shape == kept


class TestUngroupNorms:
    def norm(self, b, grouped, axes, back=(2, 6, 3, 5), scale=2.0):
        y = b.apply(topi.reshape, b.input("x", (2, 6, 3, 5)), shape=grouped)
        y = b.apply(topi.standardize, y, axes=axes, epsilon=0.5)
        y = b.apply(topi.multiply, y, b.constant(scale, "float32"))
        return b.apply(topi.reshape, y, shape=back)

    @pytest.mark.parametrize(
        ("grouped", "axes"), [((2, 3, 30), (-1,)), ((2, 2, 3, 3, 5), (2, 3, 4)), ((2, 6, 15), (2,))]
    )
    def test_groups_of_whole_channels(self, b, after, grouped, axes):
        assert "standardize" not in after(ungroup_norms, self.norm(b, grouped, axes))

    @pytest.mark.parametrize(
        "options",
        [
            {"grouped": (2, 5, 18), "axes": (2,)},
            {"grouped": (4, 3, 15), "axes": (2,)},
            {"grouped": (2, 3, 30), "axes": (1, 2)},
            {"grouped": (2, 3, 2, 15), "axes": (3,)},
            {"grouped": (2, 3, 30), "axes": (2,), "back": (2, 6, 5, 3)},
            {"grouped": (2, 3, 30), "axes": (2,), "scale": [[1], [2], [3]]},
        ],
    )
    def test_near_misses(self, b, after, options):
        assert "standardize" in after(ungroup_norms, self.norm(b, **options))


class TestSinkTransposes:
    @pytest.fixture
    def x(self, b):
        return b.apply(topi.transpose, b.input("x", (2, 4, 5, 3)), axes=(0, 3, 1, 2))

    @pytest.mark.parametrize(
        ("op", "attributes"),
        [
            (topi.relu, {}),
            (topi.softmax, {"axes": (1,)}),
            (topi.reduce_max, {"axes": (-1, 1), "keepdims": True}),
            (topi.concatenate, {"axis": -3}),
            (topi.strided_slice, {"axis": 1, "start": 2, "count": 2, "step": -1}),
            (topi.pad, {"widths": ((0, 0), (1, 0), (0, 2), (-1, 3))}),
            (topi.tile, {"repeats": (1, 2, 3, 1)}),
        ],
    )
    def test_a_transpose_meets_its_inverse(self, b, after, x, op, attributes):
        y = b.apply(topi.transpose, b.apply(op, x, **attributes), axes=(0, 2, 3, 1))
        assert after(sink_transposes, y) == [op.__name__]

    def test_constants_follow(self, b, after, x, random):
        y = b.apply(topi.add, x, b.constant(random(3, 1, 1)))
        y = b.apply(topi.take, y, b.constant([0, 0, 3]), axis=2)
        assert after(sink_transposes, y) == ["add", "take", "transpose"]

    def test_a_concatenation_of_unit_axes(self, b, after):
        x = b.apply(topi.transpose, b.input("x", (2, 4, 1)), axes=(2, 1, 0))
        y = b.apply(topi.concatenate, x, x, axis=0)
        assert after(sink_transposes, y) == ["concatenate", "transpose"]

    def test_a_reduction_may_drop_the_axes_that_were_out_of_order(self, b, after, x):
        assert after(sink_transposes, b.apply(topi.reduce_sum, x, axes=(2, 3))) == ["reduce_sum"]

    def test_a_reshape_lets_it_pass_only_if_it_keeps_the_runs(self, b, after, x):
        pixels, flat = (b.apply(topi.reshape, x, shape=s) for s in ((2, 3, 20), (2, 60)))
        assert after(sink_transposes, pixels) == ["reshape", "transpose"]
        assert after(sink_transposes, flat) == ["transpose", "reshape"]

    def test_it_stops_at_an_operand_that_is_larger(self, b, after, x):
        y = b.apply(topi.add, x, b.input("more", (6, 2, 3, 4, 5)))
        assert after(sink_transposes, y) == ["transpose", "add"]

    def test_a_gather_along_a_unit_axis_is_not_elementwise(self, b, after):
        indices = b.apply(topi.transpose, b.input("i", (4, 3), "int8"), axes=(1, 0))
        indices = b.apply(topi.minimum, indices, b.constant(0, "int8"))
        y = b.apply(topi.take_along_axis, b.input("x", (3, 1)), indices, axis=1)
        assert after(sink_transposes, y) == ["minimum", "transpose", "take_along_axis"]


class TestFoldScales:
    @pytest.fixture
    def layer(self, b, random):
        weights = b.constant(random(4, 3, 3, 3))
        return b.apply(topi.convolution, b.input("x", (1, 4, 4, 3)), weights, window=window(3))

    def test_batch_norm_joins_the_weights_and_the_bias(self, b, after, layer, random):
        for op in (topi.add, topi.multiply, topi.add):
            layer = b.apply(op, layer, b.constant(random(4)))
        assert after(fold_scales, layer) == ["convolution", "add"]

    @pytest.mark.parametrize("sizes", [(1, 4, 4), (4, 4, 1), (1, 4, 1)])
    def test_a_bias_that_is_one_number_joins_too(self, b, after, layer, random, sizes):
        for op, size in zip((topi.add, topi.multiply, topi.add), sizes, strict=True):
            layer = b.apply(op, layer, b.constant(random(size)))
        assert after(fold_scales, layer) == ["convolution", "add"]

    def test_a_dense_layer_takes_a_scale_on_either_side(self, b, after, random):
        y = b.apply(topi.matmul, b.input("x", (2, 3)), b.constant(random(3, 3)))
        assert after(fold_scales, b.apply(topi.multiply, b.constant(random(3)), y)) == ["matmul"]

    @pytest.mark.parametrize(
        "scale",
        [np.ones((4, 1)), np.ones((1, 1, 1, 1, 4)), [1, np.inf, 1, 1], [1, 3e38, 1, 1]],
        ids=["per_pixel", "more_axes", "infinite", "overflowing"],
    )
    @pytest.mark.filterwarnings("ignore:.*encountered")
    def test_other_scales_stay(self, b, after, layer, scale):
        y = b.apply(topi.multiply, layer, b.constant(scale, "float32"))
        assert after(fold_scales, y) == ["convolution", "multiply"]

    def test_a_layer_that_is_read_twice_is_not_computed_twice(self, b, after, layer, random):
        y = b.apply(topi.multiply, layer, b.constant(random(4)))
        assert after(fold_scales, y, layer) == ["convolution", "multiply"]


class TestPushSlices:
    @pytest.fixture
    def hidden(self, b, random):
        y = b.apply(topi.matmul, b.input("x", (2, 5, 3)), b.constant(random(3, 4)))
        return b.apply(topi.softmax, b.apply(topi.reshape, y, shape=(2, 5, 2, 2)), axes=(3,))

    def test_one_token_is_computed_alone(self, b, after, hidden):
        names = after(push_slices, part(b, hidden, 1))
        assert names == ["strided_slice", "matmul", "reshape", "softmax"]

    def test_it_stops_at_an_axis_that_is_combined(self, b, after, hidden):
        assert after(push_slices, part(b, hidden, 3))[-1] == "strided_slice"

    def test_it_stops_where_more_is_read(self, b, after, hidden):
        for other in (hidden, part(b, hidden, 1, start=2)):
            assert after(push_slices, part(b, hidden, 1), other)[0] == "matmul"

    def test_it_stops_at_the_channels_of_a_grouped_convolution(self, b, after, random):
        x, weights = b.input("x", (1, 4, 4, 3)), b.constant(random(3, 1, 3, 3))
        y = b.apply(topi.convolution, x, weights, window=window(3), groups=3)
        assert after(push_slices, part(b, y, 3)) == ["convolution", "strided_slice"]

    def test_an_operand_that_is_not_read_still_fits(self, b, after):
        y = b.apply(topi.concatenate, b.input("x", (3, 2)), b.input("none", (3, 0)), axis=1)
        assert after(push_slices, part(b, y, 0, count=2)) == ["concatenate", "strided_slice"]

    @pytest.mark.parametrize("count", [0, ir.minimum(n, 2)], ids=["empty", "maybe_empty"])
    def test_a_window_is_not_left_with_nothing_to_cover(self, b, after, count):
        y = b.apply(topi.max_pool, b.input("x", (1, 4, 4, 3)), window=window(1))
        b.input("sizes", (count,))
        assert after(push_slices, part(b, y, 1, count=count)) == ["max_pool", "strided_slice"]


class TestMergeProjections:
    @pytest.fixture
    def project(self, b, random):
        def layer(x, width, then=topi.transpose, depth=3):
            y = b.apply(topi.matmul, x, b.constant(random(depth, width)))
            y = b.apply(topi.add, y, b.constant(random(width))) if width > 2 else y
            return b.apply(then, y, **({"axes": (1, 0)} if then is topi.transpose else {}))

        return layer

    def test_projections_of_one_tensor_share_a_product(self, b, after, project):
        x = b.input("x", (5, 3))
        assert after(merge_projections, *[project(x, n) for n in (4, 2, 6)]).count("matmul") == 1

    def test_those_of_different_tensors_do_not(self, b, after, project):
        layers = [project(b.input(name, (5, 3)), 4) for name in "xz"]
        assert after(merge_projections, *layers).count("matmul") == 2

    def test_an_epilogue_is_not_given_up(self, b, after, project):
        x = b.input("x", (5, 3))
        names = after(merge_projections, project(x, 4), project(x, 4, topi.relu))
        assert names.count("matmul") == 2

    def test_weights_must_be_equally_deep(self, b, after, project):
        x = b.input("x", (5, n))
        assert after(merge_projections, project(x, 4), project(x, 4, depth=4)).count("matmul") == 2


class TestChooseAlgorithms:
    @pytest.fixture
    def chosen(self, b, random, context):
        def choose(shape=None, inputs=64, outputs=64, groups=1, first=1.0, known=True):
            shape = shape or window(3)
            data = random(outputs, inputs // groups, *shape.size)
            data.flat[0] = first
            weights = b.constant(data) if known else b.input("w", data.shape)
            x = b.input("x", (1, 48, 48, inputs))
            y = b.apply(topi.convolution, x, weights, window=shape, groups=groups)
            [result] = choose_algorithms(b.finish({"y": y}), context).results
            assert result.type == y.type
            return result

        return choose

    def test_an_ordinary_layer_takes_winograd(self, chosen):
        assert chosen().op is topi.winograd_convolution

    def test_a_deep_layer_takes_smaller_tiles_which_are_more_exact(self, chosen):
        assert chosen(inputs=4096).attributes["tile"] < chosen(inputs=256).attributes["tile"]

    @pytest.mark.parametrize(
        "change",
        [
            {"shape": window(1)},
            {"shape": window(3, stride=3)},
            {"shape": window(3, dilation=2)},
            {"groups": 2},
            {"inputs": 1},
            {"outputs": 1},
            {"first": np.inf},
            {"known": False},
        ],
        ids=str,
    )
    def test_other_layers_stay_direct(self, chosen, change):
        assert chosen(**change).op is topi.convolution
