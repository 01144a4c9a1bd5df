"""Tensors share bytes only if their lives do not overlap."""

import itertools
import random

import pytest

from tensmith import graph, ir

n, m = ir.Symbol("n"), ir.Symbol("m")


def test_a_chain_needs_two_slots():
    plan = graph.plan_memory([[at, at + 1] for at in range(50)], dict.fromkeys(range(1, 50), 100))
    assert plan.size == 2 * 128


def test_a_step_never_writes_over_what_it_reads():
    plan = graph.plan_memory(["a", "ab", "bc", "acd"], dict.fromkeys("abcd", 64))
    assert plan.offsets["d"] == plan.offsets["b"]
    assert plan.size == 3 * 64


def test_a_slot_that_fits_is_preferred_to_one_that_must_grow():
    plan = graph.plan_memory(["ab", "c"], {"a": 640, "b": 64, "c": 600})
    assert plan.size == 640 + 64


@pytest.mark.parametrize("seed", range(10))
def test_live_tensors_never_overlap_at_any_size(seed):
    rng = random.Random(seed)
    sizes = {key: rng.choice([0, 1, 500, 4 * n, 12 * n * m, 70 * m + 3]) for key in range(20)}
    steps = [[key, *rng.choices(range(max(key - 6, 0), key + 1), k=2)] for key in sizes]
    last = {key: at for at, step in enumerate(steps) for key in step}
    plan = graph.plan_memory(steps, sizes)
    for binding in ({n: 0, m: 0}, {n: 1, m: 900}, {n: 1000, m: 1}):

        def at(size, binding=binding):
            return ir.as_dim(ir.substitute(ir.as_expr(size), binding))

        spans = {k: (at(plan.offsets[k]), at(plan.offsets[k] + sizes[k])) for k in sizes}
        assert all(start % 64 == 0 and stop <= at(plan.size) for start, stop in spans.values())
        for a, b in itertools.combinations(sizes, 2):
            if last[a] >= b:
                assert max(spans[a][0], spans[b][0]) >= min(spans[a][1], spans[b][1])
