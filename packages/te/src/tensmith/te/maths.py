"""The scalar functions that have no Python operator."""

from __future__ import annotations

import functools

from tensmith import ir
from tensmith.ir import Expr, Operand, ops

sqrt = functools.partial(ir.apply, ops.SQRT)
floor = functools.partial(ir.apply, ops.FLOOR)
ceil = functools.partial(ir.apply, ops.CEIL)
round = functools.partial(ir.apply, ops.ROUND)
exp = functools.partial(ir.apply, ops.EXP)
log = functools.partial(ir.apply, ops.LOG)
tanh = functools.partial(ir.apply, ops.TANH)
erf = functools.partial(ir.apply, ops.ERF)
sin = functools.partial(ir.apply, ops.SIN)
cos = functools.partial(ir.apply, ops.COS)
power = functools.partial(ir.apply, ops.POW)
fmod = functools.partial(ir.apply, ops.REM)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """`then` where the condition holds, and `otherwise` elsewhere. Only that branch is read."""
    if isinstance(condition, bool):
        raise ir.TypeCheckError(
            f"the condition is already {condition}: `==` and `!=` compare expressions as objects, "
            "so use equal(); decide on plain numbers with Python's `if`"
        )
    return ir.select(condition, then, otherwise)
