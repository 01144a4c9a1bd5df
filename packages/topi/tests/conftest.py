import numpy as np
import pytest

from tensmith import te


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run():
    """Applies an operator to arrays, through the evaluator."""

    def apply(operator, *arrays, **attributes):
        arrays = [np.asarray(array) for array in arrays]
        inputs = {te.placeholder(array.shape, array.dtype): array for array in arrays}
        output = operator(*inputs, **attributes)
        result = te.evaluate(output, inputs)
        assert (result.shape, result.dtype) == (output.shape, output.dtype.numpy)
        return result

    return apply


@pytest.fixture
def convolve():
    """Convolution as its definition reads: one output pixel and one tap at a time."""

    def reference(x, weights, window, groups=1):
        x = np.pad(x, [(0, 0), *window.padding, (0, 0)])
        axes = zip(x.shape[1:-1], window.size, window.strides, window.dilations, strict=True)
        counts = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
        y = np.zeros((len(x), *counts, len(weights)), x.dtype)
        for pixel in np.ndindex(*counts):
            for tap in np.ndindex(window.size):
                at = np.multiply(pixel, window.strides) + np.multiply(tap, window.dilations)
                samples, filters = np.split(x[:, *at], groups, 1), np.split(weights, groups)
                pairs = zip(samples, filters, strict=True)
                y[:, *pixel] += np.hstack([a @ b[:, :, *tap].T for a, b in pairs])
        return y

    return reference
