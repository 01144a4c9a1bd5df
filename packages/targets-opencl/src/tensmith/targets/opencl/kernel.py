"""A lowered grid as an OpenCL C kernel."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.ir import Var
from tensmith.targets.opencl.barriers import hoist_barriers
from tensmith.targets.opencl.expressions import Expressions
from tensmith.targets.opencl.source import Scope, Value, Writer, stored_as, type_for, type_of

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_COORDINATES = {"block_index": "get_group_id(0)", "thread_index": "get_local_id(0)"}
_HINTS = ("prefetch", "commit_copies", "await_copies")
_FLOAT64 = """\
#ifndef cl_khr_fp64
#error This device has no float64. Compile for the target {"name": "opencl", "features": []}
#endif
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
"""


@dataclass(frozen=True, slots=True)
class Kernel:
    """What each of the `threads` of a work-group runs."""

    function: tir.Function
    threads: int

    def __str__(self) -> str:
        return str(self.function)


def emit_source(kernel: Kernel, target: ir.Target) -> str:
    """Each buffer becomes two parameters: some global memory, and an offset in bytes."""
    return _Emitter(target).emit(kernel)


class _Emitter:
    def __init__(self, target: ir.Target) -> None:
        self._w = Writer()
        self._x = Expressions(self._w, target)

    def emit(self, kernel: Kernel) -> str:
        function, w = kernel.function, self._w
        if not _NAME.fullmatch(function.name):
            raise ir.CompileError(f"{function.name!r} is not a valid name for a kernel")
        params = ",\n    ".join(map(self._parameter, function.params))
        self._statement(hoist_barriers(function.body))
        lines = [
            f"__attribute__((reqd_work_group_size({kernel.threads}, 1, 1)))",
            f"kernel void {function.name}(\n    {params}) {{",
            *w.outermost.text(),
            "}\n",
        ]
        return (_FLOAT64 if any("double" in type for type in w.types) else "") + "\n".join(lines)

    def _parameter(self, param: tir.Buffer | Var) -> str:
        if isinstance(param, Var):
            self._x.bound[param] = value = self._w.variable("n", type_of(param.dtype))
            return f"{value.type} {value}"
        memory, offset = self._w.variable("m", "global char*"), self._w.variable("o", "long")
        self._place(param, memory, offset)
        return f"{memory.type} {memory}, {offset.type} {offset}"

    def _place(self, buffer: tir.Buffer, base: Value, offset: Value) -> None:
        type = f"{base.type.split()[0]} {stored_as(buffer.dtype)}*"
        self._x.bound[buffer] = self._w.define(type, f"({type})({base} + {offset})", [base, offset])

    def _allocate(self, buffer: tir.Buffer) -> None:
        """At the top of the kernel, which is the only place for local memory."""
        if not isinstance(size := buffer.type.size, int):
            raise ir.UnsupportedError(f"`{buffer}` needs a fixed size in an OpenCL kernel")
        is_shared, top = buffer.scope == "shared", self._w.outermost
        type = f"{'local' if is_shared else 'private'} {stored_as(buffer.dtype)}"
        self._x.bound[buffer] = array = self._w.variable("a", f"{type}*", top)
        aligned = " __attribute__((aligned(16)))" if is_shared else ""
        top.lines.append(f"{type} {array}[{max(size, 1)}]{aligned};")

    def _statement(self, stmt: tir.Stmt) -> None:
        w, x = self._w, self._x
        match stmt:
            case tir.Seq():
                for part in stmt.parts:
                    self._statement(part)
            case tir.Store(target=target):
                position, value = x.evaluate(target.args[0], stmt.value)
                w.write(f"{x.bound[target.buffer]}[{position}] = {value};")
                x.forget(target.buffer)
            case tir.For(kind="serial" | "vector"):
                self._loop(stmt)
            case tir.If():
                [test] = x.evaluate(stmt.condition)
                then, otherwise = self._nested(stmt.then), self._nested(stmt.otherwise)
                rest: list[str | Scope] = ["} else {", otherwise] if otherwise.lines else []
                if then.lines or rest:
                    w.write(f"if ({test}) {{", then, *rest, "}")
            case tir.While():
                x.forget()
                with w.nested() as body:
                    w.write(f"if (!{x.evaluate(stmt.condition)[0]}) break;")
                    self._statement(stmt.body)
                w.write("for (;;) {", body, "}")
            case tir.Allocate():
                if stmt.buffer not in x.bound:  # or else this is an unrolled loop's next turn
                    self._allocate(stmt.buffer)
                self._statement(stmt.body)
            case tir.Let():
                self._let(stmt.var, *x.evaluate(stmt.value))
            case tir.Bind(address=tir.Address() as address):
                self._place(stmt.buffer, x.bound[address.buffer], *x.evaluate(address.args[0]))
            case tir.Call(callee="barrier"):
                w.write("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")
                x.forget()
            case tir.Call(callee=str(name), result=Var() as result) if name in _COORDINATES:
                x.bound[result] = w.define(type_for(result), _COORDINATES[name])
            case tir.Call(callee=name):
                if name not in _HINTS:
                    raise ir.UnsupportedError(f"an OpenCL kernel cannot call {name!r}")
            case _:
                raise ir.UnsupportedError(
                    f"an OpenCL kernel cannot hold this {type(stmt).__name__}"
                )

    def _nested(self, stmt: tir.Stmt) -> Scope:
        with self._w.nested() as scope:
            self._statement(stmt)
        return scope

    def _let(self, var: Var, value: Value) -> None:
        type = type_for(var)
        self._x.bound[var] = (
            value if type == value.type else self._w.define(type, value.text, [value])
        )

    def _loop(self, loop: tir.For) -> None:
        w, [extent] = self._w, self._x.evaluate(loop.extent)
        self._x.forget()  # the body may store to what was read before it
        with w.nested() as body:
            self._x.bound[loop.var] = i = w.variable("i", type_for(loop.var))
            self._statement(loop.body)
        if loop.kind == "vector" and isinstance(loop.extent, ir.Const):
            w.write("#pragma unroll")  # which keeps a tile in registers
        w.write(f"for ({i.type} {i} = 0; {i} < {extent}; ++{i}) {{", body, "}")
