"""How far a right result may be from an oracle's.

Most tensors may not be off at all: inputs are multiples of a quarter, whose sums and products are
exact in any order. Where an operator rounds, the error is a few units in the last place, plus what
the oracle's result moves by when the operands move by their errors. A node whose error would be
wide enough to hide a fault is rejected.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuzz.oracles import Run
from fuzz.tensors import Array, RejectedError, Tensor, magnitude, need

_ROUNDING = {"float16": 2e-3, "float32": 2e-6, "float64": 1e-13}
"""What one node may add, relative to its largest operand or result."""
_WIDEST = {"float16": 2e-2, "float32": 2e-4, "float64": 2e-4}
"""The most that may build up, relative to the largest element."""
_LARGEST = 300
"""Of a rounded tensor, or its large elements would hide faults in its small ones."""


def _operators(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COPIES = _operators("""
    Abs CenterCropPad Compress Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace
    Dropout Expand EyeLike Flatten Gather GatherElements GatherND Identity If Neg Optional
    OptionalGetElement OptionalHasElement Pad Reshape ReverseSequence Scatter SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape Size Slice
    SpaceToDepth Split SplitToSequence Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where
""")
_SELECTS = _operators("""
    Clip GlobalMaxPool Max MaxPool MaxRoiPool MaxUnpool Min OneHot ReduceMax ReduceMin Relu
""")
_JUMPS = _operators("""
    ArgMax ArgMin BitCast Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual Hardmax
    IsInf IsNaN Less LessOrEqual Mod NonMaxSuppression NonZero QuantizeLinear Round Shrink Sign
    ThresholdedRelu TopK Unique
""")
_SUMS = _operators("""
    Add Col2Im CumSum DequantizeLinear Gemm MatMul Mul PRelu Range ReduceL1 ReduceSum
    ReduceSumSquare ScatterElements ScatterND Sub Sum
""")
_KEEPS_SIGNS = _COPIES | _operators("Add BitCast Cast CastLike Ceil Floor Mul Round Sub")
_IN_FLOAT32 = _operators("""
    Attention BatchNormalization BlackmanWindow Erf Gelu GroupNormalization HammingWindow
    HannWindow HardSwish LRN LayerNormalization MeanVarianceNormalization MelWeightMatrix
    RMSNormalization Resize Selu Upsample
""")
"""Their definitions have constants or steps of float32, whatever the type of the operands."""


def _is_coarse(x: Tensor) -> bool:
    steps, largest = (4, 4) if x.dtype == np.float16 else (16, 32)
    finite = (y[np.isfinite(y)] for y in x.values)
    return x.magnitude <= largest and not any(np.any(y * steps % 1) for y in finite)


def _rounds(op: str, operands: Sequence[Tensor], y: Tensor) -> bool:
    if op in _SUMS:
        largest = 64 if y.dtype == np.float16 else 4096
        return y.magnitude > largest or not all(_is_coarse(x) for x in operands if x.is_float)
    if op in ("Cast", "CastLike"):
        pairs = zip(operands[0].values, y.values, strict=True)
        return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
    return op in ("DynamicQuantizeLinear", "Mod") or op not in _COPIES | _SELECTS | _JUMPS


def _moved(x: Tensor, value: Array, signs: Array) -> Array:
    if x.error:
        return np.asarray(value + signs * x.error, x.dtype)
    if x.is_float and not x.signed:
        return np.where(value == 0, signs * 0.0, value).astype(x.dtype)
    return value


def _spread(operands: Sequence[Tensor], results: Sequence[Tensor], run: Run) -> float:
    """How far the results move when the operands do. Those that are not finite must stay."""
    spread, numbers = 0.0, np.random.default_rng(0)
    for at in range(len(results[0].values)):
        signs = {x: numbers.choice([-1, 1], x.values[at].shape) for x in operands}
        for flip in (1, -1):
            try:
                moved = run({x.name: _moved(x, x.values[at], flip * signs[x]) for x in operands})
            except Exception as error:
                raise RejectedError from error
            for y, after in zip(results, moved, strict=True):
                before = y.values[at]
                need(before.shape == after.shape)
                if y.is_float:
                    need(np.allclose(before, after, 0, _LARGEST, equal_nan=True))
                    spread = max(spread, magnitude(before.astype(float) - after))
                else:
                    need(np.array_equal(before, after))
    return spread


def assess(
    ops: Sequence[str], operands: Sequence[Tensor], results: Sequence[Tensor], run: Run
) -> None:
    """Sets the precision of what some nodes compute. `run` computes it again."""
    inherited = max((x.error for x in operands), default=0.0)
    signed = all(x.signed for x in operands)
    if not _JUMPS.isdisjoint(ops):
        need(not inherited and (signed or "BitCast" not in ops))
    if not (_COPIES | _SELECTS).issuperset(ops) and (inherited or not signed):
        inherited = max(inherited, 2 * _spread(operands, results, run))
    for y in results:
        if not y.is_float:
            continue
        y.error, y.signed = inherited, signed and _KEEPS_SIGNS.issuperset(ops)
        for op in ops:
            if _rounds(op, operands, y) or (inherited and op not in _COPIES | _SELECTS):
                unit = max(_ROUNDING[y.dtype.name], _ROUNDING["float32"] * (op in _IN_FLOAT32))
                y.error += unit * max(
                    1, y.magnitude, *(x.magnitude for x in operands if x.is_float)
                )
        require_narrow(y)


def require_narrow(y: Tensor) -> None:
    if y.error:
        need(y.magnitude <= _LARGEST and y.error <= _WIDEST[y.dtype.name] * max(1, y.magnitude))
