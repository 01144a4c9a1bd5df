"""The contraction rule is right with any tiling, not only with those that its model prefers."""

import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensmith import compiler, graph, ir, te, tir, topi
from tensmith.targets.gpu import rules
from tensmith.targets.gpu.rules import tiling

# OpenCL runs the loops that CUDA gives to its tensor cores.
LIKE_HOPPER = {"dot_types": ["float16", "bfloat16", "int8"], "features": ["wgmma"], "cores": 132}
KINDS = {
    "float32": (np.float32, 2e-6),
    "float16": (np.float16, 2e-6),
    "bfloat16": (ml_dtypes.bfloat16, 2e-6),
    "int8": (np.int8, 0),
    "tf32": (np.float32, 6e-4),
}


def product_graph(a, b, *, flip_a, flip_b, constant):
    builder = graph.Builder()
    wide = ir.INT32 if a.dtype.kind in "iu" else ir.FLOAT32
    factors, given = [], []
    for name, x, flip, known in (("a", a, flip_a, False), ("b", b, flip_b, constant)):
        stored = np.ascontiguousarray(x.T if flip else x)
        if known:
            value = builder.constant(stored)
        else:
            value = builder.input(name, stored.shape, x.dtype)
            given.append(stored)
        value = builder.apply(topi.transpose, value, axes=(1, 0)) if flip else value
        factors.append(builder.apply(topi.cast, value, dtype=wide))
    return builder.finish({"y": builder.apply(topi.matmul, *factors)}), given


def check_random_tiling(device, kind, seed, monkeypatch):
    pick, rng = random.Random(f"{kind}{seed}"), np.random.default_rng(seed)
    dtype, most_error = KINDS[kind]
    m, n, k = (
        pick.choice(sizes)
        for sizes in ([5, 64, 136, 256], [24, 67, 128, 320], [40, 77, 128, 336, 1024])
    )
    a, b = (
        rng.integers(-128, 128, shape) if kind == "int8" else rng.standard_normal(shape)
        for shape in ((m, k), (k, n))
    )
    a, b = a.astype(np.uint8 if kind == "int8" and seed % 3 else dtype), b.astype(dtype)
    flags = {name: pick.random() < 0.4 for name in ("flip_a", "flip_b", "constant")}
    chosen = []

    def choose(problem, target, room):
        choices = [*tiling.candidates(problem, target, room)]
        instruction = pick.choice(sorted({x.instruction for x in choices}))
        chosen.append(pick.choice([x for x in choices if x.instruction == instruction]))
        return chosen[-1]

    monkeypatch.setattr(rules, "choose_tiling", choose)
    model, given = product_graph(a, b, **flags)
    target = {"name": device, **LIKE_HOPPER} if device == "opencl" else device
    precision = "tf32" if kind == "tf32" else "float32"
    result = compiler.compile(model, target=target, precision=precision)(*given)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    assert chosen
    assert error <= most_error, (m, n, k, flags, chosen)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_product_is_right_with_a_random_tiling(opencl, kind, seed, monkeypatch):
    check_random_tiling(opencl, kind, seed, monkeypatch)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(24))
def test_tensor_cores_are_right_with_a_random_tiling(cuda, kind, seed, monkeypatch):
    check_random_tiling(cuda, kind, seed, monkeypatch)


def test_the_manuals_schedule_is_right(device):
    page = (Path(__file__).parent.parent / "docs/kernels.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(first + next(block for block in others if "on_gpu" in block), names := {})
    a, b = names["a"].T, names["b"]
    np.testing.assert_allclose(compiler.compile(names["on_gpu"], target=device)(a, b), a @ b, 1e-5)


def row_sums_among_threads():
    x, k = te.placeholder((5, 8)), te.reduce_axis(8)
    y = te.compute((5,), lambda i: te.sum(x[i, k], k))
    stage = (schedule := tir.Schedule(te.function([x], [y])))[y]
    stage.bind("block", *stage.axes)
    stage.bind("thread", k)
    stage.cache_write(*stage.axes)
    return schedule.apply()


def test_a_sum_among_threads_can_go_through_a_write_cache(device):
    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    model = compiler.compile(row_sums_among_threads(), target=device)
    np.testing.assert_array_equal(model(x), x.sum(1))


def test_a_cpu_refuses_a_schedule_for_a_gpu():
    with pytest.raises(ir.UnsupportedError, match=r"bound to blocks or threads .* it is no GPU"):
        compiler.compile(row_sums_among_threads())
