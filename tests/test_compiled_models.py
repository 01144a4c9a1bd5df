"""What the compiler promises about a whole model, whatever its operators."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import onnx
import pytest

from tensmith import compiler, graph, ir, runtime, topi

EXAMPLES = Path(__file__).parent.parent / "examples"


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


@pytest.fixture
def dense():
    return parse(
        "(float[n, 3] x) => (float[n, 2] y) { p = MatMul(x, w) y = Relu(p) }",
        w=np.float32([[1, 2], [3, 4], [5, -6]]),
    )


X, Y = [[1, 1, 2], [2, 1, 0]], [[14, 0], [5, 8]]


def test_the_example_reads_its_digit():
    done = subprocess.run([sys.executable, EXAMPLES / "read_digit.py"], capture_output=True)
    assert b"This is a 7" in done.stdout, done.stderr


def test_a_saved_model_gives_the_same_bits(tmp_path):
    model = compiler.compile(EXAMPLES / "digits.onnx", threads=1)
    model.save(tmp_path / "digits.tsm")
    loaded, image = (
        runtime.load(tmp_path / "digits.tsm", threads=3),
        np.load(EXAMPLES / "seven.npy"),
    )
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    np.testing.assert_array_equal(loaded(image), model(image))


@pytest.mark.parametrize("name", ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"])
def test_every_target_builds_here_and_runs_only_where_it_can(dense, tmp_path, name):
    compiler.build(dense, target=name).save(path := tmp_path / "m.tsm")
    target, present = compiler.resolve_target(name), llvm.get_host_cpu_features()
    if target.triple.startswith(platform.machine().replace("arm64", "aarch64")) and all(
        present.get(feature, feature == "neon") for feature in target.features
    ):
        assert runtime.load(path)(X).tolist() == Y
    else:
        with pytest.raises(runtime.ModelError, match="compile it again on this machine"):
            runtime.load(path)
        with pytest.raises(runtime.ModelError, match=r"compiler\.build"):
            compiler.compile(dense, target=name)


def test_cached_code_serves_other_weights_and_not_other_targets(dense, tmp_path, monkeypatch):
    def entries():
        return {path: path.stat().st_ino for path in tmp_path.iterdir()}

    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path))
    assert compiler.compile(dense)(X).tolist() == Y
    before = entries()
    weights = np.float32([[2, 4], [6, 8], [10, -12]])
    dense.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    assert (compiler.compile(dense)(X) / 2).tolist() == Y
    assert entries() == before
    compiler.build(dense, target={"cores": 977})
    assert len(entries()) == 2 * len(before)


def test_equal_layers_share_code_and_tied_weights_are_stored_once():
    u, v = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32) / 8
    text = """(float[5, 64] x) => (float[5, 64] y) {
        a = MatMul(x, u) b = MatMul(a, v) c = MatMul(b, u) y = MatMul(c, v)
    }"""
    model, x = compiler.compile(parse(text, u=u, v=v)), np.eye(5, 64, dtype=np.float32)
    np.testing.assert_allclose(model(x), x.astype(float) @ u @ v @ u @ v, atol=1e-5)
    assert len(model.artifact.objects) <= len(model.artifact.kernels) / 2 + 1
    assert model.artifact.weights.size < 3 * u.nbytes


def test_one_kernel_serves_calls_with_different_symbols():
    text = """(float[n, m] a, float[m, n] b) => (float[n, 1] y, float[m, 1] z) {
        y = ReduceMax(a, last) z = ReduceMax(b, last)
    }"""
    model = compiler.compile(parse(text, last=np.int64([1])))
    a = np.random.default_rng(0).random((3, 19), np.float32)
    y, z = model(a, a.T)
    np.testing.assert_array_equal(y[:, 0], a.max(axis=1))
    np.testing.assert_array_equal(z[:, 0], a.max(axis=0))
    with pytest.raises(runtime.InputError, match="m is already 19"):
        model(a, a)


def test_each_output_is_an_array_of_its_own():
    text = """(float[2] x) => (float[2] x, float[2] w, float[2] y, float[2] z) {
        y = Neg(x) z = Identity(y)
    }"""
    model, x = compiler.compile(parse(text, w=np.float32([5, 6]))), np.float32([1, 2])
    for _ in range(2):
        outputs = model(x)
        for output, expected in zip(outputs, [[1, 2], [5, 6], [-1, -2], [-1, -2]], strict=True):
            assert output.tolist() == expected
            output[:] = 0


def test_inputs_of_a_graph_may_share_a_name():
    b = graph.Builder()
    difference = b.apply(topi.subtract, b.input("x", (1,)), b.input("x", (1,)))
    [y] = compiler.compile(b.finish({"y": difference})).run({"x": [5], "x_1": [3]})
    assert y.tolist() == [2]


def test_sizes_that_overflow_are_refused():
    text = """(float[n, k] a, float[k, m] b) => (float[1, 1] y) {
        p = MatMul(a, b) s = Softmax<axis = 0>(p) t = Transpose(s) q = MatMul(s, t) y = ReduceSum(q)
    }"""
    model = compiler.compile(parse(text))
    assert model(np.ones((2, 0), np.float32), np.ones((0, 2), np.float32)).tolist() == [[2]]
    with pytest.raises(runtime.InputError, match="too large"):
        model(np.ones((2**31, 0), np.float32), np.ones((0, 2**31), np.float32))


@pytest.mark.parametrize("name", ['a "b"\n; %c\\00 {d}', "層/é:0 🙂", "define", "0"])
def test_names_may_hold_any_characters(tmp_path, name):
    def tensor(label, kind):
        return onnx.helper.make_tensor_value_info(label, kind, [name + "n"])

    model = parse("() => () {}", **{name + "w": np.float32([5, 6, 7])})
    model.graph.input.append(tensor(name, onnx.TensorProto.INT64))
    model.graph.output.append(tensor(name + "y", onnx.TensorProto.FLOAT))
    model.graph.node.append(onnx.helper.make_node("Gather", [name + "w", name], [name + "y"], name))
    compiler.build(model).save(tmp_path / "m.tsm")
    loaded = runtime.load(tmp_path / "m.tsm")
    assert loaded.run({name: [2, 0]})[0].tolist() == [7, 5]
    assert loaded.outputs[0].name == name + "y"
    with pytest.raises(runtime.InputError) as failure:
        loaded([3])
    assert f"out of range in node {name!r}" in str(failure.value)
    assert compiler.inspect(model, "assembly")


def test_each_stage_shows_its_own_form(dense):
    marks = ["matmul", "matmul", "kernel matmul", "reduce_add", "kernel_", "tensmith_run"]
    marks += ["define ", ".text"]
    for stage, mark in zip(compiler.STAGES, marks, strict=True):
        assert mark in compiler.inspect(dense, stage, target="x86-64-v3"), stage


def test_shapes_pin_or_rename_dimensions(dense):
    for given, shape in [(np.array([2, 3]), (2, 3)), (["2", 3], (2, 3)), (("b", 3), ("b", 3))]:
        model = compiler.compile(dense, shapes={"x": given})
        assert model.inputs[0].shape == shape
        assert model(X).tolist() == Y


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": [(1, 3)]}, "must be a dict"),
        ({"shapes": {"x": 3}}, "must be a tuple"),
        ({"shapes": {"x": {1, 3}}}, "must be a tuple"),
        ({"shapes": {"x": (-1, 3)}}, "holds -1"),
        ({"shapes": {"x": (None, 3)}}, "holds None"),
        ({"shapes": {"z": (1, 3)}}, "'z'"),
        ({"target": "abacus"}, "no target 'abacus'"),
        ({"precision": "int4"}, "'int4' is not supported"),
        ({"tuning": "records.json"}, "not supported"),
        ({"example_inputs": (X,)}, "pin shapes"),
    ],
)
def test_a_wrong_option_is_named(dense, options, message):
    with pytest.raises(ir.CompileError, match=message):
        compiler.compile(dense, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.onnx", "does not exist"),
        ("x" * 300, "does not exist"),
        (EXAMPLES, "not a kind of model"),
        (42, "not a kind of model"),
    ],
    ids=["absent", "long", "folder", "number"],
)
def test_a_wrong_source_is_named(source, message):
    with pytest.raises(ir.CompileError, match=message):
        compiler.compile(source)


def test_an_input_with_a_value_is_a_constant_unless_its_shape_is_given(tmp_path):
    source = onnx.parser.parse_model(
        """<opset_import: ["" : 21]> g (float[2] x, float[2] w) => (float[2] y)
        <float[2] w = {1, 2}> { y = Add(x, w) }"""
    )
    compiler.compile(source).save(tmp_path / "m.tsm")
    model, feed = runtime.load(tmp_path / "m.tsm"), {"x": [1, 1], "w": [5, 6]}
    assert model([1, 1]).tolist() == [2, 3]
    with pytest.raises(runtime.InputError, match=r"'w' .* became a constant.*`shapes`"):
        model.run(feed)
    assert compiler.compile(source, shapes={"w": (2,)}).run(feed)[0].tolist() == [6, 7]


def test_a_model_on_the_hub_brings_its_external_data(tmp_path, monkeypatch):
    source = onnx.parser.parse_model(
        """<opset_import: ["" : 21]> g (float[2] x) => (float[2] y) {
            k = Constant<value = float[1] {0}>()  t = Add(x, w)  y = Mul(t, k) }"""
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    source.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(3), "k"))
    for side in ("hub", "cache"):
        (tmp_path / side / "onnx").mkdir(parents=True)
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(source, tmp_path / "hub/onnx/m.onnx", save_as_external_data=True, **options)

    def download(_, file):
        return shutil.copy(tmp_path / "hub" / file, tmp_path / "cache" / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert compiler.compile("hf://owner/repo/onnx/m.onnx")([1, 1]).tolist() == [6, 9]
    (tmp_path / "hub/onnx/w").unlink()
    with pytest.raises(ir.CompileError, match="cannot download hf://owner/repo/onnx/w;"):
        compiler.compile("hf://owner/repo/onnx/m.onnx")
