"""Finding the elements of a mask that are set. How many there are depends on data."""

from __future__ import annotations

from tensmith import ir, te, tir
from tensmith.ir import Dim, Expr, Shape
from tensmith.te import Tensor

_CHUNK = 2048


def count_in_chunks(mask: Tensor) -> Tensor:
    """How many elements are set in each chunk of a vector, which lets threads share the rest."""
    [size] = mask.shape
    k = te.reduce_axis(ir.as_dim(ir.minimum(size, _CHUNK)))

    def element(chunk: Expr) -> Expr:
        at = chunk * _CHUNK + k
        return te.sum(ir.select(at < size, mask[at], False).astype(ir.INT32), k).astype(ir.INT64)

    return te.compute((ir.ceildiv(size, _CHUNK),), element, "count_in_chunks")


def set_positions(mask: Tensor, ends: Tensor, *, count: Dim) -> Tensor:
    """Where a vector's `count` set elements are. `ends` is the running sum of `count_in_chunks`."""
    [size] = mask.shape

    def write(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("chunk", ends.shape[0], 2 * _CHUNK) as chunk:
            offsets = b.allocate("offsets", (_CHUNK,), ir.INT32)
            found = b.variable("found", 0)
            with b.loop("i", ir.minimum(size - chunk * _CHUNK, _CHUNK)) as i:
                # What is not set is overwritten, which costs less than a branch on data.
                b.store(offsets[found], i.astype(ir.INT32))
                b.store(found, found + mask[chunk * _CHUNK + i].astype(ir.INDEX))
            length = b.let("length", found)
            first = b.let("first", ends[chunk].astype(ir.INDEX) - length)
            with b.checking((first >= 0) & (first <= count - length)), b.lanes("i", length) as i:
                b.store(
                    result[first + i],
                    offsets[i].astype(ir.INT64) + ir.cast(chunk * _CHUNK, ir.INT64),
                )

    return te.procedure((count,), ir.INT64, write, "set_positions")


def coordinates(positions: Tensor, *, sizes: Shape) -> Tensor:
    """A row for each axis of a tensor of `sizes`, with the indices of its row-major positions."""

    def write(b: tir.Builder, result: Tensor) -> None:
        with b.tasks("i", positions.shape[0], 4 * len(sizes)) as i:
            rest: Expr = b.let("position", positions[i].astype("uint64"))
            for axis in reversed(range(len(sizes))):
                size = ir.cast(sizes[axis], "uint64")
                above = rest // size if axis else ir.const(0, "uint64")
                b.store(result[axis, i], (rest - above * size).astype(ir.INT64))
                rest = above

    return te.procedure((len(sizes), *positions.shape), ir.INT64, write, "coordinates")
