"""The index algebra against Python's own integers."""

import operator
import random

import pytest

from tensmith import ir
from tensmith.ir import Symbol, Var, ops

n, m = Symbol("n"), Symbol("m")
i, j, row, column = Var("i", extent=12), Var("j", extent=4), Var("r", extent=n), Var("c", extent=m)
x = Var("x")

PYTHON = {
    ops.FLOORDIV: operator.floordiv,
    ops.MOD: operator.mod,
    ops.MIN: min,
    ops.MAX: max,
    ops.LE: operator.le,
    ops.EQ: operator.eq,
    ops.SELECT: lambda test, a, b: a if test else b,
}
SIZES = (n, m, n + 1, 2 * m, n * m, n + m, ir.minimum(n, 4), j + 1, (n + 2) // 3)


def value_of(node, point):
    """Evaluates what the simplifier built, without its help, and checks every node's bounds."""
    args = [value_of(arg, point) for arg in node.args]
    match node:
        case ir.Const():
            value = node.value
        case Var():
            value = point[node]
        case ir.Sum():
            value = node.offset + sum(map(operator.mul, node.coefficients, args))
        case ir.Apply(op=ops.MUL):
            value = 1
            for factor in args:
                value *= factor
        case _:
            value = PYTHON[node.op](*args)
    assert node.lo <= value <= node.hi, f"{node} is {value}"
    return value


def random_point(rng):
    point = {n: rng.choice((1, 2, 3, 8, 31)), m: rng.randint(1, 9), x: rng.randint(-40, 40)}
    for var, size in ((i, 12), (j, 4), (row, point[n]), (column, point[m])):
        point[var] = rng.choice((0, size - 1, rng.randrange(size)))
    return point


def random_index(rng, depth):
    """An expression, and a plain Python function that computes the same."""
    if depth == 0 or rng.random() < 0.1:
        leaf = rng.choice((n, m, i, i, j, j, row, column, x, ir.as_expr(rng.randint(-9, 9))))
        return leaf, lambda point: value_of(leaf, point)
    a, f = random_index(rng, depth - 1)
    kind = rng.choice(("scale", "divide", "divide", "by size", "join", "join", "join", "select"))
    if kind in ("scale", "divide"):
        op = operator.mul if kind == "scale" else rng.choice((operator.floordiv, operator.mod))
        c = rng.choice((-4, -1, 2, 2, 3, 4, 4, 6, 8, 12))
        return op(a, c), lambda point: op(f(point), c)
    if kind == "by size":
        op, d = rng.choice((operator.floordiv, operator.mod, operator.mul)), rng.choice(SIZES)
        return op(a, d), lambda point: op(f(point), value_of(d, point))
    b, g = random_index(rng, depth - 1)
    if kind == "select":
        return ir.select(a < b, b - 1, a), lambda p: g(p) - 1 if f(p) < g(p) else f(p)
    ours, pythons = rng.choice(
        [(op, op) for op in (operator.add, operator.add, operator.sub, operator.mul)]
        + [(ir.minimum, min), (ir.maximum, max)]
    )
    return ours(a, b), lambda point: pythons(f(point), g(point))


@pytest.mark.parametrize("seed", range(5))
def test_simplified_indices_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(300):
        expr, python = random_index(rng, 4)
        for point in (random_point(rng) for _ in range(6)):
            assert value_of(expr, point) == python(point), expr
        assert ir.as_dim(ir.substitute(expr, point)) == python(point), expr


@pytest.mark.parametrize("seed", range(5))
def test_comparisons_and_their_proofs_are_sound(seed):
    rng = random.Random(seed)
    for _ in range(300):
        (a, f), (b, g) = random_index(rng, 3), random_index(rng, 2)
        tests = a < b, a <= b, ~(a < b), ir.equal(a, b)
        for point in (random_point(rng) for _ in range(6)):
            u, v = f(point), g(point)
            assert [value_of(test, point) for test in tests] == [u < v, u <= v, u >= v, u == v]


def test_substituting_an_expression_is_composition():
    rng = random.Random(0)
    for _ in range(400):
        (outer, f), (inner, g), point = (
            random_index(rng, 3),
            random_index(rng, 2),
            random_point(rng),
        )
        composed = ir.substitute(outer, {x: inner})
        assert value_of(composed, point) == f(point | {x: g(point)})


@pytest.mark.parametrize(
    ("written", "simplest"),
    [
        ((i + j) * 2 - j - i, i + j),
        ((n + 1) * (n - 1), n * n - 1),
        ((i * 4 + j) // 4, i),
        ((i * 4 + j) % 4, j),
        ((i * 4 + j) // 8, i // 2),
        (x // 3 // 5, x // 15),
        (x % 12 % 4, x % 4),
        ((x % 7 * 32 + j) % 112, (x * 32 + j) % 112),
        (x % 24 // 4 * 4 + x % 4, x % 24),
        (x // 7 * 7 + x % 7, x),
        (x // n * n + x % n, x),
        ((row * m + column) // m, row),
        ((row * m + column) % m, column),
        (ir.minimum(row, n), row),
        (ir.maximum(i, 11), ir.as_expr(11)),
        (abs(i), i),
    ],
    ids=str,
)
def test_equal_indices_become_one_object(written, simplest):
    assert written is simplest


@pytest.mark.parametrize("shape", [(2, 3, 4), (n, 3, 4), (2, m, 5), (3, n, m)], ids=str)
def test_digits_rejoin(shape):
    position = Var("position", extent=ir.product(shape))
    assert ir.ravel(ir.unravel(position, shape), shape) is position


def test_a_proof_says_yes_no_or_unknown():
    assert ir.prove(row * m + column < n * m) is True
    assert ir.prove(ir.ceildiv(n, 8) * 8 >= n) is True
    assert ir.prove(row >= n) is False
    assert ir.prove(ir.equal(2 * x, 1)) is False
    assert ir.prove(n > 0) is None
    assert ir.prove(row < m) is None


def test_what_is_unknown_becomes_a_guard():
    assert ir.require(n >= 0, "fine") == ()
    assert ir.require(n >= m, "too short") == (ir.Guard(n >= m, "too short"),)
    with pytest.raises(ir.TypeCheckError, match="never"):
        ir.require(n < 0, "never")


def test_stride():
    assert ir.stride(row * m + 3 * column, row) is m
    assert ir.stride(row * m, column) is ir.as_expr(0)
    assert ir.stride(i // 2, i) is None
    assert ir.stride(i * i, i) is None


def test_a_divisor_that_is_never_positive_is_refused():
    with pytest.raises(ir.TypeCheckError, match="not positive"):
        i // -n
