"""Einsum, determinants and triangles."""

import numpy as np
import pytest
from tests.conftest import node_model

from tensmith import compiler, ir


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 5, 3, 4), (2, 6, 3, 4)]),
        ("aB, Bc, cd, d", [(4, 5), (5, 6), (6, 7), (7,)]),
        ("bA", [(4, 5)]),
        ("iij,jk->ki", [(4, 4, 5), (5, 2)]),
        ("i...j,...j->...i", [(3, 2, 1, 4), (5, 4)]),
        ("ij,ij,j->j", [(4, 5), (1, 5), (5,)]),
        (",i,j", [(), (4,), (5,)]),
        ("ij,jk", [(2, 0), (0, 4)]),
    ],
)
def test_einsum(run_node, equation, shapes):
    random = np.random.default_rng(0)
    operands = [random.integers(-9, 9, shape).astype(np.float32) for shape in shapes]
    y = run_node("Einsum", *operands, equation=equation)
    np.testing.assert_array_equal(y, np.einsum(equation, *operands), strict=True)


def test_einsum_broadcasts_a_size_that_turns_out_as_one():
    a, b = np.arange(10).reshape(5, 2), np.arange(12).reshape(6, 2)
    source, _ = node_model("Einsum", [a, b], symbolic=True, equation="...i,...i")
    np.testing.assert_array_equal(compiler.compile(source)(a[1:2], b), b @ a[1])


def test_einsum_starts_with_the_cheap_end_of_a_chain():
    operands = [np.ones(shape, "f") for shape in ((30, 40), (40, 50), (50, 2))]
    source, _ = node_model("Einsum", operands, equation="ij,jk,kl->il")
    products = [
        line for line in str(compiler.inspect(source, "imported")).splitlines() if "matmul" in line
    ]
    assert len(products) == 2
    assert not any("[30, 50]" in line or "[50, 30]" in line for line in products)


@pytest.mark.parametrize(
    "equation", ["ij", "i,ij", "ij,ij->ii", "ij,ij->k", "i.j,ij", "ij,ji", "ii,ij", "ij,ij->->"]
)
def test_a_bad_equation_is_an_error(equation):
    source, _ = node_model("Einsum", [np.ones((2, 3))] * 2, equation=equation)
    with pytest.raises(ir.TypeCheckError, match="Einsum"):
        compiler.compile(source)


@pytest.mark.parametrize("shape", [(0, 0), (5, 1, 1), (2, 3, 4, 4), (37, 37)])
def test_determinants(run_node, shape):
    random = np.random.default_rng(0)
    # Shuffled triangles need every pivot to be sought, and eliminate without rounding.
    x = random.permutation(np.triu(random.integers(1, 9, shape)), axis=-2).astype(np.float64)
    np.testing.assert_allclose(run_node("Det", x), np.linalg.det(x), 1e-13)


def test_determinants_of_dense_singular_and_undefined_matrices():
    x = np.random.default_rng(0).standard_normal((4, 21, 21), np.float32)
    x[1, :, 5], x[2, 20, 0] = 0, np.nan
    y = compiler.compile(node_model("Det", [x])[0])(x)
    np.testing.assert_allclose(y, [np.linalg.det(x[0]), 0, np.nan, np.linalg.det(x[3])], 1e-4)


@pytest.mark.parametrize(("k", "like"), [(-2, -2), (3, 3), (2**63 - 1, 99), (-(2**63), -99)])
def test_diagonals_at_any_offset(run_node, k, like):
    x = np.full((2, 5, 19), np.nan, np.float32)
    np.testing.assert_array_equal(run_node("Trilu", x, k), np.triu(x, like))
    np.testing.assert_array_equal(run_node("Trilu", x, k, upper=0), np.tril(x, like))
    np.testing.assert_array_equal(run_node("EyeLike", x[0], k=k), np.eye(5, 19, like))
