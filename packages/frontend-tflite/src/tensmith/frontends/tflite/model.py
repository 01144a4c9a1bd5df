"""A TFLite model as plain records, in which every index has been followed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith import ir
from tensmith.frontends.tflite.sparse import Sparsity

_TYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64"),
)


def element_type(name: str) -> ir.DType:
    if name not in _TYPES:
        raise ir.UnsupportedError(f"a tensor of {name}")
    return ir.as_dtype(name)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    """With -1 for a dynamic size."""
    contents: ir.Array | None
    """The bytes of a constant."""
    sparsity: Sparsity | None
    is_state: bool
    """Whether the operator that reads it also updates it."""
    obstacle: str | None
    """What it is, if that keeps it from being read as plain numbers."""

    def array(self) -> ir.Array:
        assert self.contents is not None
        dtype = element_type(self.type)
        try:
            flat = self.contents != 0 if dtype is ir.BOOL else self.contents.view(dtype.numpy)
            if self.sparsity:
                return self.sparsity.densified(flat, self.shape)
            if min(self.shape, default=0) < 0:
                raise ValueError("its shape is dynamic")
            return np.require(flat, requirements="A").reshape(self.shape)
        except (ValueError, IndexError, MemoryError) as error:
            raise ir.CompileError(
                f"the constant {self.name!r} cannot be read ({error}); the model may be damaged"
            ) from None


@dataclass(frozen=True, eq=False)
class Operation:
    operator: str
    """As the schema spells it. A custom operator has `CUSTOM` and a space before its name."""
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    """By names in snake case. An enumeration's value is a name, too."""
    callees: Mapping[str, int]
    """The options that are indices of subgraphs."""

    @property
    def span(self) -> ir.Span:
        """The converter names a result after all the nodes that it has fused."""
        name = self.outputs[0].name.partition(";")[0] if self.outputs else ""
        return ir.Span(name or self.operator.lower(), self.operator)


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operations: tuple[Operation, ...]


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: tuple[tuple[str, Tensor], ...]
    outputs: tuple[tuple[str, Tensor], ...]


@dataclass(frozen=True)
class Model:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]

    def signature(self, name: str | None) -> Signature:
        """The one of that name, or the obvious one. Without any, the first subgraph is one."""
        if not self.signatures and name is None:
            main = self.subgraphs[0]
            return Signature(0, _named(main.inputs), _named(main.outputs))
        if name is None and len(self.signatures) == 1:
            return next(iter(self.signatures.values()))
        if found := self.signatures.get("serving_default" if name is None else name):
            return found
        problem = "several signatures" if name is None else f"no signature {name!r}"
        choices = ", ".join(map(repr, self.signatures))
        remedy = f"choose one of {choices} with" if choices else "it has none, so leave out"
        raise ir.CompileError(f"the model has {problem}; {remedy} `signature` or --signature")


def _named(tensors: tuple[Tensor, ...]) -> tuple[tuple[str, Tensor], ...]:
    return tuple((x.name, x) for x in tensors)
