"""Per-thread loop IR, written by hand, runs as OpenCL C with the meaning that it has on a CPU."""

import contextlib
import dataclasses
import re

import ml_dtypes
import numpy as np
import pytest

from tensmith import ir, tir
from tensmith.ir import ops, pairs
from tensmith.targets.opencl.kernel import Kernel, emit_source
from tensmith.targets.opencl.machine import OPENCL


def source(b, *params, threads=1, target=OPENCL):
    return emit_source(
        Kernel(tir.lower(b.function("k_0", *params), versions=False), threads), target
    )


@pytest.fixture
def run(opencl):
    """Runs a source on arrays, which lie behind one another in one memory, and on integers."""
    import pyopencl as cl

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))

    def run(text, arrays, *numbers, blocks=1, threads=1):
        starts = np.cumsum([16, *(-(-x.nbytes // 16) * 16 for x in arrays)])
        memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, int(starts[-1]))
        for x, start in zip(arrays, starts, strict=False):
            cl.enqueue_copy(queue, memory, x, dst_offset=int(start))
        args = [arg for start in starts[:-1] for arg in (memory, start)]
        [kernel] = cl.Program(queue.context, text).build("-w -cl-std=CL1.2").all_kernels()
        kernel(queue, (blocks * threads,), (threads,), *args, *map(np.int64, numbers))
        for x, start in zip(arrays, starts, strict=False):
            cl.enqueue_copy(queue, x, memory, src_offset=int(start))

    return run


def test_threads_exchange_values_through_local_memory(run):
    A, b = tir.Buffer("A", (3, 8), ir.FLOAT32), tir.Builder()
    block, thread = b.evaluate("block_index"), b.evaluate("thread_index")
    pool = b.allocate("pool", (48,), ir.UINT8, "shared")
    row = b.bind("row", (8,), ir.FLOAT32, pool.address(16))
    b.store(row[thread], A[block, thread])
    for hint in ("commit_copies", "await_copies", "barrier"):
        b.call(hint)
    b.store(A[block, thread], row[7 - thread] + row[thread] * 100)
    a = np.arange(24, dtype=np.float32).reshape(3, 8)
    expected = a[:, ::-1] + a * 100
    run(source(b, A, threads=8), [a], blocks=3, threads=8)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("loop", ["none", "fixed", "from data", "while"])
def test_threads_part_ways_after_a_barrier_that_is_under_a_condition(loop, run):
    A, rows, b = (
        tir.Buffer("A", (4, 32), ir.INT32),
        tir.Buffer("rows", (3,), ir.INDEX),
        tir.Builder(),
    )
    thread = b.evaluate("thread_index")
    with b.loop("i", 3) as i:
        with b.when((row := b.let("row", rows[i])) < 4):
            turns, step = b.variable("turns", 0), b.let("step", A[row, 31] + 1)
            with {
                "none": contextlib.nullcontext(),
                "fixed": b.loop("j", 2),
                "from data": b.loop("j", (A[row, 30] + 2).astype("index")),
                "while": b.repeat_while(turns < (A[row, 30] + 2).astype("index")),
            }[loop]:
                b.call("barrier")
                b.store(turns, turns + 1)
                with b.when(thread < 5):
                    b.store(A[row, thread], A[row, thread] + step)
        with b.otherwise():
            b.store(A[3, thread], 1)
    a, turns = np.zeros(A.shape, np.int32), 1 if loop == "none" else 2
    run(source(b, A, rows, threads=32), [a, np.array([2, 2**40, 0])], threads=32)
    assert a.sum(axis=1).tolist() == [5 * turns, 0, 5 * turns, 32]


def test_a_read_is_repeated_after_a_store_and_in_a_loop(run):
    A, b = tir.Buffer("A", (4,), ir.INT32), tir.Builder()
    before = b.let("before", A[0] + 1)
    with b.loop("i", 3):
        b.store(A[0], A[0] + 1)
    with b.when(A[0] + 1 > 0):
        b.store(A[0], A[0] * 2)
    b.store(A[1], A[0] + 1)
    with b.repeat_while(A[2] < A[1]):
        b.store(A[2], A[2] + 4)
    with b.loop("i", 3, "unrolled") as i:
        b.store(A[3], A[3] * 10 + b.let("digit", before + i.astype("int32")))
    a = np.array([5, 0, 0, 0], np.int32)
    run(source(b, A), [a])
    assert a.tolist() == [16, 17, 20, 678]


def test_a_select_reads_only_the_side_that_it_takes(run):
    A, at = tir.Buffer("A", (3,), ir.INT64), tir.Buffer("at", (6,), ir.INT64)
    b = tir.Builder()
    with b.loop("i", 6) as i:
        place = at[i].astype("index")
        b.store(at[i], ir.select((place >= 0) & (place < 3), A[place] + A[2 - place], -1))
    places = np.array([1, 2**44, -(2**44), 2**63 - 1, -(2**63), 0])
    run(source(b, A, at), [np.array([1, 20, 300]), places])
    assert places.tolist() == [40, -1, -1, -1, -1, 301]


def test_indices_round_down_and_grow_beyond_32_bits(run):
    formulas = [
        lambda i, n: (i - 7) // 3,
        lambda i, n: (i - 7) % 3,
        lambda i, n: (i - 7) // 4,
        lambda i, n: (i - 7) % 4,
        lambda i, n: (i - 7) // n,
        lambda i, n: (i - 7) % n,
        lambda i, n: (i * 2**29 + 5) // 7,
        lambda i, n: (i * 2**16 + 1) * (i % 5 * 2**14 + 1),
        lambda i, n: (i * 3 + 1) // (i % 3 + 1) - (2**31 - 9),
        lambda i, n: (i - 7) % 2**33,
        lambda i, n: i * n * 2**33,
    ]
    A, n, b = tir.Buffer("A", (len(formulas), 15), ir.INDEX), ir.Symbol("n"), tir.Builder()
    with b.loop("i", 15) as i:
        for at, formula in enumerate(formulas):
            b.store(A[at, i], formula(i, n))
    a = np.zeros(A.shape, np.int64)
    run(source(b, A, n), [a], 5)
    assert a.tolist() == [[formula(i, 5) for i in range(15)] for formula in formulas]


def test_an_index_from_data_keeps_all_its_bits_when_it_overflows(run):
    A, b = tir.Buffer("A", (2,), ir.INDEX), tir.Builder()
    for at, x in enumerate([A[0], b.let("held", A[1])]):
        b.store(A[at], ir.minimum(ir.maximum(x, 0) * 3, 8))
    run(source(b, A), [a := np.full(2, 2**62)])
    assert a.tolist() == [3 * 2**62 - 2**64] * 2


@pytest.mark.parametrize(("size", "type"), [(2**30, "int"), (2**32, "long")])
def test_indices_are_as_wide_as_their_bounds_need(size, type):
    A, b = tir.Buffer("A", (2**15, size >> 15), ir.FLOAT32), tir.Builder()
    with b.grid(*A.shape) as (i, j):
        b.store(A[i, j], 0)
    assert re.findall(r"(\w+) v\d+ = \d+ \*", source(b, A)) == [type]


@pytest.mark.parametrize("half", [np.int16, ml_dtypes.bfloat16])
def test_a_dot_product_of_pairs(half, run):
    x = np.array([[3, -4], [5, 6]], half)
    A, b = tir.Buffer("A", (2,), ir.UINT32), tir.Builder()
    b.store(A[0], pairs.dot(A[0], A[1], ir.as_dtype(half)).astype("int32").astype("uint32"))
    run(source(b, A), [a := x.view(np.int32)])
    assert a[0] == 3 * 5 - 4 * 6


def test_a_device_without_float64_uses_its_own_functions(run):
    A, b = tir.Buffer("A", (3,), ir.FLOAT32), tir.Builder()
    for at, op in enumerate((ops.SIN, ops.POW, ops.REM)):
        b.store(A[at], ir.apply(op, A[at], *[] if op is ops.SIN else [2.5]))
    text = source(b, A, target=dataclasses.replace(OPENCL, features=()))
    assert "double" not in text
    assert "fp64" not in text
    run(text, [a := np.full(3, 7, np.float32)])
    np.testing.assert_allclose(a, [np.sin(7), 7**2.5, 2], 16 * 2.0**-23)


@pytest.mark.parametrize("links", [100, 1500])
def test_a_chain_that_uses_each_value_twice_stays_linear(links):
    A, b = tir.Buffer("A", (links + 1,), ir.FLOAT32), tir.Builder()
    x = A[0]
    for at in range(1, links + 1):
        x = ir.select(x > 0, x - A[at], x * x)
    b.store(A[0], x)
    assert emit_source(Kernel(b.function("k", A), 1), OPENCL).count("\n") < 12 * links


def test_no_name_of_the_user_reaches_the_source():
    name = "marker */ #error"
    A, n, b = tir.Buffer(name, (4,), ir.INDEX), ir.Symbol(name), tir.Builder()
    with b.loop(name, 4) as i:
        b.store(A[i], b.variable(name, b.let(name, n + i)))
    function = tir.lower(b.function("k", A, n))
    assert "marker" not in emit_source(Kernel(function, 1), OPENCL)
    with pytest.raises(ir.CompileError, match="not a valid name"):
        emit_source(Kernel(dataclasses.replace(function, name=name), 1), OPENCL)


def test_a_call_of_a_c_function_is_refused():
    b = tir.Builder()
    b.call("puts")
    with pytest.raises(ir.UnsupportedError, match="cannot call 'puts'"):
        source(b)
