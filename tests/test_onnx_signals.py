"""Fourier transforms against NumPy's in float64, and mel filters."""

import numpy as np
import pytest
from tests.conftest import node_model

from tensmith import compiler, runtime


def as_complex(x):
    return x.astype(np.float64) @ [1, 1j][: x.shape[-1]]


def assert_close(y, expected):
    assert y.shape[:-1] == expected.shape
    error = np.linalg.norm(as_complex(y) - expected)
    assert error <= 4 * np.finfo(y.dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 1, 2), "float32"),
        ((11, 840, 2), "float32"),
        ((1, 8192, 1), "float32"),
        ((2, 97, 5, 1), "float32"),
        ((9, 105, 2), "float64"),
        ((0, 6, 2), "float64"),
    ],
)
def test_a_fixed_length(cpu, shape, dtype):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    model = compiler.compile(node_model("DFT", [x], opset=17)[0], target=cpu)
    assert_close(model(x), np.fft.fft(as_complex(x), axis=1))


@pytest.mark.parametrize(
    ("inverse", "onesided", "parts", "exact"),
    [(0, 1, 1, np.fft.rfft), (1, 0, 2, np.fft.ifft), (1, 1, 2, np.fft.irfft)],
)
def test_one_model_serves_every_length_and_axis(inverse, onesided, parts, exact):
    x = np.random.default_rng(0).standard_normal((10, 13, parts), np.float32)
    source, _ = node_model("DFT", [x, 1, 0], symbolic=True, inverse=inverse, onesided=onesided)
    model = compiler.compile(source)
    for length in (*range(1, 18), 32, 64, 128, 1009, 8192):
        for axis in (0, -2):
            y = model(x, np.array(length), np.array(axis))
            assert_close(y, exact(as_complex(x), length, axis % 3))
    for length, axis in ((0, 0), (4, 2), (4, -1), (4, -4)):
        with pytest.raises(runtime.InputError, match="DFT"):
            model(x, np.array(length), np.array(axis))


@pytest.mark.parametrize(
    ("length", "constants"), [(20, (1, 2, 3)), (400, (1, 2, 3)), (11, ()), (11, (1, 3))]
)
def test_short_time_transform(length, constants):
    x = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
    window = np.hanning(length).astype(np.float32)
    source, feed = node_model("STFT", [x, 7, window, length], symbolic=True, constants=constants)
    model = compiler.compile(source)
    for samples in (length, 1000):
        [y] = model.run(feed | {"x0": x[:, :samples]})
        frames = np.lib.stride_tricks.sliding_window_view(x[:, :samples], length, 1)[:, ::7]
        assert_close(y, np.fft.rfft(frames * window.astype(np.float64)))
    with pytest.raises(runtime.InputError, match="shorter than a frame"):
        model.run(feed | {"x0": x[:, : length - 1]})


def test_a_steady_signal_has_a_phase_in_every_bin(cpu):
    random = np.random.default_rng(0)
    levels = random.standard_normal(20_000) * 10.0 ** random.integers(-8, 4, 20_000)
    x = np.float32([*levels, *2.0 ** np.arange(-20, 9)]).repeat(20).reshape(-1, 20)
    window = 0.5 - 0.5 * np.cos(np.arange(20, dtype=np.float32) * np.float32(np.pi / 10))
    source, _ = node_model("STFT", [x, 5, window, 20], constants=(1, 2, 3))
    y = compiler.compile(source, target=cpu)(x)
    assert_close(y[:, 0], np.fft.rfft(x * window.astype(np.float64)))
    assert y.any(axis=-1).all()


def test_the_outer_bins_of_a_real_signal_are_exactly_real():
    x = np.random.default_rng(0).standard_normal((9, 60, 1), np.float32)
    y = compiler.compile(node_model("DFT", [x], onesided=1)[0])(x)
    assert not y[:, [0, 30], 1].any()


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (12, 511)])
def test_mel_weights(run_node, reference_node, bands, length):
    inputs = bands, length, 16000, np.float32(20), np.float32(7600)
    expected = reference_node("MelWeightMatrix", *inputs)
    np.testing.assert_allclose(run_node("MelWeightMatrix", *inputs), expected, 1e-6, strict=True)
