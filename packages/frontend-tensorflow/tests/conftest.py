import os
from importlib.util import find_spec

import numpy as np
import pytest

from tensmith import compiler

collect_ignore_glob = [] if find_spec("tensorflow") else ["test_*.py"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")


@pytest.fixture
def sample():
    """Seeded normal numbers, or whole ones below a limit."""
    rng = np.random.default_rng(0)

    def draw(*shape, below=None):
        if below:
            return rng.integers(below, size=shape).astype(np.int32)
        return rng.normal(size=shape).astype(np.float32)

    return draw


@pytest.fixture
def agree():
    """Asserts that two nests of tensors are alike, and names every one that is not."""
    import tensorflow as tf

    def compare(actual, expected):
        wrong = []
        keys = sorted(expected) if isinstance(expected, dict) else [None]
        for key in keys:
            sides = (tf.nest.flatten(x if key is None else x[key]) for x in (actual, expected))
            for ours, theirs in zip(*sides, strict=True):
                try:
                    np.testing.assert_allclose(ours, np.array(theirs), 2e-5, 2e-5, strict=True)
                except AssertionError as error:
                    wrong.append(f"{key}: {error}")
        assert not wrong, "\n".join(wrong)

    return compare


@pytest.fixture
def check(agree):
    """Compiles a function once, and compares it with TensorFlow for each tuple of inputs.

    A size that differs among the tuples is symbolic.
    """
    import tensorflow as tf

    def compare(function, *cases, through=lambda concrete: concrete):
        specs = []
        for arrays in zip(*cases, strict=True):
            sizes = zip(*(x.shape for x in arrays), strict=True)
            specs.append(
                tf.TensorSpec([n[0] if len({*n}) == 1 else None for n in sizes], arrays[0].dtype)
            )
        concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
        model = compiler.compile(through(concrete), threads=1)
        for inputs in cases:
            agree(model(*inputs), concrete(*map(tf.constant, inputs)))
        return model

    return compare
