"""Generated code and the evaluator convert the narrow types bit for bit as ml_dtypes does."""

import ml_dtypes
import numpy as np
import pytest

from tensmith import compiler, ir, te, tir

DTYPES = ["bool", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
FLOATS += ["float8_e5m2fnuz", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
NARROW = [*FLOATS, "int4", "uint4", "int2", "uint2"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    dtype = ir.as_dtype(name)
    return np.arange(2**dtype.bits, dtype=f"u{dtype.bytes}").view(dtype.numpy)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float64)), is_nan, str(actual.dtype))
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(
        actual[~is_nan].view(bits), expected[~is_nan].view(bits), str(actual.dtype)
    )


def casts(a, names, target, vectors=True):
    """For each type, what generated code and the evaluator make of `a`."""
    A = te.placeholder(a.shape, a.dtype)
    outputs = [te.compute(a.shape, lambda i, to=to: A[i].astype(to)) for to in names]
    function = te.function([A], outputs)
    function = function if vectors else tir.Schedule(function).apply()
    compiled = compiler.compile(function, target=target, threads=1)(a)
    return zip(names, compiled, [te.evaluate(y, {A: a}) for y in outputs], strict=True)


@pytest.mark.parametrize("source", NARROW)
def test_every_value_converts_to_every_type(source):
    a = every_value(source)
    exact = a.astype(np.float64 if source in FLOATS else np.int64)
    for to, *results in casts(a, [x for x in (*DTYPES, *NARROW) if x != source], "native"):
        expected = exact.astype(to)
        if source in FLOATS and to in DTYPES and "int" in to:
            lo, hi = np.iinfo(to).min, np.iinfo(to).max
            expected = np.where(exact >= hi, hi, np.nan_to_num(exact).clip(lo, hi).astype(to))
        for actual in results:
            assert_same_bits(actual, expected)


def special_values(dtype):
    if dtype in ("float32", "float64"):
        sizes = np.array([0, 1e-320, 1e-45, 0.75, 7.5, 8.5, 300.7, 3.4e38, 1e300, np.inf, np.nan])
        return np.concatenate([sizes, -sizes]).astype(dtype)
    return np.array([0, 1, 9, -1, -9, 2**31, 2**63 - 1, -(2**63)]).astype(dtype)


def test_every_value_widens_on_any_cpu(cpu):
    for a in map(every_value, NARROW):
        for to, actual, _ in casts(a, ["float32", "float64"], cpu):
            assert_same_bits(actual, a.astype(to))


def beside_every_tie(dtype):
    """All values of the narrow floats, the ties between them, and the neighbours of both."""
    points = []
    for name in FLOATS:
        values = every_value(name).astype(np.float64)
        values = np.unique(abs(values[np.isfinite(values)]))
        values = np.append(values, [2 * values[-1] - values[-2], 2 * values[-1]])
        points += [values, (values[1:] + values[:-1]) / 2]
    x = np.unique(np.concatenate(points))
    if np.dtype(dtype).kind == "f":
        x = x.astype(dtype)
        near = [x, np.nextafter(x, 0, dtype=dtype), np.nextafter(x, np.inf, dtype=dtype)]
    else:
        x = np.unique(x[x < np.iinfo(dtype).max].astype(dtype))
        near = [x, x - 1, x + 1]
    return np.concatenate([*near, *(-side for side in near), special_values(dtype)])


@pytest.mark.parametrize("source", ["float32", "float64", "int16", "int32", "int64", "uint64"])
def test_ties_subnormals_and_overflow_round_once(source, cpu):
    a = beside_every_tie(source)
    for to, *results in casts(a, NARROW, cpu):
        for actual in results:
            assert_same_bits(actual, a.astype(to))


@pytest.mark.parametrize("source", ["bool", "int64", "float32", "float64"])
def test_scalars_and_literals_convert_alike(source, cpu):
    a = special_values(source)
    for to, compiled, _ in casts(a, NARROW, cpu, vectors=False):
        assert_same_bits(compiled, a.astype(to))
        folded = [ir.cast(ir.const(x, source), to).value for x in a]
        assert_same_bits(np.array(folded, to), a.astype(to))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "int4"])
def test_a_device_widens_every_value_and_rounds_once(name, device):
    arrays = every_value(name), beside_every_tie("float32"), beside_every_tie("int64")
    inputs = [te.placeholder(a.shape, a.dtype) for a in arrays]
    names = "float32", name, name
    outputs = [
        te.compute(X.shape, lambda i, X=X, to=to: X[i].astype(to))
        for X, to in zip(inputs, names, strict=True)
    ]
    results = compiler.compile(te.function(inputs, outputs), target=device)(*arrays)
    for actual, a, to in zip(results, arrays, names, strict=True):
        assert_same_bits(actual, a.astype(to))


@pytest.mark.parametrize("name", NARROW)
def test_arithmetic_is_done_in_the_wide_type(name):
    a = every_value(name)
    b = np.random.default_rng(0).permutation(a)
    n = te.Symbol("n")
    A, B = te.placeholder((n,), name), te.placeholder((n,), name)
    Y = te.compute((n,), lambda i: te.select(A[i] < B[i], A[i] * B[i], 1) - A[i])
    x, y = (v[1:].astype(A.dtype.wide.numpy) for v in (a, b))
    chosen = np.where(x < y, x * y, 1).astype(name).astype(x.dtype)
    expected = (chosen - x).astype(name)
    assert_same_bits(compiler.compile(te.function([A, B], [Y]))(a[1:], b[1:]), expected)
    assert_same_bits(te.evaluate(Y, {A: a[1:], B: b[1:]}), expected)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2", "int4"])
def test_totals_are_kept_in_the_wide_type(name):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 8, shape).astype(name) for shape in ((5, 600), (600, 19)))
    A, B, k = te.placeholder(a.shape, name), te.placeholder(b.shape, name), te.reduce_axis(600)
    outputs = [
        te.compute((5, 19), lambda i, j: te.sum(A[i, k] * B[k, j], k)),
        te.compute((5,), lambda i: te.sum(A[i, k], k, init=4)),
        te.compute((19,), lambda j: te.max(B[k, j], k)),
        te.scan(ir.ops.ADD, A, 1),
    ]
    x, y = a.astype(np.int64), b.astype(np.int64)
    exact = [x @ y, x.sum(1) + 4, y.max(0), x.cumsum(1)]
    compiled = compiler.compile(te.function([A, B], outputs))(a, b)
    for output, actual, expected in zip(outputs, compiled, exact, strict=True):
        assert_same_bits(actual, expected.astype(name))
        assert_same_bits(te.evaluate(output, {A: a, B: b}), expected.astype(name))


def test_a_bitcast_shows_the_encoding():
    a = np.array([1, -2, 448], ml_dtypes.float8_e4m3fn)
    A = te.placeholder(a.shape, a.dtype)
    Y = te.compute(a.shape, lambda i: ir.bitcast(A[i], "uint8"))
    assert compiler.compile(te.function([A], [Y]))(a).tolist() == [0x38, 0xC0, 0x7E]


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v3", "vcvtps2ph"), ("aarch64", "fcvtn"), ("x86-64", "padd")],
)
def test_float16_needs_no_helper(target, instruction):
    A = te.placeholder((te.Symbol("n"),), "float16")
    Y = te.compute(A.shape, lambda i: (A[i].astype("float64") * 0.1).astype("float16"))
    text = compiler.inspect(te.function([A], [Y]), "assembly", target=target)
    assert instruction in text
    assert not any(helper in text for helper in ("hf2", "hfsf2", "__gnu"))
