import platform
import sys
from pathlib import Path

import numpy as np
import pytest

from tensmith import runtime


@pytest.fixture
def stored():
    """A file from the first release. tools/make_format_fixture.py wrote it, and later ones."""
    return Path(__file__).with_name("version_1.tsm")


@pytest.fixture
def model(stored):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the stored model is for x86-64 Linux")
    return runtime.load(stored, threads=2)


@pytest.fixture
def example():
    """Inputs of some length for the stored model, and the first output that they should give."""

    def make(length):
        random = np.random.default_rng(length)
        ids, x = random.integers(0, 3, length), random.standard_normal((length, 2), np.float32)
        weights = np.exp(np.array([[1.0, 2], [3, 4], [5, 6]])[ids] + x)
        return ids, x, weights / weights.sum(axis=0)

    return make
