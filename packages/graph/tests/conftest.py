import numpy as np
import pytest

from tensmith import graph, ir, te

TARGET = ir.Target("test", "cpu", "x86_64-unknown-linux-gnu", "generic", (), 32, 16)


def _evaluate(model, *arrays):
    known = dict(zip(model.inputs, arrays, strict=True))
    for node in model.nodes:
        operands = [te.placeholder(x.shape, x.dtype) for x in node.inputs]
        given = {t: known.get(x, x.data) for t, x in zip(operands, node.inputs, strict=True)}
        known[node] = te.evaluate(node.op(*operands, **node.attributes), given)
    return [known.get(x, x.data) for x in model.results]


@pytest.fixture
def b():
    return graph.Builder()


@pytest.fixture
def random():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)


@pytest.fixture
def evaluate():
    """The results of a graph of known shapes, computed node by node with NumPy."""
    return _evaluate


@pytest.fixture
def context():
    return ir.PassContext(TARGET)


@pytest.fixture
def after(b, random, context):
    """The names of the operators that a pass leaves, once it is seen to keep the results."""

    def run(step, *results):
        old = b.finish({f"y{at}": y for at, y in enumerate(results)})
        new = step(old, context)
        assert new.type == old.type
        assert new.guards.keys() == old.guards.keys()
        if not ir.symbols(n for x in old.inputs for n in x.shape):
            arrays = [random(*x.shape).astype(x.dtype.numpy).clip(-1) for x in old.inputs]
            for pair in zip(_evaluate(new, *arrays), _evaluate(old, *arrays), strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)
        return [node.op.__name__ for node in new.nodes]

    return run
