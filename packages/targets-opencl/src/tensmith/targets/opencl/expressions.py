"""Emitting expressions, each once. A select reads memory only on the side that it takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensmith import ir, tir
from tensmith.ir import Apply, Const, Expr, Sum, Var, elementary, narrow, ops
from tensmith.ir.pairs import Dot
from tensmith.targets.opencl import operators
from tensmith.targets.opencl.machine import FLOAT64_FEATURE
from tensmith.targets.opencl.source import Value, Writer, literal, type_for


def needs_float64(roots: Sequence[Expr]) -> bool:
    """Whether they hold a float64, or a conversion that rounds by way of one."""
    return any(
        node.dtype is ir.FLOAT64 or (_is_narrowing(node) and _holds_float64(_bitwise(node)))
        for node in ir.walk(*roots)
    )


def _holds_float64(root: Expr) -> bool:
    return any(node.dtype is ir.FLOAT64 for node in ir.walk(root))


def _is_narrowing(node: Expr) -> bool:
    return ir.is_op(node, ops.CAST) and node.dtype.is_narrow


def _bitwise(cast: Expr) -> Expr:
    [x] = cast.args
    return narrow.widened(x) if x.dtype.is_narrow else narrow.narrowed(x, cast.dtype)


def _fused(node: Expr) -> tuple[Expr, ...] | None:
    """`a`, `b` and `c`, if `node` is `a * b + c` on floats: C fuses only within an expression."""
    if ir.is_op(node, ops.ADD) and node.dtype.is_float:
        for addend, product in (node.args, node.args[::-1]):
            if ir.is_op(product, ops.MUL):
                return (*product.args, addend)
    return None


class Expressions:
    def __init__(self, writer: Writer, target: ir.Target) -> None:
        self._w, self._has_float64 = writer, FLOAT64_FEATURE in target.features
        self.bound: dict[Var | tir.Buffer, Value] = {}
        self._values: dict[Expr, Value] = {}
        self._changes: Counter[tir.Buffer | None] = Counter()

    def forget(self, buffer: tir.Buffer | None = None) -> None:
        """Drops what was read from a buffer that has changed, or from any."""
        self._changes[buffer] += 1

    def evaluate(self, *roots: Expr) -> list[Value]:
        """The present values of a statement's expressions. The writer finds earlier repeats."""
        self._values.clear()
        return [self._value(root) for root in roots]

    def _is_known(self, node: Expr) -> bool:
        return node in self._values and self._values[node].is_visible

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """Those that are evaluated in any case, and have not been yet."""
        args = node.args[:1] if ir.is_op(node, ops.SELECT) else _fused(node) or node.args
        return [arg for arg in args if not self._is_known(arg)]

    def _value(self, root: Expr) -> Value:
        for node in ir.postorder([root], self._operands):
            if not self._is_known(node):
                self._values[node] = self._emit(node)
        return self._values[root]

    def _emit(self, node: Expr) -> Value:
        w = self._w
        if isinstance(node, Const):
            return literal(node.value, node.dtype)
        if isinstance(node, Var):
            return self.bound[node]
        type = type_for(node)
        if ir.is_op(node, ops.SELECT):
            return self._select(node, type)
        fused = _fused(node)
        args = [self._values[arg] for arg in fused or node.args]
        match node:
            case tir.Load(buffer=buffer):
                version = self._changes[buffer], self._changes[None]
                return w.read(type, f"{self.bound[buffer]}[{args[0]}]", version)
            case Sum():
                return w.define(type, operators.sum_text(node, args), args)
            case Dot():
                return self._value(node.spelled_out)
            case Apply() if fused:
                return w.define(type, "{} * {} + {}".format(*args), args)
        assert isinstance(node, Apply)
        return self._apply(node, type, args)

    def _apply(self, node: Apply, type: str, args: list[Value]) -> Value:
        """C's operator, or the simpler expression that stands for it."""
        if node.op is ops.CAST and (node.dtype.is_narrow or node.args[0].dtype.is_narrow):
            return self._value(_bitwise(node))
        approximation = elementary.approximate(node)
        if approximation is None or (not self._has_float64 and _holds_float64(approximation.value)):
            return self._w.define(type, operators.operator_text(node, args), args)
        value = self._value(approximation.value)
        if approximation.covers is ir.TRUE:
            return value
        covers = self._value(approximation.covers)
        text = f"{covers} ? {value} : {operators.built_in(node.op, args)}"
        return self._w.define(type, text, [covers, value, *args])

    def _select(self, node: Expr, type: str) -> Value:
        w, test, sides = self._w, self._values[node.args[0]], node.args[1:]
        # What both sides need comes first, or a chain of selects would double at each link.
        first, second = (ir.postorder([side], self._operands) for side in sides)
        for part in filter(set(second).__contains__, first):
            self._value(part)
        with w.nested() as then:
            a = self._value(sides[0])
        with w.nested() as otherwise:
            b = self._value(sides[1])
        if not then.lines and not otherwise.lines:  # only what depends on a new read stays there
            return w.define(type, f"{test} ? {a} : {b}", [test, a, b])
        result = w.variable("v", type)
        then.lines.append(f"{result} = {a};")
        otherwise.lines.append(f"{result} = {b};")
        w.write(f"{type} {result};", f"if ({test}) {{", then, "} else {", otherwise, "}")
        return result
