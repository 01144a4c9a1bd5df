"""Equality and hashing up to the names of variables and buffers."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

from tensmith.ir.dtype import DType
from tensmith.ir.expr import Expr
from tensmith.ir.ops import Op


def _tokens(root: object) -> list[str]:
    """A flat description of `root`, in which a shared object is its position of first use."""
    tokens: list[str] = []
    positions: dict[Any, int] = {}
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | list | frozenset):
            tokens.append(f"({len(item)}")
            pending.extend(sorted(item) if isinstance(item, frozenset) else reversed(item))
        elif isinstance(item, DType | Op) or not (
            isinstance(item, Expr) or dataclasses.is_dataclass(item)
        ):
            tokens.append(repr(item))
        elif (position := positions.setdefault(id(item), len(tokens))) != len(tokens):
            tokens.append(f"@{position}")
        elif isinstance(item, Expr):
            tokens.append(f"{type(item).__name__}:{item.dtype}")
            pending += (item.args, item.head)
        else:
            tokens.append(type(item).__name__)
            fields = [field for field in dataclasses.fields(item) if field.compare]
            pending.extend([getattr(item, field.name) for field in reversed(fields)])
    return tokens


def structural_equal(a: object, b: object) -> bool:
    """Whether two expressions, or dataclasses of them, differ only in names.

    A dataclass field that is declared with `compare=False` counts as a name.
    """
    return _tokens(a) == _tokens(b)


def structural_hash(root: object) -> str:
    """A digest that structurally equal things share, in this process and any other."""
    return hashlib.blake2b("\0".join(_tokens(root)).encode(), digest_size=16).hexdigest()
