"""The scalar operators in OpenCL C, as `tensmith.ir.ops` defines them.

C leaves signed overflow, division by zero and out-of-range conversion undefined, and OpenCL takes
a shift's count modulo the width. Nothing written here relies on any of those.
"""

from __future__ import annotations

import math

from tensmith import ir
from tensmith.ir import Apply, Const, DType, Sum, ops
from tensmith.targets.opencl.source import Value, index_type, literal, magnitude, type_of

_ARITHMETIC = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*"}
_INFIX = {ops.LT: "<", ops.LE: "<=", ops.EQ: "==", ops.AND: "&", ops.OR: "|", ops.XOR: "^"}
_BUILT_INS = {ops.ABS: "fabs", ops.ROUND: "rint", ops.REM: "fmod"}
"""The others have the operator's name."""


def operator_text(node: Apply, args: list[Value]) -> str:
    """An expression whose value, converted to the node's type, is the result."""
    op, dtype, a, b = node.op, node.args[-1].dtype, args[0], args[-1]
    if op in _INFIX:
        return f"{a} {_INFIX[op]} {b}"
    match op:
        case ops.MIN | ops.MAX:
            wins = f"{a} {'<' if op is ops.MIN else '>'} {b}"
            wins = f"(({wins}) | ({a} != {a}))" if dtype.is_float else wins
            return f"{wins} ? {a} : {b}"
        case ops.CAST if dtype.is_float and node.dtype.is_integer:
            return _saturated(a, dtype, node.dtype)
        case ops.BITCAST if {a.type, type_of(node.dtype)} & {"float", "double"}:
            return f"as_{type_of(node.dtype)}({a})"
        case ops.CAST | ops.BITCAST:
            return f"{a} != 0" if node.dtype is ir.BOOL else a.to(type_of(node.dtype))
        case ops.NOT:
            return f"!{a}" if dtype is ir.BOOL else f"~{a}"
    if dtype.is_float:
        return _on_floats(op, args)
    return _on_indices(node, args) if dtype is ir.INDEX else _on_integers(op, dtype, a, b)


def built_in(op: ir.Op, args: list[Value]) -> str:
    return f"{_BUILT_INS.get(op, op.name)}({', '.join(map(str, args))})"


def _on_floats(op: ir.Op, args: list[Value]) -> str:
    if op is ops.NEG:
        return f"-{args[0]}"
    sign = "/" if op is ops.DIV else _ARITHMETIC.get(op)
    return f"{args[0]} {sign} {args[1]}" if sign else built_in(op, args)


def _saturated(x: Value, source: DType, dtype: DType) -> str:
    lo, hi = dtype.limits
    least, beyond = literal(lo, source), literal(hi + 1, source)
    below = f"{x} == {x} ? {literal(lo, dtype)} : 0" if lo else "0"
    within = f"{x} > {least} ? {x.to(type_of(dtype))} : {below}"
    return f"{x} >= {beyond} ? {literal(hi, dtype)} : {within}"


def _on_integers(op: ir.Op, dtype: DType, a: Value, b: Value) -> str:
    # A type of under 32 bits would be promoted to int, and could overflow that.
    unsigned, signed = "ulong" if dtype.bits == 64 else "uint", dtype.kind == "int"
    x, y = a.to(unsigned), b.to(unsigned)
    if op in _ARITHMETIC:
        return f"{x} {_ARITHMETIC[op]} {y}"
    match op:
        case ops.NEG:
            return f"-{x}"
        case ops.ABS:
            return f"{a} < 0 ? -{x} : {x}" if signed else x
        case ops.SHR if signed:
            return f"{a} >> ({y} < {dtype.bits} ? {y} : {dtype.bits - 1})"
        case ops.SHL | ops.SHR:
            return f"{y} < {dtype.bits} ? {x} {'<<' if op is ops.SHL else '>>'} {y} : 0"
    # For 0 and -1, multiplying gives the defined quotient, and the remainder is 0.
    traps = f"{y} + 1 <= 1" if signed else f"{b} == 0"
    quotient, remainder = f"{a} / {b}", f"{a} % {b}"
    if signed and op in (ops.FLOORDIV, ops.MOD):
        overshot = f"({remainder} != 0 && ({a} ^ {b}) < 0)"
        quotient, remainder = f"{quotient} - {overshot}", f"{remainder} + ({overshot} ? {b} : 0)"
    if op in (ops.DIV, ops.FLOORDIV):
        return f"{traps} ? {x} * {y} : {quotient}"
    return f"{traps} ? 0 : {remainder}"


def _arithmetic_type(size: float) -> str:
    """An index from data has no bounds until it is checked, and may overflow in that check."""
    return index_type(size) if size < 2**63 else "ulong"


def _on_indices(node: Apply, args: list[Value]) -> str:
    if node.op is ops.MUL:
        type = _arithmetic_type(math.prod(max(magnitude(x), 1) for x in node.args))
        return " * ".join(x.to(type) for x in args)
    (dividend, divisor), (x, d), is_quotient = node.args, args, node.op is ops.FLOORDIV
    if isinstance(divisor, Const) and divisor.value.bit_count() == 1:
        places, type = divisor.value.bit_length() - 1, index_type(max(map(magnitude, node.args)))
        return f"{x.to(type)} >> {places}" if is_quotient else f"{x} & ({d} - 1)"
    by = d.text if divisor.lo >= 1 else f"({d} > 1 ? {d} : 1)"
    if dividend.lo >= 0:
        type = f"u{index_type(max(map(magnitude, node.args)))}"
        return f"{x.to(type)} {'/' if is_quotient else '%'} ({type}){by}"
    if is_quotient:
        return f"{x} / {by} - ({x} % {by} < 0)"
    return f"{x} % {by} + ({x} % {by} < 0 ? {by} : 0)"


def sum_text(node: Sum, args: list[Value]) -> str:
    sizes = [abs(c) * magnitude(x) for x, c in zip(node.args, node.coefficients, strict=True)]
    type = _arithmetic_type(sum(sizes) + abs(node.offset))
    terms = [
        x.to(type) if c == 1 else f"{literal(c, ir.INDEX)} * {x.to(type)}"
        for x, c in zip(args, node.coefficients, strict=True)
    ]
    return " + ".join([*terms, literal(node.offset, ir.INDEX).text] if node.offset else terms)
