"""Constant folding, the evaluator and generated code agree on every operator's special values."""

import itertools
import math
import operator

import numpy as np
import pytest

from tensmith import compiler, ir, te, tir
from tensmith.ir import ops
from tensmith.ir.elementary import needs_library

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
OPERATORS = [
    op
    for op in vars(ops).values()
    if isinstance(op, ops.Op) and op not in (ops.SELECT, ops.CHECK, ops.CAST, ops.BITCAST)
]
UNARY = {"neg", "abs", "not", "sqrt", "floor", "ceil", "round"}
UNARY |= {op.name for op in ops.TRANSCENDENTALS - {ops.POW}}


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1, 2.5, 300.7, 2.0**31, 2.0**63, 2.0**64, info.max, np.inf]
        return np.array(
            [*sizes, *(-float(x) for x in sizes), np.nan, info.smallest_subnormal], dtype
        )
    info = np.iinfo(dtype)
    values = {0, 1, 2, 7, -1, -7, info.bits - 1, info.bits, info.min, info.max, info.max // 2 + 1}
    return np.array(sorted(x for x in values if x >= info.min), dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_result(op, a, b, bits):
    """What `ops` states, in Python's unbounded integers."""
    if op in (ops.DIV, ops.REM, ops.FLOORDIV, ops.MOD):
        if b == 0:
            return 0
        quotient = truncated(a, b) if op in (ops.DIV, ops.REM) else a // b
        return quotient if op in (ops.DIV, ops.FLOORDIV) else a - quotient * b
    if op in (ops.SHL, ops.SHR):
        count = b if 0 <= b < bits else bits
        return a << count if op is ops.SHL else a >> count
    function = {"min": min, "max": max, "not": operator.invert}.get(op.name)
    function = function or getattr(operator, f"__{op.name}__")
    return function(a) if op.name in UNARY else function(a, b)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def operands(op, a, b):
    return (a,) if op.name in UNARY else (a, b)


def run(inputs, outputs, arrays, *, lanes, target="native"):
    """Compiles with each result's last loop as scalars, or as vectors of `lanes`."""
    schedule = tir.Schedule(te.function(inputs, outputs))
    for stage in schedule.stages if lanes else ():
        stage.vectorize(stage.split(stage.loops[-1], lanes)[1])
    results = compiler.compile(schedule.apply(), target=target, threads=1)(*arrays)
    return results if len(outputs) > 1 else [results]


def assert_same(actual, expected, op):
    assert actual.dtype == expected.dtype, op
    if op in ops.TRANSCENDENTALS:
        rtol = 6e-7 if expected.dtype == np.float32 else 1e-15
        np.testing.assert_allclose(actual, expected, rtol, 2e-38, err_msg=op.name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=op.name)
    if expected.dtype.kind == "f" and op not in (ops.MIN, ops.MAX):
        zero = expected == 0
        assert (np.signbit(actual[zero]) == np.signbit(expected[zero])).all(), op


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators(dtype, cpu):
    values = special_values(dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    A, B = (te.placeholder(a.shape, dtype, name) for name in "AB")
    defined = [op for op in OPERATORS if A.dtype.kind in op.kinds]
    outputs = [
        te.compute(a.shape, lambda i, op=op: ir.apply(op, *operands(op, A[i], B[i])), op.name)
        for op in defined
    ]
    scalars, vectors = (run([A, B], outputs, [a, b], lanes=n, target=cpu) for n in (0, 8))
    for op, output, scalar, vector in zip(defined, outputs, scalars, vectors, strict=True):
        expected = te.evaluate(output, {A: a, B: b})
        if dtype in INTEGERS:
            pairs = zip(a.tolist(), b.tolist(), strict=True)
            exact = [integer_result(op, u, v, A.dtype.bits) for u, v in pairs]
            assert_same(expected, wrapped(exact, expected.dtype), op)
        folded = [
            ir.apply(op, *operands(op, ir.const(u, dtype), ir.const(v, dtype))).value
            for u, v in zip(a, b, strict=True)
        ]
        for actual in (np.array(folded, expected.dtype), scalar, vector):
            assert_same(actual, expected, op)


def on_device(device, formulas, *arrays):
    """Each formula of the arrays' elements, as rows of one result: kernels are slow to load."""
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    dtypes = [formula(*[x[0] for x in inputs]).dtype for formula in formulas]

    def bits(row, i):
        result = ir.const(0, "uint64")
        for at, formula in enumerate(formulas):
            y = formula(*[x[i] for x in inputs])
            y = ir.bitcast(y, f"uint{y.dtype.bits}") if y.dtype.is_float else y
            result = ir.select(ir.equal(row, at), y.astype("uint64"), result)
        return result

    function = te.function(inputs, [te.compute((len(formulas), *arrays[0].shape), bits)])
    assert not compiler.build(function, target=device).device.on_host
    rows = compiler.compile(function, target=device)(*arrays)
    return [y.astype(f"u{to.bytes}").view(to.numpy) for y, to in zip(rows, dtypes, strict=True)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_and_casts_on_a_device(dtype, device):
    """The other tests hold the definitions to independent ones."""
    values = special_values(dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    defined = [op for op in OPERATORS if ir.as_dtype(dtype).kind in op.kinds]
    if device != "opencl" and dtype in FLOATS:  # these would take the whole kernel to the CPU
        x = ir.Var("x", ir.as_dtype(dtype))
        defined = [op for op in defined if not needs_library(ir.apply(op, *operands(op, x, x)))]
    formulas = [lambda x, y, op=op: ir.apply(op, *operands(op, x, y)) for op in defined]
    formulas += [lambda x, _, to=to: x.astype(to) for to in DTYPES]
    with np.errstate(all="ignore"):
        expected = [op.numpy(*operands(op, a, b)) for op in defined]
        expected += [ops.convert(a, ir.as_dtype(to)) for to in DTYPES]
    names = defined + [ops.CAST] * len(DTYPES)
    for case in zip(on_device(device, formulas, a, b), expected, names, strict=True):
        assert_same(*case)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64", "float32"])
def test_operators_with_a_literal_operand(dtype):
    a = special_values(dtype)
    A = te.placeholder(a.shape, dtype)
    if dtype in FLOATS:
        risky, literals = (ops.MIN, ops.MAX, ops.ADD, ops.MUL), (0.0, 1.0, math.nan)
    else:
        risky, literals = (ops.DIV, ops.MOD, ops.SHL, ops.SHR), (0, a[0].item(), a[-1].item())
    cases = list(itertools.product(risky, literals, (1, -1)))
    outputs = [
        te.compute(a.shape, lambda i, case=case: ir.apply(case[0], *(A[i], case[1])[:: case[2]]))
        for case in cases
    ]
    for (op, literal, order), actual in zip(cases, run([A], outputs, [a], lanes=8), strict=True):
        with np.errstate(all="ignore"):
            assert_same(actual, op.numpy(*(a, np.full_like(a, literal))[::order]), op)


def saturated(value, info):
    return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source, cpu):
    a = special_values(source)
    A = te.placeholder(a.shape, source)
    outputs = [te.compute(a.shape, lambda i, to=to: A[i].astype(to)) for to in DTYPES]
    scalars, vectors = (run([A], outputs, [a], lanes=n, target=cpu) for n in (0, 8))
    for to, output, scalar, vector in zip(DTYPES, outputs, scalars, vectors, strict=True):
        if source in FLOATS and to in INTEGERS:
            expected = np.array([saturated(x, np.iinfo(to)) for x in a.tolist()], to)
        else:
            with np.errstate(over="ignore"):
                expected = a.astype(to)
        folded = np.array([ir.cast(ir.const(x, source), to).value for x in a], to)
        for actual in (folded, te.evaluate(output, {A: a}), scalar, vector):
            assert_same(actual, expected, ops.CAST)


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", *FLOATS])
def test_reductions_wrap_and_keep_nan_wherever_it_lies(dtype, lanes):
    a = np.random.default_rng(0).integers(0 if dtype == "bool" else -9, 2, (14, 7)).astype(dtype)
    if dtype in FLOATS:
        a[range(7), range(7)] = np.nan
        a[7], a[8, 6] = -np.inf, np.inf
    A, k = te.placeholder(a.shape, dtype), te.reduce_axis(7)
    defined = [op for op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX) if A.dtype.kind in op.kinds]
    outputs = [te.compute((14,), lambda i, op=op: te.reduce(op, A[i, k], k)) for op in defined]
    for op, output, actual in zip(
        defined, outputs, run([A], outputs, [a], lanes=lanes), strict=True
    ):
        with np.errstate(invalid="ignore"):
            expected = op.numpy.reduce(a, axis=1, dtype=dtype)
        np.testing.assert_array_equal(actual, expected, err_msg=op.name)
        np.testing.assert_array_equal(te.evaluate(output, {A: a}), expected, err_msg=op.name)
