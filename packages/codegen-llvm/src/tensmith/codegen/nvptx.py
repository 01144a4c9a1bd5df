"""One thread's lowered code as PTX, for NVIDIA's GPUs."""

from __future__ import annotations

import functools
import math

import llvmlite.binding as llvm

from tensmith import ir, tir
from tensmith.codegen import memory, operators
from tensmith.codegen.expressions import Expressions, Predicate, is_always_in_bounds
from tensmith.codegen.module import require_symbol
from tensmith.codegen.statements import FunctionEmitter
from tensmith.codegen.text import Value, Writer, literal
from tensmith.ir import Apply, Const, Expr, Sum, elementary, index, ops

INLINE = "ptx "
"""Starts the name of a call that is a line of PTX, in which `$0` stands for the first argument.

Addresses in private buffers come first. Each stands for the register that holds its element, which
the line may read and write. Other addresses are those within their own kind of memory.
"""
_VECTOR_BYTES = 16
_REGISTERS = {"block_index": "ctaid.x", "thread_index": "tid.x"}


def emit_kernel_llvm(function: tir.Function, threads: int, target: ir.Target) -> str:
    require_symbol(function.name)
    declarations: dict[str, str] = {}
    emitter = _Kernel(declarations, target)
    lines = emitter.emit(function, "ptx_kernel ")
    room = '!"minctasm", i32 1'  # or the assembler spills registers to fit a second block
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            "@shared = external addrspace(3) global [0 x i8], align 1024",
            *lines,
            *declarations.values(),
            "attributes #0 = { convergent nounwind }",
            "!nvvm.annotations = !{!0}",
            f'!0 = !{{ptr @{function.name}, !"maxntidx", i32 {threads}, {room}}}',
        ]
    )


def emit_ptx(function: tir.Function, threads: int, target: ir.Target) -> str:
    machine = _machine(target.triple, target.cpu)
    parsed = llvm.parse_assembly(emit_kernel_llvm(function, threads, target), llvm.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, builder)
    return str(machine.emit_assembly(parsed))


@functools.cache
def _machine(triple: str, cpu: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features="+ptx80", opt=2, codemodel="default"
    )


def _is_small(x: Expr) -> bool:
    """Arithmetic on data can overflow, so its bounds prove nothing."""
    return x.dtype is ir.INDEX and x.lo >= -(2**31) and x.hi < 2**31 and not tir.is_data(x)


class _KernelExpressions(Expressions):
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
        if lane is not None and any(lane in x.free for x in (node, *predicate)):
            if not self.is_vector(node) or any(lane in test.free for test in predicate):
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
        base = self.alignments.get(access.buffer, _VECTOR_BYTES)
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


class _Kernel(FunctionEmitter):
    _x: _KernelExpressions

    def __init__(self, declarations: dict[str, str], target: ir.Target) -> None:
        super().__init__(declarations, target)
        self._x = _KernelExpressions(self._w, target)

    def _statement(self, stmt: tir.Stmt, predicate: Predicate = ()) -> None:
        match stmt:
            case tir.Seq():
                for part in stmt.parts:
                    self._statement(part, predicate)
            case tir.Allocate(buffer=tir.Buffer(scope="shared")):
                pool = self._w.define("addrspacecast ptr addrspace(3) @shared to ptr", ir.HANDLE)
                self._x.bind(stmt.buffer, pool)
                self._statement(stmt.body)
            case tir.Bind(address=address):
                offset = stmt.buffer.dtype.bytes
                if isinstance(address, tir.Address):
                    offset = index.divisor(address.args[0]) * address.buffer.dtype.bytes
                self._x.alignments[stmt.buffer] = math.gcd(offset, _VECTOR_BYTES)
                super()._statement(stmt, predicate)
            case _:
                super()._statement(stmt, predicate)

    def _masked_store(self, target: tir.Load, value: Expr, predicate: Predicate) -> None:
        w, x = self._w, self._x
        if x.lane is None or x.is_vector(target):
            super()._masked_store(target, value, predicate)
            return
        # Registers hold scalars: a vector of them would have to be moved together.
        result = x.value(value, predicate, vector=True)
        for at in range(x.lanes):
            element = ir.substitute(target, {x.lane: at})
            assert isinstance(element, tir.Load)
            memory.store(w, x.place(element, ()), w.extract(result, at))

    def _call(self, call: tir.Call) -> None:
        w, x, result = self._w, self._x, call.result
        if call.callee in _REGISTERS and result is not None:
            callee = w.callee(f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[str(call.callee)]}", "i32", [])
            number = w.define(f"call range(i32 0, {int(result.hi) + 1}) {callee}()", ir.INT32)
            x.bind(result, w.convert("zext nneg", number, ir.INDEX))
        elif call.callee == "shuffle" and result is not None:
            x.bind(result, self._shuffle(x.value(call.args[0]), int(call.args[1].lo)))
        elif isinstance(call.callee, str) and call.callee.startswith(INLINE):
            self._inline(call.callee.removeprefix(INLINE), call.args)
            x.forget()
        else:
            raise ir.UnsupportedError(f"a GPU cannot call {call.callee}")

    def _shuffle(self, x: Value, mask: int) -> Value:
        w, bits = self._w, ir.as_dtype(f"uint{8 * x.dtype.bytes}")
        raw = w.convert("bitcast", x, bits) if x.dtype.is_float else operators.convert(w, x, bits)
        if bits is ir.UINT64:
            words = w.define(f"bitcast {raw} to <2 x i32>", ir.UINT32, 2)
            words = w.assemble([self._shuffle(w.extract(words, at), mask) for at in range(2)], 2)
            raw = w.define(f"bitcast {words} to i64", bits)
        else:
            everyone, lanes, clamp = (literal(n, ir.INT32) for n in (-1, mask, 31))
            arguments = [everyone, operators.convert(w, raw, ir.UINT32), lanes, clamp]
            raw = operators.convert(
                w, w.call("llvm.nvvm.shfl.sync.bfly.i32", arguments, ir.UINT32), bits
            )
        return (
            w.convert("bitcast", raw, x.dtype)
            if x.dtype.is_float
            else operators.convert(w, raw, x.dtype)
        )

    def _inline(self, text: str, args: tuple[Expr, ...]) -> None:
        w, x = self._w, self._x
        held = [arg for arg in args if isinstance(arg, tir.Address) and arg.buffer.is_private]
        places = [memory.Place(x.value(arg), arg.buffer.dtype) for arg in held]
        inputs = [self._operand(arg) for arg in args[len(held) :]]
        inputs += [(str(at), str(memory.load(w, place, None))) for at, place in enumerate(places)]
        kinds = [Value("", place.dtype).type for place in places]
        constraints = [f"={'f' if kind == 'float' else 'r'}" for kind in kinds]
        constraints += [*(constraint for constraint, _ in inputs), "~{memory}"]
        returns = f"{{{', '.join(kinds)}}}" if len(kinds) > 1 else "".join(kinds) or "void"
        call = f'call {returns} asm sideeffect "{text}", "{",".join(constraints)}"'
        call += f"({', '.join(operand for _, operand in inputs)}) convergent"
        w.effect(f"{(name := w.fresh('%r'))} = {call}" if kinds else call)
        for at, place in enumerate(places):
            value = Value(name, place.dtype)
            if len(kinds) > 1:
                value = w.define(f"extractvalue {returns} {name}, {at}", place.dtype)
            memory.store(w, place, value)

    def _operand(self, arg: Expr) -> tuple[str, str]:
        """An input of a line of PTX, with its constraint."""
        w, value = self._w, self._x.value(arg)
        if not isinstance(arg, tir.Address):
            constraint = "n" if isinstance(arg, Const) else "r"
            small = (
                literal(arg.value, ir.INT32)
                if isinstance(arg, Const)
                else operators.convert(w, value, ir.INT32)
            )
            return constraint, str(small)
        space, constraint, dtype = (
            (3, "r", ir.INT32) if arg.buffer.scope == "shared" else (1, "l", ir.INT64)
        )
        pointer = w.define(f"addrspacecast {value} to ptr addrspace({space})", ir.HANDLE)
        kind = Value("", dtype).type
        return constraint, str(
            w.define(f"ptrtoint ptr addrspace({space}) {pointer.name} to {kind}", dtype)
        )
