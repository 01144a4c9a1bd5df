"""Expressions as a GPU's thread computes them."""

from __future__ import annotations

import functools
import math

from tensmith import ir, tir
from tensmith.codegen import memory, operators
from tensmith.codegen.expressions import Expressions, Predicate, is_always_in_bounds
from tensmith.codegen.text import Value, Writer, literal
from tensmith.ir import Apply, Expr, Sum, elementary, index, ops

VECTOR_BYTES = 16


def _is_small(x: Expr) -> bool:
    """Arithmetic on data can overflow, so its bounds prove nothing."""
    return x.dtype is ir.INDEX and x.lo >= -(2**31) and x.hi < 2**31 and not tir.is_data(x)


class KernelExpressions(Expressions):
    """Indices take 32 bits where they fit, and a vector is moved whole or else lane by lane."""

    def __init__(self, writer: Writer, target: ir.Target) -> None:
        super().__init__(writer, target)
        self.alignments: dict[tir.Buffer, int] = {}
        self._in_erf = False

    def _emit(self, node: Expr, predicate: Predicate, lanes: int) -> Value:
        is_arithmetic = isinstance(node, Sum | Apply) and not ir.is_op(node, ops.SELECT)
        if not is_arithmetic or not all(map(_is_small, (node, *node.args))):
            return super()._emit(node, predicate, lanes)
        w = self.writer

        def small(x: Expr) -> Value:
            return w.convert("trunc", self.value(x, predicate, vector=bool(lanes)), ir.INT32)

        if isinstance(node, Apply):
            result = operators.emit_operator(w, node, [*map(small, node.args)])
        elif (halves := self._peel(node)) is not None:
            result = w.binary("add", *map(small, halves))
        else:
            assert isinstance(node, Sum)
            scale, offset = (literal(n, ir.INT32, lanes) for n in (*node.coefficients, node.offset))
            result = w.binary("add", w.binary("mul", small(node.args[0]), scale), offset)
        return w.convert("zext nneg" if node.lo >= 0 else "sext", result, ir.INDEX)

    def _apply(self, node: Apply, args: list[Value], predicate: Predicate) -> Value:
        if self._in_erf and node.op in (ops.DIV, ops.SQRT):
            return operators.by_lanes(self.writer, functools.partial(_refined, self.writer), args)
        if node.op in (ops.MIN, ops.MAX) and node.dtype is ir.FLOAT32:
            return self.writer.intrinsic(f"{node.op}imum", *args)
        if node.op not in ops.TRANSCENDENTALS:
            return super()._apply(node, args, predicate)
        if (value := elementary.without_library(node)) is None:
            raise ir.UnsupportedError(f"a GPU has no {node.op} of {node.dtype}")
        self._in_erf = node.op is ops.ERF
        result = self.value(value, predicate, vector=bool(args[0].lanes))
        self._in_erf = False
        return result

    def _load(self, node: tir.Load, predicate: Predicate) -> Value:
        w, lane = self.writer, self.lane
        predicate = () if is_always_in_bounds(node) else predicate
        is_masked = any(lane in test.free for test in predicate)
        if lane is not None and (is_masked or (lane in node.free and not self.is_vector(node))):
            lanes = [ir.Substitution({lane: at}) for at in range(self.lanes)]
            if lane not in node.free:  # it is wanted if any lane wants it
                unwanted = (~ir.all_of(map(one, predicate)) for one in lanes)
                return self._load(node, (~ir.all_of(unwanted),))
            parts = [self.value(one(node), (*map(one, predicate),)) for one in lanes]
            return w.assemble(parts, self.lanes)
        place = self.place(node, predicate)
        enabled = self.conjunction(predicate, varying=False)
        if enabled is not None and ir.as_expr(node.buffer.type.size).lo >= max(place.lanes, 1):
            # The first elements stand in, which keeps the address within one kind of memory.
            first = self.value(node.buffer.address())
            place, enabled = place._replace(pointer=w.select(enabled, place.pointer, first)), None
        return memory.load(w, place, enabled)

    def is_vector(self, access: tir.Load) -> bool:
        assert self.lane is not None
        return not access.buffer.is_private and self.lane not in (access.args[0] - self.lane).free

    def place(self, access: tir.Load, predicate: Predicate) -> memory.Place:
        place = super().place(access, predicate)
        if not place.lanes or self.lane is None:
            return place
        offset = index.divisor(access.args[0] - self.lane) * access.dtype.bytes
        base = self.alignments.get(access.buffer, VECTOR_BYTES)
        return place._replace(alignment=math.gcd(offset, base, place.lanes * access.dtype.bytes))


def _refined(w: Writer, x: Value, divisor: Value | None = None) -> Value:
    """A square root or a quotient of normal numbers, with one Newton step and no branch."""

    def fma(a: Value, b: Value, c: Value) -> Value:
        return w.intrinsic("fma", a, b, c)

    def negated(a: Value) -> Value:
        return w.define(f"fneg {a}", a.dtype)

    name = "rsqrt" if divisor is None else "rcp"
    inverse = w.call(f"llvm.nvvm.{name}.approx.ftz.f", [divisor or x], x.dtype)
    guess = w.binary("fmul", x, inverse)
    if divisor is None:
        divisor, inverse = guess, w.binary("fmul", inverse, literal(0.5, x.dtype))
    return fma(negated(fma(guess, divisor, negated(x))), inverse, guess)
