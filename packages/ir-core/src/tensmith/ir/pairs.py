"""Two 16-bit numbers in one word, and the dot product of two such words.

CPUs have instructions that take the dot products of whole vectors of words, at twice the rate of
their plain multiplications. Since a word is one element, schedules treat it like any other.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.ir.dtype import UINT32, Array, DType, as_dtype
from tensmith.ir.errors import TypeCheckError
from tensmith.ir.expr import Apply, Expr
from tensmith.ir.ops import Op
from tensmith.ir.scalar import bitcast


def _dot_operator(half: DType, total: DType) -> Op:
    def definition(a: Array, b: Array) -> Array:
        left, right = (np.array(x[..., None]).view(half.numpy).astype(total.numpy) for x in (a, b))
        return np.asarray((left * right).sum(axis=-1, dtype=total.numpy))

    return Op(f"dot_{half}", ("uint",), definition)


_TOTALS = {as_dtype("int16"): as_dtype("int32"), as_dtype("bfloat16"): as_dtype("float32")}
DOTS = {_dot_operator(half, total): half for half, total in _TOTALS.items()}
"""The operators, with the type of the halves. An instruction may take subnormals for zero."""


def pack(low: Expr, high: Expr, half: DType) -> Expr:
    low, high = (bitcast(x.astype(half), "uint16").astype(UINT32) for x in (low, high))
    return low | high << 16


def dot(a: Expr, b: Expr, half: DType) -> Expr:
    if half not in _TOTALS or {a.dtype, b.dtype} != {UINT32}:
        raise TypeCheckError(
            f"there is no dot product of {a.dtype} and {b.dtype} as pairs of {half}"
        )
    [op] = [op for op in DOTS if DOTS[op] is half]
    return Dot.intern((op, a, b), op, (a, b), _TOTALS[half])


class Dot(Apply):
    __slots__ = ()

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        return dot(args[0], args[1], DOTS[self.op])

    @property
    def spelled_out(self) -> Expr:
        """The same for a machine that has no such instruction."""
        halves = [[(x >> shift).astype("uint16") for x in self.args] for shift in (0, 16)]
        (a, b), (c, d) = [
            [bitcast(x, DOTS[self.op]).astype(self.dtype) for x in pair] for pair in halves
        ]
        return a * b + c * d
