"""Sequences and optionals as named arrays.

The elements of a sequence `s` are `s.0`, `s.1` and so on. An absent optional has no array.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith.cli.errors import CommandError

if TYPE_CHECKING:
    from tensmith.runtime import TensorSpec


def gathered(specs: Sequence[TensorSpec], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """`arrays`, with a list for each sequence among `specs`, and None for each absent optional."""
    from tensmith.runtime import ContainerSpec  # not above, or a peer's process would load LLVM

    values: dict[str, Any] = dict(arrays)
    for spec in specs:
        if isinstance(spec, ContainerSpec) and spec.is_sequence and spec.name in values:
            raise CommandError(
                f"input '{spec.name}' is a sequence; "
                f"give its elements as {spec.name}.0, {spec.name}.1 and so on"
            )
        if isinstance(spec, ContainerSpec) and spec.name not in values:
            items: list[np.ndarray] = []
            while spec.is_sequence and (name := f"{spec.name}.{len(items)}") in values:
                items.append(values.pop(name))
            values[spec.name] = None if spec.is_optional and not items else items
    return values


def spread(values: Iterable[tuple[str, Any]]) -> dict[str, np.ndarray]:
    """The arrays in named tensors, sequences and optionals."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in values:
        if isinstance(value, list):
            arrays |= {f"{name}.{at}": item for at, item in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    return arrays
