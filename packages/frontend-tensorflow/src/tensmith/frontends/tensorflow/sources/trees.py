"""The tuples, lists and dicts in which a function takes and gives its tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

_TENSOR = ["tensor", None]


def _branches(x: Any) -> list[tuple[Any, Any]]:
    """In the order of `tf.nest`."""
    if isinstance(x, Mapping):
        return [(key, x[key]) for key in sorted(x)]
    return list(enumerate(x if isinstance(x, Sequence) else tf.nest.flatten(x)))


def _paths(x: Any, *path: object) -> Iterator[str]:
    if tf.nest.is_nested(x):
        for key, branch in _branches(x):
            yield from _paths(branch, *path, key)
    elif x is not None:
        yield ".".join(map(str, path))


def output_names(outputs: Any) -> list[str]:
    """A dict's keys name what is in it. Otherwise outputs are numbered, as in a SavedModel."""
    paths = list(_paths(outputs))
    if isinstance(outputs, Mapping) and len(set(paths)) == len(paths):
        return paths
    return [f"output_{at}" for at in range(len(paths))]


def _tree(x: Any) -> list[Any]:
    if not tf.nest.is_nested(x):
        if isinstance(x, tf.TensorSpec) or tf.is_tensor(x):
            return _TENSOR
        return ["constant", x if isinstance(x, int | float | str) else None]
    if isinstance(x, Mapping):
        pairs = _branches(x)
        return ["dict", [[k if isinstance(k, int) else str(k), _tree(v)] for k, v in pairs]]
    return ["list" if isinstance(x, list) else "tuple", [_tree(v) for _, v in _branches(x)]]


def nesting(concrete: Any, names: Sequence[str]) -> dict[str, Any]:
    """What `graph.Graph.nesting` needs for the model to be called as the function is."""
    positional, keywords = concrete.structured_input_signature or ((), {})
    formals = iter(concrete.function_type.parameters)
    given = [*((next(formals, f"args_{at}"), x) for at, x in enumerate(positional))]
    arguments, used = [], 0
    for formal, x in (*given, *_branches(keywords)):
        tree = _tree(x)
        arguments.append([names[used] if tree is _TENSOR and used < len(names) else formal, tree])
        used += sum(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(x))
    if used != len(names):
        arguments = [[name, _TENSOR] for name in names]
    return {"arguments": arguments, "result": _tree(concrete.structured_outputs)}
