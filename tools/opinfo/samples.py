"""A seeded choice of the samples, with what PyTorch gives for each."""

from __future__ import annotations

import random
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

OPERATORS: dict[str, Any] = {op.full_name: op for op in op_db}

_UNDEFINED = re.compile(r"(new_)?empty.*|resize_.*")
"""They give memory that nothing has written."""


@dataclass(frozen=True)
class Sample:
    operator: str
    label: str
    leaves: list[Any]
    spec: Any
    expected: list[Any]

    @property
    def tensors(self) -> list[Any]:
        return [x for x in self.leaves if isinstance(x, torch.Tensor)]

    def __call__(self, tensors: Iterator[Any]) -> list[Any]:
        return _call(self.operator, self.leaves, self.spec, tensors)


def _call(name: str, leaves: Sequence[Any], spec: Any, tensors: Iterator[Any]) -> list[Any]:
    given = [next(tensors) if isinstance(x, torch.Tensor) else x for x in leaves]
    args, keywords = pytree.tree_unflatten(given, spec)
    results = pytree.tree_leaves(OPERATORS[name](*args, **keywords))
    if name == "topk":  # the order of equal elements is open, and that of all unless `sorted`
        return [results[0].flatten().sort().values]
    return [x for x in results if isinstance(x, torch.Tensor)]


def samples_of(name: str, dtype: str, most: int, seed: int) -> Iterator[Sample]:
    """Up to `most` of an operator's samples for which PyTorch gives tensors."""
    op, kind = OPERATORS[name], getattr(torch, dtype)
    if _UNDEFINED.fullmatch(name) or kind not in op.supported_dtypes("cpu"):
        return
    with warnings.catch_warnings(action="ignore"):
        every = list(enumerate(op.sample_inputs("cpu", kind)))
    chosen = random.Random(f"{seed} {name} {dtype}").sample(every, min(most, len(every)))
    for number, sample in chosen:
        leaves, spec = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                expected = _call(name, leaves, spec, map(dense_copy, tensors))
        except Exception:  # some need a GPU, or the strides that they came with
            continue
        if expected:
            yield Sample(name, f"{name} {dtype} #{number}", leaves, spec, expected)


def dense_copy(x: Any) -> Any:
    """A compiled model sees an input's elements, and not the memory around them."""
    is_plain = x.layout is torch.strided and not x.is_nested
    return x.clone(memory_format=torch.contiguous_format) if is_plain else x.clone()
