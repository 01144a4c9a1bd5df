"""The instructions for dot products of pairs."""

from __future__ import annotations

from tensmith import ir
from tensmith.codegen.text import Value, Writer
from tensmith.ir.pairs import DOTS, Dot

_INTRINSICS = {
    ("int16", 4): ("sse2", "sse2.pmadd.wd"),
    ("int16", 8): ("avx2", "avx2.pmadd.wd"),
    ("int16", 16): ("avx512bw", "avx512.pmaddw.d.512"),
    **{("bfloat16", n): ("avx512bf16", f"avx512bf16.dpbf16ps.{32 * n}") for n in (4, 8, 16)},
}
"""By the type of the halves and the number of words: the x86 feature, and LLVM's name."""


def has_instruction(dot: Dot, lanes: int, target: ir.Target) -> bool:
    feature, _ = _INTRINSICS.get((DOTS[dot.op].name, lanes), (None, ""))
    return feature in target.features and (not dot.dtype.is_float or "avx512vl" in target.features)


def accumulate(w: Writer, dot: Dot, total: Value, *words: Value) -> Value:
    """`total`, plus the dot product of two vectors of words."""
    halves = f"<{2 * total.lanes} x {'bfloat' if dot.dtype.is_float else 'i16'}>"
    operands = [(total.type, total.name)] if dot.dtype.is_float else []
    for word in words:
        operands.append((halves, name := w.fresh("%d")))
        w.effect(f"{name} = bitcast {word} to {halves}")
    _, intrinsic = _INTRINSICS[DOTS[dot.op].name, total.lanes]
    callee = w.callee(f"llvm.x86.{intrinsic}", total.type, [kind for kind, _ in operands])
    result = w.define(f"call {callee}({', '.join(map(' '.join, operands))})", *total[1:])
    return result if dot.dtype.is_float else w.binary("add", total, result)
