"""What cannot be compiled gives one clear message, never a traceback."""

import contextlib
import random

import numpy as np
import onnx
import pytest

from tensmith import ir
from tensmith.frontends.onnx import FRONTEND, from_onnx

NETWORK = """(float[n,2,4,4] x) => (float y)
    <float[2,2,1,1] w = {1,2,3,4}, float[2] b = {1,2}, int64[2] s = {0,-1}, int64[1] i = {1}> {
    c = Conv<strides = [1,1], group = 1>(x, w, b)
    p = MaxPool<kernel_shape = [2,2], auto_pad = "SAME_UPPER">(c)
    t = Transpose<perm = [0,2,3,1]>(p)  r = Reshape(t, s)  g = Gather<axis = 1>(r, i)
    k = Constant<value = float[1] {2}>()  m = Mul(g, k)  y = Softmax<axis = -1>(m) }"""


def test_one_message_lists_all_that_is_missing(parse):
    model = parse(
        """(float[2] x, int64[n] shape, string[2] words) => (float y) {
        a = acme.Fold(x)  b = Relu(a)  c = acme.Fold(b)  d = acme.Warp(c)
        e = Reshape(x, shape)  f = Relu<sharp = 1>(d)  y = Gelu<approximate = "fast">(x) }"""
    )
    with pytest.raises(ir.UnsupportedError) as caught:
        from_onnx(model)
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "the element type string (at 'words')",
        "the operator acme.Fold (at 'a' and 1 more)",
        "the operator acme.Warp (at 'd')",
        "a size whose length is not fixed, or is over 16384 (at 'e')",
        "the attribute sharp of Relu (at 'f')",
        "Gelu with approximate='fast' (at 'y')",
    ]


@pytest.mark.parametrize(
    ("opset", "message"), [(1, "before opset 7"), (6, "before opset 7"), (1000, "opsets 7 to")]
)
def test_an_opset_that_is_too_old_or_too_new(parse, opset, message):
    with pytest.raises(ir.UnsupportedError, match=message):
        from_onnx(parse("(float[2] x) => (float y) { y = Add(x, x) }", opset))


def test_a_function_that_calls_itself(parse):
    model = parse(
        """(float[2] x) => (float y) { y = acme.f(x) }
        <domain: "acme", opset_import: ["acme" : 1]> f (x) => (y) { y = acme.f(x) }"""
    )
    with pytest.raises(ir.UnsupportedError, match="call themselves"):
        from_onnx(model)


def test_a_sparse_initializer_with_an_index_outside_it(parse):
    model = parse("() => (float y) { y = Relu(x) }")
    parts = map(onnx.numpy_helper.from_array, (np.ones(1, np.float32), np.array([4])), "xi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    with pytest.raises(ir.CompileError, match="'x' is damaged"):
        from_onnx(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Relu(nothing)", "'nothing' is used before"),
        ("Relu(y)", "'y' is used before"),
        ("Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("Relu(x, x)", "not valid ONNX"),
        ("Concat(x)", "not valid ONNX.*axis"),
        ('Concat<axis = 0>(x, "")', "not valid ONNX"),
        ("Softmax<axis = 1.5>(x)", "not valid ONNX"),
        ("Softmax<axis = 4>(x)", "no axis 4"),
        ("Softmax(two)", "cannot be int64"),
        ("Reshape(x, pair)", "shape cannot be float32"),
        ("Add(x, two)", "one element type"),
        ("Reshape(x, two)", "cannot be reshaped"),
        ("Transpose<perm = [0,0,1,2]>(x)", "not an order"),
        ("Gemm(x, x)", "two matrices"),
        ("PRelu(pair, x)", "must broadcast to"),
        ("Conv(x, x, pair)", "bias of float32.2. does not fit 1 channels"),
        ("Conv<strides = [0,1]>(x, x)", "must be positive"),
        ("Conv<group = 0>(x, x)", "0 groups"),
        ("InstanceNormalization(x, pair, pair)", "one element for each channel"),
        ("MaxPool<kernel_shape = [5,5]>(x)", "does not fit"),
        ('Pad(pair, two, "", two)', "two widths|twice"),
        ("Pad(pair, two, pair)", "must be one number"),
        ('Resize(x, "", pair, two)', "either a scale or a size"),
        ('Resize(pair, "", nought)', "must be positive"),
        ("ConstantOfShape(huge)", "too large"),
        ("Split<num_outputs = 2>(pair)", "1 outputs, not 2"),
    ],
)
def test_a_malformed_node_is_named(parse, node, message):
    model = parse(
        f"""(float[1,3,2,2] x) => (float y)
        <int64[2] two = {{0,0}}, float[2] pair = {{1,2}}, float[1] nought = {{0}},
         int64[2] huge = {{4000000000,4000000000}}> {{ y = {node} }}"""
    )
    with pytest.raises(ir.CompileError, match=rf"node 'y' \(\w+\): .*({message})") as caught:
        from_onnx(model)
    assert not isinstance(caught.value, ir.UnsupportedError)


@pytest.mark.parametrize("dims", [[3], [-1], [2**62, 2**62]])
def test_a_tensor_whose_shape_is_not_that_of_its_data(parse, dims):
    model = parse("() => (float y) <float[2] x = {1,2}> { y = Relu(x) }")
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ir.CompileError, match="'x' is damaged"):
        from_onnx(model)


def test_an_output_that_nothing_defines(parse):
    with pytest.raises(ir.CompileError, match="'y' is used before"):
        from_onnx(parse("(float[2] x) => (float y) { z = Relu(x) }"))


@pytest.mark.parametrize("name", [b"input", b"batch", b"Softmax", b"axis"])
def test_a_name_that_is_not_text(parse, name):
    model = parse("(float[batch] input) => (float y) { y = Softmax<axis = 0>(input) }")
    damaged = model.SerializeToString().replace(name, b"\xff" + name[1:])
    with pytest.raises(ir.CompileError, match="not valid UTF-8"):
        from_onnx(onnx.ModelProto.FromString(damaged))


class TestFiles:
    @pytest.fixture
    def path(self, tmp_path):
        return tmp_path / "model.onnx"

    @pytest.fixture
    def with_external_data(self, parse, path):
        model = parse("() => (float y) { y = Neg(w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(8, np.float32), "w"))
        onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
        return model

    def test_every_truncation_is_refused(self, parse, path):
        model = parse(NETWORK)
        model.opset_import.pop()
        whole = model.SerializeToString()
        for length in range(len(whole)):
            path.write_bytes(whole[:length])
            with pytest.raises(ir.CompileError, match="may be truncated"):
                FRONTEND.load(path, {})

    def test_mutated_bytes_import_or_are_refused(self, parse, path):
        rng, whole, imported = random.Random(0), parse(NETWORK).SerializeToString(), 0
        for _ in range(600):
            damaged = bytearray(whole)
            damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 7, 255, rng.randrange(256)])
            path.write_bytes(damaged)
            with contextlib.suppress(ir.CompileError):
                imported += bool(str(FRONTEND.load(path, {})))
        assert 0 < imported < 300

    def test_a_folder(self, path):
        path.mkdir()
        with pytest.raises(ir.CompileError, match="cannot read"):
            FRONTEND.load(path, {})

    def test_external_data_is_found_beside_the_file(self, with_external_data, path):
        np.testing.assert_array_equal(FRONTEND.load(path, {}).results[0].data, -np.ones(8))
        with pytest.raises(ir.CompileError, match="compile the model by its path"):
            from_onnx(with_external_data)

    def test_external_data_that_is_missing_or_short(self, with_external_data, path):
        path.with_name("w.bin").write_bytes(bytes(4))
        with pytest.raises(ir.CompileError, match="may be truncated"):
            FRONTEND.load(path, {})
        path.with_name("w.bin").unlink()
        with pytest.raises(ir.CompileError, match=r"'w\.bin', which cannot be read"):
            FRONTEND.load(path, {})

    @pytest.mark.parametrize("location", ["../w.bin", "{}/w.bin", "link.bin", "up/w.bin"])
    def test_external_data_must_lie_in_the_folder(self, with_external_data, tmp_path, location):
        (inner := tmp_path / "inner").mkdir()
        (inner / "link.bin").symlink_to(tmp_path / "w.bin")
        (inner / "up").symlink_to(tmp_path)
        with_external_data.graph.initializer[0].external_data[0].value = location.format(tmp_path)
        (inner / "model.onnx").write_bytes(with_external_data.SerializeToString())
        with pytest.raises(ir.CompileError, match="must lie inside the model's folder"):
            FRONTEND.load(inner / "model.onnx", {})

    def test_a_download_cache_links_both_files(self, with_external_data, tmp_path):
        (snapshot := tmp_path / "snapshot").mkdir()
        for name in ("model.onnx", "w.bin"):
            (snapshot / name).symlink_to(tmp_path / name)
        assert FRONTEND.load(snapshot / "model.onnx", {}).results[0].data.tolist() == [-1] * 8
