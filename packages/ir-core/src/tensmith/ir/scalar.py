"""Constructors of scalar expressions. They check types, fold constants and simplify.

Only rewrites that are exact for every value are made: `x * 0` and `x - x` stay as they are for
floats, since `x` may be infinite.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import numpy as np

from tensmith.ir import index, ops
from tensmith.ir.dtype import BOOL, FLOAT32, INDEX, DType, DTypeLike, as_dtype
from tensmith.ir.errors import TypeCheckError
from tensmith.ir.expr import Apply, Const, Expr, Operand, is_op
from tensmith.ir.index import FALSE, TRUE
from tensmith.ir.ops import Op


def const(value: float | np.generic, dtype: DTypeLike) -> Const:
    """A literal. Floats are rounded to `dtype`; an integer type must hold the value exactly."""
    dtype = as_dtype(dtype)
    if not isinstance(value, int | float | np.generic) or isinstance(value, str):
        raise TypeCheckError(f"expected a number or a scalar expression, not {value!r}")
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return Const.of(float(dtype.numpy.type(value)), dtype)
    number = value.item() if isinstance(value, np.generic) else value
    if dtype is not INDEX or not isinstance(number, int):
        lo, hi = dtype.limits
        if not lo <= number <= hi or number != int(number):
            raise TypeCheckError(f"{value} is not a {dtype} value; cast the other operand first")
    return Const.of(bool(number) if dtype is BOOL else int(number), dtype)


def as_expr(value: Operand, like: DType | None = None) -> Expr:
    """`value` itself, or a Python number as a literal of type `like`."""
    if isinstance(value, Expr):
        return value
    if type(value) is int and like in (None, INDEX):
        return index.constant(value)
    if like is None:
        is_integer = isinstance(value, int | np.integer)
        like = BOOL if isinstance(value, bool | np.bool_) else INDEX if is_integer else FLOAT32
    return const(value, like)


def _unify(op: Op, operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    like = next((x.dtype for x in operands if isinstance(x, Expr)), None)
    args = tuple([as_expr(x, like) for x in operands])
    dtype = args[0].dtype
    if args[-1].dtype is not dtype:
        raise TypeCheckError(f"{op} of {dtype} and {args[-1].dtype}: cast one to the other's type")
    if dtype.kind not in op.kinds:
        raise TypeCheckError(f"{op} is not defined on {dtype}; cast its operands first")
    return args


_ON_INDICES: dict[Op, Callable[..., Expr]] = {
    ops.ADD: lambda a, b: index.linear([(a, 1), (b, 1)]),
    ops.SUB: lambda a, b: index.linear([(a, 1), (b, -1)]),
    ops.NEG: lambda a: index.linear([(a, -1)]),
    ops.ABS: lambda a: index.extremum(ops.MAX, a, -a),
    ops.MUL: lambda *args: functools.reduce(index.multiply, args),
    ops.FLOORDIV: index.floordiv,
    ops.MOD: index.mod,
    ops.XOR: index.xor,
    ops.MIN: functools.partial(index.extremum, ops.MIN),
    ops.MAX: functools.partial(index.extremum, ops.MAX),
    ops.LE: lambda a, b: index.nonnegative(b - a),
    ops.LT: lambda a, b: index.nonnegative(index.linear([(b, 1), (a, -1)], -1)),
    ops.EQ: lambda a, b: index.is_zero(a - b),
}


@functools.lru_cache(maxsize=8192)
def _on_indices(op: Op, *args: Expr) -> Expr:
    """Neighbouring elements of a window or a tile repeat most of their index arithmetic."""
    return _ON_INDICES[op](*args)


def apply(op: Op, *operands: Operand) -> Expr:
    """`op` on `operands`. A Python number takes the type of the other operand."""
    if op is ops.SELECT:
        return select(*operands)
    if op is ops.CHECK:
        return check(*operands)
    args = _unify(op, operands)
    if args[0].dtype is INDEX:
        return _on_indices(op, *args)
    if (narrow := args[0].dtype).is_narrow:
        result = apply(op, *[cast(x, narrow.wide) if isinstance(x, Expr) else x for x in operands])
        return result if op in ops.COMPARISONS else cast(result, narrow)
    dtype = BOOL if op in ops.COMPARISONS else args[0].dtype
    if isinstance(args[0], Const) and isinstance(args[-1], Const):
        with np.errstate(all="ignore"):
            return const(op.numpy(*map(_as_array, args))[0], dtype)
    simpler = _simplify_logic(op, args) if args[0].dtype is BOOL else _drop_identity(op, args)
    return Apply.of(op, args, dtype) if simpler is None else simpler


def _as_array(literal: Expr) -> np.ndarray:
    assert isinstance(literal, Const)
    return np.array([literal.value], literal.dtype.numpy)


def _simplify_logic(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    if op is ops.NOT:
        if is_op(a, ops.LE) and a.args[0].dtype is INDEX:
            return a.args[1] < a.args[0]
        return a.args[0] if is_op(a, ops.NOT) else None
    if op is ops.AND or op is ops.OR:
        neutral, absorbing = (TRUE, FALSE) if op is ops.AND else (FALSE, TRUE)
        if absorbing in args:
            return absorbing
        return a if b is neutral or a is b else b if a is neutral else None
    return None


def _drop_identity(op: Op, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    if op is ops.MUL and isinstance(a, Const) and a.value == 1:
        return b
    if isinstance(b, Const):
        if op in (ops.MUL, ops.DIV) and b.value == 1:
            return a
        if op in (ops.ADD, ops.SUB) and b.value == 0 and a.dtype.is_integer:
            return a
    return None


def _condition(value: Operand) -> Expr:
    condition = as_expr(value)
    if condition.dtype is not BOOL:
        raise TypeCheckError(f"a condition must be bool, not {condition.dtype}; compare it")
    return condition


def select(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    """`then` where the condition holds, and `otherwise` elsewhere. Only that branch is read."""
    test, (a, b) = _condition(condition), _unify(ops.SELECT, (then, otherwise))
    if test is TRUE or a is b:
        return a
    if test is FALSE:
        return b
    if a.dtype is BOOL and isinstance(a, Const) and isinstance(b, Const):
        return test if a is TRUE else ~test
    return Apply.of(ops.SELECT, (test, a, b), a.dtype, min(a.lo, b.lo), max(a.hi, b.hi))


def check(condition: Operand, value: Operand) -> Expr:
    """`value`, which is read only if the condition holds. If it does not, the run fails."""
    test, value = _condition(condition), as_expr(value)
    return value if test is TRUE else Apply.of(ops.CHECK, (test, value), value.dtype)


def cast(value: Operand, dtype: DTypeLike) -> Expr:
    """`value` converted to `dtype`, as `ops.convert` defines."""
    x, dtype = as_expr(value), as_dtype(dtype)
    if x.dtype is dtype:
        return x
    if x.lo == x.hi:
        x = index.constant(int(x.lo))
    if isinstance(x, Const) and (dtype is x.dtype.wide or not x.dtype.is_narrow):
        with np.errstate(all="ignore"):
            return const(ops.convert(_as_array(x), dtype)[0], dtype)
    if is_op(x, ops.CAST) and x.args[0].dtype is INDEX and x.dtype.numpy == INDEX.numpy:
        return cast(x.args[0], dtype)
    if x.dtype.is_narrow and dtype is not x.dtype.wide:
        return cast(cast(x, x.dtype.wide), dtype)
    if is_op(x, ops.CAST) and x.args[0].dtype is dtype and x.dtype is dtype.wide:
        return x.args[0]
    return Apply.of(ops.CAST, (x,), dtype)


def bitcast(value: Expr, dtype: DTypeLike) -> Expr:
    """The bits of `value`, read as another type that takes as many bytes."""
    dtype = as_dtype(dtype)
    if not {dtype.kind, value.dtype.kind}.issubset(ops.BITCAST.kinds):
        raise TypeCheckError(f"cannot bitcast {value.dtype} to {dtype}; cast it instead")
    if dtype.bytes != value.dtype.bytes:
        raise TypeCheckError(f"cannot bitcast {value.dtype} to {dtype}: their widths differ")
    if isinstance(value, Const) and not dtype.is_float and not dtype.is_narrow:
        return const(_as_array(value).view(dtype.numpy)[0], dtype)
    return value if value.dtype is dtype else Apply.of(ops.BITCAST, (value,), dtype)


def _exactly(x: Expr, dtype: DType) -> Expr | None:
    """`x` in a narrower type, if it is only a widening of values of that type."""
    if is_op(x, ops.SELECT):
        a, b = (_exactly(arg, dtype) for arg in x.args[1:])
        return None if a is None or b is None else select(x.args[0], a, b)
    if isinstance(x, Const):
        return cast(x, dtype) if cast(cast(x, dtype), x.dtype) is x else None
    is_widening = x.dtype.bits > dtype.bits and x.dtype.is_float == dtype.is_float
    is_widening &= not (x.dtype.kind == "uint" and dtype.kind == "int")
    return x.args[0] if is_op(x, ops.CAST) and x.args[0].dtype is dtype and is_widening else None


def narrowest(x: Expr) -> Expr:
    """`x` without the cast that widens it, which may lie in the branches of selects."""
    pending = [x]
    while pending:
        if is_op(node := pending.pop(), ops.SELECT):
            pending += node.args[1:]
        elif is_op(node, ops.CAST):
            narrow = _exactly(x, node.args[0].dtype)
            return x if narrow is None else narrow
    return x


def equal(a: Operand, b: Operand) -> Expr:
    return apply(ops.EQ, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(ops.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply(ops.MAX, a, b)


def clamp(x: Operand, lo: Operand, hi: Operand) -> Expr:
    return minimum(maximum(x, lo), hi)


def all_of(conditions: Iterable[Operand]) -> Expr:
    total: Expr = TRUE
    for condition in conditions:
        total &= condition
    return total


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `condition` joins with `&`."""
    if is_op(condition, ops.AND):
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def prove(condition: Operand) -> bool | None:
    """Yes, no, or None if the answer depends on values that are not known yet."""
    test = _condition(condition)
    return bool(test.value) if isinstance(test, Const) else None
