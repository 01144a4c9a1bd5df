"""Hash tables that are built at compile time, and counting n-grams with them.

A key lies in one of two slots (cuckoo hashing), so a search has no loop and no branch.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith import ir, te, tir
from tensmith.ir import Array, Expr
from tensmith.te import Tensor

_MIXER = 0x9E3779B97F4A7C15
_MOST_EVICTIONS = 200
_CYCLES_PER_SEARCH = 10


def _slots(key: Any, salt: Any, size: int) -> tuple[Any, Any]:
    """Of uint64 keys, in arrays or expressions. `size` is a power of two."""
    mixed = (key ^ salt) * _MIXER
    mixed = (mixed ^ mixed >> 32) * _MIXER
    return mixed >> 65 - size.bit_length(), (mixed ^ mixed >> 29) & size - 1


def _settle(first: Sequence[int], second: Sequence[int], size: int) -> list[int] | None:
    """The entry in each slot, or -1. None if the entries keep evicting each other."""
    owners = [-1] * size
    for newcomer, slot in enumerate(first):
        homeless, at = newcomer, slot
        for _ in range(_MOST_EVICTIONS):
            homeless, owners[at] = owners[at], homeless
            if homeless < 0:
                break
            at = first[homeless] + second[homeless] - at
        else:
            return None
    return owners


def tabulate(entries: Mapping[int, int], default: int) -> Array:
    """Rows of a key and its value. The last row holds the hash's salt and the default."""
    rows = np.array([*entries.items()] or [(0, default)], np.int64)
    size = 1 << (5 * len(rows) // 2).bit_length()
    for attempt in itertools.count():
        salt = attempt * _MIXER % 2**63
        first, second = _slots(rows[:, 0].view(np.uint64), salt, size)
        if owners := _settle(first.tolist(), second.tolist(), size):
            break
    # A free slot repeats an entry, so that no key has to stand for "none".
    return np.vstack([rows[owners], [salt, default]])


def _search(table: Tensor, key: Expr) -> Expr:
    size = ir.estimate(table.shape[0]) - 1
    salt = table[size, 0]
    found: Expr = table[size, 1]
    for slot in _slots(key.astype(ir.UINT64), salt.astype(ir.UINT64), size):
        at = slot.astype(ir.INDEX)
        is_hit = ir.equal(table[at, 0], key).astype(ir.INT64)
        found ^= (found ^ table[at, 1]) & -is_hit
    return found


def look_up(keys: Tensor, table: Tensor) -> Tensor:
    """The value of each integer in a table from `tabulate`."""
    return te.compute(keys.shape, lambda *at: _search(table, keys[at].astype(ir.INT64)), "look_up")


def tabulate_ngrams(grams: Mapping[tuple[int, ...], tuple[int, float]]) -> list[Array]:
    """The tables of `count_ngrams`, from the column and the weight of each n-gram.

    They are a trie. Its states count from 1, and each token is the state that it starts with.
    """
    distinct = dict.fromkeys(itertools.chain.from_iterable(grams))
    tokens = {token: state for state, token in enumerate(distinct, 1)}
    steps: dict[int, int] = {}
    ends = {}
    for (first, *rest), entry in grams.items():
        state = tokens[first]
        for token in rest:
            state = steps.setdefault(state << 32 | tokens[token], len(tokens) + len(steps) + 1)
        ends[state] = entry
    states = range(len(tokens) + len(steps) + 1)
    columns, weights = zip(*(ends.get(state, (-1, 0)) for state in states), strict=True)
    by_state = np.array(columns, np.int64), np.array(weights, np.float32)
    return [tabulate(tokens, 0), tabulate(steps, 0), *by_state]


def count_ngrams(
    x: Tensor,
    tokens: Tensor,
    steps: Tensor,
    columns: Tensor,
    weights: Tensor,
    *,
    width: int,
    longest: int,
    skips: int,
    once: bool = False,
) -> Tensor:
    """`[rows, width]`: the weights of the n-grams in each row, added up by column.

    The tokens of an n-gram lie evenly, with up to `skips` others between two. With `once`, repeats
    add nothing. Nothing checks the tables: they must be from `tabulate_ngrams`, and fit `width`.
    """
    rows, length = x.shape
    strides = ir.minimum(min(skips + 1, 2**62), length) if longest > 1 else 0

    def write(b: tir.Builder, result: Tensor) -> None:
        cycles = width // 8 + length * _CYCLES_PER_SEARCH * longest
        with b.tasks("row", rows, cycles) as row:

            def count(state: Expr) -> None:
                column = b.let("column", columns[state.astype(ir.INDEX)].astype(ir.INDEX))
                with b.when(column >= 0):
                    weight = weights[state.astype(ir.INDEX)]
                    b.store(result[row, column], weight if once else result[row, column] + weight)

            with b.lanes("column", width) as column:
                b.store(result[row, column], 0)
            states = b.allocate("states", (length,), ir.INT64)
            with b.loop("i", length) as i:
                b.store(states[i], _search(tokens, x[row, i].astype(ir.INT64)))
                count(states[i])
            with b.grid(strides, length) as (skip, i):
                state, at = b.variable("state", states[i]), b.variable("at", i + skip + 1)
                stop = b.let("stop", ir.minimum(i + (skip + 1) * longest, length))
                with b.repeat_while((state > 0) & (at < stop)):
                    b.store(state, _search(steps, state << 32 | states[at]))
                    count(state)
                    b.store(at, at + skip + 1)

    return te.procedure((rows, width), ir.FLOAT32, write, "count_ngrams")
