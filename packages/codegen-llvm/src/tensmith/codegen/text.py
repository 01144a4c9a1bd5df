"""Textual LLVM IR: types, literals, and instructions."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensmith import ir
from tensmith.ir import DType, narrow

_NAMED = {ir.FLOAT32: "float", ir.FLOAT64: "double", ir.BOOL: "i1", ir.HANDLE: "ptr"}


def scalar_type(dtype: DType) -> str:
    """A narrow type is held as its bits, so that LLVM never calls a helper to convert one."""
    return _NAMED.get(dtype) or f"i{8 * dtype.bytes}"


def type_of(dtype: DType, lanes: int = 0) -> str:
    """The type of a scalar, or of a vector if `lanes` is not 0."""
    return f"<{lanes} x {scalar_type(dtype)}>" if lanes else scalar_type(dtype)


def mangle(dtype: DType, lanes: int) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    element = f"f{dtype.bits}" if dtype.is_float and not dtype.is_narrow else scalar_type(dtype)
    return f"v{lanes}{element}" if lanes else element


class Value(NamedTuple):
    """An LLVM value. Formatting it gives its type and its name, as an operand is written."""

    name: str
    dtype: DType
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: float, dtype: DType, lanes: int = 0) -> Value:
    if dtype.is_narrow:
        text = str(narrow.encoding(number, dtype))
    elif dtype.is_float:
        text = "0x" + struct.pack(">d", number).hex().upper()
    elif dtype is ir.HANDLE:
        text = f"inttoptr (i64 {number} to ptr)"
    else:
        text = str(bool(number)).lower() if dtype is ir.BOOL else str(number)
    return Value(f"splat ({scalar_type(dtype)} {text})" if lanes else text, dtype, lanes)


def vector_literal(numbers: Iterable[int], dtype: DType) -> Value:
    items = [str(literal(number, dtype)) for number in numbers]
    return Value(f"<{', '.join(items)}>", dtype, len(items))


class Writer:
    """Appends instructions to `lines`, which its user points at the block that should get them."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.lines: list[str] = []
        self._declarations = declarations
        self._serials = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._serials)}"

    def effect(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def define(self, instruction: str, dtype: DType, lanes: int = 0) -> Value:
        name = f"%v{next(self._serials)}"
        self.lines.append(f"  {name} = {instruction}")
        return Value(name, dtype, lanes)

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        dtype = ir.BOOL if instruction[1:4] == "cmp" else a.dtype
        return self.define(f"{instruction} {a}, {b.name}", dtype, a.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.define(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def convert(self, instruction: str, x: Value, dtype: DType) -> Value:
        return self.define(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def extract(self, x: Value, lane: int) -> Value:
        return self.define(f"extractelement {x}, i32 {lane}", x.dtype)

    def assemble(self, elements: list[Value], lanes: int) -> Value:
        """A vector of `elements`, then zeros."""
        vector = Value("zeroinitializer", elements[0].dtype, lanes)
        for lane, element in enumerate(elements):
            vector = self.define(
                f"insertelement {vector}, {element}, i32 {lane}", vector.dtype, lanes
            )
        return vector

    def shuffle(self, x: Value, picks: list[int]) -> Value:
        """Lanes of `x` in a new order. A pick past its end gives zero."""
        order = vector_literal([min(pick, x.lanes) for pick in picks], ir.INT32)
        return self.define(
            f"shufflevector {x}, {x.type} zeroinitializer, {order}", x.dtype, len(picks)
        )

    def splat(self, x: Value, lanes: int) -> Value:
        if not x.name.startswith("%"):
            return Value(f"splat ({x})", x.dtype, lanes)
        kind = type_of(x.dtype, lanes)
        first = self.define(f"insertelement {kind} poison, {x}, i32 0", x.dtype, lanes)
        order = f"<{lanes} x i32> zeroinitializer"
        return self.define(f"shufflevector {first}, {kind} poison, {order}", x.dtype, lanes)

    def zeros(self, size: int) -> Value:
        """A pointer to this many zero bytes."""
        name = f"zeros.{size}"
        self._declarations[name] = (
            f"@{name} = internal global [{size} x i8] zeroinitializer, align 64"
        )
        return Value(f"@{name}", ir.HANDLE)

    def callee(self, name: str, returns: str, parameters: Iterable[str]) -> str:
        """Declares a function, unless the module defines it, and gives its typed name."""
        self._declarations[name] = f"declare {returns} @{name}({', '.join(parameters)})"
        return f"{returns} @{name}"

    def call(
        self, name: str, args: list[Value], dtype: DType, lanes: int = 0, flags: str = ""
    ) -> Value:
        callee = self.callee(name, type_of(dtype, lanes), [arg.type for arg in args])
        return self.define(f"call {flags}{callee}({', '.join(map(str, args))})", dtype, lanes)

    def call_apart(self, name: str, args: list[Value], body: Callable[..., Value]) -> Value:
        """Calls a function that is emitted once, as `body(writer, *parameters)`."""
        if name not in self._declarations:
            w = Writer(self._declarations)
            parameters = [x._replace(name=w.fresh("%a")) for x in args]
            w.effect(f"ret {body(w, *parameters)}")
            head = (
                f"define internal {args[0].type} @{name}({', '.join(map(str, parameters))}) #0 {{"
            )
            self._declarations[name] = "\n".join([head, *w.lines, "}"])
        call = f"call {args[0].type} @{name}({', '.join(map(str, args))})"
        return self.define(call, args[0].dtype, args[0].lanes)

    def rarely(self, condition: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """`usual`, unless the condition holds. The code of `otherwise` runs only if it does."""
        before, rare, after = map(self.fresh, ("usual", "rare", "either"))
        weights = '!prof !{!"branch_weights", i32 1, i32 10000}'
        self.lines += [f"  br label %{before}", f"{before}:"]
        self.lines += [f"  br {condition}, label %{rare}, label %{after}, {weights}", f"{rare}:"]
        other = otherwise()
        self.lines += [f"  br label %{after}", f"{after}:"]
        choice = f"phi {usual.type} [{usual.name}, %{before}], [{other.name}, %{rare}]"
        return self.define(choice, usual.dtype, usual.lanes)

    def intrinsic(self, name: str, *args: Value) -> Value:
        """Calls `llvm.NAME`, overloaded on and returning the type of its first argument."""
        x = args[0]
        return self.call(f"llvm.{name}.{mangle(x.dtype, x.lanes)}", list(args), x.dtype, x.lanes)
