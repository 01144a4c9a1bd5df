"""The intended instructions appear. Nothing here is run, so any CPU can test every target."""

import re

import pytest

from tensmith import codegen, ir, tir
from tensmith.ir import FLOAT32, ops

_V3 = ("avx2", "fma")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512dq", "avx512vl")
V3 = ir.Target("x86-64-v3", "cpu", "x86_64-unknown-linux-gnu", "generic", _V3, 32, 16)
V4 = ir.Target("x86-64-v4", "cpu", "x86_64-unknown-linux-gnu", "generic", _V4, 64, 32)
ARM = ir.Target("aarch64", "cpu", "aarch64-unknown-linux-gnu", "generic", ("neon",), 16, 32)

A, B = tir.Buffer("A", (4096,), FLOAT32), tir.Buffer("B", (4096,), FLOAT32)
n = ir.Symbol("n")


def module(b, name="kernel"):
    return codegen.Module([tir.lower(b.function(name, A, B, n))])


def assembly(target, statement, *, masked=False):
    """`statement(i)` gives a target and a value, which is stored for one vector of `i`."""
    b, lanes = tir.Builder(), target.lanes(4)
    with b.loop("i", ir.minimum(n, lanes) if masked else lanes, "vector") as i:
        b.store(*statement(i))
    return codegen.emit_assembly(module(b), target)


@pytest.mark.parametrize(
    ("statement", "patterns"),
    [
        (
            lambda i: (B[i], A[i] * A[100] + B[i]),
            (r"vfmadd\d+ps.*ymm", r"vfmadd\d+ps.*zmm", r"fmla\s+v\d+\.4s"),
        ),
        (
            lambda i: (B[i], ir.maximum(A[i], 0)),
            (r"vmaxps.*ymm", r"vmaxps.*zmm", r"fcm\w+\s+v\d+\.4s"),
        ),
        (
            lambda i: (B[i], ir.apply(ops.SQRT, A[i])),
            (r"vsqrtps.*ymm", r"vsqrtps.*zmm", r"fsqrt\s+v\d+\.4s"),
        ),
        (
            lambda i: (B[i], ir.apply(ops.EXP, A[i])),
            (r"vpslld.*ymm", r"vpslld.*zmm", r"shl\s+v\d+\.4s"),
        ),
        (lambda i: (B[0], B[0] + A[i]), (r"vaddps", r"vaddps", r"faddp")),
    ],
    ids=["multiply-add", "relu", "sqrt", "exp", "sum"],
)
def test_vector_instructions(statement, patterns):
    for target, pattern in zip((V3, V4, ARM), patterns, strict=True):
        text = assembly(target, statement)
        assert re.search(pattern, text), text
        assert not re.search(r"\b(callq?|bl)\s", text), text


@pytest.mark.parametrize(("target", "pattern"), [(V3, r"vmaskmovps"), (V4, r"vmovups.*\{%k\d\}")])
def test_a_tail_is_masked(target, pattern):
    assert re.search(pattern, assembly(target, lambda i: (B[i], A[i]), masked=True))


@pytest.mark.parametrize(("target", "fma"), [(V3, "vfmadd"), (V4, "vfmadd"), (ARM, "fmla")])
def test_a_tile_stays_in_registers(target, fma):
    b, lanes = tir.Builder(), target.lanes(4)
    tile = b.allocate("tile", (6, lanes), FLOAT32, "register")

    def each(statement):
        with b.loop("i", 6, "unrolled") as i, b.loop("j", lanes, "vector") as j:
            b.store(*statement(i, j))

    each(lambda i, j: (tile[i, j], 0))
    with b.loop("k", 64) as k:
        each(lambda i, j: (tile[i, j], tile[i, j] + A[i * 64 + k] * B[k * lanes + j]))
    each(lambda i, j: (B[i * lanes + j], tile[i, j]))
    text = codegen.emit_assembly(module(b), target)
    assert text.count(fma) == 6
    assert not re.search(r"\b(rsp|sp)\b", text), text


@pytest.mark.parametrize(("target", "pattern"), [(V3, "prefetcht1"), (ARM, r"prfm\s+pldl2keep")])
def test_prefetch(target, pattern):
    b = tir.Builder()
    b.call("prefetch", A.address(n))
    assert re.search(pattern, codegen.emit_assembly(module(b), target))


@pytest.mark.parametrize(("target", "machine"), [(V3, 62), (ARM, 183)])
def test_object_code_is_for_the_target(target, machine):
    code = codegen.emit_object(module(tir.Builder()), target)
    assert (code[:4], code[18]) == (b"\x7fELF", machine)


def test_a_chain_of_selects_grows_linearly():
    b = tir.Builder()
    with b.loop("i", n) as i:
        x = A[i]
        for step in range(16):
            x = ir.select(B[step] > 0, x * 2, x + 1)
        b.store(B[i], x)
    assert codegen.emit_llvm(module(b), V3).count("fmul") == 16


def test_what_cannot_be_emitted_is_explained():
    with pytest.raises(ir.CompileError, match="race to write"):
        assembly(V3, lambda i: (B[0], A[i]))
    with pytest.raises(ir.CompileError, match="race to write"):
        assembly(V3, lambda i: (B[0], B[0] * 2 + 1))
    with pytest.raises(ir.CompileError, match="not a valid name"):
        codegen.emit_llvm(module(tir.Builder(), "two words"), V3)


def test_thousands_of_tests_of_one_condition():
    b = tir.Builder()
    for _ in range(2500):
        with b.when(n > 0):
            b.call("tick")
        b.call("tock")
    text = codegen.emit_assembly(codegen.Module(module(b).exported, hot=False), V3)
    assert text.count("tick") == 2500
