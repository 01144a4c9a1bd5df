"""Arguments that are known only at run time, beside constants and sizes that are awkward."""

import numpy as np
import onnx
import pytest

from tensmith import compiler, runtime


def compiled(text, opset=21):
    model = onnx.parser.parse_model(f'<opset_import: ["" : {opset}]> {text}')
    return compiler.compile(model, threads=1)


@pytest.mark.parametrize(
    ("start", "end", "step"), [(1, 2**63 - 1, 1), (2**63 - 1, -(2**63), -1), (0, 9, 2**63 - 1)]
)
def test_a_slice_takes_extreme_ends_along_an_axis_that_data_chooses(start, end, step):
    model = compiled(f"""g (float[3,n] x, int64[1] axis) => (y)
        <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{{step}}}>
        {{ y = Slice(x, a, b, axis, c) }}""")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(model(x, np.array([0])), x[start:end:step], strict=True)
    np.testing.assert_array_equal(model(x, np.array([-1])), x[:, start:end:step], strict=True)


def test_a_signal_may_turn_out_real_or_complex():
    model = compiled("g (float[1,4,parts] x) => (y) { y = DFT(x) }")
    x = np.random.default_rng(0).normal(size=(1, 4, 3)).astype(np.float32)
    for parts, signal in (1, x[..., 0]), (2, x[..., 0] + 1j * x[..., 1]):
        y = model(x[..., :parts].copy())
        np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], np.fft.fft(signal), atol=1e-5)
    with pytest.raises(runtime.InputError, match="must have the size 1 or 2"):
        model(x)


def test_a_causal_convolution_takes_any_count_of_channels():
    model = compiled(
        "g (float[1,c,n] x, float[c,1,2] w) => (y, state) { y, state = CausalConvWithState(x, w) }",
        opset=27,
    )
    y, state = model(np.float32([[[1, 2, 3], [4, 5, 6]]]), np.float32([[[10, 1]], [[-1, 1]]]))
    assert y.tolist() == [[[1, 12, 23], [4, 1, 1]]]
    assert state.tolist() == [[[3], [6]]]


def test_a_default_attribute_is_a_float32():
    model = compiled("g (double[1] x) => (y) { y = LeakyRelu(x) }")
    assert model(np.array([-1.0])).tolist() == [-float(np.float32(0.01))]
