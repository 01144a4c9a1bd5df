import numpy as np
import onnx
import pytest
from onnx import helper

from tensmith import ir, onnx_backend, runtime

A, B = np.float32([1, 2, 3]), np.float32([4, 6, 9])


def parse(nodes):
    header = '<ir_version: 10, opset_import: ["" : 21, "other" : 1]>'
    return onnx.parser.parse_model(f"{header} g (float[n] a, float[n] b) => (s, d) {{{nodes}}}")


@pytest.fixture
def model():
    return parse("s = Add(a, b) d = Sub(a, b)")


def test_inputs_and_outputs_go_by_position_or_by_name(model):
    prepared = onnx_backend.prepare(model, "CPU:0", threads=1)
    for outputs in (prepared.run([A, B]), prepared.run({"b": B, "a": A})):
        np.testing.assert_array_equal(outputs, [A + B, A - B])
        np.testing.assert_array_equal([outputs.s, outputs["d"]], outputs)
    np.testing.assert_array_equal(onnx_backend.run_model(model, (A, B))[1], A - B)


def test_compatibility(model):
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(model, "CUDA")
    assert not onnx_backend.is_compatible(parse("s, d = other.Unknown(a, b)"))
    with pytest.raises(ir.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(model, "CUDA")


def test_a_node():
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert onnx_backend.run_node(clip, [A, np.float32(2)]).y.tolist() == [1, 2, 2]
    old = helper.make_node("Clip", ["x"], ["y"], min=2.0)
    assert onnx_backend.run_node(old, A, opset_version=9).y.tolist() == [2, 2, 3]
    join = helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=0)
    assert onnx_backend.run_node(join, [[A, B[:1]]]).y.tolist() == [1, 2, 3, 4]
    with pytest.raises(runtime.InputError, match="got 1 inputs"):
        onnx_backend.run_node(clip, [A])
