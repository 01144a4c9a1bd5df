"""The layers that frontends share."""

import numpy as np
import pytest

from tensmith import graph, topi


def scattered(x, weights, window, groups):
    """Each input pixel adds its products with the kernel to the result."""
    shape = (np.array(x.shape[1:-1]) - 1) * window.strides + window.spans
    inputs, outputs = len(weights) // groups, weights.shape[1]
    y = np.zeros((len(x), *shape, groups * outputs))
    for pixel in np.ndindex(x.shape[1:-1]):
        for tap in np.ndindex(window.size):
            place = np.multiply(pixel, window.strides) + np.multiply(tap, window.dilations)
            rows = x[:, *pixel].reshape(-1, groups, inputs, 1)
            products = rows * weights[:, :, *tap].reshape(groups, inputs, outputs)
            y[:, *place] += products.sum(2).reshape(len(x), -1)
    return y[:, *[slice(a, n - b) for n, (a, b) in zip(shape, window.padding, strict=True)]]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    "window",
    [
        topi.Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))),
        topi.Window((3, 4), (2, 2), (1, 1), ((1, 0), (1, 1))),
        topi.Window((1, 2), (3, 3), (1, 1), ((0, 0), (0, 1))),
        topi.Window((3, 5), (1, 4), (2, 6), ((2, 1), (0, 3))),
        topi.Window((5,), (3,), (2,), ((0, 0),)),
    ],
)
def test_a_transposed_convolution_spreads_an_infinity_no_further_than_its_kernel(
    b, random, evaluate, window, groups
):
    x, weights = random(2, *[4] * len(window.size), 4), random(4, 3, *window.size)
    x.flat[5] = np.inf
    y = graph.transposed_convolution(b, b.input("x", x.shape), b.constant(weights), window, groups)
    [actual] = evaluate(b.finish({"y": y}), x)
    np.testing.assert_allclose(actual, scattered(x, weights, window, groups), atol=1e-5)


def test_a_kernel_of_whole_strides_is_one_convolution(b, random):
    window = topi.Window((4, 4), (2, 2), (1, 1), ((1, 1), (1, 1)))
    x, weights = b.input("x", (1, 5, 5, 3)), b.constant(random(3, 2, 4, 4))
    model = b.finish({"y": graph.transposed_convolution(b, x, weights, window)})
    assert [node.op for node in model.nodes].count(topi.convolution) == 1


def test_resampling_weighs_its_sources(b, random, evaluate):
    x = random(3, 2)
    sources, weights = np.array([[0, 1], [1, 2]]), np.array([[0.5, 0.25], [0.5, 0.75]])
    y = graph.resample(
        b, b.input("x", x.shape), 0, b.constant(sources), b.constant(weights, x.dtype)
    )
    [actual] = evaluate(b.finish({"y": y}), x)
    np.testing.assert_allclose(actual, [(x[0] + x[1]) / 2, (x[1] + 3 * x[2]) / 4], atol=1e-6)
