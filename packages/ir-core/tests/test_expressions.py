"""Building, sharing, rewriting and printing scalar expressions."""

import math

import numpy as np
import pytest

from tensmith import ir
from tensmith.ir import Var, ops

x, y = Var("x", ir.FLOAT32), Var("y", ir.FLOAT32)
p, q = Var("p", ir.BOOL), Var("q", ir.BOOL)
i, j = Var("i"), Var("j")


def test_expressions_that_are_built_alike_are_one_object():
    assert x * y + 1 is x * y + 1.0
    assert x * 0.1 is x * np.float32(0.1)
    assert Var("x", ir.FLOAT32) + y is not x + y


def test_floats_are_interned_by_their_bits():
    assert ir.as_expr(0.0) is not ir.as_expr(-0.0)
    assert ir.as_expr(math.nan) is ir.as_expr(float("nan"))
    assert x + 0.0 is not x + -0.0


def test_a_number_keeps_its_kind():
    ones = [ir.as_expr(one) for one in (1, 1.0, True)]
    assert [one.dtype for one in ones] == [ir.INDEX, ir.FLOAT32, ir.BOOL]
    assert [type(one.value) for one in ones] == [int, float, bool]
    assert [ir.as_expr(one) for one in (np.int8(1), np.float64(1), np.True_)] == ones


def test_only_exact_rewrites_are_made():
    count = Var("count", ir.INT32)
    assert (x * 1, x / 1, count + 0) == (x, x, count)
    assert [str(kept) for kept in (x * 0, x - x, x + 0)] == ["x * 0.0", "x - x", "x + 0.0"]


def test_conditions_simplify():
    assert (p & True, p | False, p & p, ~~p) == (p, p, p, p)
    assert (p & False, p | True) == (ir.FALSE, ir.TRUE)
    assert ~(i < j) is (j <= i)
    assert ~(x < y) is not (y <= x)  # they differ for NaN
    assert ir.conjuncts(ir.all_of([p, True, q, i < j])) == [p, q, i < j]


def test_selects_simplify():
    assert (ir.select(True, x, y), ir.select(False, x, y), ir.select(p, x, x)) == (x, y, x)
    assert (ir.select(p, True, False), ir.select(p, False, True)) == (p, ~p)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: x + i, "add of float32 and index"),
        (lambda: i / j, "div is not defined on index"),
        (lambda: i * 0.5, "0.5 is not a index value"),
        (lambda: Var("byte", ir.UINT8) + 256, "256 is not a uint8 value"),
        (lambda: ir.select(x, x, y), "a condition must be bool"),
        (lambda: 1 if x < y else 2, "has no truth value"),
        (lambda: x + None, "expected a number"),
        (lambda: x + "1", "expected a number"),
        (lambda: ir.bitcast(x, "int64"), "widths differ"),
        (lambda: ir.bitcast(p, "uint8"), "cast it instead"),
        (lambda: ir.as_dim(x), "a size must be an index"),
    ],
)
def test_a_type_error_is_explained(build, complaint):
    with pytest.raises(ir.TypeCheckError, match=complaint):
        build()


def test_element_types_have_several_spellings():
    assert {ir.as_dtype(x) for x in ("int32", np.int32, np.dtype("i4"), ir.INT32)} == {ir.INT32}
    with pytest.raises(ir.UnsupportedError, match="unknown element type 'complex64'"):
        ir.as_dtype("complex64")


def test_substitution_is_simultaneous_and_folds():
    assert ir.substitute(x - y, {x: y, y: x}) is y - x
    assert ir.substitute(ir.select(i < 3, x * 2, y), {i: 1, x: 4}) is ir.as_expr(8.0)
    assert ir.substitute(x * y + x, {x * y: y}) is y + x


def test_a_walk_visits_shared_nodes_once_at_any_depth():
    total = x
    for _ in range(5000):
        total = total * total
    nodes = ir.walk(total)
    assert (len(nodes), nodes[0], nodes[-1]) == (5001, x, total)
    assert ir.rewrite(total, lambda node: y if node is x else node).free == {y}


@pytest.mark.parametrize(
    "text",
    [
        "x - (y - x)",
        "(x + y) * x",
        "x / (y * x)",
        "(x < y) & (p | q)",
        "select(p, max(x, 0.0), sqrt(y))",
        "i * 2 + j - 1",
        "3 - i",
        "-(i // 2)",
        "j - (i % 3) * 2",
        "(i + 1) // 4 * j",
    ],
)
def test_printed_text_reads_back_as_the_same_expression(text):
    names = {"select": ir.select, "max": ir.maximum, "sqrt": lambda v: ir.apply(ops.SQRT, v)}
    expr = eval(text, globals(), names)
    assert eval(str(expr), globals(), names) is expr


def test_distinct_variables_print_distinctly():
    assert str(x + Var("x", ir.FLOAT32) * Var("/a/b:0", ir.FLOAT32)) == "x + x.1 * a_b_0"
    assert str(x.astype("int8") + 1) == "int8(x) + int8(1)"


def test_types():
    n = ir.Symbol("n")
    image = ir.TensorType((n, 3), ir.FLOAT32)
    assert (image.size, image.bytes, ir.estimate(image.size, 10)) == (3 * n, 12 * n, 30)
    function = ir.FunctionType((image,), ir.TupleType((image, ir.TensorType((), ir.BOOL))))
    assert str(function) == "(float32[n, 3]) -> (float32[n, 3], bool[])"
