"""Inputs and their shapes, and the meaning of operators where it is easy to get wrong."""

import numpy as np
import onnx
import pytest

from tensmith import ir
from tensmith.frontends.onnx import from_onnx

PAIR = "(float[n,3] a, float[n,?] b) => (float y) { y = Concat<axis = 1>(a, b) }"


def input_shapes(graph):
    return [[str(size) for size in x.shape] for x in graph.inputs]


def test_named_dimensions_are_shared_and_unnamed_ones_are_not(parse):
    graph = from_onnx(parse(PAIR))
    assert graph.inputs[0].shape[0] is graph.inputs[1].shape[0]
    assert graph.inputs[1].shape[1].name == "b.1"
    assert not graph.guards


def test_pinning_a_dimension_pins_it_in_every_input(parse):
    graph = from_onnx(parse(PAIR), {"b": (2, "width")})
    assert input_shapes(graph) == [["2", "3"], ["2", "width"]]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"c": (1,)}, "inputs are 'a', 'b'"), ({"a": (2, 4)}, "not fit"), ({"a": (2,)}, "not fit")],
)
def test_a_shape_that_does_not_fit_is_refused(parse, shapes, message):
    with pytest.raises(ir.CompileError, match=message):
        from_onnx(parse(PAIR), shapes)


def test_an_input_without_a_shape_needs_one(parse):
    model = parse("(float[] x) => (float y) { y = Relu(x) }")
    with pytest.raises(ir.CompileError, match="no shape"):
        from_onnx(model)
    assert from_onnx(model, {"x": (2,)}).results[0].shape == (2,)


def test_an_input_with_an_initializer_is_a_constant(parse):
    graph = from_onnx(parse("(float[1] x = {2}) => (float y) { y = Neg(x) }"))
    assert (graph.inputs, graph.results[0].data) == ((), [-2])


def test_the_standard_domain_has_a_long_name_too(parse):
    model = parse("(float[2] x) => (float y) { y = ai.onnx.Relu(x) }")
    assert len(from_onnx(model).nodes) == 1


def test_any_byte_but_zero_is_true(parse):
    model = parse("() => (bool y) { y = Identity(x) }")
    model.graph.initializer.add(
        name="x", dims=[3], data_type=onnx.TensorProto.BOOL, raw_data=b"\0\1\2"
    )
    assert from_onnx(model).results[0].data.tobytes() == b"\0\1\1"


def test_an_exporters_shape_arithmetic_leaves_no_nodes_and_no_guards(parse):
    graph = from_onnx(
        parse(
            """(float[b,s,8] x) => (float y) <int64[2] front = {0,1}, int64[2] heads = {2,4}> {
            shape = Shape(x)  kept = Gather(shape, front)  wanted = Concat<axis = 0>(kept, heads)
            y = Reshape(x, wanted) }"""
        )
    )
    assert [node.shape for node in graph.nodes] == [(*graph.inputs[0].shape[:2], 2, 4)]
    assert not graph.guards


@pytest.mark.parametrize(
    ("opset", "constants", "node", "expected"),
    [
        (9, "float[3] x = {-3,0,3}", "Clip<min = -1.0>(x)", [-1, 0, 3]),
        (21, "float x = {3}, float[1] top = {1}", 'Clip(x, "", top)', 1),
        (9, "float[4] x = {0,1,2,3}", "Slice<starts = [1], ends = [-1]>(x)", [1, 2]),
        (9, "float[1] x = {5}", "Pad<pads = [1,0], value = 2.0>(x)", [2, 5]),
        (11, "float[1,2] x = {1,2}", "ReduceSum<axes = [1], keepdims = 0>(x)", [3]),
        (11, "float[1,2,2] x = {0,0,0,0}", "Softmax(x)", np.full((1, 2, 2), 0.25)),
        (13, "float[1,2,2] x = {0,0,0,0}", "Softmax(x)", np.full((1, 2, 2), 0.5)),
        (29, "float[2] a = {1,2}, float[2,1] b = {3,4}", "Gemm<transA = 1>(a, b)", [11]),
        (
            18,
            "float[1,2,1] x = {0,2}, float[1] s = {3}, float[1] b = {1}",
            "GroupNormalization<num_groups = 1, epsilon = 0.0>(x, s, b)",
            [[[-2], [4]]],
        ),
    ],
)
def test_an_operator_means_what_its_opset_says(parse, opset, constants, node, expected):
    [y] = from_onnx(parse(f"() => (float y) <{constants}> {{ y = {node} }}", opset)).results
    np.testing.assert_allclose(y.data, np.array(expected, np.float32), strict=True)


def test_functions_pass_on_attributes_and_left_out_inputs(parse):
    header = '<domain: "acme", opset_import: ["" : 21, "acme" : 1]%s>'
    model = parse(
        f"""() => (a, b, c, d) <float[2] x = {{-4, 4}}, float top = {{1}}> {{
            a = acme.outer(x)  b = acme.outer<slope = 2.0>(x)  c = acme.inner(x, top)
            d = acme.inner:negated(x) }}
        {header % ""} inner <alpha: float = 0.5> (x, top) => (y) {{
            t = LeakyRelu<alpha: float = @alpha>(x)  y = Clip(t, "", top) }}
        {header % ', overload: "negated"'} inner (x) => (y) {{ y = Neg(x) }}
        {header % ""} outer <slope> (x) => (y) {{ y = acme.inner<alpha: float = @slope>(x) }}"""
    )
    results = [x.data.tolist() for x in from_onnx(model).results]
    assert results == [[-2, 4], [-8, 4], [-2, 1], [4, -4]]


@pytest.mark.parametrize("dtype", ["bool", "int8", "int4", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3)])
def test_external_data_of_any_type(parse, tmp_path, dtype, shape):
    data = np.resize(np.arange(-3, 4), shape).astype(dtype)
    model = parse("() => (w) {}")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (np.int8([1]), data), "vw"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    [w] = from_onnx(onnx.load(path, load_external_data=False), path=path).results
    np.testing.assert_array_equal(w.data, data, strict=True)
