"""Laying all constants out in one block, in the order in which they are read."""

from __future__ import annotations

import itertools

import numpy as np

from tensmith import ir, runtime, te, tir
from tensmith.compiler.kernels import Packed, ScheduledProgram
from tensmith.compiler.steps import Launch, tensors_of, walk
from tensmith.graph import Value
from tensmith.ir import Array

Constant = Value | Packed


def lay_out(scheduled: ScheduledProgram) -> tuple[dict[Constant, int], int]:
    """The offset of each constant, and the size of the block."""
    others = [step for step in walk(scheduled.program.steps) if not isinstance(step, Launch)]
    tensors: dict[Constant, None] = dict.fromkeys(
        x for call in scheduled.calls for x in call.tensors
    )
    tensors |= dict.fromkeys(x for step in others for x in tensors_of(step))
    tensors |= dict.fromkeys(output.tensor for output in scheduled.program.outputs)
    constants = [x for x in tensors if isinstance(x, Packed) or x.data is not None]
    line = scheduled.alignment
    sizes = [ir.estimate(ir.ceildiv(x.type.bytes, line) * line) for x in constants]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    return dict(zip(constants, offsets, strict=True)), total


def pack(offsets: dict[Constant, int], size: int) -> Array:
    block = runtime.allocate(size)
    for constant, offset in ir.tracked("Packing weights", list(offsets.items())):
        array = constant.data if isinstance(constant, Value) else _precompute(constant)
        assert array is not None
        np.ndarray(array.shape, array.dtype, block, offset)[...] = array
    return block


def _precompute(constant: Packed) -> Array:
    pairs = zip(constant.kernel.original.buffers, constant.sources, strict=True)
    arrays = {buffer: x.data for buffer, x in pairs if x and x.data is not None}
    blocks = {block.buffer: block for block in constant.kernel.scheduled.precomputed}

    def operands(buffer: tir.Buffer) -> list[tir.Buffer]:
        return [x for x in tir.buffers(blocks[buffer].value) if x in blocks]

    for buffer in ir.postorder([constant.buffer], operands):
        arrays[buffer] = te.evaluate_block(blocks[buffer], arrays)
    return arrays[constant.buffer]
