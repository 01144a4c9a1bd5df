"""Tensor expressions: say what each element is, and leave the loops to a schedule."""

from tensmith.ir import Symbol, clamp, const, equal, maximum, minimum, select
from tensmith.te.evaluator import EvaluationError, evaluate, evaluate_block
from tensmith.te.maths import ceil, cos, erf, exp, floor, fmod, log, power, round, sin, sqrt, tanh
from tensmith.te.program import copy, dependencies, function
from tensmith.te.tensor import (
    Tensor,
    compute,
    max,
    min,
    placeholder,
    prod,
    reduce,
    reduce_axis,
    sum,
)

__all__ = [
    "EvaluationError",
    "Symbol",
    "Tensor",
    "ceil",
    "clamp",
    "compute",
    "const",
    "copy",
    "cos",
    "dependencies",
    "equal",
    "erf",
    "evaluate",
    "evaluate_block",
    "exp",
    "floor",
    "fmod",
    "function",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "power",
    "prod",
    "reduce",
    "reduce_axis",
    "round",
    "select",
    "sin",
    "sqrt",
    "sum",
    "tanh",
]
