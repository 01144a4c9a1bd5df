"""Variables and tables, whose contents are fixed when the model is compiled."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensmith import ir, topi
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.converter import Context, converts
from tensmith.frontends.tensorflow.operands import (
    Checkpoint,
    Opaque,
    Operand,
    Table,
    Variable,
    tensor,
)
from tensmith.graph import Value
from tensmith.ir import Array
from tensmith.topi import lookup

_KERAS_SEED = "seed_generator_state"
"""A recurrent layer with dropout advances it even for inference, to draw masks that it never uses.

It need not change, since the stateless random operators, which alone read it, are refused.
"""


@converts("VarHandleOp", "VariableV2", "Variable", raw=True)
def variable(c: Context, *, dtype: int, shape: Any) -> Operand:
    if not schema.numeric_type(dtype):
        return Opaque(schema.kind_of(dtype))
    return c.resources.setdefault(c.node.name, Variable(c.node.name))


@converts("ReadVariableOp", raw=True)
def read_variable(c: Context, x: Operand) -> Operand:
    return x if isinstance(x, Opaque) or c.is_restoring else tensor(c.builder, x)


@converts("RestoreV2", raw=True)
def restore(c: Context, checkpoint: Operand, keys: Operand, parts: Operand) -> list[Operand]:
    if not (
        isinstance(checkpoint, Checkpoint)
        and isinstance(keys, Opaque)
        and isinstance(parts, Opaque)
    ):
        raise ir.UnsupportedError("reading a file")
    # A constant may leave out the repeats of its last element.
    repeats = itertools.repeat(parts.texts[-1] if parts.texts else "")
    pairs = zip(keys.texts, itertools.chain(parts.texts, repeats), strict=False)
    return [Variable(key, partial(_restored, checkpoint, key, part)) for key, part in pairs]


def _restored(checkpoint: Checkpoint, key: str, part: str) -> Array:
    """A part of a variable is written as its sizes and then `start,count:-`, where `-` is all."""
    cuts = [cut.partition(",") for cut in part.rpartition(" ")[2].split(":") if cut]
    if not all(a == "-" or (a.isdecimal() and n.isdecimal()) for a, _, n in cuts):
        raise ir.CompileError(f"{part!r} is not a part of a variable")
    at = tuple(slice(None) if a == "-" else slice(int(a), int(a) + int(n)) for a, _, n in cuts)
    return np.asarray(checkpoint.read(key)[at])


def _contents(c: Context, x: Operand) -> Callable[[], Array] | None:
    if not c.is_restoring:
        raise ir.UnsupportedError(
            "a change to a variable or a table; pass such state as an input and an output"
        )
    if isinstance(x, Value) and (data := x.data) is not None:
        return lambda: data
    return x.load if isinstance(x, Variable) else None


@converts("AssignVariableOp", "Assign", raw=True)
def assign(c: Context, target: Operand, value: Operand) -> list[Operand]:
    if not c.is_restoring and isinstance(target, Variable) and _KERAS_SEED in target.name:
        return [target]
    load = _contents(c, value)
    if isinstance(target, Variable):
        target.load = load
    return [target]


@converts("AssignAddVariableOp", "AssignSubVariableOp", "AssignAdd", "AssignSub", raw=True)
def change(c: Context, target: Operand, value: Operand) -> list[Operand]:
    return assign(c, target, Opaque("a sum"))


@converts("HashTableV2", "MutableHashTableV2", raw=True)
def table(c: Context, *, key_dtype: int, value_dtype: int) -> Operand:
    return c.resources.setdefault(c.node.name, Table())


@converts("LookupTableImportV2", "InitializeTableV2", raw=True)
def fill_table(c: Context, target: Operand, keys: Operand, values: Operand) -> list[Operand]:
    load_keys, load_values = _contents(c, keys), _contents(c, values)
    if isinstance(target, Table) and load_keys and load_values:
        target.export = lambda *_: (load_keys(), load_values())
    return []


@converts("LookupTableFindV2", raw=True)
def find(
    c: Context,
    source: Operand,
    keys: Operand,
    default: Operand,
    *,
    Tin: int,  # noqa: N803
    Tout: int,  # noqa: N803
) -> Value:
    wanted, fallback = tensor(c.builder, keys), tensor(c.builder, default)
    if not isinstance(source, Table) or source.export is None:
        raise ir.UnsupportedError("a table whose contents are not in the model")
    known, values = source.export(Tin, Tout)
    if not wanted.dtype.is_integer or values.ndim != 1:
        raise ir.UnsupportedError("a table that does not map integers to single numbers")
    places = lookup.tabulate({int(key): at for at, key in enumerate(known)}, len(known))
    found = c(lookup.look_up, wanted, c.builder.constant(places))
    chosen = c(topi.take, c.builder.constant(np.append(values, values.dtype.type(0))), found)
    return c(topi.where, c(topi.less, found, len(known)), chosen, fallback)
