"""Lowering, as loops in and text out."""

import textwrap

import pytest

from tensmith import ir, tir
from tensmith.ir import FLOAT32

n = ir.Symbol("n")


def buffers(*shape):
    return tir.Buffer("A", shape, FLOAT32), tir.Buffer("B", shape, FLOAT32)


def assert_lowers_to(function, expected):
    body = str(tir.lower(function, tir.Buffer("failed", (1,), ir.INDEX)[0])).partition("\n")[2]
    assert textwrap.dedent(body) == textwrap.dedent(expected).strip("\n ")


def test_buffers_are_flattened_and_loops_unrolled():
    (A, B), b = buffers(n, 2), tir.Builder()
    with b.loop("i", n) as i, b.loop("j", 2, "unrolled") as j:
        b.store(B[i, j], A[i, 1 - j])
    assert_lowers_to(
        b.function("swap", A, B),
        """
        for i in range(n):
            B[i * 2] = A[i * 2 + 1]
            B[i * 2 + 1] = A[i * 2]
        """,
    )


def test_a_tail_gets_its_own_version_after_the_loop():
    (A, B), b = buffers(30), tir.Builder()
    with b.loop("i", 4) as i, b.loop("lane", ir.minimum(30 - i * 8, 8), "vector") as lane:
        b.store(B[i * 8 + lane], A[i * 8 + lane])
    assert_lowers_to(
        b.function("copy", A, B),
        """
        for i in range(3):
            for lane in vector(8):
                B[i * 8 + lane] = A[i * 8 + lane]
        for lane in vector(6):
            B[lane + 24] = A[lane + 24]
        """,
    )


def test_boundaries_are_split_off():
    (A, B), b = buffers(10), tir.Builder()
    with b.loop("i", 10) as i:
        b.store(B[i], ir.select(i > 0, A[i - 1], 0) + ir.select(i < 9, A[i + 1], 0))
    assert_lowers_to(
        b.function("neighbours", A, B),
        """
        B[0] = 0.0 + A[1]
        for i in range(8):
            B[i + 1] = A[i] + A[i + 2]
        B[9] = A[8] + 0.0
        """,
    )


def test_a_symbolic_loop_gets_an_interior_without_tests():
    (A, B), b = buffers(n), tir.Builder()
    with b.loop("i", n) as i:
        b.store(B[i], ir.select((i > 0) & (i < n - 1), A[i - 1] + A[i + 1], 0))
    lowered = tir.lower(b.function("neighbours", A, B))
    stores = [stmt for stmt in tir.statements(lowered.body) if isinstance(stmt, tir.Store)]
    assert ["A[" in str(x.value) and "select" not in str(x.value) for x in stores] == [0, 1, 0]


def test_an_invariant_condition_is_tested_before_the_loop():
    (A, B), b = buffers(4, 8), tir.Builder()
    with b.loop("i", 4) as i, b.loop("j", 8) as j:
        b.store(B[i, j], ir.select(i > 0, A[i - 1, j], 0))
    assert_lowers_to(
        b.function("shift", A, B),
        """
        for i in range(4):
            if 0 <= i - 1:
                for j in range(8):
                    B[i * 8 + j] = A[i * 8 + j - 8]
            else:
                for j in range(8):
                    B[i * 8 + j] = 0.0
        """,
    )


def test_a_check_becomes_a_report():
    (A, B), b = buffers(n), tir.Builder()
    b.store(B[0], ir.check(n > 3, A[3]))
    function = b.function("fourth", A, B)
    assert_lowers_to(
        function,
        """
        if 0 <= 3 - n:
            failed[0] = 1
        B[0] = select(0 <= n - 4, A[3], 0.0)
        """,
    )
    with pytest.raises(tir.VerifyError, match="nowhere to report"):
        tir.lower(function)


@pytest.mark.parametrize(
    ("element", "needs_a_check"),
    [
        (lambda A, i: A[i], False),
        (lambda A, i: A[n - 1 - i], False),
        (lambda A, i: A[i // 2], False),
        (lambda A, i: ir.select(i > 0, A[i - 1], 0), False),
        (lambda A, i: ir.select(i + 1 >= n, 0, A[i + 1]), False),
        (lambda A, i: A[i + 1], True),
        (lambda A, i: ir.select(i > 0, A[i - 2], 0), True),
        (lambda A, i: ir.select(i > 0, A[i - 1], 0) + A[i - 1], True),
        (lambda A, i: A[A[i].astype("index") % n], True),
    ],
)
def test_tails_and_selects_count_as_proof_of_bounds(element, needs_a_check):
    (A, B), i = buffers(n), ir.Var("i", extent=n)
    schedule = tir.Schedule(tir.Function("f", (A, B), tir.Block(B, (i,), element(A, i))))
    _, inner = schedule[B].split(i, 32)
    schedule[B].split(inner, 8)
    assert tir.can_fail(tir.check_bounds(schedule.apply()).body) == needs_a_check
