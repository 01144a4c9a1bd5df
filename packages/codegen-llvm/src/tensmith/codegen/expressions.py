"""Emitting expressions, each once and as far out of the loops as it can go.

Sharing and hoisting here is what lets the back end skip nearly all of LLVM's optimiser. A value
that reads no memory is placed in the outermost scope that knows its variables. One that does is
kept until its buffer is written or a loop intervenes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tensmith import ir, tir
from tensmith.codegen import dots, memory, operators
from tensmith.codegen.text import Value, Writer, literal, vector_literal
from tensmith.ir import Apply, Const, Expr, Sum, Var, elementary, index, narrow, ops
from tensmith.ir.pairs import Dot

Predicate: TypeAlias = tuple[Expr, ...]
"""The conditions under which an expression is evaluated. Its loads obey them."""


@dataclass(slots=True)
class Scope:
    """The code of a function body, loop body or branch, so far."""

    lines: list[str] = field(default_factory=list)
    pure: dict[Hashable, Value] = field(default_factory=dict)
    loaded: dict[tuple[Expr, int, Predicate, Expr | None], Value] = field(default_factory=dict)


class _Held(Var):
    """The value that a condition had when it was tested, with one for each lane if it varied."""

    __slots__ = ()

    def __init__(self, lane: Var | None) -> None:
        super().__init__("held", ir.BOOL)
        if lane is not None:
            self.free |= {lane}


class Expressions:
    def __init__(self, writer: Writer, target: ir.Target) -> None:
        self.writer, self._target = writer, target
        self.scopes = [Scope(writer.lines)]
        self.lane: Var | None = None
        """The variable of the enclosing vector loop. What depends on it is a vector."""
        self.tail: Expr | None = None
        """That loop's extent."""
        self._bound: dict[Var | tir.Buffer, tuple[Value, int]] = {}

    def bind(self, thing: Var | tir.Buffer, value: Value) -> None:
        binding = value, len(self.scopes) - 1
        if self._bound.setdefault(thing, binding) != binding:  # again, in an unrolled loop
            self._bound[thing] = binding
            self.scopes[-1].pure.clear()
            self.forget()

    def hold(self, condition: Expr, predicate: Predicate) -> Expr:
        """A stand-in for `condition` that later stores do not change."""
        held = _Held(self.lane if self.lane in condition.free else None)
        self.bind(held, self.value(condition, predicate))
        return held

    def remember(self, load: Expr, value: Value) -> None:
        """Notes what a load in the present vector loop gives."""
        self.scopes[-1].loaded[load, value.lanes, (), self.tail] = value

    def forget(self, buffer: tir.Buffer | None = None) -> None:
        """Drops what was loaded from a buffer that has changed, or from any."""
        loaded = self.scopes[-1].loaded
        for key in list(loaded):
            node, _, predicate, _ = key
            if buffer is None or buffer in node.free or any(buffer in x.free for x in predicate):
                del loaded[key]

    @property
    def lanes(self) -> int:
        return 0 if self.lane is None else tir.lane_count(self.lane)

    def value(self, node: Expr, predicate: Predicate = (), *, vector: bool = False) -> Value:
        """`node` as a vector if it varies by lane or `vector` is set, and otherwise as a scalar."""
        lanes = self.lanes if vector or self.lane in node.free else 0
        if isinstance(node, Const):
            return literal(node.value, node.dtype, lanes)

        def emit() -> Value:
            if lanes and self.lane not in node.free:
                return self.writer.splat(self.value(node, predicate), lanes)
            return self._emit(node, predicate, lanes)

        if not tir.buffers(node):
            return self._hoisted((node, lanes), self._depth(node.free), emit)
        loaded = self.scopes[-1].loaded
        for known in range(len(predicate) + 1):
            key = node, lanes, predicate[:known], self.tail if lanes or known else None
            if key in loaded:
                return loaded[key]
        loaded[key] = result = emit()
        return result

    def _depth(self, free: frozenset[Any]) -> int:
        return max([self._bound[thing][1] for thing in free if thing is not self.lane], default=0)

    def _hoisted(self, key: Hashable, depth: int, emit: Callable[[], Value]) -> Value:
        scope = self.scopes[depth]
        if key not in scope.pure:
            here, self.writer.lines = self.writer.lines, scope.lines
            scope.pure[key] = emit()
            self.writer.lines = here
        return scope.pure[key]

    def _emit(self, node: Expr, predicate: Predicate, lanes: int) -> Value:
        match node:
            case Var() if node is self.lane:
                return vector_literal(range(lanes), ir.INDEX)
            case Var():
                return self._bound[node][0]
            case tir.Load():
                return self._load(node, predicate)
            case tir.Address():
                return self._pointer(node.buffer, node.args[0], predicate)
            case Sum():
                return self._sum(node, predicate, lanes)
        assert isinstance(node, Apply)
        if node.op is ops.SELECT:
            test, then, otherwise = node.args
            if tir.buffers(then) and tir.buffers(otherwise):
                # What both sides need comes first, or a chain of selects would double at each link.
                shared = tir.unconditional(then) & tir.unconditional(otherwise)
                for part in sorted(filter(tir.buffers, shared), key=lambda part: part.serial):
                    self.value(part, predicate)
            args = [
                self.value(test, predicate),
                self.value(then, (*predicate, test), vector=bool(lanes)),
                self.value(otherwise, (*predicate, ~test), vector=bool(lanes)),
            ]
        elif isinstance(node, Dot):
            return self.value(node.spelled_out, predicate)
        elif (
            node.op is ops.ADD
            and isinstance(dot := node.args[1], Dot)
            and dots.has_instruction(dot, lanes, self._target)
        ):
            args = [self.value(arg, predicate, vector=True) for arg in (node.args[0], *dot.args)]
            return dots.accumulate(self.writer, dot, *args)
        elif node.op is ops.LE and lanes and (mask := self._lane_threshold(node, predicate)):
            return mask
        else:
            args = [self.value(arg, predicate, vector=bool(lanes)) for arg in node.args]
        return self._apply(node, args, predicate)

    def _apply(self, node: Apply, args: list[Value], predicate: Predicate) -> Value:
        """An instruction for the operator, or the simpler expression that stands for it."""
        w, x, vector = self.writer, node.args[0], bool(args[0].lanes)
        if node.op is ops.CAST and (x.dtype.is_narrow or node.dtype.is_narrow):
            is_half = {x.dtype, node.dtype} == {ir.FLOAT16, ir.FLOAT32}
            if is_half and operators.converts_halves(self._target):
                return operators.convert_half(w, args[0])
            bitwise = narrow.widened(x) if x.dtype.is_narrow else narrow.narrowed(x, node.dtype)
            return self.value(bitwise, predicate, vector=vector)
        if (approximation := elementary.approximate(node)) is None:
            return operators.emit_operator(w, node, args)
        value = self.value(approximation.value, predicate, vector=vector)
        if approximation.covers is ir.TRUE:
            return value
        missed = self.value(~approximation.covers, predicate, vector=vector)
        return operators.patched(w, node.op, args, value, missed)

    def _lane_threshold(self, test: Apply, predicate: Predicate) -> Value | None:
        """`0 <= x ± lane`, compared in 32 bits: a vector of indices takes several registers."""
        x, lane, w = test.args[1], self.lane, self.writer
        assert lane is not None
        slope = ir.stride(x, lane) if x.dtype is ir.INDEX else None
        if not isinstance(slope, Const) or abs(slope.value) != 1:
            return None
        rest = ir.clamp(x - slope * lane, -self.lanes, self.lanes).astype(ir.INT32)
        threshold = vector_literal([-slope.value * i for i in range(self.lanes)], ir.INT32)
        return w.binary("icmp sge", self.value(rest, predicate, vector=True), threshold)

    def _peel(self, x: Expr) -> tuple[Expr, Expr] | None:
        """`x` as a part that can be computed sooner, or is no vector, and the rest."""
        parts, offset = index.terms(x)
        if len(parts) <= 1:
            return None
        rank = {
            term: (self.lane in term.free, bool(tir.buffers(term)), self._depth(term.free))
            for term in parts
        }
        last = max(rank.values())
        late = [term for term in parts if rank[term] == last]
        late = late[len(late) // 2 :] if len(late) == len(parts) else late
        rest = index.linear([(term, parts.pop(term)) for term in late])
        return index.linear(parts.items(), offset), rest

    def _sum(self, node: Sum, predicate: Predicate, lanes: int) -> Value:
        w = self.writer
        if (halves := self._peel(node)) is not None:
            early, late = (self.value(x, predicate, vector=bool(lanes)) for x in halves)
            return w.binary("add", early, late)
        total, c = self.value(node.args[0], predicate), node.coefficients[0]
        if c != 1:
            total = w.binary("mul", total, literal(c, ir.INDEX, lanes))
        return (
            w.binary("add", total, literal(node.offset, ir.INDEX, lanes)) if node.offset else total
        )

    def _pointer(self, buffer: tir.Buffer, position: Expr, predicate: Predicate) -> Value:
        """The constant offset is added last, where it can become part of the instruction."""
        parts, offset = index.terms(position)
        if not parts and not offset:
            return self._bound[buffer][0]

        def emit() -> Value:
            if offset:
                early, late = position - offset, ir.as_expr(offset)
            else:
                early, late = self._peel(position) or (ir.as_expr(0), position)
            base = self._pointer(buffer, early, predicate)
            step = self.value(late, predicate, vector=bool(base.lanes))
            return memory.advance(self.writer, base, buffer.dtype, step)

        if offset or tir.buffers(position):
            return emit()
        return self._hoisted((buffer, position), self._depth(position.free | {buffer}), emit)

    def conjunction(self, predicate: Predicate, *, varying: bool) -> Value | None:
        """The conditions that vary by lane, or those that do not, as one value."""
        total = None
        for at, test in enumerate(predicate):
            if (self.lane in test.free) == varying:
                part = self.value(test, predicate[:at])
                total = part if total is None else self.writer.binary("and", total, part)
        return total

    def active_lanes(self, pointer: Value, dtype: ir.DType, predicate: Predicate) -> memory.Place:
        """A contiguous vector at `pointer`, of the lanes that the predicate and tail leave."""
        assert self.lane is not None
        assert self.tail is not None
        used = self.tail.value if isinstance(self.tail, Const) else self.lanes
        if not isinstance(self.tail, Const):
            predicate = (*predicate, self.lane < self.tail)
            used = int(self.lane.hi) + 1
        mask = self.conjunction(predicate, varying=True)
        return memory.Place(pointer, dtype, self.lanes, 1, used, mask)

    def place(self, access: tir.Load, predicate: Predicate) -> memory.Place:
        buffer, position, lane = access.buffer, access.args[0], self.lane
        if lane is None or lane not in position.free:
            pointer = self._pointer(buffer, position, predicate)
            if not any(lane in test.free for test in predicate):
                return memory.Place(pointer, buffer.dtype)
            wanted = self.active_lanes(pointer, buffer.dtype, predicate)
            return memory.Place(pointer, buffer.dtype, mask=memory.lane_mask(self.writer, wanted))
        slope = ir.stride(position, lane)
        if isinstance(slope, Const):
            position -= slope * lane
        pointer = self._pointer(buffer, position, predicate)
        if buffer.scope == "register" and not predicate and self._is_whole_vector(access):
            return memory.Place(pointer, buffer.dtype, self.lanes, 1, self.lanes)
        place = self.active_lanes(pointer, buffer.dtype, predicate)
        return place._replace(stride=slope.value) if isinstance(slope, Const) else place

    def _is_whole_vector(self, access: tir.Load) -> bool:
        """Whether the lanes are adjacent, and even the spare ones lie within the buffer."""
        assert self.lane is not None
        first, [size] = access.args[0] - self.lane, access.buffer.shape
        fits = first.lo >= 0 and first.hi + self.lanes <= ir.as_expr(size).lo
        return fits and self.lane not in first.free

    def _load(self, node: tir.Load, predicate: Predicate) -> Value:
        if is_always_in_bounds(node):
            return memory.load(self.writer, self.unmasked(self.place(node, ())), None)
        place = self.place(node, predicate)
        return memory.load(self.writer, place, self.conjunction(predicate, varying=False))

    def unmasked(self, place: memory.Place) -> memory.Place:
        """`place` with every lane that the loop's variable can ever name."""
        if self.lane is None or not place.lanes:
            return place
        return place._replace(used=max(place.used, int(self.lane.hi) + 1), mask=None)


def is_always_in_bounds(access: tir.Load) -> bool:
    """Whether the access is safe even when its predicate, or its loop's tail, rules it out."""
    position, [size] = access.args[0], access.buffer.shape
    return position.lo >= 0 and position.hi < ir.as_expr(size).lo and not tir.buffers(position)
