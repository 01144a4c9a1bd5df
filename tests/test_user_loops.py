"""Loops and schedules that users write: they are right, or they fail within their buffers."""

import ctypes
import mmap

import numpy as np
import pytest

from tensmith import compiler, ir, runtime, te, tir
from tensmith.ir import INT32, INT64

n = te.Symbol("n")


def fenced(values, dtype=np.int32, *, at_start=False):
    """An array against a page that cannot be touched, so that a stray access is a crash."""
    array, page = np.asarray(values, dtype), mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for fence in (0, 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    placed = np.ndarray(array.shape, dtype, memory, page if at_start else 2 * page - array.nbytes)
    placed[...] = array
    return placed


def out_of_range():
    return pytest.raises(runtime.ModelError, match="out of range")


def build(b, *params):
    return compiler.compile(b.function("f", *params), threads=2)


def vectorised(inputs, result, lanes=8):
    schedule = tir.Schedule(te.function(inputs, [result]))
    stage = schedule[result]
    stage.vectorize(stage.split(stage.loops[-1], lanes)[1])
    return compiler.compile(schedule.apply(), threads=1)


@pytest.fixture(params=["default", "vectorised"])
def compiled(request):
    if request.param == "vectorised":
        return vectorised
    return lambda inputs, result: compiler.compile(te.function(inputs, [result]))


def test_insertion_sort():
    A, B, b = tir.Buffer("A", (3, n), INT32), tir.Buffer("B", (3, n), INT32), tir.Builder()
    with b.loop("row", 3, "parallel") as row, b.loop("i", n) as i:
        at = b.variable("at", i)
        with b.repeat_while(ir.select(at > 0, B[row, at - 1] > A[row, i], False)):
            b.store(B[row, at], B[row, at - 1])
            b.store(at, at - 1)
        b.store(B[row, at], A[row, i])
    model = build(b, A, B)
    for length in (0, 1, 50):
        a = np.random.default_rng(0).integers(-99, 99, (3, length), dtype=np.int32)
        np.testing.assert_array_equal(model(a), np.sort(a))


def test_histogram():
    A, H, b = tir.Buffer("A", (n,), INT32), tir.Buffer("H", (4,), INT32), tir.Builder()
    with b.loop("i", 4, "vector") as i:
        b.store(H[i], 0)
    with b.loop("i", n) as i:
        b.store(count := H[A[i].astype("index")], count + 1)
    model = build(b, A, H)
    assert model(fenced([3, 0, 3, 1])).tolist() == [1, 1, 0, 2]
    for stray in (4, -1, 2**31 - 1):
        with out_of_range():
            model(fenced([0, stray]))
    assert model(fenced([2])).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("kind", ["serial", "unrolled", "vector"])
def test_a_condition_is_tested_once(kind):
    A, B, b = tir.Buffer("A", (6,), INT32), tir.Buffer("B", (2, 6), INT32), tir.Builder()
    with b.loop("i", 6, kind) as i:
        b.store(B[0, i], A[i])
        with b.when(B[0, i] > 0):
            b.store(B[0, i], -B[0, i])
            b.store(B[1, i], 1)
        with b.otherwise():
            b.store(B[1, i], 2)
    result = build(b, A, B)(fenced([1, -2, 3, 0, 5, -6]))
    assert result.tolist() == [[-1, -2, -3, 0, -5, -6], [1, 2, 1, 2, 1, 2]]


@pytest.mark.parametrize("kind", ["serial", "unrolled", "vector"])
def test_an_extent_is_read_once(kind):
    A, B, b = tir.Buffer("A", (), INT32), tir.Buffer("B", (), INT32), tir.Builder()
    b.store(B[()], A[()])
    with b.loop("i", ir.minimum(B[()].astype("index"), 8), kind) as i:
        b.store(B[()], B[()] + ir.select(i < 2, ir.const(1, INT32), 10))
        b.store(B[()], B[()] + 100)
    assert build(b, A, B)(np.array(3, np.int32)) == 3 + 12 + 300


def test_lanes_accumulate_into_an_index_or_from_either_side():
    A, B, b = tir.Buffer("A", (7,), INT64), tir.Buffer("B", (2,), INT64), tir.Builder()
    count, total = b.variable("count", 0), b.variable("total", ir.const(5, INT64))
    with b.loop("i", 7, "vector") as i, b.when(A[i] > 2):
        b.store(count, count + 1)
        b.store(total, A[i] + total)
    b.store(B[0], count.astype(INT64))
    b.store(B[1], total)
    assert build(b, A, B)(np.arange(7)).tolist() == [4, 5 + 3 + 4 + 5 + 6]


def test_idle_lanes_leave_a_scattered_store_alone():
    A, B, b = tir.Buffer("A", (8,), INT32), tir.Buffer("B", (4,), INT32), tir.Builder()
    evens = b.allocate("evens", (4,), INT32)
    with b.loop("i", 4) as i:
        b.store(evens[i], -1)
    with b.loop("i", 8, "vector") as i, b.when(ir.equal(i % 2, 0)):
        b.store(evens[i // 2], A[i])
    with b.loop("i", 4) as i:
        b.store(B[i], evens[i])
    assert build(b, A, B)(fenced(range(8))).tolist() == [0, 2, 4, 6]


def test_registers_can_be_read_in_any_order():
    A, B, b = tir.Buffer("A", (6,), INT32), tir.Buffer("B", (6,), INT32), tir.Builder()
    tile = b.allocate("tile", (6,), INT32, "register")
    with b.loop("i", 6, "vector") as i:
        b.store(tile[i], A[i])
    with b.loop("i", 6, "vector") as i:
        b.store(B[i], tile[5 - i])
    assert build(b, A, B)(fenced(range(6))).tolist() == [5, 4, 3, 2, 1, 0]


def test_a_vector_of_symbolic_length_is_masked():
    A, B, b = tir.Buffer("A", (n,), INT32), tir.Buffer("B", (8,), INT32), tir.Builder()
    with b.loop("i", 8) as i:
        b.store(B[i], -1)
    with b.loop("i", ir.minimum(n, 8), "vector") as i:
        b.store(B[i], A[i])
    assert build(b, A, B)(fenced([1, 2, 3])).tolist() == [1, 2, 3, -1, -1, -1, -1, -1]


def test_spare_lanes_divide_by_nothing():
    A = te.placeholder((1,), "int32")
    B = te.compute((6,), lambda i: A[0].astype("index") // (6 - i))
    assert vectorised([A], B)(fenced([60])).tolist() == [10, 12, 15, 20, 30, 60]


def test_spare_lanes_enable_no_read():
    A = te.placeholder((n,), "int32")
    B = te.compute((n, n), lambda i, j: te.select(j > i, A[i + 1], 0))
    assert vectorised([A], B)(fenced([7, 8, 9])).tolist() == [[0, 8, 8], [0, 0, 9], [0, 0, 0]]


def test_a_copy_is_not_made_for_a_reader_with_no_work():
    A, k = te.placeholder((3, n), "int32"), te.reduce_axis(n)
    B = te.compute((3,), lambda i: te.sum(A[i, k] - A[i, 0], k))
    schedule = tir.Schedule(te.function([A], [B]))
    schedule.cache_read(schedule[B], A[B.axes[0], 0])
    model = compiler.compile(schedule.apply())
    assert model(fenced(np.zeros((3, 0)))).tolist() == [0, 0, 0]
    assert model(fenced([[1, 2], [3, 5], [9, 0]])).tolist() == [1, 2, -9]


def test_fused_loops_of_a_region_that_lies_in_the_padding():
    A = te.placeholder((6, 6), "int32")
    B = te.compute((6, 6), lambda i, j: A[i, j] + 1)
    C = te.compute((16, 16), lambda i, j: te.select((i < 6) & (j < 6), B[i, j], 0), "C")
    schedule = tir.Schedule(te.function([A], [C]))
    (io, ii), (jo, ji) = (schedule[C].split(axis, 4) for axis in C.axes)
    schedule[C].reorder(io, jo, ii, ji)
    schedule.compute_at(schedule[B], schedule[C], jo)
    schedule[B].fuse(*schedule[B].loops)
    a = fenced(np.arange(36).reshape(6, 6))
    np.testing.assert_array_equal(compiler.compile(schedule.apply())(a), np.pad(a + 1, (0, 10)))


def test_a_stage_that_is_indexed_by_a_total_can_be_placed():
    A, k = te.placeholder((3, 4), "int32"), te.reduce_axis(4)
    T = te.compute((9,), lambda i: i * i, "T")
    B = te.compute((3,), lambda i: T[te.sum(A[i, k], k).astype("index")], "B")
    schedule = tir.Schedule(te.function([A], [B]))
    schedule.compute_at(schedule[T], schedule[B], B.axes[0])
    assert compiler.compile(schedule.apply())(fenced(np.tri(3, 4))).tolist() == [1, 4, 9]


@pytest.mark.parametrize(
    "position",
    [
        lambda i: i + 1,
        lambda i: i - 1,
        lambda i: i * 2,
        lambda i: n,
        lambda i: -1,
        lambda i: i + 2**40,
    ],
)
def test_a_stray_read_fails(compiled, position):
    A = te.placeholder((n,), "int32")
    model = compiled([A], te.compute((n,), lambda i: A[position(i)]))
    for at_start in (False, True):
        with out_of_range():
            model(fenced(range(11), at_start=at_start))


def test_wrapping_around_an_empty_array_fails(compiled):
    A = te.placeholder((n,), "int32")
    model = compiled([A], te.compute((5,), lambda i: A[i % n]))
    assert model(fenced([7, 8])).tolist() == [7, 8, 7, 8, 7]
    with out_of_range():
        model(fenced([]))


def test_an_index_that_overflows_fails(compiled):
    A, P = te.placeholder((9,), "int32", "A"), te.placeholder((2,), "int64", "P")
    B = te.compute((2,), lambda i: A[te.minimum(te.maximum(P[i].astype("index"), 0) * 3, 8)])
    model = compiled([A, P], B)
    assert model(fenced(range(9)), np.array([2, 5])).tolist() == [6, 8]
    with out_of_range():
        model(fenced(range(9)), np.array([2, 2**62]))


@pytest.mark.parametrize("kind", ["serial", "parallel", "unrolled", "vector"])
def test_a_stray_store_fails(kind):
    A, B, b = tir.Buffer("A", (n,), INT32), tir.Buffer("B", (n,), INT32), tir.Builder()
    with b.loop("i", 4, kind) as i:
        b.store(B[i * 2**30], 1)
    with out_of_range():
        build(b, A, B)(fenced(range(4)))


def test_a_store_that_never_runs_is_no_fault():
    A, B, b = tir.Buffer("A", (0,), INT32), tir.Buffer("B", (0,), INT32), tir.Builder()
    with b.loop("i", 0) as i:
        b.store(B[i], A[i])
    assert build(b, A, B)(fenced([])).shape == (0,)


def test_a_search_that_runs_off_the_end_stops():
    A, B, b = tir.Buffer("A", (n,), INT32), tir.Buffer("B", (), INT64), tir.Builder()
    at = b.variable("at", 0)
    with b.repeat_while(ir.equal(A[at], 0)):
        b.store(at, at + 1)
    b.store(B[()], at.astype(INT64))
    model = build(b, A, B)
    assert model(fenced([0, 0, 1])) == 2
    with out_of_range():
        model(fenced([0, 0, 0]))


def test_a_loop_that_outruns_its_declared_extent_fails():
    A, B, i = tir.Buffer("A", (n,), INT32), tir.Buffer("B", (4,), INT32), ir.Var("i", extent=4)
    model = compiler.compile(tir.Function("f", (A, B), tir.For(i, n, tir.Store(B[i], A[0]))))
    assert model(fenced([7] * 4)).tolist() == [7] * 4
    with out_of_range():
        model(fenced([7] * 1000))


def test_a_temporary_of_negative_size_fails():
    A, k = te.placeholder((n,), "int32"), te.reduce_axis(n - 2)
    steps = te.compute((n - 2,), lambda i: A[i + 2] - A[i])
    model = compiler.compile(te.function([A], [te.compute((), lambda: te.sum(steps[k], k))]))
    assert model(fenced([1, 2, 4, 8])) == 9
    with pytest.raises(runtime.ModelError, match="n - 2 must not be negative"):
        model(fenced([1]))
