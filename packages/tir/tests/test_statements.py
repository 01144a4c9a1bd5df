"""The builder, the printer and the verifier."""

import pytest

from tensmith import ir, tir
from tensmith.ir import FLOAT32, INDEX, Var, ops
from tensmith.tir import NOTHING, Allocate, Block, Buffer, For, If, Let, Store

A, B = Buffer("A", (4,), FLOAT32), Buffer("B", (4,), FLOAT32)
i, j, k = (Var(name, extent=4) for name in "ijk")
FOUR, ONE = ir.as_expr(4), ir.as_expr(1.0)
TOTAL = tir.Reduce.of(ops.ADD, A[k], ONE, (k,))


def first_positive(name):
    X, b = Buffer(name, (ir.Symbol("n"),), FLOAT32), tir.Builder()
    at = b.variable("at", 0)
    with b.repeat_while(at < X.shape[0]):
        x = b.let("x", X[at])
        with b.when(x > 0):
            b.leave(at)
        with b.otherwise():
            b.store(at, at + 1)
    b.call("abort")
    return b.function(f"search_{name}", X, returns=INDEX)


def test_a_built_function_prints_as_it_was_written():
    tir.verify(function := first_positive("X"))
    assert str(function).splitlines() == [
        "def search_X(X: float32[n]) -> index:",
        "    at: index[] @ local",
        "    at[()] = 0",
        "    while 0 <= n - at[()] - 1:",
        "        x: float32 = X[at[()]]",
        "        if 0.0 < x:",
        "            return at[()]",
        "        else:",
        "            at[()] = at[()] + 1",
        "    abort()",
    ]


def test_functions_that_differ_in_names_are_equal():
    assert ir.structural_equal(first_positive("X"), first_positive("Y"))


def test_shared_values_are_printed_once():
    value = A[0]
    for _ in range(50):
        value = value * value
    assert len(str(tir.Function("power", (A, B), Store(B[0], value)))) < 2000


def test_otherwise_needs_a_when():
    with pytest.raises(ir.CompileError, match="must directly follow"):
        tir.Builder().otherwise()


MALFORMED = {
    "`i` is used outside its scope": tir.seq([For(i, FOUR, Store(B[i], ONE)), Store(B[i], ONE)]),
    "`C` is used outside its scope": Store(Buffer("C", (), FLOAT32)[()], ONE),
    "defined inside its own scope": For(i, FOUR, For(i, FOUR, NOTHING)),
    "a index is stored in": Store(B[0], FOUR),
    "only a block may hold a reduction": Store(B[0], TOTAL),
    "is not an index": For(i, ONE, NOTHING),
    "runs past the extent": For(i, FOUR + 1, NOTHING),
    "may exceed 256": For(Var("wide", extent=300), FOUR, NOTHING, "vector"),
    "not a For": For(i, FOUR, For(j, FOUR, NOTHING), "vector"),
    "is inside another": For(i, FOUR, For(j, FOUR, NOTHING, "parallel"), "parallel"),
    "cannot be left by returning": For(i, FOUR, tir.Return(), "parallel"),
    "it returns index, not None": tir.Return(FOUR),
    "is not a condition": If(FOUR, NOTHING),
    "has the wrong type": Let(Var("x"), ONE),
    "is not an address": tir.Bind(Buffer("C", (), FLOAT32), FOUR),
    "may depend only on symbols": For(i, FOUR, Allocate(Buffer("C", (i,), FLOAT32), NOTHING)),
    "held in registers": Allocate(Buffer("C", (10**6,), FLOAT32, "register"), NOTHING),
    "do not match its buffer's shape": Block(B, (Var("i", extent=3),), ONE),
    "reads its own buffer": Block(B, (i,), B[0]),
    "more than one reduction": Block(B, (i,), TOTAL + tir.Reduce.of(ops.MAX, A[j], ONE, (j,))),
    "reduction in a branch": Block(B, (i,), ir.select(i < 2, TOTAL, 0)),
}


@pytest.mark.parametrize("complaint", MALFORMED)
def test_the_verifier_names_the_fault(complaint):
    with pytest.raises(tir.VerifyError, match=f"function 'f' is malformed: .*{complaint}"):
        tir.verify(tir.Function("f", (A, B), MALFORMED[complaint]))


def test_the_verifier_checks_parameters():
    with pytest.raises(tir.VerifyError, match="a parameter is repeated"):
        tir.verify(tir.Function("f", (A, A), NOTHING))
    W = Buffer("W", (), FLOAT32, "constant")
    with pytest.raises(tir.VerifyError, match="the constant `W` is written"):
        tir.verify(tir.Function("f", (W,), Store(W[()], ONE)))
