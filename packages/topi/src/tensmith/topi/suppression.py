"""Non-maximum suppression of boxes."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir, te, tir
from tensmith.ir import Dim, Expr
from tensmith.te import Tensor
from tensmith.topi.gather import same_shape
from tensmith.topi.sorting import Selection, sort_key

_LANES = 16
_FEWEST_CANDIDATES = 32


def _extent(box: Sequence[Expr], centred: bool) -> list[Expr]:
    """The least and the greatest coordinate along one axis, those along the other, and the area."""
    ends: list[Expr] = []
    for p, q in ((box[0], box[2]), (box[1], box[3])):
        ends += (p - q * 0.5, p + q * 0.5) if centred else (ir.minimum(p, q), ir.maximum(p, q))
    return [*ends, (ends[1] - ends[0]) * (ends[3] - ends[2])]


def _overlaps(p: Sequence[Expr], q: Sequence[Expr], threshold: Expr) -> Expr:
    def shared(at: int) -> Expr:
        low, high = p[at] > q[at], p[at + 1] < q[at + 1]
        return ir.select(high, p[at + 1], q[at + 1]) - ir.select(low, p[at], q[at])

    height, width = shared(0), shared(2)
    # The select also keeps the product from fusing with the sum, which would move a tie.
    common = ir.select((height > 0) & (width > 0), height * width, 0)
    return common / (p[4] + q[4] - common) > threshold


def suppress(
    boxes: Tensor,
    scores: Tensor,
    overlap: Tensor,
    floor: Tensor | None = None,
    *,
    most: Dim,
    centred: bool = False,
) -> Tensor:
    """`[batch, classes, most]`: the boxes that are kept, the best first, and then -1.

    `boxes` is `[batch, count, 4]`, with two opposite corners, or a centre and the sides. `scores`
    is `[batch, classes, count]`. A box is kept if its score is above `floor`, and if its
    intersection over union with no better one that is kept is above `overlap`.
    """
    message = f"boxes of {boxes.type} do not fit scores of {scores.type}"
    ir.require(scores.ndim == 3, message)
    batch, classes, count = scores.shape
    guards = same_shape(boxes.shape, (batch, count, 4), message)

    def write(b: tir.Builder, result: Tensor) -> None:
        te.fill(b, result, lambda *_: -1)
        with b.tasks("group", batch * classes, 4 * count) as group:
            item, kind = ir.unravel(group, (batch, classes))
            kept = b.allocate("kept", (5, most + _LANES), boxes.dtype)
            selection = Selection(b, count, count, sort_key(scores[item, kind, 0]).dtype)
            taken, seen = b.variable("taken", 0), b.variable("seen", 0)
            # Few boxes are needed as a rule, so only the best are sorted, until those run out.
            reach = b.variable("reach", 2 * most + _FEWEST_CANDIDATES)
            with b.repeat_while((taken < most) & (seen < count)):
                wanted = b.let("wanted", ir.minimum(reach, count))
                found = selection.run(
                    wanted,
                    lambda i: sort_key(scores[item, kind, i], descending=True),
                    lambda i: ir.TRUE if floor is None else scores[item, kind, i] > floor[()],
                )
                with b.repeat_while((taken < most) & (seen < found)):
                    at = b.let("at", selection.position(seen))
                    sides = _extent([boxes[item, at, i] for i in range(4)], centred)
                    box = [b.let("side", side) for side in sides]
                    with b.when(_is_clear(b, box, kept, taken, overlap[()])):
                        for row, side in enumerate(box):
                            b.store(kept[row, taken], side)
                        b.store(result[item, kind, taken], at.astype(ir.INT64))
                        b.store(taken, taken + 1)
                    b.store(seen, seen + 1)
                b.store(seen, ir.select(found < wanted, count, seen))
                b.store(reach, 8 * wanted)

    return te.procedure((batch, classes, most), ir.INT64, write, "suppress", guards)


def _is_clear(
    b: tir.Builder, box: Sequence[Expr], kept: tir.Buffer, count: Expr, threshold: Expr
) -> Expr:
    hits, start = b.variable("hits", ir.const(0, ir.INT32)), b.variable("start", 0)
    with b.repeat_while((start < count) & ir.equal(hits, 0)):
        first, stop = b.let("first", start), b.let("stop", count)
        with b.lanes("i", ir.minimum(stop - first, _LANES), _LANES) as i:
            other = [kept[row, first + i] for row in range(len(box))]
            b.store(hits, hits + _overlaps(box, other, threshold).astype(ir.INT32))
        b.store(start, first + _LANES)
    return ir.equal(hits, 0)
