"""Emitting a lowered function's statements."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensmith import ir, tir
from tensmith.codegen import memory, operators, transposes
from tensmith.codegen.expressions import Expressions, Predicate, Scope, is_always_in_bounds
from tensmith.codegen.text import Value, Writer, literal, type_of
from tensmith.ir import Apply, Expr, Var

_ATOMICS = {"atomic_add": "add", "atomic_swap": "xchg"}
_PAUSES = {"x86_64": ("llvm.x86.sse2.pause", []), "aarch64": ("llvm.aarch64.hint", [1])}


def _accumulation(target: tir.Load, value: Expr) -> tuple[ir.Op, Expr] | None:
    """The operator and the term, if `value` is `op(target, term)`."""
    if isinstance(value, ir.Sum):
        op, term = ir.ops.ADD, value - target
    elif isinstance(value, Apply) and operators.is_reducible(value.op) and len(value.args) == 2:
        op, term = value.op, value.args[value.args[0] is target]
    else:
        return None
    return (op, term) if target in value.args and target not in ir.walk(term) else None


class FunctionEmitter:
    def __init__(self, declarations: dict[str, str], target: ir.Target) -> None:
        self._w = Writer(declarations)
        self._x = Expressions(self._w, target)
        self._target = target
        self._allocations: dict[tir.Buffer, Value] = {}

    def emit(self, function: tir.Function, linkage: str) -> list[str]:
        params = []
        for param in function.params:
            is_scalar = isinstance(param, Var)
            value = Value(self._w.fresh("%a"), param.dtype if is_scalar else ir.HANDLE)
            self._x.bind(param, value)
            params.append(str(value))
        self._statement(function.body)
        returns = "void" if function.returns is None else type_of(function.returns)
        stack = [
            f"  {pointer.name} = alloca [{buffer.type.bytes} x i8], align 64"
            for buffer, pointer in self._allocations.items()
        ]
        return [
            f"define {linkage}{returns} @{function.name}({', '.join(params)}) #0 {{",
            *stack,
            *self._w.lines,
            "  ret void" if function.returns is None else "  unreachable",
            "}",
        ]

    def _label(self, name: str, *, falls_in: bool = True) -> None:
        if falls_in:
            self._w.effect(f"br label %{name}")
        self._w.lines.append(f"{name}:")

    def _branch(self, condition: Value, then: str, otherwise: str) -> None:
        self._w.effect(f"br {condition}, label %{then}, label %{otherwise}")
        self._label(then, falls_in=False)

    @contextmanager
    def _scope(self, *, keep_loads: bool = False) -> Iterator[None]:
        """Code that is hoisted meanwhile lands in the outer scope, and so comes before this."""
        outer = self._x.scopes[-1]
        inner = Scope(loaded=dict(outer.loaded) if keep_loads else {})
        self._x.scopes.append(inner)
        self._w.lines = inner.lines
        yield
        self._x.scopes.pop()
        self._w.lines = outer.lines
        outer.lines += inner.lines
        self._x.forget()

    def _statement(self, stmt: tir.Stmt, predicate: Predicate = ()) -> None:
        w, x = self._w, self._x
        match stmt:
            case tir.Seq():
                squares = list(transposes.squares(stmt.parts))
                for part in stmt.parts:
                    for square in squares:
                        if square.loop is part:
                            self._load_square(square)
                    self._statement(part, predicate)
            case tir.Store():
                self._store(stmt, predicate)
            case tir.For(kind="vector"):
                self._vector_loop(stmt)
            case tir.For(kind="serial"):
                self._loop(stmt)
            case tir.If() if predicate or x.lane in stmt.condition.free:
                held = stmt.condition
                if (read := tir.buffers(held)) and not tir.written(stmt).isdisjoint(read):
                    held = x.hold(held, predicate)
                self._statement(stmt.then, (*predicate, held))
                self._statement(stmt.otherwise, (*predicate, ~held))
            case tir.If():
                with self._if(x.value(stmt.condition), stmt.otherwise):
                    self._statement(stmt.then)
            case tir.While():
                test, body, done = map(w.fresh, ("while", "body", "done"))
                with self._scope():
                    self._label(test)
                    self._branch(x.value(stmt.condition), body, done)
                    self._statement(stmt.body)
                    w.effect(f"br label %{test}")
                    self._label(done, falls_in=False)
            case tir.Allocate():
                pointer = Value(w.fresh("%s"), ir.HANDLE)
                x.bind(stmt.buffer, self._allocations.setdefault(stmt.buffer, pointer))
                self._statement(stmt.body)
            case tir.Let():
                x.bind(stmt.var, x.value(stmt.value))
            case tir.Bind():
                x.bind(stmt.buffer, x.value(stmt.address))
            case tir.Call():
                self._call(stmt)
            case tir.Return():
                w.effect(f"ret {'void' if stmt.value is None else x.value(stmt.value)}")
                self._label(w.fresh("unreachable"), falls_in=False)
            case _:
                raise ir.CompileError(
                    "lower a function, and outline its parallel loops, to emit it"
                )

    @contextmanager
    def _if(self, condition: Value, otherwise: tir.Stmt = tir.NOTHING) -> Iterator[None]:
        then, other, done = map(self._w.fresh, ("then", "else", "done"))
        with self._scope(keep_loads=True):
            with self._scope(keep_loads=True):
                self._branch(condition, then, other)
                yield
                self._w.effect(f"br label %{done}")
            # The scope around both sides keeps what is hoisted from landing between them.
            with self._scope():
                self._label(other, falls_in=False)
                self._statement(otherwise)
                self._label(done)

    def _loop(self, loop: tir.For) -> None:
        w, extent = self._w, self._x.value(loop.extent)
        enter, body, latch, done = map(w.fresh, ("enter", "loop", "latch", "done"))
        counter, following = Value(w.fresh("%i"), ir.INDEX), w.fresh("%next")
        with self._scope():
            if loop.extent.lo > 0:
                self._label(enter)
            else:
                self._branch(w.binary("icmp sgt", extent, literal(0, ir.INDEX)), enter, done)
            self._label(body)
            w.effect(f"{counter.name} = phi i64 [0, %{enter}], [{following}, %{latch}]")
            self._x.bind(loop.var, counter)
            self._statement(loop.body)
            self._label(latch)
            w.effect(f"{following} = add nuw nsw {counter}, 1")
            finished = w.binary("icmp eq", Value(following, ir.INDEX), extent)
            w.effect(f"br {finished}, label %{done}, label %{body}")
            self._label(done, falls_in=False)

    def _vector_loop(self, loop: tir.For) -> None:
        lane, body = loop.var, loop.body
        if isinstance(lane.extent, Expr):  # which would prove that no lane needs to be masked
            lane = Var(lane.name, extent=int(lane.hi) + 1)
            body = tir.substitute(body, {loop.var: lane})

        def run() -> None:
            self._x.lane, self._x.tail = lane, loop.extent
            self._statement(body)
            self._x.lane = self._x.tail = None

        if loop.extent.lo > 0:
            run()
        else:
            with self._if(self._x.value(loop.extent > 0)):
                run()

    def _load_square(self, square: transposes.Square) -> None:
        x = self._x
        x.lane, x.tail = square.loop.var, square.loop.extent
        columns = transposes.transpose(self._w, [x.value(row) for row in square.rows])
        for load, column in zip(square.columns, columns, strict=True):
            x.remember(load, column)
        x.lane = x.tail = None

    def _store(self, stmt: tir.Store, predicate: Predicate) -> None:
        x = self._x
        if (enabled := x.conjunction(predicate, varying=False)) is None:
            self._masked_store(stmt.target, stmt.value, predicate)
        else:
            with self._if(enabled):
                self._masked_store(stmt.target, stmt.value, predicate)
        x.forget(stmt.target.buffer)

    def _masked_store(self, target: tir.Load, value: Expr, predicate: Predicate) -> None:
        w, x = self._w, self._x
        place = x.place(target, predicate)
        if place.lanes or x.lane is None:
            result = x.value(value, predicate, vector=bool(place.lanes))
            if (
                place.mask is not None
                and not place.pointer.lanes  # an idle lane could name an active one's element
                and target.buffer in self._allocations
                and is_always_in_bounds(target)
            ):
                # No other thread sees this buffer, and a blend lets it stay in registers.
                mask, place = place.mask, x.unmasked(place)
                result = w.select(mask, result, memory.load(w, place, None))
            memory.store(w, place, result)
            return
        # One element, written from a vector loop.
        active = memory.lane_mask(w, x.active_lanes(place.pointer, place.dtype, predicate))
        place = place._replace(mask=None)
        if (accumulation := _accumulation(target, value)) is not None:
            op, term = accumulation
            neutral = x.value(tir.identity(op, value.dtype), vector=True)
            terms = w.select(active, x.value(term, predicate, vector=True), neutral)
            memory.store(w, place, operators.reduce_lanes(w, op, x.value(target), terms))
        elif x.lane in value.free or target in ir.walk(value):
            raise ir.CompileError(f"the lanes of a vector loop race to write `{target}`")
        elif predicate:
            with self._if(operators.any_lane(w, active)):
                memory.store(w, place, x.value(value))
        else:
            memory.store(w, place, x.value(value))

    def _call(self, call: tir.Call) -> None:
        w, args = self._w, [self._x.value(arg) for arg in call.args]
        if call.callee == "prefetch":  # for reading, into the second-level cache, as data
            self._invoke(
                "llvm.prefetch.p0", [*args, *(literal(n, ir.INT32) for n in (0, 2, 1))], None
            )
            return
        match call.callee:
            case Expr():
                result = self._invoke(self._x.value(call.callee), args, call.result)
            case "pause":
                name, codes = _PAUSES[self._target.triple.partition("-")[0]]
                result = self._invoke(name, [literal(code, ir.INT32) for code in codes], None)
            case "atomic_load":
                result = w.define(f"load atomic i64, {args[0]} seq_cst, align 8", ir.INDEX)
            case name if name in _ATOMICS:
                result = w.define(
                    f"atomicrmw {_ATOMICS[name]} {args[0]}, {args[1]} seq_cst", ir.INDEX
                )
            case name if name.startswith("function_address."):
                result = Value(f"@{name.partition('.')[2]}", ir.HANDLE)
            case name:
                result = self._invoke(name, args, call.result)
        if call.result is not None and result is not None:
            self._x.bind(call.result, result)
        self._x.forget()

    def _invoke(self, callee: str | Value, args: list[Value], result: Var | None) -> Value | None:
        returns = "void" if result is None else type_of(result.dtype)
        if isinstance(callee, str):
            typed = self._w.callee(callee, returns, [arg.type for arg in args])
        else:
            typed = f"{returns} {callee.name}"
        instruction = f"call {typed}({', '.join(map(str, args))})"
        if result is not None:
            return self._w.define(instruction, result.dtype)
        self._w.effect(instruction)
        return None
