"""What follows from an operator's definition: its result type, its guards and its fusion class."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from tensmith import ir, te, tir
from tensmith.graph.core import Operator, Value
from tensmith.ir import TensorType


class Kind(enum.IntEnum):
    """How an operator's result depends on its operands, from the easiest to fuse to the hardest."""

    RESHAPE = enum.auto()
    """The same bytes."""
    VIEW = enum.auto()
    """Each element is a copy of one element, or is a literal."""
    ELEMENTWISE = enum.auto()
    """Each element depends on the operands' elements at the same index, after broadcasting."""
    INJECTIVE = enum.auto()
    """Each element depends on a few elements anywhere."""
    REDUCTION = enum.auto()
    """Whole axes are combined."""
    SEQUENTIAL = enum.auto()
    """The order of the work matters, so it is written as loops."""
    STENCIL = enum.auto()
    """Windows are combined."""
    CONTRACTION = enum.auto()
    """Products of two tensors are summed."""


@dataclass(frozen=True, eq=False)
class Definition:
    """An operator applied to placeholders of some types."""

    operands: tuple[te.Tensor, ...]
    result: te.Tensor

    @functools.cached_property
    def stages(self) -> list[te.Tensor]:
        return [tensor for tensor in te.dependencies([self.result]) if not tensor.is_placeholder]

    @property
    def guards(self) -> list[ir.Guard]:
        return [guard for stage in self.stages for guard in stage.guards]

    @functools.cached_property
    def kind(self) -> Kind:
        kinds = [_classify(tensor) for tensor in self.stages]
        return max(kinds, default=Kind.RESHAPE)

    @functools.cached_property
    def depth(self) -> int:
        """The longest chain of scalar operators in its formulas."""
        total = 0
        for body in (stage.body for stage in self.stages if stage.body is not None):
            depths: dict[ir.Expr, int] = {}
            for node in ir.walk(body):
                below = max((depths[arg] for arg in node.args), default=0)
                depths[node] = below + (isinstance(node, ir.Apply) and node.dtype is not ir.INDEX)
            total += depths[body]
        return total

    def operand_axes(self, axis: int) -> list[int | None] | None:
        """For each operand, the axis that one of the result's runs along in step, if any.

        None if elements along that axis are not all computed alike from their own positions.
        """
        runs_along: dict[tir.Buffer, int | None] = {self.result: axis}
        for stage in reversed(self.stages):
            if stage.body is None:
                return None
            var = None if (at := runs_along[stage]) is None else stage.axes[at]
            if isinstance(stage, te.Scan) and at == stage.axis:
                return None
            followed = False
            for node in ir.walk(stage.body):
                uses = [at for at, arg in enumerate(node.args) if arg is var]
                if not isinstance(node, tir.Load):
                    if uses:
                        return None
                    continue
                found = uses[0] if uses else None
                if len(uses) > 1 or runs_along.setdefault(node.buffer, found) != found:
                    return None
                if var is not None and found is not None:
                    followed = node.buffer.shape[found] == tir.extent(var)
                    if not followed:
                        return None
            if var is not None and not followed:
                return None
        if not runs_along.keys() >= set(self.operands):  # one that is not read must still fit
            return None
        return [runs_along[operand] for operand in self.operands]


def _classify(tensor: te.Tensor) -> Kind:
    if (body := tensor.body) is None or isinstance(tensor, te.Scan):
        return Kind.SEQUENTIAL
    loads = ir.find(tir.Load, body)
    for reduction in ir.find(tir.Reduce, body):
        factors = ir.find(tir.Load, reduction.term)
        if len({load.buffer for load in factors}) > 1:
            return Kind.CONTRACTION
        indices = [i for load in factors for i in load.args]
        is_whole = all(isinstance(i, ir.Var | ir.Const) for i in indices)
        return Kind.REDUCTION if is_whole else Kind.STENCIL
    if loads == [body]:
        same_size = loads[0].buffer.type.size == tensor.type.size
        in_order = loads[0].position is tensor[tensor.axes].position
        return Kind.RESHAPE if same_size and in_order else Kind.VIEW
    if isinstance(body, ir.Const):
        return Kind.VIEW
    for node in ir.walk(body):
        if not isinstance(node, tir.Load):
            if any(arg in tensor.axes for arg in node.args):
                return Kind.INJECTIVE
            continue
        aligned = zip(
            reversed(node.args), reversed(node.buffer.shape), tensor.axes[::-1], strict=False
        )
        if node.buffer.ndim > tensor.ndim or any(
            i is not axis and not (size == 1 and isinstance(i, ir.Const))
            for i, size, axis in aligned
        ):
            return Kind.INJECTIVE
    return Kind.ELEMENTWISE


def attribute_key(attributes: Mapping[str, Any]) -> Hashable:
    """Equal only for the same attributes: 1, 1.0 and True differ, and so do the two zeros."""
    return tuple(
        (name, value, repr(value) if isinstance(value, int | float) else "")
        for name, value in sorted(attributes.items())
    )


def define(
    op: Operator, types: tuple[TensorType, ...], attributes: Mapping[str, Any]
) -> Definition:
    return _define(op, types, attribute_key(attributes))


@functools.lru_cache(maxsize=4096)
def _define(op: Operator, types: tuple[TensorType, ...], key: Any) -> Definition:
    operands = tuple(te.placeholder(t.shape, t.dtype) for t in types)
    return Definition(operands, op(*operands, **{name: value for name, value, _ in key}))


def definition_of(node: Value) -> Definition:
    assert node.op is not None
    return define(node.op, tuple([x.type for x in node.inputs]), node.attributes)


def kind_of(node: Value) -> Kind:
    return definition_of(node).kind


def permutation(node: Value) -> list[int] | None:
    """For each axis of a node that only reorders them, where it comes from."""
    result = definition_of(node).result
    if not isinstance(result.body, tir.Load) or result.body.buffer.ndim != result.ndim:
        return None
    sources = {i: at for at, i in enumerate(result.body.args) if i in result.axes}
    units = iter([at for at, size in enumerate(result.body.buffer.shape) if size == 1])
    order = [sources.get(axis) if axis.hi > 0 else next(units, None) for axis in result.axes]
    found = [at for at in order if at is not None]
    return found if tuple(result.body.buffer.shape[at] for at in found) == result.shape else None


def permutes_rows(view: Value) -> bool:
    """Whether a view only reorders axes, and leaves the last one where it is."""
    result = definition_of(view).result
    if not isinstance(result.body, tir.Load) or result.body.buffer.type.size != result.type.size:
        return False
    indices = [i for i in result.body.args if not isinstance(i, ir.Const)]
    axes = [axis for axis in result.axes if axis.hi > 0]
    return set(indices) == set(axes) and indices[-1:] == axes[-1:]
