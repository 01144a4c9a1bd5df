"""Tensor expressions and hand-written loops as the source of a model."""

import numpy as np
import pytest

from tensmith import compiler, ir, runtime, te, tir

n = te.Symbol("n")


def test_a_matrix_product_with_a_symbolic_size():
    A, B = te.placeholder((n, 48), name="A"), te.placeholder((48, 70), name="B")
    k = te.reduce_axis(48, name="k")
    C = te.compute((n, 70), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    matmul = compiler.compile(te.function([A, B], [C]))
    random = np.random.default_rng(0)
    for rows in (0, 1, 37):
        a, b = (random.standard_normal(shape, np.float32) for shape in [(rows, 48), (48, 70)])
        np.testing.assert_allclose(matmul(a, b), a.astype(float) @ b, atol=1e-4)
    assert [row.flops for row in matmul.profile({"A": a, "B": b})] == [2 * 37 * 48 * 70]


def test_tensors_and_sizes_may_share_a_name():
    A, B = te.placeholder((n,)), te.placeholder((te.Symbol("n"),))
    outer = te.compute(A.shape + B.shape, lambda i, j: A[i] - B[j], "input")
    model = compiler.compile(te.function([A, B], [outer, outer]))
    assert [(x.name, x.shape) for x in model.inputs] == [("input", ("n",)), ("input_1", ("n_1",))]
    first, second = model.run({"input": [1, 2], "input_1": [10]})
    assert first.tolist() == second.tolist() == [[-9], [-8]]


def test_sizes_that_follow_from_others_are_checked():
    A, B = te.placeholder((n,)), te.placeholder((n + 1,))
    model = compiler.compile(te.function([A, B], [te.compute((n - 1,), lambda i: A[i] + B[i + 2])]))
    assert model([1, 2], [10, 20, 30]).tolist() == [31]
    with pytest.raises(runtime.InputError, match=r"n \+ 1 does not match"):
        model([1, 2], [10, 20])
    with pytest.raises(runtime.InputError, match="must not be negative"):
        model([], [10])


def test_a_read_outside_a_tensor_is_an_error():
    A = te.placeholder((n,))
    model = compiler.compile(te.function([A], [te.compute((9,), lambda i: A[2 * i])], "evens"))
    assert model(list(range(17))).tolist() == list(range(0, 17, 2))
    with pytest.raises(runtime.InputError, match="out of range in function 'evens'"):
        model(list(range(16)))


@pytest.fixture
def dirty_memory(monkeypatch):
    """Makes what is uninitialised visibly so."""
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, 77, dtype))


def test_outputs_start_as_zeros(dirty_memory):
    values, counts = tir.Buffer("values", (n,), ir.INT64), tir.Buffer("counts", (4,), ir.INT64)
    b = tir.Builder()
    with b.loop("i", n) as i:
        count = counts[values[i].astype("index")]
        b.store(count, count + 1)
    histogram = compiler.compile(b.function("histogram", values, counts))
    assert histogram([1, 3, 1]).tolist() == [0, 2, 0, 1]
    with pytest.raises(runtime.InputError, match="out of range"):
        histogram([1, 2**40])


def test_an_output_that_is_read_before_its_block_starts_as_zeros(dirty_memory):
    A, B = (tir.Buffer(name, (3,), ir.INT64) for name in "AB")
    i, j = ir.Var("i", extent=3), ir.Var("j", extent=3)
    body = tir.seq([tir.Block(A, (i,), B[i] + 1), tir.Block(B, (j,), A[j] * 2)])
    first, second = compiler.compile(tir.Function("f", (A, B), body))()
    assert (first.tolist(), second.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_a_schedule_of_ones_own_is_kept():
    A = te.placeholder((n,))
    schedule = tir.Schedule(te.function([A], [te.compute((n,), lambda i: A[i] * 2, "B")]))
    outer, inner = schedule["B"].split(schedule["B"].loops[0], 2)
    schedule["B"].vectorize(inner)
    schedule["B"].parallel(outer)
    function = schedule.apply()
    assert compiler.compile(function)([1, 2, 3]).tolist() == [2, 4, 6]
    assert "<2 x float>" in compiler.inspect(function, "llvm")


def test_any_byte_but_zero_is_true():
    A = te.placeholder((n,), "bool")
    outputs = [te.compute((n,), lambda i: ~A[i]), te.compute((n,), lambda i: A[i].astype("int32"))]
    negated, numbers = compiler.compile(te.function([A], outputs))(
        np.uint8([0, 1, 2, 255] * 9).view(bool)
    )
    assert negated.view(np.uint8).tolist() == [1, 0, 0, 0] * 9
    assert numbers.tolist() == [0, 1, 1, 1] * 9


def identity(A, repeats=1):
    return te.function([A] * repeats, [A])


def deeply_nested():
    A = te.placeholder((4,))
    total = te.compute((4,), lambda i: sum((A[i] * float(k) for k in range(2, 1500)), A[i]))
    return te.function([A], [total])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: identity(te.placeholder((3,)), repeats=2), "parameter is repeated"),
        (lambda: identity(te.placeholder((3,), constant=True)), "given at run time"),
        (lambda: identity(te.placeholder((2 * n,))), "n is not a dimension of any input"),
        (deeply_nested, "nested too deeply"),
    ],
)
def test_what_cannot_be_a_model_is_refused(make, message):
    with pytest.raises(ir.CompileError, match=message):
        compiler.compile(make())


@pytest.mark.parametrize(
    "element",
    [
        lambda A, B, i, j: A[i, j] - B[i, j],
        lambda A, B, i, j: B[i, j] - A[i, j],
        lambda A, B, i, j: A[j, i] - B[i, j],
        lambda A, B, i, j: A[i, j] - B[j, i],
        lambda A, B, i, j: A[i, i] - B[j, j],
        lambda A, B, i, j: A[i, j] - A[j, i],
        lambda A, B, i, j: B[i, j] - B[j, i],
        lambda A, B, i, j: A[i, j] * 0.0,
        lambda A, B, i, j: A[i, j] * -0.0,
        lambda A, B, i, j: A[i, j] * 1.0000001,
        lambda A, B, i, j: A[i, j] * 1.0000002,
    ],
)
def test_kernels_that_nearly_match_do_not_share_cached_code(element):
    A, B = te.placeholder((3, 3)), te.placeholder((3, 3))
    C = te.compute((3, 3), lambda i, j: element(A, B, i, j))
    a, b = np.random.default_rng(0).random((2, 3, 3), np.float32)
    result = compiler.compile(te.function([A, B], [C]))(a, b)
    assert result.tobytes() == element(a, b, *np.indices((3, 3))).tobytes()
