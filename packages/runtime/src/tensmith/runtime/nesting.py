"""Arguments and results that hold their tensors in tuples, lists and dicts.

A tree is JSON: `["tensor", null]`, `["constant", value]`, `["tuple", trees]`, `["list", trees]`,
or `["dict", pairs of a key and a tree]`. Its tensors, from left to right, are the model's. An
artifact's `nesting` has `arguments`, which are pairs of a name and a tree, and a `result`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensmith.runtime.errors import InputError

Tree = Sequence[Any]

_ABSENT = object()


def by_name(
    names: Sequence[str], inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    if len(inputs) > len(names):
        raise InputError(f"got {len(inputs)} inputs, and the model takes {_listed(names)}")
    given = dict(zip(names, inputs, strict=False))
    if twice := given.keys() & keywords.keys():
        raise InputError(f"the input {_listed(twice)} is given by position and by name")
    return {**given, **keywords}


def flatten(arguments: Tree, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """The tensors of a call. A constant may be left out, but must not have another value."""
    given = by_name([name for name, _ in arguments], inputs, keywords)
    return list(_members(arguments, given, ""))


def _members(pairs: Tree, given: Mapping[Any, Any], prefix: str) -> Iterator[Any]:
    keys = [key for key, _ in pairs]
    for key in given:
        if key not in keys and given[key] is not None:
            known = _listed(f"{prefix}{other}" for other in keys)
            raise InputError(f"there is no input '{prefix}{key}'; the model takes {known}")
    for key, tree in pairs:
        yield from _tensors(tree, given.get(key, _ABSENT), f"{prefix}{key}")


def _tensors(tree: Tree, given: Any, name: str) -> Iterator[Any]:
    kind, content = tree
    if kind == "constant":
        if given is not _ABSENT and not _is_same(given, content):
            raise InputError(
                f"the input {name!r} was {content!r} when the model was traced, and cannot change; "
                "compile it again, or make that input a tensor"
            )
    elif given is _ABSENT:
        raise InputError(f"the input {name!r} is missing")
    elif kind == "tensor":
        yield given
    elif kind == "dict":
        if dataclasses.is_dataclass(given) and not isinstance(given, Mapping):
            given = {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
        if not isinstance(given, Mapping):
            raise InputError(f"the input {name!r} must be a dict, not {type(given).__name__}")
        yield from _members(content, given, f"{name}.")
    elif isinstance(given, list | tuple) and len(given) == len(content):
        for at, (branch, item) in enumerate(zip(content, given, strict=True)):
            yield from _tensors(branch, item, f"{name}.{at}")
    else:
        raise InputError(f"the input {name!r} must be a {kind} of {len(content)} items")


def _is_same(given: Any, constant: Any) -> bool:
    is_plain = isinstance(given, int | float | str | None)
    return is_plain and (given == constant or (given != given and constant != constant))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "no inputs"


def nest(tree: Tree, tensors: Iterable[Any]) -> Any:
    remaining = iter(tensors)
    kind, content = tree
    if kind in ("tensor", "constant"):
        return next(remaining) if kind == "tensor" else content
    if kind == "dict":
        return {key: nest(branch, remaining) for key, branch in content}
    items = [nest(branch, remaining) for branch in content]
    return tuple(items) if kind == "tuple" else items
