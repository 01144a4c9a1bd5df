"""Winograd's algorithm is a default only while it is accurate, and keeps batch items apart."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from tensmith import compiler, graph, topi

LARGEST_ERROR = 1e-5


def convolution(shape, weights, stride, tile=None):
    size, b = weights.shape[2:], graph.Builder()
    window = topi.Window(size, (stride,) * len(size), (1,) * len(size), ((0, 0),) * len(size))
    operands = b.input("x", shape), b.constant(weights)
    if tile is None:
        return b.finish({"y": b.apply(topi.convolution, *operands, window=window)}), window
    y = b.apply(topi.winograd_convolution, *operands, window=window, tile=tile)
    return b.finish({"y": y}), window


def error(y, x, weights, stride):
    """The relative L2 distance from a convolution in float64."""
    rank = x.ndim - 2
    patches = sliding_window_view(x.astype(np.float64), weights.shape[2:], range(1, rank + 1))
    patches = patches[:, *[slice(None, None, stride)] * rank]
    exact = np.tensordot(patches, np.moveaxis(weights, 0, -1).astype(np.float64), rank + 1)
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("size", "stride", "tile", "channels"),
    [
        ((3,), 1, (6,), 2048),
        ((7,), 1, (2,), 2048),
        ((11,), 4, (3,), 3),
        ((3, 3), 1, (2, 2), 2048),
        ((3, 3), 1, (4, 4), 2048),
        ((3, 3), 1, (5, 5), 384),
        ((3, 3), 1, (6, 6), 256),
        ((3, 3), 2, (4, 4), 512),
        ((7, 7), 2, (2, 2), 3),
        ((5, 2), 1, (4, 4), 256),
        ((3, 3, 3), 1, (2, 2, 2), 256),
    ],
    ids=str,
)
def test_the_error_is_within_its_estimate(size, stride, tile, channels):
    rng = np.random.default_rng(0)
    pixels = [(5 * m - 1) * stride + r for m, r in zip(tile, size, strict=True)]
    noise = rng.standard_normal((2, *pixels, channels), np.float32)
    signed = rng.standard_normal((16, channels, *size), np.float32)
    for weights in (signed, np.abs(signed)):
        source, window = convolution(noise.shape, weights, stride, tile)
        model = compiler.compile(source)
        for x in (noise, np.maximum(noise, 0), np.abs(noise) + 1):
            estimate = topi.winograd_error(window, tile, channels)
            assert error(model(x), x, weights, stride) < estimate < LARGEST_ERROR


@pytest.mark.parametrize(("size", "pixels", "channels"), [(3, 50, 1536), (7, 22, 640)])
def test_deep_layers_get_a_tile_that_is_accurate_enough(size, pixels, channels):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, pixels, pixels, channels), np.float32)
    weights = rng.standard_normal((192, channels, size, size), np.float32)
    y = compiler.compile(convolution(x.shape, weights, 1)[0], target={"vector_bytes": 16})(x)
    corner = np.s_[:1, : 11 + size, : 11 + size]
    assert error(y[:1, :12, :12], x[corner], weights, 1) < LARGEST_ERROR


@pytest.mark.parametrize(
    ("pixels", "stride", "tile"), [((9,), 1, (6,)), ((7, 5), 1, (4, 4)), ((8, 9), 2, (2, 2))]
)
def test_no_batch_item_affects_another(pixels, stride, tile):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, *pixels, 5), np.float32)
    weights = rng.standard_normal((11, 5, *[3] * len(tile)), np.float32)
    model = compiler.compile(convolution(x.shape, weights, stride, tile)[0])
    clean = model(x)
    x[1] = np.nan
    spoiled = model(x)
    assert np.isnan(spoiled[1]).all()
    assert np.isfinite(clean).all()
    assert_array_equal(spoiled[::2], clean[::2])
