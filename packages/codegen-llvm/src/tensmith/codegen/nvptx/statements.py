"""The statements of a GPU's thread: its numbers, shared memory, shuffles and lines of PTX."""

from __future__ import annotations

import math

from tensmith import ir, tir
from tensmith.codegen import memory, operators
from tensmith.codegen.expressions import Predicate
from tensmith.codegen.nvptx.expressions import VECTOR_BYTES, KernelExpressions
from tensmith.codegen.statements import FunctionEmitter
from tensmith.codegen.text import Value, literal
from tensmith.ir import Const, Expr, index

INLINE = "ptx "
"""Starts the name of a call that is a line of PTX, in which `$0` stands for the first argument.

Addresses in private buffers come first. Each stands for the register that holds its element, which
the line may read and write. Other addresses are those within their own kind of memory.
"""
_REGISTERS = {"block_index": "ctaid.x", "thread_index": "tid.x"}


class KernelEmitter(FunctionEmitter):
    _x: KernelExpressions

    def __init__(self, declarations: dict[str, str], target: ir.Target) -> None:
        super().__init__(declarations, target)
        self._x = KernelExpressions(self._w, target)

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
                self._x.alignments[stmt.buffer] = math.gcd(offset, VECTOR_BYTES)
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
