"""Which nodes share a kernel."""

import pytest

from tensmith import graph, topi
from tensmith.graph.fusion import MOST_NODES


@pytest.fixture
def kernels(b):
    """The kernels that compute some results, once they are seen to be in a valid order."""

    def fuse(*results):
        found = graph.fuse(b.finish({f"y{at}": y for at, y in enumerate(results)})).kernels
        stored = set()
        for kernel in found:
            assert all(x.op is None or x in stored for x in kernel.operands)
            stored.add(kernel.result)
        assert all(x.op is None or x in stored for x in map(graph.storage, results))
        return found

    return fuse


@pytest.fixture
def names(kernels):
    return lambda *results: [kernel.name for kernel in kernels(*results)]


@pytest.fixture
def x(b):
    return b.input("x", (4, 4))


@pytest.fixture
def dense(b, random):
    return lambda x: b.apply(topi.matmul, x, b.constant(random(4, 4)))


def test_a_product_takes_the_elementwise_work_around_it(b, names, x, dense):
    y = dense(b.apply(topi.exp, x))
    diamond = b.apply(topi.multiply, y, b.apply(topi.sigmoid, y))
    assert names(b.apply(topi.add, diamond, x)) == ["exp+matmul+sigmoid+multiply+add"]


def test_a_value_that_the_caller_reads_ends_its_kernel(b, names, x, dense):
    y = dense(x)
    assert names(b.apply(topi.relu, y), y) == ["matmul", "relu"]
    assert names(b.apply(topi.relu, y), b.apply(topi.reshape, y, shape=(16,))) == ["matmul", "relu"]


def test_two_products_never_share_an_epilogue(b, names, x, dense):
    assert sorted(names(b.apply(topi.add, dense(x), dense(x)))) == ["matmul", "matmul+add"]


def test_a_residual_around_a_layer_is_stored(b, names, x, dense):
    y = b.apply(topi.relu, dense(x))
    assert names(b.apply(topi.add, dense(y), y)) == ["matmul+relu", "matmul+add"]


def test_an_epilogue_neither_broadcasts_nor_reduces(b, names, x, dense):
    assert names(b.apply(topi.add, dense(x), b.input("z", (3, 4, 4)))) == ["matmul", "add"]
    assert names(b.apply(topi.softmax, dense(x), axes=(1,))) == ["matmul", "softmax"]


def test_work_is_never_repeated_but_views_are(b, names, x):
    for op, attributes, count in ((topi.exp, {}, 3), (topi.transpose, {"axes": (1, 0)}, 2)):
        shared = b.apply(op, x, **attributes)
        assert len(names(b.apply(topi.tanh, shared), b.apply(topi.relu, shared))) == count


def test_a_reshape_of_a_result_costs_nothing(b, names, x):
    assert names(b.apply(topi.reshape, b.apply(topi.exp, x), shape=(16,))) == ["exp"]


def test_attention_is_one_kernel_unless_its_weights_are_wanted(b, names, x):
    weights = b.apply(topi.softmax, b.apply(topi.matmul, x, b.input("k", (4, 4))), axes=(1,))
    y = b.apply(topi.matmul, weights, b.input("v", (4, 4)))
    assert names(y) == ["matmul+softmax"]
    assert names(y, weights) == ["matmul", "softmax", "matmul"]


def test_a_norm_between_dense_layers_is_not_attention(b, names, x, dense):
    y = dense(b.apply(topi.softmax, dense(x), axes=(1,)))
    assert names(y) == ["matmul", "softmax", "matmul"]


@pytest.mark.parametrize("length", [1, 20, 40, 200])
def test_no_kernel_outgrows_the_limit(b, kernels, x, length):
    def lengthened(y):
        for _ in range(length):
            y = b.apply(topi.tanh, y)
        return y

    scores = lengthened(b.apply(topi.matmul, lengthened(x), x))
    y = lengthened(b.apply(topi.matmul, lengthened(b.apply(topi.softmax, scores, axes=(1,))), x))
    sizes = [len(kernel.nodes) for kernel in kernels(y)]
    assert sum(sizes) == 4 * length + 3
    assert max(sizes) <= MOST_NODES
    assert len(sizes) <= 2 + sum(sizes) // (MOST_NODES // 2)


def test_a_long_run_of_views_is_cut(b, kernels, x):
    for _ in range(100):
        x = b.apply(topi.transpose, x, axes=(1, 0))
    assert max(len(kernel.nodes) for kernel in kernels(x)) < 10


def test_a_constant_of_one_element_is_no_argument(b, kernels, x, random):
    bias = b.constant(random(4))
    [kernel] = kernels(b.apply(topi.add, b.apply(topi.multiply, x, b.constant(random(1))), bias))
    assert kernel.arguments == [x, bias]
    assert [buffer.shape for buffer in kernel.function().params] == [(4, 4), (4,), (4, 4)]
