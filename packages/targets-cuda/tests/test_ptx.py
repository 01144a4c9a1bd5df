"""The PTX assembles without spills, and holds the instructions that it is meant to."""

import dataclasses
import re
import subprocess
import sys

import pytest

from tensmith import ir, te, tir, topi
from tensmith.targets.cuda import BACKEND
from tensmith.targets.cuda.machines import PRESETS, present

AMPERE, HOPPER = PRESETS["cuda-sm80"], PRESETS["cuda-sm90"]


def wide(x):
    return topi.cast(x, dtype=ir.INT32 if x.dtype.is_integer else ir.FLOAT32)


def product(dtype, m=1024, n=2048, k=512, right=None):
    a, b = te.placeholder((m, k), dtype), te.placeholder((n, k), right or dtype)
    return te.function([a, b], [topi.matmul(wide(a), wide(topi.transpose(b, axes=(1, 0))))])


def convolution():
    x = te.placeholder((1, 14, 14, 256), "float16")
    weights = te.placeholder((256, 256, 3, 3), "float16", constant=True)
    window = topi.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    y = topi.relu(topi.convolution(wide(x), wide(weights), window=window))
    return te.function([x, weights], [topi.cast(y, dtype=ir.FLOAT16)])


def attention(queries=128):
    q, k, v = (te.placeholder((12, n, 64), "float16") for n in (queries, 128, 128))
    weights = topi.softmax(topi.matmul(wide(q), wide(topi.transpose(k, axes=(0, 2, 1)))))
    y = topi.matmul(wide(topi.cast(weights, dtype=ir.FLOAT16)), wide(v))
    return te.function([q, k, v], [y])


def of_rows(operator, rows=256, length=768, dtype="float32"):
    x = te.placeholder((rows, length), dtype)
    return te.function([x], [operator(x)])


def launches(function, target):
    kernel = dataclasses.replace(BACKEND.schedule(function, target), name="kernel")
    return [
        BACKEND.emit_object(BACKEND.lower_grid(grid, target), target).decode()
        for grid in BACKEND.grids(kernel, target)
    ]


COPIES = "cp.async.cg.shared.global"
# A function, and what its PTX has on Ampere and on Hopper.
KERNELS = {
    "float16": (lambda: product("float16"), "m16n8k16.row.col.f32.f16.f16", "k16.f32.f16.f16"),
    "bfloat16": (lambda: product("bfloat16"), "m16n8k16.row.col.f32.bf16", "k16.f32.bf16.bf16"),
    "int8": (lambda: product("int8"), "m16n8k32.row.col.s32.s8.s8", "k32.s32.s8.s8"),
    "uint8 by int8": (lambda: product("uint8", right="int8"), "s32.u8.s8.s32", "k32.s32.u8.s8"),
    "float32": (lambda: product("float32"), COPIES, COPIES),
    "symbolic rows": (lambda: product("float16", ir.Symbol("m")), "ldmatrix", COPIES),
    "convolution": (convolution, COPIES, "cp.async.bulk.prefetch"),
    "attention": (attention, "ldmatrix.sync.aligned.m8n8.x", "griddepcontrol.wait"),
    "norm": (lambda: of_rows(topi.standardize), "shfl.sync.bfly", "shfl.sync.bfly"),
    "gelu": (lambda: of_rows(topi.gelu), "ld.global.v", "st.global.v"),
}


@pytest.mark.parametrize("target", [AMPERE, HOPPER], ids=lambda target: target.cpu)
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_assembles_without_spills(name, target, ptxas, tmp_path):
    build, *wanted = KERNELS[name]
    texts = launches(build(), target)
    assert wanted[target is HOPPER] in texts[0]
    for text in texts:
        (source := tmp_path / "kernel.ptx").write_text(text)
        command = [ptxas, "--verbose", f"--gpu-name={target.cpu}", source, "-o", tmp_path / "cubin"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
        assert "Performance Loss" not in report  # such as matrix instructions run one by one


def test_hopper_multiplies_large_matrices_by_groups_of_warps():
    [text] = launches(product("float16"), HOPPER)
    assert "wgmma.mma_async" in text
    assert "mma.sync" not in text


def test_float32_reaches_tensor_cores_only_on_request():
    [text] = launches(product("float32"), AMPERE)
    assert "mma" not in text
    asked = dataclasses.replace(AMPERE, dot_types=(*AMPERE.dot_types, "tfloat32"))
    [text] = launches(product("float32"), asked)
    assert "cvt.rna.tf32.f32" in text
    assert "m16n8k8.row.col.f32.tf32.tf32" in text


@pytest.mark.parametrize("rows", [128, ir.Symbol("rows")])
@pytest.mark.parametrize("build", [attention, lambda rows: of_rows(topi.standardize, rows)])
def test_rows_are_normalised_within_one_launch(build, rows):
    assert len(launches(build(rows), AMPERE)) == 1


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_waits_once_for_the_one_before_it_and_stores_nothing_sooner(name):
    for text in launches(KERNELS[name][0](), HOPPER):
        before, _ = text.split("griddepcontrol.wait")
        assert not re.search(r"\b(ld|st)\.global", before)


def test_no_input_is_loaded_early_before_the_wait():
    x, y = (tir.Buffer(name, (64,), ir.FLOAT32) for name in "xy")
    b = tir.Builder()
    ramp = b.allocate("ramp", (64,), ir.FLOAT32, "shared")
    with b.loop("t", 64, "thread") as t:
        b.store(ramp[t], t.astype(ir.FLOAT32))
    with b.loop("t", 64, "thread") as t:
        b.store(y[t], x[t] + ramp[63 - t])
    [text] = launches(b.function("kernel", x, y), HOPPER)
    assert text.index("griddepcontrol.wait") < text.index("ld.global")


def test_compiling_needs_no_bindings(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert present.__wrapped__() == dataclasses.replace(AMPERE, name="cuda")


def test_what_needs_the_c_library_is_left_to_the_cpu():
    with pytest.raises(ir.UnsupportedError, match="erf of float64 needs the C library"):
        BACKEND.schedule(of_rows(topi.erf, dtype="float64"), AMPERE)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"cpu": "sm_35"}, "the cpu must be sm_80 or sm_90a"),
        ({"features": ("wgmma",)}, "the features of sm_80"),
        ({"shared_bytes": 1 << 20}, "shared_bytes must be"),
        ({"triple": "x86_64-unknown-linux-gnu"}, "the triple must be"),
    ],
)
def test_a_target_that_no_gpu_matches_is_refused(fields, complaint):
    with pytest.raises(ir.CompileError, match=complaint):
        BACKEND.validate(dataclasses.replace(AMPERE, **fields))
