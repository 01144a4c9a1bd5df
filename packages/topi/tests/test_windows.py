import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensmith import ir, te, topi
from tensmith.topi import Window

PLAIN = Window((3, 3), (1, 1), (1, 1), ((0, 0), (0, 0)))


def random_window(rng, rank, ceil=False):
    """A window, and the spatial shape of an input that it fits."""
    size, strides, dilations = map(tuple, rng.integers(1, 4, (3, rank)).tolist())
    padding = tuple(map(tuple, rng.integers(0, 3, (rank, 2)).tolist()))
    axes = zip(size, dilations, padding, strict=True)
    pixels = [max((k - 1) * d + 1 - sum(p), 1) + int(rng.integers(5)) for k, d, p in axes]
    return Window(size, strides, dilations, padding, ceil), pixels


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("batch", "groups", "inputs", "outputs"),
    [(2, 1, 3, 4), (1, 2, 3, 2), (2, 5, 1, 1), (1, 3, 1, 2), (0, 1, 2, 2), (1, 1, 0, 2)],
    ids=["dense", "grouped", "depthwise", "multiplier", "no batch", "no channels"],
)
def test_convolution(run, rng, convolve, rank, batch, groups, inputs, outputs):
    for _ in range(8):
        window, pixels = random_window(rng, rank)
        x = rng.integers(-9, 10, (batch, *pixels, groups * inputs))
        weights = rng.integers(-9, 10, (groups * outputs, inputs, *window.size))
        y = run(topi.convolution, x, weights, window=window, groups=groups)
        assert_array_equal(y, convolve(x, weights, window, groups), strict=True)


def test_convolution_of_a_symbolic_size_is_guarded(rng, convolve):
    x = te.placeholder((1, ir.Symbol("h"), 4, 2), "float64")
    w, weights = te.placeholder((3, 2, 3, 3), "float64"), rng.random((3, 2, 3, 3))
    y, image = topi.convolution(x, w, window=PLAIN), rng.random((1, 6, 4, 2))
    assert_allclose(te.evaluate(y, {x: image, w: weights}), convolve(image, weights, PLAIN))
    with pytest.raises(ir.CompileError, match="a window of 3 does not fit"):
        te.evaluate(y, {x: image[:, :2], w: weights})


def taps_of_each_window(window, axis, size):
    """Along one axis, the positions that each window covers within the padded input."""
    (before, after), stride = window.padding[axis], window.strides[axis]
    offsets = np.arange(window.size[axis]) * window.dilations[axis]
    steps = (before + size + after - offsets[-1] - 1) / stride
    starts = np.arange((math.ceil if window.ceil else math.floor)(steps) + 1) * stride - before
    covered = [start + offsets for start in starts if start < size or not window.ceil]
    return [taps[taps < size + after] for taps in covered]


def pool(x, window, summarise):
    """`summarise` gets a window's elements without the padding, and their count with it."""
    axes = [taps_of_each_window(window, at, size) for at, size in enumerate(x.shape[1:-1])]
    y = np.empty((len(x), *map(len, axes), x.shape[-1]))
    for n, *pixel, c in np.ndindex(y.shape):
        taps = [axis[i] for axis, i in zip(axes, pixel, strict=True)]
        inside = [t[(t >= 0) & (t < size)] for t, size in zip(taps, x.shape[1:-1], strict=True)]
        y[n, *pixel, c] = summarise(x[n, ..., c][np.ix_(*inside)], math.prod(map(len, taps)))
    return y


@pytest.mark.parametrize(
    ("operator", "attributes", "summarise"),
    [
        (topi.max_pool, {}, lambda values, _: values.max(initial=-np.inf)),
        (topi.average_pool, {}, lambda values, _: values.mean() if values.size else np.nan),
        (topi.average_pool, {"count_padding": True}, lambda values, count: values.sum() / count),
    ],
    ids=["max", "average", "average with padding"],
)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("ceil", [False, True], ids=["floor", "ceil"])
def test_pooling(run, rng, operator, attributes, summarise, rank, ceil):
    for _ in range(24 // rank):
        window, pixels = random_window(rng, rank, ceil)
        x = rng.standard_normal((2, *pixels, 2))
        y = run(operator, x, window=window, **attributes)
        assert_allclose(y, pool(x, window, summarise), atol=1e-12, strict=True)


def test_padding_never_wins_a_maximum_of_integers(run):
    x, window = np.int8([[[-100], [-120]]]), Window((2,), (1,), (1,), ((1, 1),))
    assert run(topi.max_pool, x, window=window).ravel().tolist() == [-100, -100, -120]


@pytest.mark.parametrize(
    ("x", "weights", "groups", "message"),
    [
        ((5, 5, 4), (2, 4, 3, 3), 1, "a window of 2 axes does not fit"),
        ((1, 5, 2, 4), (2, 4, 3, 3), 1, "a window of 3 does not fit a padded axis of 2"),
        ((1, 5, 5, 4), (2, 3, 3, 3), 1, "do not fit 4 channels"),
        ((1, 5, 5, 4), (2, 4, 3, 2), 1, "do not fit 4 channels"),
        ((1, 5, 5, 4), (2,), 1, "do not fit 4 channels"),
        ((1, 5, 5, 4), (3, 2, 3, 3), 2, "in 2 groups"),
        ((1, 5, 5, 4), (2, 4, 3, 3), 0, "in 0 groups"),
    ],
)
def test_convolutions_that_are_refused(run, x, weights, groups, message):
    with pytest.raises(ir.TypeCheckError, match=message):
        run(topi.convolution, np.ones(x), np.ones(weights), window=PLAIN, groups=groups)


def test_windows_that_are_refused():
    with pytest.raises(ir.TypeCheckError, match="needs 2 strides"):
        Window((3, 3), (1,), (1, 1), ((0, 0), (0, 0)))
    with pytest.raises(ir.TypeCheckError, match="must be positive"):
        Window((3,), (0,), (1,), ((0, 0),))
