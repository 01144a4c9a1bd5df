"""Sampling, pooling, blocks and norms, against the onnx package's evaluator and plain NumPy."""

import numpy as np
import pytest
from tests.conftest import node_model

from tensmith import compiler, ir, runtime


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(op, *inputs, **options):
    model, feed = node_model(op, inputs, **options)
    results = compiler.compile(model, threads=2).run(feed)
    return results if len(results) > 1 else results[0]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-5)


@pytest.fixture(params=[False, True], ids=["static", "symbolic"])
def symbolic(request):
    return request.param


@pytest.fixture
def agrees(reference_node, symbolic):
    def check(op, *inputs, **options):
        expected = reference_node(op, *inputs, **options)
        assert_close(run(op, *inputs, symbolic=symbolic, **options), expected)

    return check


class TestGridSample:
    @pytest.mark.parametrize(
        ("shape", "mode", "padding", "align"),
        [
            ((2, 9, 4, 5), "linear", "zeros", 0),
            ((1, 2, 4, 5), "linear", "border", 1),
            ((1, 2, 4, 5), "nearest", "reflection", 1),
            ((2, 9, 6), "cubic", "reflection", 0),
            ((1, 1, 2, 3, 4), "cubic", "zeros", 1),
        ],
    )
    def test_any_rank(self, agrees, shape, mode, padding, align):
        rank = len(shape) - 2
        grid = normal(shape[0], *[2] * (rank - 1), 5, rank)
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
        agrees("GridSample", normal(*shape), grid, **attributes)

    def test_a_cubic_border_repeats_the_edge_as_in_pytorch(self, reference_node):
        x, where = normal(1, 1, 4), np.float32([-1.7, -0.8, 1.3, 3.9]).reshape(1, 4, 1)
        actual = run("GridSample", x, (2 * where + 1) / 4 - 1, mode="cubic", padding_mode="border")
        wider = np.pad(x, [(0, 0), (0, 0), (4, 4)], "edge")
        grid = (2 * where + 9) / 12 - 1
        assert_close(actual, reference_node("GridSample", wider, grid, mode="cubic"))

    @pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
    def test_points_that_are_nowhere(self, mode):
        x = np.float32([[[np.inf, 2, 3, 5]]])
        grid = np.float32([np.nan, np.inf, -np.inf, -1e30]).reshape(1, 4, 1)
        actual = run("GridSample", x, grid, mode=mode, opset=16)
        np.testing.assert_array_equal(actual, [[[np.nan, 0, 0, 0]]])

    @pytest.mark.parametrize("size", [(2, 1, 4, 5), (2, 1, 2, 3, 4)])
    def test_an_affine_grid(self, reference_node, size):
        rank = len(size) - 2
        inputs, align = (normal(2, rank, rank + 1), np.array(size)), {"align_corners": rank % 2}
        expected = reference_node("AffineGrid", *inputs, **align)
        assert_close(run("AffineGrid", *inputs, **align), expected)


class TestRegions:
    BOXES = np.float32([[1, 2, 9, 7], [-30, -25, 40, 33], [3, 3, 3, 3], [20, 20, 30, 30]])
    IMAGES = np.array([1, 0, 1, 0])

    @pytest.mark.parametrize(
        "attributes",
        [
            {},
            {"mode": "max"},
            {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"},
        ],
    )
    def test_align(self, agrees, attributes):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        agrees("RoiAlign", normal(2, 17, 5, 6), self.BOXES, self.IMAGES, **bins, **attributes)

    def test_a_huge_box_takes_no_longer_than_its_image(self):
        x, box = np.ones((1, 1, 4, 4), np.float32), np.float32([[-1, -1, 1, 1]]) * 2**20
        # Its samples are whole pixels apart, and six on each axis lie from -1 to 4.
        assert run("RoiAlign", x, box, np.array([0])).item() == 6**2 / 2**42

    def test_a_box_must_name_an_image(self):
        with pytest.raises(runtime.InputError, match="out of range"):
            run("RoiAlign", normal(1, 1, 4, 4), self.BOXES, self.IMAGES)

    def test_max_pool(self, symbolic):
        x = normal(2, 3, 5, 6)
        rois = np.float32([[1, 0.6, 0, 4.4, 2], [0, 4, 3, 9, 4]])
        actual = run("MaxRoiPool", x, rois, pooled_shape=[2, 2], symbolic=symbolic)
        inside = [[x[1, :, i : i + 2, j : j + 2].max((1, 2)) for j in (1, 3)] for i in (0, 1)]
        overhanging = [[x[0, :, i, 4:].max(1), np.zeros(3)] for i in (3, 4)]
        assert_close(actual, np.array([inside, overhanging]).transpose(0, 3, 1, 2))


class TestConvolutions:
    def test_deformable(self, agrees):
        inputs = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 3, 4), normal(6)
        attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 0]}
        agrees("DeformConv", *inputs, normal(2, 12, 3, 4), group=2, offset_group=2, **attributes)

    def test_whole_offsets_shift_a_volume(self, reference_node):
        x, weights = normal(1, 2, 3, 4, 4), normal(3, 2, 2, 1, 2)
        offsets = np.zeros((1, 4, 3, 2, 4, 3), np.float32)
        offsets[:, :, 1] = 1
        shifted = np.pad(x[:, :, :, 1:], [(0, 0), (0, 0), (0, 0), (0, 1), (0, 0)])
        actual = run("DeformConv", x, weights, offsets.reshape(1, 12, 2, 4, 3))
        assert_close(actual, reference_node("Conv", shifted, weights))

    @pytest.mark.parametrize(
        ("attributes", "start", "stop"),
        [
            ({"auto_pad": "SAME_UPPER"}, 0, 10),
            ({"auto_pad": "SAME_LOWER"}, 1, 11),
            ({"output_shape": [8]}, 2, 10),
            ({"output_shape": [8], "auto_pad": "SAME_UPPER"}, 1, 9),
            ({"output_shape": [12]}, 0, 12),
        ],
    )
    def test_a_transposed_one_is_cropped(self, reference_node, symbolic, attributes, start, stop):
        inputs = normal(1, 2, 5), normal(2, 3, 3)
        whole = reference_node("ConvTranspose", *inputs, strides=[2], output_padding=[1])
        actual = run("ConvTranspose", *inputs, strides=[2], symbolic=symbolic, **attributes)
        assert_close(actual, whole[..., start:stop])


class TestBlocks:
    @pytest.mark.parametrize("constants", [(), (1, 2)])
    def test_columns_overlap(self, agrees, constants):
        attributes = {"strides": [2, 2], "dilations": [3, 1], "pads": [1, 0, 0, 2]}
        inputs = normal(2, 12, 9), np.array([7, 6]), np.array([2, 3])
        agrees("Col2Im", *inputs, constants=constants, **attributes)

    def test_columns_must_fill_the_image(self):
        with pytest.raises(runtime.InputError, match="does not hold the blocks"):
            run("Col2Im", normal(1, 4, 4), np.array([3, 9]), np.array([2, 2]))

    @pytest.mark.parametrize("mode", ["DCR", "CRD"])
    def test_depth_and_space(self, agrees, mode):
        agrees("DepthToSpace", normal(2, 8, 3, 5), blocksize=2, mode=mode, opset=13)
        agrees("SpaceToDepth", normal(2, 3, 6, 4), blocksize=2, mode=mode)

    def test_blocks_must_be_whole(self):
        with pytest.raises(ir.TypeCheckError, match="blocks of 2"):
            run("SpaceToDepth", normal(1, 1, 4, 3), blocksize=2)


class TestPooling:
    @pytest.mark.parametrize("order", [0, 1])
    def test_indices_name_the_peaks(self, symbolic, order):
        x = normal(2, 3, 5, 6)
        window = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 2]}
        y, places = run("MaxPool", x, outputs=2, storage_order=order, symbolic=symbolic, **window)
        np.testing.assert_array_equal((x.swapaxes(2, 3) if order else x).ravel()[places], y)

    def test_the_first_peak_wins_and_padding_never_does(self):
        x = np.float32([[[-np.inf, 1, 1, 2, np.nan, np.nan, np.nan]]])
        _, places = run("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2], pads=[1, 0])
        assert places.tolist() == [[[0, 1, 4, 5]]]

    def test_unpooling_takes_indices_in_any_order(self, symbolic):
        x = normal(2, 3, 5)
        model, _ = node_model(
            "MaxUnpool", [x, x.astype(np.int64)], kernel_shape=[2], strides=[2], symbolic=symbolic
        )
        compiled = compiler.compile(model, threads=2)
        for places in (np.arange(30) * 2, np.random.default_rng(0).integers(0, 60, 30)):
            expected = np.zeros(60, np.float32)
            for place, value in zip(places, x.flat, strict=True):
                expected[place] = value
            assert_close(compiled(x, places.reshape(x.shape)), expected.reshape(2, 3, 10))
        for wrong in (-1, 60):
            with pytest.raises(runtime.InputError, match="out of range"):
                compiled(x, np.full(x.shape, wrong))


class TestNorms:
    @pytest.mark.parametrize("p", [1, 2, 3])
    def test_pooling(self, p):
        x = normal(2, 3, 6)
        pairs = np.linalg.norm(x.reshape(2, 3, 3, 2), p, axis=3)
        assert_close(run("LpPool", x, p=p, kernel_shape=[2], strides=[2]), pairs)
        assert_close(run("GlobalLpPool", x, p=p), np.linalg.norm(x, p, axis=2, keepdims=True))

    def test_a_zero_vector_stays_zero(self):
        x = np.float32([[0, -3], [0, 4]])
        assert_close(run("LpNormalization", x, axis=0), x / 5)
        assert_close(run("LpNormalization", x, axis=0, p=1), x / 7)

    @pytest.mark.parametrize("size", [1, 4, 13, 2**40])
    def test_local_response(self, symbolic, size):
        x = normal(2, 20, 3)
        spans = [slice(max(c - (size - 1) // 2, 0), c + size // 2 + 1) for c in range(20)]
        squares = np.stack([(x[:, span] ** 2).sum(1) for span in spans], 1)
        actual = run("LRN", x, size=size, alpha=size / 2, bias=2.0, symbolic=symbolic)
        assert_close(actual, x / (2 + squares / 2) ** 0.75)
