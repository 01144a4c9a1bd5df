"""A short run of tools/fuzz. `python -m fuzz FIRST_SEED COUNT` in tools/ makes a long one."""

import dataclasses

import numpy as np
import pytest

from fuzz import campaign, oracles
from fuzz.comparison import difference
from fuzz.graphs import generate
from fuzz.tensors import Tensor


@pytest.mark.parametrize("first", [0, 75])
def test_random_graphs_give_what_an_oracle_gives(first):
    verdicts = list(campaign.run(range(first, first + 75)))
    assert not "\n".join(str(verdict) for verdict in verdicts if verdict.difference)
    assert sum(len(verdict.oracles) == 2 for verdict in verdicts) > 45


def test_random_graphs_are_right_on_a_device(device):
    verdicts = list(campaign.run(range(20), device))
    assert not "\n".join(str(verdict) for verdict in verdicts if verdict.difference)
    assert sum(bool(verdict.oracles) for verdict in verdicts) > 15


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).model == generate(7).model != generate(8).model


def test_a_wrong_result_and_an_error_are_differences():
    case = next(c for c in map(generate, range(50)) if c.feeds[0] and c.outputs[0].filled)
    [(_, runs), *_] = oracles.consult(case.oracles, case.model, case.feeds).values()
    wrong = [[np.where(y == 0, 1, 0).astype(y.dtype) for y in run] for run in runs]
    assert difference(case, {"wrong": wrong, "right": runs}, threads=1) is None
    assert "differs" in difference(case, {"wrong": wrong}, threads=1)
    assert "Error" in difference(dataclasses.replace(case, feeds=[{}]), {"right": runs}, threads=1)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [(0.0, -0.0, 0), (1 + 2**-23, 1, 0), (1.001, 1, 1e-5), (np.nan, np.inf, 1e-5), ([1], 1, 0)],
)
def test_small_differences_are_seen(actual, expected, error):
    actual, expected = np.array(actual, np.float32), np.array(expected, np.float32)
    y = Tensor("y", [expected], error)
    assert y.admits(expected, expected)
    assert not y.admits(actual, expected)
