"""Loads and stores of scalars and vectors, whole or masked."""

from __future__ import annotations

from typing import NamedTuple

import llvmlite.binding as llvm

from tensmith import ir
from tensmith.codegen.operators import any_lane, convert
from tensmith.codegen.text import Value, Writer, literal, mangle, type_of, vector_literal
from tensmith.ir import DType

_WIDEST_SHUFFLED_STRIDE = 2
_ALIGNMENT_OPERAND = ["i32"] if llvm.llvm_version_info[0] < 22 else []
"""Masked accesses had one before it became an attribute of the pointer."""


class Place(NamedTuple):
    """The elements that an access touches.

    A vector's lanes are `stride` elements apart, or each has its own pointer. Only the first
    `used` take part, and of those only the ones that `mask` selects.
    """

    pointer: Value
    dtype: DType
    lanes: int = 0
    stride: int = 1
    used: int = 0
    mask: Value | None = None
    alignment: int = 0
    """In bytes, if more is known than that of an element."""


def stored_as(dtype: DType) -> DType:
    return ir.UINT8 if dtype is ir.BOOL else dtype


def advance(w: Writer, pointer: Value, dtype: DType, offset: Value) -> Value:
    instruction = f"getelementptr {type_of(stored_as(dtype))}, {pointer}, {offset}"
    return w.define(instruction, ir.HANDLE, offset.lanes)


def load(w: Writer, place: Place, enabled: Value | None) -> Value:
    """Reads `place`. If `enabled` is false, no memory of the buffer is touched."""
    if place.dtype is ir.BOOL:
        return convert(w, load(w, place._replace(dtype=ir.UINT8), enabled), ir.BOOL)
    pointer, dtype, lanes, stride, used, mask, alignment = place
    if lanes and (mask is not None or pointer.lanes):
        mask = lane_mask(w, place, enabled)
        name, pointer = _masked_access(w, place, "load", "gather")
        zeros = Value("zeroinitializer", dtype, lanes)
        callee = w.callee(
            name, zeros.type, [pointer.type, *_ALIGNMENT_OPERAND, mask.type, zeros.type]
        )
        return w.define(f"call {callee}({_aligned(pointer, dtype)}, {mask}, {zeros})", dtype, lanes)
    if lanes and 1 < stride <= _WIDEST_SHUFFLED_STRIDE:
        span = (used - 1) * stride + 1
        dense = load(w, Place(pointer, dtype, span, 1, span), enabled)
        return w.shuffle(dense, list(range(0, lanes * stride, stride)))
    if lanes and stride != 1:
        return w.assemble([load(w, _lane(w, place, i), enabled) for i in range(used)], lanes)
    if mask is not None:
        enabled = (
            any_lane(w, mask) if enabled is None else w.binary("and", enabled, any_lane(w, mask))
        )
    if enabled is not None:
        zeros = w.zeros(max(lanes, 1) * dtype.bytes)  # the mark keeps this from becoming a branch
        pointer = w.define(f"select {enabled}, {pointer}, {zeros}, !unpredictable !{{}}", ir.HANDLE)
    value = w.define(
        f"load {type_of(dtype, used)}, {pointer}, align {alignment or dtype.bytes}", dtype, used
    )
    return value if used == lanes else w.shuffle(value, list(range(lanes)))


def store(w: Writer, place: Place, value: Value) -> None:
    if place.dtype is ir.BOOL:
        place, value = place._replace(dtype=ir.UINT8), convert(w, value, ir.UINT8)
    pointer, dtype, lanes, stride, used, mask, alignment = place
    if mask is not None or pointer.lanes:
        mask = lane_mask(w, place)
        name, pointer = _masked_access(w, place, "store", "scatter")
        callee = w.callee(name, "void", [value.type, pointer.type, *_ALIGNMENT_OPERAND, mask.type])
        w.effect(f"call {callee}({value}, {_aligned(pointer, dtype)}, {mask})")
    elif lanes and stride != 1:
        for i in range(used):
            store(w, _lane(w, place, i), w.extract(value, i))
    else:
        value = value if used == lanes else w.shuffle(value, list(range(used)))
        w.effect(f"store {value}, {pointer}, align {alignment or dtype.bytes}")


def lane_mask(w: Writer, place: Place, enabled: Value | None = None) -> Value:
    """Which lanes take part."""
    mask = vector_literal([lane < place.used for lane in range(place.lanes)], ir.BOOL)
    if place.mask is not None:
        mask = place.mask if place.used == place.lanes else w.binary("and", mask, place.mask)
    return mask if enabled is None else w.binary("and", mask, w.splat(enabled, place.lanes))


def _lane(w: Writer, place: Place, lane: int) -> Place:
    offset = literal(lane * place.stride, ir.INDEX)
    return Place(advance(w, place.pointer, place.dtype, offset), place.dtype)


def _masked_access(w: Writer, place: Place, contiguous: str, scattered: str) -> tuple[str, Value]:
    """The intrinsic for a masked access, and its pointer operand."""
    pointer, dtype, lanes, stride = place[:4]
    if not pointer.lanes and stride == 1:
        return f"llvm.masked.{contiguous}.{mangle(dtype, lanes)}.p0", pointer
    if not pointer.lanes:
        offsets = vector_literal([lane * stride for lane in range(lanes)], ir.INDEX)
        pointer = advance(w, pointer, dtype, offsets)
    return f"llvm.masked.{scattered}.{mangle(dtype, lanes)}.v{lanes}p0", pointer


def _aligned(pointer: Value, dtype: DType) -> str:
    if _ALIGNMENT_OPERAND:
        return f"{pointer}, i32 {dtype.bytes}"
    return f"{pointer.type} align {dtype.bytes} {pointer.name}"
