"""Expressions as Python-like text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable

from tensmith.ir import ops
from tensmith.ir.dtype import BOOL, FLOAT32, INDEX
from tensmith.ir.expr import Apply, Const, Expr, Sum, Var

_COMPARISON, _SUM, _PRODUCT, _ATOM = 1, 5, 6, 8
_INFIX = {
    ops.LT: ("<", _COMPARISON),
    ops.LE: ("<=", _COMPARISON),
    ops.EQ: ("==", _COMPARISON),
    ops.OR: ("|", 2),
    ops.XOR: ("^", 3),
    ops.AND: ("&", 4),
    ops.ADD: ("+", _SUM),
    ops.SUB: ("-", _SUM),
    ops.MUL: ("*", _PRODUCT),
    ops.DIV: ("/", _PRODUCT),
    ops.FLOORDIV: ("//", _PRODUCT),
    ops.MOD: ("%", _PRODUCT),
}


class Printer:
    """Prints expressions, giving distinct things distinct names."""

    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()

    def name(self, thing: Hashable, hint: str) -> str:
        if thing not in self.names:
            stem = re.sub(r"\W+", "_", hint).strip("_") or "v"
            count = self._uses[stem]
            self._uses[stem] += 1
            self.names[thing] = f"{stem}.{count}" if count else stem
        return self.names[thing]

    def expression(self, node: Expr | int, context: int = 0) -> str:
        """`node` as text, in brackets if it binds less tightly than `context`."""
        if isinstance(node, int):
            return str(node)
        if node in self.names:
            return self.names[node]
        text, precedence = self._text(node)
        return f"({text})" if precedence < context else text

    def _text(self, node: Expr) -> tuple[str, int]:
        """The text of a node and how tightly it binds."""
        match node:
            case Const(dtype=dtype) if dtype in (INDEX, BOOL, FLOAT32):
                return str(dtype.numpy.type(node.value) if dtype.is_float else node.value), _ATOM
            case Const():
                return f"{node.dtype}({node.value})", _ATOM
            case Var():
                return self.name(node, node.name), _ATOM
            case Sum():
                return self._sum(node), _SUM
            case Apply(op=op) if op in _INFIX:
                sign, level = _INFIX[op]
                first, *rest = node.args
                left = self.expression(first, level + (level == _COMPARISON))
                return f" {sign} ".join(
                    [left, *[self.expression(x, level + 1) for x in rest]]
                ), level
            case Apply(op=ops.CAST):
                return self.call(str(node.dtype), *node.args), _ATOM
            case Apply(op=ops.BITCAST):
                return self.call(f"bitcast_{node.dtype}", *node.args), _ATOM
            case Apply():
                return self.call(node.op.name, *node.args), _ATOM
        return node.describe(self), _ATOM

    def call(self, function: str, *args: Expr) -> str:
        return f"{function}({', '.join(map(self.expression, args))})"

    def _sum(self, node: Sum) -> str:
        parts = [
            (c, self.expression(term, _PRODUCT + (c < 0)) + (f" * {abs(c)}" if abs(c) != 1 else ""))
            for term, c in zip(node.args, node.coefficients, strict=True)
        ]
        if node.offset:
            leads = node.offset > 0 > node.coefficients[0]
            parts.insert(0 if leads else len(parts), (node.offset, str(abs(node.offset))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if parts[0][0] > 0 else f"-{text[3:]}"
