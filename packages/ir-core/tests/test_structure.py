"""Equality and hashing up to names."""

import os
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from tensmith import ir
from tensmith.ir import Var

x, y = Var("x", ir.FLOAT32), Var("y", ir.FLOAT32)


@dataclass(frozen=True)
class Named:
    name: str = field(compare=False)
    value: ir.Expr


def test_names_do_not_count():
    a, b = Named("a", x * y + x), Named("b", y * x + y)
    assert ir.structural_equal(a, b)
    assert ir.structural_hash(a) == ir.structural_hash(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (x * y + x, x * y + y),
        (x * x, x * y),
        (x + y, x - y),
        (x + 0.0, x + -0.0),
        (x + float("nan"), x + -float("nan")),
        (ir.as_expr(1), ir.as_expr(1.0)),
        (ir.as_expr(1), ir.as_expr(True)),
        (x.astype("int8"), x.astype("uint8")),
        (Var("i", extent=4), Var("i", extent=5)),
        (Var("n"), ir.Symbol("n")),
        (Var("i") * 2, Var("i") * 3),
        (((x, y), x), (x, (y, x))),
    ],
    ids=str,
)
def test_all_else_does(a, b):
    assert not ir.structural_equal(a, b)
    assert ir.structural_hash(a) != ir.structural_hash(b)


def test_the_hash_is_the_same_in_another_process():
    source = """
from tensmith import ir
n = ir.Symbol("n")
i, j = ir.Var("i", extent=n), ir.Var("j", extent=8)
value = ir.select(i + j < n, (i * n + j // 3).astype("float32"), float("nan"))
digest = ir.structural_hash((value, frozenset("abcdef")))
"""
    exec(source, here := {})
    there = subprocess.check_output(
        [sys.executable, "-c", source + "print(digest)"],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        text=True,
    )
    assert there.strip() == here["digest"]
