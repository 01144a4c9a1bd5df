"""The scalar operators in LLVM, on scalars and vectors alike, as `tensmith.ir.ops` defines them."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensmith import ir
from tensmith.codegen.text import Value, Writer, literal, mangle, type_of
from tensmith.ir import Apply, Const, DType, ops

# For floats, signed integers, and unsigned integers or booleans.
_INSTRUCTIONS = {
    ops.ADD: ("fadd contract", "add", "add"),
    ops.SUB: ("fsub contract", "sub", "sub"),
    ops.MUL: ("fmul contract", "mul", "mul"),
    ops.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    ops.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    ops.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    ops.AND: ("", "and", "and"),
    ops.OR: ("", "or", "or"),
    ops.XOR: ("", "xor", "xor"),
    ops.DIV: ("fdiv", "", ""),
}
_INTRINSICS = {
    ops.MIN: ("", "smin", "umin"),
    ops.MAX: ("", "smax", "umax"),
    ops.ABS: ("fabs", "", ""),
    ops.SQRT: ("sqrt", "", ""),
    ops.FLOOR: ("floor", "", ""),
    ops.CEIL: ("ceil", "", ""),
    ops.ROUND: ("rint", "", ""),
}
_REDUCTIONS = {
    ops.ADD: ("fadd", "add", "add"),
    ops.MUL: ("fmul", "mul", "mul"),
    ops.MIN: ("fmin", "smin", "umin"),
    ops.MAX: ("fmax", "smax", "umax"),
}
_NONE = ("", "", "")


def _is_signed(dtype: DType) -> bool:
    return dtype.kind in ("int", "index")


def _column(dtype: DType) -> int:
    return 0 if dtype.is_float else 1 if _is_signed(dtype) else 2


def _like(x: Value, number: float) -> Value:
    return literal(number, x.dtype, x.lanes)


def emit_operator(w: Writer, node: Apply, args: list[Value]) -> Value:
    op, a, b = node.op, args[0], args[-1]
    if instruction := _INSTRUCTIONS.get(op, _NONE)[_column(a.dtype)]:
        for arg in args[1:]:
            a = w.binary(instruction, a, arg)
        return a
    if intrinsic := _INTRINSICS.get(op, _NONE)[_column(a.dtype)]:
        return w.intrinsic(intrinsic, *args)
    match op:
        case ops.SELECT:
            return w.select(*args)
        case ops.MIN | ops.MAX:
            return _float_extremum(w, node, a, b)
        case ops.FLOORDIV | ops.MOD if node.dtype is ir.INDEX:
            return _divide_index(w, node, a, b)
        case ops.DIV | ops.REM | ops.FLOORDIV | ops.MOD if node.dtype.is_integer:
            return _divide_integer(w, op, a, b)
        case ops.SHL | ops.SHR:
            return _shift(w, op, a, b)
        case ops.NEG if a.dtype.is_float:
            return w.define(f"fneg {a}", a.dtype, a.lanes)
        case ops.NEG:
            return w.binary("sub", _like(a, 0), a)
        case ops.ABS:
            return w.intrinsic("abs", a, literal(False, ir.BOOL)) if _is_signed(a.dtype) else a
        case ops.NOT:
            return w.binary("xor", a, _like(a, -1))
        case ops.CAST:
            return convert(w, a, node.dtype)
        case ops.BITCAST:
            return w.convert("bitcast", a, node.dtype)
    return _call_libm(w, op, args)


def _float_extremum(w: Writer, node: Apply, a: Value, b: Value) -> Value:
    # A comparison and a select make one instruction, which lets a NaN in `a` through.
    first, second = node.args
    if isinstance(first, Const):
        a, b, second = b, a, first
    result = w.select(w.binary("fcmp ogt" if node.op is ops.MAX else "fcmp olt", b, a), b, a)
    if isinstance(second, Const) and second.value == second.value:
        return result
    return w.select(w.binary("fcmp uno", b, b), b, result)


def _divide_index(w: Writer, node: Apply, x: Value, d: Value) -> Value:
    # The bounds of a divisor say nothing of a vector's spare lanes.
    if node.args[1].lo < 1 or (d.lanes and not isinstance(node.args[1], Const)):
        d = w.intrinsic("smax", d, _like(d, 1))
    if node.args[0].lo >= 0:
        return w.binary("udiv" if node.op is ops.FLOORDIV else "urem", x, d)
    return _round_down(w, node.op, w.binary("sdiv", x, d), w.binary("srem", x, d), d)


def _round_down(w: Writer, op: ir.Op, quotient: Value, remainder: Value, d: Value) -> Value:
    """FLOORDIV or MOD, from the results of a division that truncates."""
    opposite = w.binary("icmp slt", w.binary("xor", remainder, d), _like(d, 0))
    overshot = w.binary("and", opposite, w.binary("icmp ne", remainder, _like(d, 0)))
    if op is ops.MOD:
        return w.select(overshot, w.binary("add", remainder, d), remainder)
    return w.select(overshot, w.binary("sub", quotient, _like(d, 1)), quotient)


def _divide_integer(w: Writer, op: ir.Op, x: Value, d: Value) -> Value:
    # 0 and -1 would trap. Dividing by 1 instead, and multiplying by them, gives the defined result.
    sign = "s" if _is_signed(x.dtype) else "u"
    traps = w.binary("icmp eq", d, _like(d, 0))
    if sign == "s":
        traps = w.binary("or", traps, w.binary("icmp eq", d, _like(d, -1)))
    safe = w.select(traps, _like(d, 1), d)
    quotient = w.select(traps, w.binary("mul", x, d), w.binary(f"{sign}div", x, safe))
    remainder = w.binary(f"{sign}rem", x, safe)
    if sign == "s" and op in (ops.FLOORDIV, ops.MOD):
        return _round_down(w, op, quotient, remainder, d)
    return quotient if op in (ops.DIV, ops.FLOORDIV) else remainder


def _shift(w: Writer, op: ir.Op, x: Value, count: Value) -> Value:
    widest = _like(x, x.dtype.bits - 1)
    if op is ops.SHR and _is_signed(x.dtype):
        return w.binary("ashr", x, w.intrinsic("umin", count, widest))
    if x.dtype.bits == 64:  # NVPTX drops the select below, and keeps only 32 bits of the count
        count = w.intrinsic("umin", count, _like(x, 64))
    shifted = w.binary("shl" if op is ops.SHL else "lshr", x, count)
    return w.select(w.binary("icmp ule", count, widest), shifted, _like(x, 0))


def convert(w: Writer, x: Value, dtype: DType) -> Value:
    source = x.dtype
    if dtype is ir.BOOL:
        return w.binary("fcmp une" if source.is_float else "icmp ne", x, _like(x, 0))
    if ir.HANDLE in (source, dtype):
        return w.convert("inttoptr" if dtype is ir.HANDLE else "ptrtoint", x, dtype)
    if source.is_float and dtype.is_float:
        return w.convert("fpext" if dtype.bits > source.bits else "fptrunc", x, dtype)
    if source.is_float:
        return _saturate(w, x, dtype)
    if dtype.is_float:
        return w.convert("sitofp" if _is_signed(source) else "uitofp", x, dtype)
    if source is ir.BOOL or source.bits < dtype.bits:
        return w.convert("sext" if _is_signed(source) else "zext", x, dtype)
    return w.convert("trunc", x, dtype) if source.bits > dtype.bits else x._replace(dtype=dtype)


def _saturate(w: Writer, x: Value, dtype: DType) -> Value:
    """A float as an integer. LLVM's own saturating conversion takes x86 vectors apart."""
    lo, hi = dtype.limits
    bounded = w.select(w.binary("fcmp ogt", x, _like(x, float(lo))), x, _like(x, float(lo)))
    if lo < 0:
        bounded = w.select(w.binary("fcmp uno", x, x), _like(x, 0.0), bounded)
    if dtype.bits < 32:
        top = _like(x, float(hi))
        bounded = w.select(w.binary("fcmp olt", bounded, top), bounded, top)
        return w.convert("trunc", w.convert("fptosi", bounded, ir.INT32), dtype)
    whole = w.convert("fptosi" if lo < 0 else "fptoui", bounded, dtype)
    return w.select(w.binary("fcmp oge", x, _like(x, float(hi + 1))), _like(whole, hi), whole)


def converts_halves(target: ir.Target) -> bool:
    """Whether the machine has instructions between float16 and float32."""
    return "f16c" in target.features or target.triple.startswith(("aarch64", "nvptx"))


def convert_half(w: Writer, x: Value) -> Value:
    """A float16 as a float32 or the reverse, by those instructions."""
    half = f"<{x.lanes} x half>" if x.lanes else "half"
    widens = x.dtype is ir.FLOAT16
    first, second = ("bitcast", "fpext") if widens else ("fptrunc", "bitcast")
    dtype, name = ir.FLOAT32 if widens else ir.FLOAT16, w.fresh("%h")
    w.effect(f"{name} = {first} {x} to {half}")
    return w.define(f"{second} {half} {name} to {type_of(dtype, x.lanes)}", dtype, x.lanes)


def by_lanes(w: Writer, function: Callable[..., Value], args: list[Value]) -> Value:
    """A function of scalars, of each lane of `args` if they are vectors."""
    if not (lanes := args[0].lanes):
        return function(*args)
    return w.assemble([function(*[w.extract(x, at) for x in args]) for at in range(lanes)], lanes)


def _call_libm(w: Writer, op: ir.Op, args: list[Value]) -> Value:
    dtype, lanes = args[0].dtype, args[0].lanes
    name = ("fmod" if op is ops.REM else op.name) + ("f" if dtype is ir.FLOAT32 else "")
    if not lanes:
        return w.call(name, args, dtype)

    def lane_by_lane(w: Writer, *vectors: Value) -> Value:
        return by_lanes(w, lambda *scalars: w.call(name, [*scalars], dtype), [*vectors])

    return w.call_apart(f"{name}.v{lanes}", args, lane_by_lane)


def patched(w: Writer, op: ir.Op, args: list[Value], value: Value, missed: Value) -> Value:
    """`value`, with the C library's result for the rare arguments that an approximation missed."""
    if not value.lanes:
        return w.rarely(missed, value, lambda: _call_libm(w, op, args))
    return w.rarely(
        any_lane(w, missed), value, lambda: w.select(missed, _call_libm(w, op, args), value)
    )


def is_reducible(op: ir.Op) -> bool:
    return op in _REDUCTIONS


def reduce_lanes(w: Writer, op: ir.Op, start: Value, x: Value) -> Value:
    """`start` combined with all lanes of `x`, in any order."""
    name = _REDUCTIONS[op][_column(x.dtype)]
    intrinsic = f"llvm.vector.reduce.{name}.{mangle(x.dtype, x.lanes)}"
    if name in ("fadd", "fmul"):
        return w.call(intrinsic, [start, x], x.dtype, flags="reassoc ")
    if not x.dtype.is_float:
        total = w.call(intrinsic, [x], x.dtype)
        return (
            w.binary(name, start, total)
            if op in (ops.ADD, ops.MUL)
            else w.intrinsic(name, start, total)
        )
    # One test for NaN at the end is much quicker than one in each step of the tree.
    total = w.call(intrinsic, [x], x.dtype, flags="nnan ")
    total = w.select(
        w.binary("fcmp ogt" if op is ops.MAX else "fcmp olt", total, start), total, start
    )
    return w.select(any_lane(w, w.binary("fcmp uno", x, x)), _like(start, math.nan), total)


def any_lane(w: Writer, mask: Value) -> Value:
    return w.call(f"llvm.vector.reduce.or.{mangle(ir.BOOL, mask.lanes)}", [mask], ir.BOOL)
