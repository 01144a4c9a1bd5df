"""Arithmetic on sizes, as graphs spell it in nodes and PyTorch's conditions spell it in text."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tensmith import ir, te
from tensmith.graph import Value
from tensmith.ir import Expr

_LARGEST_EXPONENT = 16


def _number(x: Any) -> Expr:
    if not isinstance(x, Expr | int | float):
        raise ir.UnsupportedError("arithmetic in Python on a float from a tensor")
    return ir.const(x, ir.FLOAT64) if isinstance(x, float) else ir.as_expr(x)


def _promoting(function: Callable[..., Any], least: ir.DType = ir.INDEX) -> Callable[..., Expr]:
    def apply(*operands: Any) -> Expr:
        numbers = [*map(_number, operands)]
        dtype = max([least, *(x.dtype for x in numbers)], key=[ir.BOOL, ir.INDEX, ir.FLOAT64].index)
        return ir.as_expr(function(*(x.astype(dtype) for x in numbers)))

    return apply


def _folding(function: Callable[..., Any], least: ir.DType = ir.INDEX) -> Callable[..., Expr]:
    return _promoting(lambda *numbers: functools.reduce(function, numbers), least)


def _rounding(function: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def apply(x: Expr, *digits: Expr) -> Expr:
        if digits:
            raise ir.UnsupportedError("rounding a size to digits")
        return function(x).astype(ir.INT64).astype(ir.INDEX) if x.dtype.is_float else x

    return _promoting(apply)


def _power(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_float:
        return te.power(x, y)
    if not isinstance(y, ir.Const) or not 0 <= y.value <= _LARGEST_EXPONENT:
        raise ir.UnsupportedError("a size to a power that is large or not constant")
    return ir.as_expr(ir.product([x] * int(y.value)))


def _floor_divide(x: Expr, y: Expr) -> Expr:
    return te.floor(x / y) if x.dtype.is_float else x // y


_SPELLINGS: dict[str, Callable[..., Expr]] = {
    "add Add": _folding(operator.add),
    "sub Sub": _promoting(operator.sub),
    "mul Mult Mul": _folding(operator.mul),
    "neg USub": _promoting(operator.neg),
    "pos UAdd Integer Identity": _promoting(lambda x: x),
    "abs Abs": _promoting(abs),
    "floordiv FloorDiv CleanDiv": _promoting(_floor_divide),
    "mod Mod PythonMod": _promoting(lambda x, y: x - _floor_divide(x, y) * y),
    "truediv Div IntTrueDiv FloatTrueDiv": _promoting(operator.truediv, ir.FLOAT64),
    "pow Pow PowByNatural FloatPow": _promoting(_power),
    "sym_max max Max": _folding(ir.maximum),
    "sym_min min Min": _folding(ir.minimum),
    "sym_float float ToFloat": _promoting(lambda x: x, ir.FLOAT64),
    "sym_sqrt _sym_sqrt sqrt OpaqueUnaryFn_sqrt": _promoting(te.sqrt, ir.FLOAT64),
    "floor FloorToInt": _rounding(te.floor),
    "ceil ceiling CeilToInt": _rounding(te.ceil),
    "round RoundToInt": _rounding(te.round),
    "trunc sym_int int TruncToInt": _rounding(lambda x: x),
    "eq Eq": _promoting(ir.equal),
    "ne Ne NotEq": _promoting(lambda x, y: ~ir.equal(x, y)),
    "lt Lt": _promoting(operator.lt),
    "le LtE": _promoting(operator.le),
    "gt Gt": _promoting(operator.gt),
    "ge GtE": _promoting(operator.ge),
    "and_ And BitAnd": _folding(operator.and_, ir.BOOL),
    "or_ Or BitOr": _folding(operator.or_, ir.BOOL),
    "sym_not Not Invert": _promoting(operator.invert, ir.BOOL),
    "sym_ite IfExp": lambda test, *choices: _promoting(
        functools.partial(ir.select, _number(test)), ir.BOOL
    )(*choices),
    "sym_sum": lambda *terms: _folding(operator.add)(
        *(terms[0] if isinstance(terms[0], list | tuple) else terms)
    ),
}
FUNCTIONS = {name: f for names, f in _SPELLINGS.items() for name in names.split()}
"""By their names in Python's and PyTorch's libraries, in Python's syntax tree and in SymPy."""


class UnknownNameError(ir.CompileError):
    """A formula has a name that stands for nothing yet."""

    def __init__(self, name: str) -> None:
        super().__init__(f"no dimension of an input gives the size {name}; pin the shapes")
        self.name = name


def evaluate(formula: str, names: Mapping[str, Any]) -> Expr:
    """What a formula gives. Its text is parsed, and never run.

    A name stands for a size, a tensor, or a container of those.
    """
    try:
        return _number(_evaluate(ast.parse(formula, mode="eval").body, names))
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError, ir.UnsupportedError):
        raise ir.UnsupportedError(f"the formula {formula[:200]!r} on sizes") from None


def _evaluate(tree: ast.AST, names: Mapping[str, Any]) -> Any:
    def of(part: ast.AST) -> Any:
        return _evaluate(part, names)

    def call(function: ast.AST | str, *operands: ast.AST) -> Expr:
        name = function if isinstance(function, str) else type(function).__name__
        return FUNCTIONS[name](*map(of, operands))

    match tree:
        case ast.Constant(value):
            return value
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            if name not in names:
                raise UnknownNameError(name)
            return names[name]
        case ast.Call(ast.Attribute(x, "size"), []) if isinstance(tensor := of(x), Value):
            return tensor.shape
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
            return call(name, *operands)
        case ast.Subscript(container, key):
            return of(container)[of(key)]
        case ast.Attribute(container, name):
            return of(container)[name]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return call(op, left, right)
        case ast.UnaryOp(op, operand):
            return call(op, operand)
        case ast.BoolOp(op, operands):
            return call(op, *operands)
        case ast.IfExp(test, then, otherwise):
            return call(tree, test, then, otherwise)
    raise SyntaxError
