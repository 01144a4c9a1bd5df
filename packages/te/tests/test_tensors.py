"""Defining tensors, and turning them into functions."""

import numpy as np
import pytest

from tensmith import ir, te, tir

n = te.Symbol("n")
A, k = te.placeholder((4, 3), name="A"), te.reduce_axis(3)


def test_a_function_lists_its_stages_in_order():
    B = te.compute((4,), lambda i: te.sum(A[i, k], k, init=1), "B")
    C = te.compute((4,), lambda i: B[i] * 2, "C")
    assert str(te.function([A], [C])).splitlines() == [
        "def main(A: float32[4, 3], C: float32[4]):",
        "    B: float32[4]",
        "    for i in grid(4):",
        "        B[i] = reduce_add(1.0, A[i, k] for k in range(3))",
        "    for i.1 in grid(4):",
        "        C[i.1] = B[i.1] * 2.0",
    ]


def test_every_result_gets_a_buffer_of_its_own():
    B = te.compute((4,), lambda i: A[i, 0], "B")
    function = te.function([A], [A, B, B])
    tir.verify(function)
    assert [buffer.name for buffer in function.buffers] == ["A", "A_copy", "B", "B_copy"]


def test_several_reductions_get_a_stage_each():
    spread = te.compute((4,), lambda i: te.max(A[i, k], k) - te.min(A[i, k], k), "spread")
    assert [x.name for x in te.dependencies([spread])] == [
        "A",
        "spread_max",
        "spread_min",
        "spread",
    ]
    tir.verify(te.function([A], [spread]))


def test_sizes_that_may_be_negative_are_guarded():
    X, r = te.placeholder((n,), np.float32), te.reduce_axis(n - 1)
    Y = te.compute((n - 2,), lambda i: te.sum(X[r], r))
    assert [guard.condition for guard in te.function([X], [Y]).guards] == [n >= 2, n >= 1]


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda: te.placeholder((-1,)), "negative shape"),
        (lambda: te.compute((4,), lambda i: None), "expected a number"),
        (lambda: te.compute((4,), lambda i: A[i]), "takes 2 indices, not 1"),
        (lambda: te.compute((4,), lambda i: A[i, :]), "expected a number"),
        (lambda: te.compute((4,), lambda i: A[i, A[i, 0]]), "indexed by a float32"),
        (lambda: te.compute((4,), lambda i: A[i, k]), "without reducing over it"),
        (lambda: te.compute((4,), lambda i: te.sum(A[i, 0], i)), "one of its own axes"),
        (lambda: te.compute((3,), lambda i: te.reduce_axis(i + 1)), "may depend only on symbols"),
        (
            lambda: te.compute((4,), lambda i: te.select(i < 2, te.sum(A[i, k], k), 0)),
            "reduction in a branch of a select",
        ),
        (lambda: te.compute((4, 4), lambda i, j: te.select(i == j, 1, 0)), "use equal"),
        (lambda: te.sum(A[0, 0], n), "must come from reduce_axis"),
        (lambda: te.sum(A[0, k], (k, k)), "axes must differ"),
        (lambda: te.sum(A[0, k], k, init=A[1, k]), "init must not use them"),
        (lambda: te.sum(A[0, k], k, init=te.const(0, "int8")), "cannot start from a int8"),
        (lambda: te.sum(A[0, k] > 0, k), "cannot reduce bool"),
        (lambda: te.function([], [te.copy(A)]), "is not among the inputs"),
        (lambda: te.function([A, te.copy(A)], [A]), "is not a placeholder"),
        (lambda: te.function([A], te.compute((4,), lambda i: A[i, 0])), "is not a sequence"),
    ],
)
def test_a_mistake_is_explained(define, complaint):
    with pytest.raises(ir.TypeCheckError, match=complaint):
        define()
