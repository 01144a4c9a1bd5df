"""Laying all constants out in one block, in the order in which they are read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from tensmith import graph, ir, runtime, te, tir
from tensmith.compiler.kernels import Call, Packed
from tensmith.graph import Value
from tensmith.ir import Array

Constant = Value | Packed


def lay_out(calls: Iterable[Call]) -> tuple[dict[Constant, int], int]:
    """The offset of each constant, and the size of the block."""
    tensors = dict.fromkeys(tensor for call in calls for tensor in call.tensors)
    constants = [x for x in tensors if isinstance(x, Packed) or x.data is not None]
    sizes = [ir.estimate(graph.aligned(x.type.bytes)) for x in constants]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    return dict(zip(constants, offsets, strict=True)), total


def pack(offsets: dict[Constant, int], size: int) -> Array:
    block = runtime.allocate(size)
    owner, arrays = None, dict[tir.Buffer, Array]()
    for constant, offset in ir.tracked("Packing weights", list(offsets.items())):
        if isinstance(constant, Value):
            array = constant.data
        else:
            # The constants of one call come together, and share their intermediate results.
            if owner != (owner := (constant.kernel, constant.sources)):
                pairs = zip(constant.kernel.original.buffers, constant.sources, strict=True)
                arrays = {buffer: x.data for buffer, x in pairs if x and x.data is not None}
            array = _precompute(constant, arrays)
        assert array is not None
        np.ndarray(array.shape, array.dtype, block, offset)[...] = array
    return block


def _precompute(constant: Packed, arrays: dict[tir.Buffer, Array]) -> Array:
    blocks = {block.buffer: block for block in constant.kernel.scheduled.precomputed}

    def operands(buffer: tir.Buffer) -> list[tir.Buffer]:
        return [] if buffer in arrays else tir.buffers(blocks[buffer].value)

    for buffer in ir.postorder([constant.buffer], operands):
        if buffer not in arrays:
            arrays[buffer] = te.evaluate_block(blocks[buffer], arrays)
    return arrays[constant.buffer]
