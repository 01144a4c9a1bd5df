"""Resize and Upsample, against the onnx package's evaluator and plain indexing."""

import numpy as np
import pytest
from tests.conftest import node_model

from tensmith import compiler, graph, ir, runtime
from tensmith.frontends.onnx import from_onnx

IMAGE = np.random.default_rng(0).standard_normal((1, 2, 7, 9), np.float32)
FORMS = ["static", "symbolic", "data"]


def build(op, *inputs, form="data", **options):
    constants = () if form == "data" else range(1, len(inputs))
    return node_model(op, inputs, constants=constants, symbolic=form == "symbolic", **options)


def run(op, *inputs, **options):
    model, feed = build(op, *inputs, **options)
    return compiler.compile(model, threads=1).run(feed)[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("mapping", "attributes"),
    [
        ("half_pixel", {}),
        ("asymmetric", {"nearest_mode": "ceil"}),
        ("align_corners", {"mode": "linear"}),
        ("half_pixel_symmetric", {"mode": "linear", "antialias": 1}),
        ("pytorch_half_pixel", {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}),
        ("half_pixel", {"mode": "cubic", "antialias": 1}),
    ],
)
def test_one_axis_shrinks_and_one_grows(reference_node, form, mapping, attributes):
    inputs = IMAGE, None, np.float32([0.45, 1.7])
    attributes = {"axes": [2, 3], "coordinate_transformation_mode": mapping, **attributes}
    actual = run("Resize", *inputs, form=form, **attributes)
    np.testing.assert_allclose(actual, reference_node("Resize", *inputs, **attributes), atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_the_aspect_ratio_is_kept(reference_node, form, policy):
    inputs = IMAGE, None, None, np.array([5, 12])
    attributes = {"axes": [-1, -2], "mode": "linear", "keep_aspect_ratio_policy": policy}
    actual = run("Resize", *inputs, form=form, **attributes)
    np.testing.assert_allclose(actual, reference_node("Resize", *inputs, **attributes), atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_a_crop_is_filled_where_it_leaves_the_image(reference_node, form):
    inputs = IMAGE[0], np.float32([0, -0.2, 0.3, 1, 0.9, 1.3]), None, np.array([2, 7, 4])
    attributes = {
        "mode": "linear",
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 9.0,
    }
    actual = run("Resize", *inputs, form=form, **attributes)
    np.testing.assert_allclose(actual, reference_node("Resize", *inputs, **attributes), atol=1e-5)


def test_scales_from_data_may_change_any_axis(reference_node):
    model, feed = node_model("Resize", [IMAGE, None, np.ones(4, np.float32)], mode="linear")
    compiled = compiler.compile(model, threads=1)
    for scales in np.float32([[1, 1, 2, 0.5], [2, 1.5, 1, 1], [1, 1.25, 1, 1], [1, 1, 0.1, 1]]):
        expected = reference_node("Resize", IMAGE, None, scales, mode="linear")
        np.testing.assert_allclose(compiled.run(feed | {"x2": scales})[0], expected, atol=1e-5)
    for wrong in (0, -1, np.nan):
        with pytest.raises(runtime.InputError, match="must be positive"):
            compiled.run(feed | {"x2": np.float32([1, 1, 1, wrong])})


def imported(x, scale, **attributes):
    inputs = [x, None, np.float32([1, scale])]
    model = from_onnx(build("Resize", *inputs, form="symbolic", **attributes)[0])
    return model, model.inputs[0].shape[1], model.outputs[0][1].shape[1]


def test_nearest_by_a_whole_scale_is_a_view():
    model, old, new = imported(np.zeros((2, 5), np.float32), 300)
    assert new == 300 * old
    assert max(map(graph.kind_of, model.nodes)) <= graph.Kind.VIEW


def test_a_reciprocal_scale_divides_the_size():
    _, old, new = imported(np.zeros((2, 600), np.float32), 1 / 300, mode="linear")
    assert new == old // 300


def test_coordinates_are_rounded_in_float32():
    ramp = np.arange(500, dtype=np.float32) % 2
    actual = run("Resize", ramp, None, np.float32([300]), form="symbolic", mode="linear")
    where = (np.arange(150_000, dtype=np.float32) + 0.5) / np.float32(300) - 0.5
    np.testing.assert_allclose(actual, np.interp(where, np.arange(500), ramp), atol=1e-7)


def test_integers_are_rounded_and_saturate(reference_node):
    inputs = np.uint8([0, 0, 255, 255, 3, 90]), None, np.float32([2.5])
    actual = run("Resize", *inputs, mode="cubic")
    assert actual.dtype == np.uint8
    np.testing.assert_array_equal(actual, reference_node("Resize", *inputs, mode="cubic"))


def test_the_early_opsets():
    x = np.arange(5, dtype=np.float32)
    linear = run("Upsample", x[:3], opset=7, scales=[2.0], mode="linear")
    assert linear.tolist() == [0, 0.5, 1, 1.5, 2, 2]
    assert run("Upsample", x[:3], np.float32([1.5]), opset=9).tolist() == [0, 0, 1, 2]
    assert run("Resize", x, np.float32([0.7]), opset=10).tolist() == [0, 2, 3]
    tf = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert run("Resize", x, x[:0], np.float32([0.7]), opset=11, **tf).tolist() == [0, 2, 3]


def test_nothing_can_be_made_of_an_empty_axis():
    empty = np.zeros(0, np.float32)
    assert run("Resize", empty, None, None, np.array([0]), mode="cubic").shape == (0,)
    with pytest.raises(runtime.InputError, match="empty axis"):
        run("Resize", empty, None, None, np.array([2]))
    with pytest.raises(ir.TypeCheckError, match="empty axis"):
        run("Resize", empty, None, None, np.array([2]), form="static")
