"""Arithmetic on integers, bits and predicates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptx_sim.program import TYPES, Array
from ptx_sim.threads import Threads, instruction

_INTEGER = r"([su](?:16|32|64))"


_PLAIN: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    # The ISA leaves division by zero open, so it gives garbage.
    "div": lambda a, b: np.where(b == 0, ~b, (a - np.fmod(a, b)) // b),
    "rem": lambda a, b: np.where(b == 0, ~b, np.fmod(a, b)),
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}


@instruction(rf"({'|'.join(_PLAIN)})\.([bsu](?:16|32|64|16x2)|pred)")
def _plain(t: Threads, name: str, kind: str, d: str, *sources: str) -> None:
    t.put(d, _PLAIN[name](*(t.get(x, kind) for x in sources)))


@instruction(rf"m(?:ul|ad)\.(hi|wide)\.{_INTEGER}")
def _long_product(t: Threads, part: str, kind: str, d: str, a: str, b: str, c: str = "0") -> None:
    bits = int(kind[1:])
    wide = TYPES.get(f"{kind[0]}{2 * bits}", np.dtype(object))
    product = t.get(a, kind).astype(wide) * t.get(b, kind).astype(wide)
    if part == "wide":
        t.put(d, product + t.get(c, f"{kind[0]}{2 * bits}"))
    else:
        t.put(d, (product >> bits).astype(TYPES[kind]) + t.get(c, kind))


@instruction(r"sh([lr])\.([bsu](?:16|32|64))")
def _shift(t: Threads, way: str, kind: str, d: str, a: str, b: str) -> None:
    """In PTX as in NumPy, a shift by the width or more leaves nothing but the sign."""
    count = np.minimum(t.get(b, "u32"), 64).astype(TYPES[kind])
    t.put(d, t.get(a, kind) << count if way == "l" else t.get(a, kind) >> count)


def _joined(t: Threads, low: str, high: str) -> Array:
    return np.stack([t.get(low, "u32"), t.get(high, "u32")], 1).view(np.uint64).ravel()


@instruction(r"shf\.([lr])\.(wrap|clamp)\.b32")
def _funnel(t: Threads, way: str, mode: str, d: str, a: str, b: str, c: str) -> None:
    count = t.get(c, "u32") % 32 if mode == "wrap" else np.minimum(t.get(c, "u32"), 32)
    t.put(d, _joined(t, a, b) >> (32 - count if way == "l" else count))


@instruction(rf"bfe\.{_INTEGER}")
def _extract(t: Threads, kind: str, d: str, a: str, b: str, c: str) -> None:
    start, length = (t.get(x, "u8").astype(TYPES[kind]) for x in (b, c))
    spare = int(kind[1:]) - np.minimum(length, int(kind[1:]))
    t.put(d, t.get(a, kind) >> start << spare >> spare)


@instruction(r"bfi\.(b32|b64)")
def _insert(t: Threads, kind: str, f: str, a: str, b: str, c: str, d: str) -> None:
    start, length = (t.get(x, "u8").astype(TYPES[kind]) for x in (c, d))
    field = ((1 << length) - 1) << start
    t.put(f, t.get(b, kind) & ~field | t.get(a, kind) << start & field)


@instruction(r"prmt\.b32")
def _permute(t: Threads, d: str, a: str, b: str, c: str) -> None:
    choices = t.get(c, "u32")[:, None] >> np.arange(0, 16, 4)
    chosen = np.take_along_axis(_joined(t, a, b).view(np.int8).reshape(-1, 8), choices & 7, 1)
    t.put(d, np.where(choices & 8, chosen >> 7, chosen))


@instruction(r"(clz|popc)\.(b32|b64)")
def _count(t: Threads, name: str, kind: str, d: str, a: str) -> None:
    x = t.get(a, kind)
    if name == "clz":
        for step in range(6):
            x = x | x >> (1 << step)
    t.put(d, np.bitwise_count(~x if name == "clz" else x))
