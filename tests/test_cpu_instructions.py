"""The inner loops of ordinary layers, for each CPU, whether or not this one could run them."""

import itertools
import re

import numpy as np
import pytest

from tensmith import compiler, graph, topi

PRODUCTS = {
    "x86-64": (r"mulps", 8),
    "x86-64-v3": (r"vfmadd\d+ps.*%ymm", 10),
    "x86-64-v4": (r"vfmadd\d+ps.*%zmm", 20),
    "aarch64": (r"fmla\s+v\d+\.4s", 20),
}
"""The multiplying instruction, and how many must be in flight to keep the arithmetic units fed."""
SPILL = r"mm\d.*\(%rsp|\(%rsp.*mm\d|\b[qds]\d+, .*\[sp"
ONE_LANE = r"gather|insertps|pinsr|(mul|add|fmadd\d+)ss|\bld1\s.*\}\[|\bfmadd\s"
WINDOW = topi.Window((3, 3), (1, 1), (2, 2), ((0, 0), (0, 0)))
POINT = topi.Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))


def layer(operator, shape, weight_shape, *, constant=True, **attributes):
    b = graph.Builder()
    x, data = b.input("x", shape), np.random.default_rng(0).random(weight_shape, np.float32)
    weights = b.constant(data) if constant else b.input("w", weight_shape)
    return b.finish({"y": b.apply(topi.relu, b.apply(operator, x, weights, **attributes))})


def on_linux(target):
    architecture = compiler.resolve_target(target).triple.partition("-")[0]
    return {"name": target, "triple": f"{architecture}-unknown-linux-gnu"}


def count(pattern, lines):
    return sum(re.search(pattern, line) is not None for line in lines)


def busiest_loop(model, target):
    """The instructions of the innermost loop that multiplies the most."""
    lines = compiler.inspect(model, "assembly", target=on_linux(target)).splitlines()
    labels, loops = {}, []
    for at, line in enumerate(lines):
        if line.endswith(":"):
            labels = labels | {line[:-1]: at} if line.startswith(".L") else {}
        elif (start := labels.get(line.rpartition("\t")[2].rpartition(" ")[2])) is not None:
            loops.append((start, at))
    nested = itertools.permutations(loops, 2)
    outer = {a for a, b in nested if a[0] <= b[0] and b[1] <= a[1]}
    bodies = [lines[start:stop] for start, stop in loops if (start, stop) not in outer]
    return max(bodies, key=lambda body: count(PRODUCTS[target][0], body))


@pytest.mark.parametrize("target", PRODUCTS)
@pytest.mark.parametrize(
    "model",
    [
        layer(topi.matmul, (128, 768), (768, 768)),
        layer(topi.matmul, (4, 96, 64), (4, 64, 192), constant=False),
        layer(topi.convolution, (1, 28, 28, 64), (192, 64, 3, 3), window=WINDOW),
        layer(topi.convolution, (1, 14, 14, 96), (576, 96, 1, 1), window=POINT),
    ],
    ids=["dense", "batched", "convolution", "pointwise"],
)
def test_a_contraction_keeps_its_tile_in_registers(model, target):
    loop, (product, enough) = busiest_loop(model, target), PRODUCTS[target]
    assert count(product, loop) >= enough
    assert count(SPILL, loop) == count(ONE_LANE, loop) == 0


@pytest.mark.parametrize("target", PRODUCTS)
@pytest.mark.parametrize("constant", [True, False], ids=["constant", "run-time"])
@pytest.mark.parametrize(
    ("weights", "groups"), [((256, 1, 3, 3), 256), ((1, 256, 3, 3), 1)], ids=["depthwise", "to one"]
)
def test_weights_are_laid_out_to_load_as_vectors(weights, groups, constant, target):
    options = {"constant": constant, "window": WINDOW, "groups": groups}
    loop = busiest_loop(layer(topi.convolution, (1, 18, 18, 256), weights, **options), target)
    assert count(PRODUCTS[target][0], loop) > 0
    assert count(ONE_LANE, loop) == 0


@pytest.mark.parametrize("target", PRODUCTS)
def test_a_transpose_moves_whole_vectors(target):
    b = graph.Builder()
    model = b.finish({"y": b.apply(topi.transpose, b.input("x", (256, 320)), axes=(1, 0))})
    lines = compiler.inspect(model, "assembly", target=on_linux(target)).splitlines()
    assert count(r"unpck|shuf|perm|trn[12]|zip[12]", lines) > count(ONE_LANE, lines) == 0


@pytest.mark.parametrize(
    ("target", "machine"), [("x86-64-v2", 62), ("x86-64-v4", 62), ("aarch64", 183)]
)
def test_objects_are_built_for_other_cpus(target, machine):
    artifact = compiler.build(layer(topi.matmul, (37, 19), (19, 53)), target=on_linux(target))
    for code in (artifact.support, *artifact.objects):
        assert (code[:4], int.from_bytes(code[18:20], "little")) == (b"\x7fELF", machine)
