import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tensmith import ir, topi
from tensmith.topi import Window
from tensmith.topi.winograd import transforms

ALLOWED = [
    (m, r, stride)
    for m, r, stride in itertools.product(range(1, 9), range(1, 9), range(1, 4))
    if topi.point_count(m, r, stride)
]


def window_of(size, strides=None, padding=(0, 0)):
    ones = (1,) * len(size)
    return Window(size, strides or ones, ones, (padding,) * len(size))


def test_point_counts():
    assert [topi.point_count(m, 3) for m in (0, 2, 4, 6, 7)] == [None, 4, 6, 8, None]
    assert topi.point_count(4, 3, stride=2) == 5 + 4
    assert topi.point_count(0, 4) is None


def test_every_transform_is_exact_in_rationals():
    for m, r, stride in ALLOWED:
        inputs, filters, outputs = (np.array(x, object) for x in transforms(m, r, stride))
        assert len(inputs) == len(filters) == topi.point_count(m, r, stride)
        for i, tap in np.ndindex(m, r):
            share_of_each_input = (outputs[i] * filters[:, tap]) @ inputs
            expected = [int(j == i * stride + tap) for j in range((m - 1) * stride + r)]
            assert share_of_each_input.tolist() == expected, (m, r, stride)


def test_every_transform_convolves(run, rng, convolve):
    for m, r, stride in ALLOWED:
        window = window_of((r,), (stride,), (2, 1))
        x, weights = rng.random((2, 2 * m * stride + r, 2)), rng.random((3, 2, r))
        y = run(topi.winograd_convolution, x, weights, window=window, tile=(m,))
        assert_allclose(y, convolve(x, weights, window), atol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("size", "strides", "tile", "pixels"),
    [
        ((3, 3), (1, 1), (4, 4), (9, 14)),
        ((3, 3), (1, 1), (6, 6), (1, 2)),
        ((3, 3), (2, 2), (4, 4), (17, 12)),
        ((11, 3), (4, 1), (3, 2), (23, 4)),
        ((7, 7), (2, 2), (2, 2), (13, 10)),
        ((1, 7), (1, 1), (1, 2), (3, 11)),
        ((5, 2), (1, 3), (3, 2), (8, 8)),
        ((3, 3, 3), (1, 1, 1), (2, 2, 2), (3, 4, 5)),
        ((1, 3, 2), (2, 2, 1), (1, 3, 4), (3, 8, 5)),
    ],
)
def test_several_axes(run, rng, convolve, size, strides, tile, pixels):
    window = window_of(size, strides, (1, 1))
    x, weights = rng.standard_normal((2, *pixels, 3)), rng.standard_normal((4, 3, *size))
    y = run(topi.winograd_convolution, x, weights, window=window, tile=tile)
    assert_allclose(y, convolve(x, weights, window), atol=1e-11, strict=True)


def test_the_expected_error_grows_with_the_tile_and_the_channels():
    window = window_of((3, 3))
    small, medium, large = (topi.winograd_error(window, (m, m), 256) for m in (2, 4, 6))
    assert small < medium < large < 1e-5 < topi.winograd_error(window, (6, 6), 512)


@pytest.mark.parametrize(
    ("window", "tile", "dtype", "message"),
    [
        (window_of((3,)), (7,), "float32", "do not apply"),
        (window_of((4,)), (0,), "float32", "do not apply"),
        (window_of((3,)), (2, 2), "float32", "do not apply"),
        (Window((3,), (1,), (2,), ((0, 0),)), (2,), "float32", "do not apply"),
        (window_of((3,)), (2,), "int32", "cannot be held in int32"),
    ],
)
def test_refusals(run, window, tile, dtype, message):
    x, weights = np.ones((1, 9, 2), dtype), np.ones((2, 2, *window.size), dtype)
    with pytest.raises(ir.CompileError, match=message):
        run(topi.winograd_convolution, x, weights, window=window, tile=tile)
