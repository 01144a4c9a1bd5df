import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensmith import ir, te, topi

X = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "shapes",
    [
        [(24,), (2, 3, 4), (6, 4), (4, 6), (2, 12), (1, 2, 1, 3, 2, 2, 1), (3, 1, 8)],
        [(), (1,), (1, 1, 1)],
        [(0,), (3, 0), (0, 5, 2), (3, 0, 7)],
    ],
)
def test_reshape(run, shapes):
    for old, new in itertools.product(shapes, repeat=2):
        x = np.arange(np.prod(old)).reshape(old)
        assert_array_equal(run(topi.reshape, x, shape=new), x.reshape(new), strict=True)


def test_reshape_of_symbolic_sizes():
    n, m = ir.Symbol("n"), ir.Symbol("m")
    x = te.placeholder((n, m, 4), "int64")
    assert_array_equal(
        te.evaluate(topi.reshape(x, shape=(m, 2, n * 2)), {x: X}), X.reshape(3, 2, 4)
    )


def test_regroupings_pair_the_shortest_runs_of_axes():
    old, new = (2, 3, 4, 5), (6, 2, 2, 5)
    runs = [(old[a], new[b]) for a, b in topi.regroupings(old, new)]
    assert runs == [((2, 3), (6,)), ((4,), (2, 2)), ((5,), (5,))]


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_transpose(run, axes):
    assert_array_equal(run(topi.transpose, X, axes=axes), X.transpose(axes), strict=True)


def test_a_scalar_can_be_moved_too(run):
    assert run(topi.transpose, 7, axes=()) == run(topi.tile, 7, repeats=()) == 7
    assert run(topi.pad, 7, widths=()) == 7


@pytest.mark.parametrize(("old", "new"), [((), (2, 3)), ((3, 1), (2, 1, 4)), ((1, 2), (0, 1))])
def test_broadcast_to_stretches_both_ways(run, rng, old, new):
    x = rng.random(old)
    assert_array_equal(run(topi.broadcast_to, x, shape=new), x * np.ones(new), strict=True)


@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 1, 3), (1, 0, 2)])
def test_tile(run, repeats):
    assert_array_equal(run(topi.tile, X, repeats=repeats), np.tile(X, repeats), strict=True)


@pytest.mark.parametrize("step", [1, 2, 5, -1, -3])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_strided_slice(run, axis, step):
    for start in range(X.shape[axis]):
        positions = np.arange(X.shape[axis])[start::step]
        for count in range(len(positions) + 1):
            y = run(topi.strided_slice, X, axis=axis, start=start, count=count, step=step)
            assert_array_equal(y, X.take(positions[:count], axis), strict=True)


@pytest.mark.parametrize("size", [2, 9])
def test_a_symbolic_slice_is_guarded_at_both_ends(size):
    n = ir.Symbol("n")
    x, y = te.placeholder((8,), name="x"), te.placeholder((n,), name="y")
    part = topi.strided_slice(x, axis=0, start=4, count=n - 4)
    assert te.evaluate(part, {x: np.arange(8), y: np.ones(7)}).tolist() == [4, 5, 6]
    with pytest.raises(ir.CompileError, match="slice must lie within"):
        te.evaluate(part, {x: np.arange(8), y: np.ones(size)})


@pytest.mark.parametrize("sizes", [(3,), (1, 2), (0, 2, 0, 1), (0, 0), (1, 2, 3, 1, 4, 1, 1)])
@pytest.mark.parametrize("axis", [0, -1])
def test_concatenate(run, rng, sizes, axis):
    parts = [rng.random((size, 2) if axis == 0 else (2, size)) for size in sizes]
    y = run(topi.concatenate, *parts, axis=axis)
    assert_array_equal(y, np.concatenate(parts, axis), strict=True)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("shape", [(3, 4), (1, 2)])
@pytest.mark.parametrize("widths", [((0, 0), (1, 2)), ((2, 0), (0, 1)), ((7, 8), (9, 0))])
def test_pad(run, rng, mode, shape, widths):
    x = rng.random(shape)
    assert_array_equal(run(topi.pad, x, widths=widths, mode=mode), np.pad(x, widths, mode))


def test_negative_padding_removes_elements(run):
    assert run(topi.pad, [1, 2, 3], widths=((-1, 2),), value=9).tolist() == [2, 3, 9, 9]


def test_an_empty_tensor_can_be_padded_with_a_constant(run):
    assert run(topi.pad, np.ones(0), widths=((1, 1),), value=5).tolist() == [5, 5]


def test_tensors_made_from_nothing(run):
    seven, half = ir.const(7, "int32"), ir.const(0.5, "float32")
    assert_array_equal(run(topi.full, shape=(2, 3), value=seven), np.full((2, 3), 7))
    assert run(topi.full, shape=(), value=half) == 0.5
    assert run(topi.arange, count=3, start=seven, step=-seven).tolist() == [7, 0, -7]
    assert run(topi.arange, count=0, start=half, step=half).tolist() == []
    elements = tuple(seven * i for i in range(6))
    assert run(topi.literal, shape=(2, 3), elements=elements).tolist() == [[0, 7, 14], [21, 28, 35]]


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "message"),
    [
        (topi.reshape, [X], {"shape": (5, 5)}, "cannot be reshaped"),
        (topi.reshape, [X], {"shape": (-4, -6)}, "negative"),
        (topi.transpose, [X], {"axes": (0, 1, 1)}, "not an order"),
        (topi.broadcast_to, [X], {"shape": (5,)}, "must broadcast"),
        (topi.tile, [X], {"repeats": (2,)}, "needs 3 repeat counts"),
        (topi.strided_slice, [X], {"axis": 3, "start": 0, "count": 1}, "no axis 3"),
        (topi.strided_slice, [X], {"axis": 2, "start": 2, "count": 3}, "must lie within"),
        (topi.strided_slice, [X], {"axis": 2, "start": -1, "count": 1}, "must lie within"),
        (topi.concatenate, [], {"axis": 0}, "no tensors"),
        (topi.concatenate, [X, X[0]], {"axis": 0}, "may differ only along axis 0"),
        (topi.concatenate, [X, X[:1]], {"axis": 1}, "may differ only along axis 1"),
        (topi.concatenate, [X, X / 2], {"axis": 1}, "may differ only along axis 1"),
        (topi.pad, [X], {"widths": ((1, 1),)}, "needs 3 pairs"),
        (topi.pad, [[1]], {"widths": ((-1, -1),)}, "too small"),
        (topi.pad, [[]], {"widths": ((1, 1),), "mode": "edge"}, "too small"),
        (topi.pad, [[1]], {"widths": ((1, 1),), "mode": "mirror"}, "no padding 'mirror'"),
        (topi.literal, [], {"shape": (3,), "elements": (ir.TRUE,)}, "cannot hold 1 elements"),
        (topi.literal, [], {"shape": (0,), "elements": ()}, "cannot hold 0 elements"),
    ],
)
def test_refusals(run, operator, arrays, attributes, message):
    with pytest.raises(ir.CompileError, match=message):
        run(operator, *arrays, **attributes)
