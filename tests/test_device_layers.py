"""Layers and small networks on each GPU target, against ONNX Runtime, and under Oclgrind.

Sizes are awkward, so that every tile has a tail, and small, since Oclgrind is an interpreter.
"""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tensmith import compiler, runtime

# An input whose name starts with w becomes a weight. A size that is a letter is symbolic.
LAYERS = {
    "dense": """(float[37, 45] x, float[45, 70] w, float[70] wb) => (y) {
        p = Gemm(x, w, wb)  y = Relu(p) }""",
    "dense_of_symbolic_size": "(float[n, m] x, float[m, 19] z) => (y) { y = MatMul(x, z) }",
    "deep_product": "(float[3, 1100] x, float[1100, 9] w) => (y) { y = MatMul(x, w) }",
    "convolution": """(float[2, 5, 9, 7] x, float[11, 5, 3, 3] w) => (y) {
        y = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w) }""",
    "depthwise_convolution": """(float[1, 6, n, 9] x, float[6, 1, 3, 3] w) => (y) {
        y = Conv<pads = [1, 1, 1, 1], group = 6>(x, w) }""",
    "softmax": "(float[5, 301] x) => (y) { y = Softmax(x) }",
    "softmax_of_symbolic_size": "(float[m, n] x) => (y) { y = Softmax(x) }",
    "layer_norm": """(float[n, 77] x, float[77] w, float[77] wb) => (y) {
        y = LayerNormalization(x, w, wb) }""",
    "attention": """(float[2, n, 12] q, float[2, 12, m] k, float[2, m, 10] v) => (y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
    "long_sum": "(float[20011] x) => (y) { y = ReduceSumSquare(x) }",
    "column_maxima": """(float[1031, 7] x) => (y) <int64[1] a = {0}> { y = ReduceMax(x, a) }""",
    "transpose": "(float[45, 70] x) => (y) { y = Transpose(x) }",
    "large_transpose": "(float[2, 190, 181] x) => (y) { y = Transpose<perm = [0, 2, 1]>(x) }",
    "symbolic_transpose": "(float[2, n, m] x) => (y) { y = Transpose<perm = [0, 2, 1]>(x) }",
    "fixed_keys": """(float[n, m, 12] q, float[n, 12, 21] k, float[n, 21, 10] v) => (y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
    "scan": "(float[3, 701] x) => (y) <int64 a = {1}> { y = CumSum(x, a) }",
    "sort": "(float[3, 301] x) => (y) <int64[1] k = {200}> { y, i = TopK(x, k) }",
}
NETWORKS = {
    "cnn": """(float[n, 3, 20, 20] x, float[16, 3, 5, 5] w1, float[16] wb, float[16, 16, 3, 3] w2,
               float[16, 1, 3, 3] w3, float[24, 32, 1, 1] w4, float[10, 24] w5) => (y) {
        c1 = Conv<pads = [2, 2, 2, 2], strides = [2, 2]>(x, w1, wb)  r1 = Relu(c1)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(r1)
        c2 = Conv<pads = [1, 1, 1, 1]>(p, w2)  s = Add(c2, p)  r2 = Relu(s)
        c3 = Conv<pads = [1, 1, 1, 1], group = 16>(r2, w3)  j = Concat<axis = 1>(c3, r2)
        c4 = Conv(j, w4)  h = HardSwish(c4)  g = GlobalAveragePool(h)  f = Flatten(g)
        y = Gemm<transB = 1>(f, w5) }""",
    "transformer": """(int64[2, m] ids, float[50, 32] we, float[32] wg, float[32] wb,
                       float[32, 32] wq, float[32, 32] wk, float[32, 32] wv, float[32, 32] wo,
                       float[32, 72] w1, float[72, 32] w2) => (y)
        <int64[4] heads = {0, 0, 2, 16}, int64[3] joined = {0, 0, 32}, int64 root = {4}> {
        e = Gather(we, ids)  x = LayerNormalization(e, wg, wb)
        q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
        s0 = MatMul(q, k)  d = CastLike(root, x)  s = Div(s0, d)  p = Softmax(s)  a0 = MatMul(p, v)
        a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, joined)  o = MatMul(a, wo)
        r = Add(o, x)  z = LayerNormalization(r, wg, wb)  u = MatMul(z, w1)  g = Gelu(u)
        f = MatMul(g, w2)  t = Add(f, z)  y = LayerNormalization(t, wg, wb) }""",
}
SIZES = [{"n": 3, "m": 41}, {"n": 70, "m": 5}, {"n": 1, "m": 1}]
TOLERANCES = {"float32": 1e-5, "float16": 4e-3}
"""Of the largest result. float16 keeps 11 bits, and a network rounds to it several times."""


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> model {text}')


def random_input(info, sizes, dtype):
    shape = [x.dim_value or sizes[x.dim_param] for x in info.type.tensor_type.shape.dim]
    rng = np.random.default_rng(list(info.name.encode()))
    if info.type.tensor_type.elem_type == onnx.TensorProto.INT64:
        return rng.integers(-50, 50, shape)
    scale = (np.prod(shape) / max(shape)) ** -0.5 if info.name.startswith("w") else 1
    return (rng.standard_normal(shape) * scale).astype(dtype)


def prepared(text, dtype="float32", sizes=SIZES):
    """The model, and feeds with the results that ONNX Runtime gives for them in float32."""
    session = onnxruntime.InferenceSession(parse(text).SerializeToString())
    model = parse(text.replace("float[", "float16[") if dtype == "float16" else text)
    runs = []
    for known in sizes if re.search(r"\b[nm][],]", text) else sizes[:1]:
        feed = {x.name: random_input(x, known, dtype) for x in model.graph.input}
        wide = {name: x.astype("float32") if x.dtype == dtype else x for name, x in feed.items()}
        weights = {name: feed.pop(name) for name in wide if name.startswith("w")}
        runs.append((feed, session.run(None, wide)[0]))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model, runs


def assert_close(actual, expected, dtype):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, 0, TOLERANCES[dtype] * abs(expected).max())


def assert_right_on(target, text, dtype):
    source, runs = prepared(text, dtype)
    artifact = compiler.build(source, target=target)
    assert not artifact.device.on_host
    model = runtime.Model(artifact)
    for feed, expected in runs:
        assert_close(model.run(feed)[0], expected, dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name, dtype, device):
    assert_right_on(device, LAYERS[name], dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shapes", ["static", "symbolic"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network(name, shapes, dtype, device):
    pinned = NETWORKS[name].replace("[n,", "[2,").replace(" m]", " 24]")
    assert_right_on(device, pinned if shapes == "static" else NETWORKS[name], dtype)


# The schedules that CUDA gives to tensor cores, as plain loops.
LIKE_HOPPER = {"name": "opencl", "dot_types": ["float16"], "features": ["wgmma"], "cores": 132}
RUN = """
import numpy
from tensmith import runtime
numpy.save("y.npy", runtime.load("model.tsm").run(dict(numpy.load("feed.npz")))[0])
"""


def simulate(oclgrind, artifact, feed, folder):
    """The result under Oclgrind, and its complaints."""
    artifact.save(folder / "model.tsm")
    np.savez(folder / "feed.npz", **feed)
    options = ["--data-races", "--check-api", "--max-errors", "3", "--log", "log.txt"]
    options += ["--build-options", "-cl-opt-disable"]  # it misreads some of its optimiser's output
    subprocess.run([oclgrind, *options, sys.executable, "-c", RUN], cwd=folder, check=True)
    return np.load(folder / "y.npy"), (folder / "log.txt").read_text()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in LAYERS]
    + [(name, "float16") for name in ("dense", "deep_product", "convolution", "attention")],
)
def test_oclgrind_finds_no_race_and_no_bad_access(name, dtype, oclgrind, tmp_path):
    model, [(feed, expected)] = prepared(LAYERS[name], dtype, SIZES[:1])
    artifact = compiler.build(model, target=LIKE_HOPPER if dtype == "float16" else "opencl")
    actual, log = simulate(oclgrind, artifact, feed, tmp_path)
    assert not log
    assert_close(actual, expected, dtype)


def test_oclgrind_finds_a_missing_barrier(oclgrind, tmp_path):
    model, [(feed, _)] = prepared(LAYERS["softmax"])
    artifact = compiler.build(model, target="opencl")
    grids = [
        grid._replace(text=re.sub(rb"barrier\(.*;", b"", grid.text, count=1))
        for grid in artifact.device.grids
    ]
    device = dataclasses.replace(artifact.device, grids=tuple(grids))
    _, log = simulate(oclgrind, dataclasses.replace(artifact, device=device), feed, tmp_path)
    assert "data race at local memory" in log
