"""Small models of kinds that other compilers have got wrong, both computed and folded."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tensmith import compiler, ir, runtime, te

LINES = Path(__file__).with_name("edge_cases.jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}
BOTH_WAYS = pytest.mark.parametrize("constant", [False, True], ids=["at_run_time", "constant"])


def array(description):
    dtype, words = np.dtype(description["dtype"]), description["values"].split()
    parse = {"f": float, "b": lambda word: word in ("1", "True", "true")}.get(dtype.kind, int)
    return np.array([*map(parse, words)], dtype).reshape(description["shape"])


def run(model, feed, constant, target="native"):
    if constant:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(feed[key], key) for key in feed)
    return compiler.compile(model, target=target, threads=1).run({} if constant else feed)


def model_of(body, feed, outputs="y"):
    model = onnx.parser.parse_model(f'<opset_import: ["" : 21]> g () => ({outputs}) {body}')
    for name, x in feed.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    return model


def check(name, constant, target):
    model = onnx.parser.parse_model(CASES[name]["model"])
    feed = {key: array(x) for key, x in CASES[name]["inputs"].items()}
    [actual], expected = run(model, feed, constant, target), array(CASES[name]["expected"])
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@BOTH_WAYS
@pytest.mark.parametrize("name", CASES)
def test_an_edge_case(name, constant):
    check(name, constant, "native")


@pytest.mark.parametrize("name", CASES)
def test_an_edge_case_on_a_device(name, device):
    check(name, False, device)


@BOTH_WAYS
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integer_division_never_traps(dtype, constant):
    least = np.iinfo(dtype).min
    feed = {"a": np.array([7, 0, least, least, -7], dtype), "b": np.array([0, 0, 0, -1, 2], dtype)}
    body = "{ q = Div(a, b)  m = Mod(a, b)  r = Mod<fmod = 1>(a, b) }"
    quotient, modulus, remainder = run(model_of(body, feed, "q, m, r"), feed, constant)
    assert quotient.tolist() == [0, 0, 0, least, -3]
    assert modulus.tolist() == [0, 0, 0, 0, 1]
    assert remainder.tolist() == [0, 0, 0, 0, -1]


@BOTH_WAYS
@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_an_index_that_is_out_of_range_names_its_node(op, index, constant):
    feed = {"x": np.ones((3, 1), np.float32), "i": np.array([[0], [index]])}
    model = model_of(f"{{ t = Relu(x)  [lookup] g = {op}(t, i)  y = Neg(g) }}", feed)
    with pytest.raises(ir.CompileError if constant else runtime.InputError) as caught:
        run(model, feed, constant)
    assert f"node 'lookup' ({op})" in str(caught.value)
    assert "out of range" in str(caught.value)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_a_device_reports_an_index_that_is_out_of_range_and_runs_again(op, device):
    feed = {"x": np.float32([[1], [2], [3]]), "i": np.array([[0], [-1]])}
    source = model_of(f"{{ t = Relu(x)  [lookup] g = {op}(t, i)  y = Neg(g) }}", feed)
    model = compiler.compile(source, target=device)
    for index in (3, -4, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(runtime.InputError, match=rf"out of range in node 'lookup' \({op}"):
            model.run(feed | {"i": np.array([[0], [index]])})
        assert model.run(feed)[0].ravel().tolist() == [-1, -3]


def test_a_device_takes_a_symbolic_size_that_is_never_positive(device):
    n = te.Symbol("n")
    A, X = te.placeholder((n,), name="A"), te.placeholder((3, 1 // n - 1), name="X")
    i, k = map(te.reduce_axis, X.shape)
    Y = te.compute((1,), lambda _: te.sum(X[i, k], [i, k]) + A[0])
    model = compiler.compile(te.function([A, X], [Y]), target=device)
    assert model(np.float32([5]), np.ones((3, 0), np.float32)).tolist() == [5]


# Each looks like something that could be simplified, and is not the same.
LOOKALIKES = {
    "zero_over_x": "<float z = {0}> { y = Div(z, x) }",
    "x_over_itself": "{ y = Div(x, x) }",
    "x_equals_itself": "{ y = Equal(x, x) }",
    "plus_zero_of_minus_zero": "<float z = {0}, float o = {1}> { t = Add(x, z)  y = Div(o, t) }",
    "not_less": "<float z = {0}> { t = Less(x, z)  y = Not(t) }",
    "exp_of_log": "{ t = Log(x)  y = Exp(t) }",
    "square_of_root": "{ t = Sqrt(x)  y = Mul(t, t) }",
    "through_float16": "{ t = Cast<to = 10>(x)  y = Cast<to = 1>(t) }",
    "through_int8": "{ t = Cast<to = 3>(k)  y = Cast<to = 7>(t) }",
    "through_float32": "{ t = Cast<to = 1>(k)  y = Cast<to = 7>(t) }",
    "times_after_division": "<int64 n = {7}> { t = Div(k, n)  y = Mul(t, n) }",
    "ones_that_broadcast_up": "<float[2,1,1] o = {1, 1}> { y = Mul(x, o) }",
    "transposes_that_do_not_cancel": """<int64[3] s = {2, 2, 2}> { r = Reshape(x, s)
        t = Transpose<perm = [1, 2, 0]>(r)  y = Transpose<perm = [1, 2, 0]>(t) }""",
    "function_of_padding": "<int64[4] p = {0,1,0,0}> { t = Pad(x, p)  y = Exp(t) }",
    "minimum_keeps_nan": "<int64[1] a = {1}> { y = ReduceMin(x, a) }",
    "clip_keeps_nan": "<float z = {0}, float o = {1}> { y = Clip(x, z, o) }",
    "sum_of_nothing": """<int64[1] a = {1}> { t = Slice(x, a, a, a)  y = ReduceSum(t, a) }""",
}


@BOTH_WAYS
@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_keeps_its_meaning(name, constant):
    x = np.array([[np.nan, np.inf, -0.0, 0], [-2.5, 0.1, 7e4, 3]], np.float32)
    feed = {"x": x, "k": np.array([300, -130, 2**24 + 1, 20])}
    model = model_of(LOOKALIKES[name], feed)
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(model).run(None, feed)
    [actual] = run(model, feed, constant)
    tolerance = 2e-6 if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, strict=True)
