"""Moving data between registers, lanes and memories, and the waits that go with that."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptx_sim.memory import GARBAGE, Global, Private, require
from ptx_sim.program import TYPES, Array
from ptx_sim.threads import BLOCK, WARP, Threads, instruction

_WINDOWS = {"global": 0, "const": 0, "shared": 1 << 61, "local": 1 << 62}
"""Where each space lies among the generic addresses."""

_ACCESS = r"(?:\.(global|const|shared|local|param))?(?:\.nc)?(?:\.v[24])?\.([bsuf]\d+)"


def _listed(operand: str | list[str]) -> list[str]:
    return [operand] if isinstance(operand, str) else operand


@instruction(r"mov\.(\w+)")
def _move(t: Threads, kind: str, d: Any, a: Any) -> None:
    if isinstance(a, list):
        t.put(d, np.stack([t.get(x, f"b{int(kind[1:]) // len(a)}") for x in a], 1))
    elif isinstance(d, list):
        parts = t.get(a, kind).view(f"u{TYPES[kind].itemsize // len(d)}").reshape(-1, len(d))
        for name, part in zip(d, parts.T.copy(), strict=True):
            t.put(name, part)
    elif a in t.busy:  # to the assembler this is a mere renaming
        t.put(d, t.bits(a))
        t.busy[d] = t.busy[a]
    else:
        t.put(d, t.get(a, kind))


@instruction(r"selp\.(\w+)")
def _select(t: Threads, kind: str, d: str, a: str, b: str, c: str) -> None:
    t.put(d, np.where(t.get(c, "pred"), t.get(a, kind), t.get(b, kind)))


@instruction(r"shfl\.sync\.(bfly|idx)\.b32", WARP)
def _shuffle(t: Threads, mode: str, d: str, a: str, b: str, c: str, members: str) -> None:
    require(t.get(members, "s32")[t.who] == -1, "a shuffle in part of a warp is not simulated")
    lane, given, control = np.arange(t.count) % WARP, t.get(b, "s32") & 31, t.get(c, "s32")
    segment = control >> 8 & 31
    source = lane ^ given if mode == "bfly" else lane & segment | given & ~segment
    source = np.where(source <= lane & segment | control & 31 & ~segment, source, lane)
    t.put(d, t.get(a, "b32")[np.arange(t.count) - lane + source])


@instruction(r"cvta(\.to)?\.(global|const|shared|local)\.u64")
def _convert_address(t: Threads, is_from_generic: str, space: str, d: str, a: str) -> None:
    t.put(d, t.get(a, "s64") + (-_WINDOWS[space] if is_from_generic else _WINDOWS[space]))


def _locate(t: Threads, space: str, operand: list[str]) -> tuple[Global | Private, Array]:
    addresses = t.address(operand)
    if not space:
        space = ("global", "shared", "local", "global")[addresses[0] >> 61 & 3]
        addresses -= _WINDOWS[space]
    private = {"shared": t.shared, "local": t.local, "param": t.parameters}
    return private.get(space) or t.memory, addresses


@instruction(rf"ld{_ACCESS}")
def _load(t: Threads, space: str, kind: str, d: Any, a: list[str]) -> None:
    (memory, addresses), names = _locate(t, space, a), _listed(d)
    data = t.spread(memory.load(t.who, addresses, len(names) * TYPES[kind].itemsize))
    for name, values in zip(names, data.view(TYPES[kind]).T.copy(), strict=True):
        t.put(name, values)


@instruction(rf"st{_ACCESS}")
def _store(t: Threads, space: str, kind: str, a: list[str], b: Any) -> None:
    memory, addresses = _locate(t, space, a)
    data = np.stack([t.get(x, kind)[t.who] for x in _listed(b)], 1)
    memory.store(t.who, addresses, data.view(np.uint8))


@instruction(r"cp\.async\.(c[ag])\.shared\.global(?:\.L2::\d+B)?")
def _copy(t: Threads, cache: str, d: list[str], a: list[str], size: str, taken: str = "") -> None:
    who, targets, sources, width = t.who, t.address(d), t.address(a), int(size)
    counts = t.get(taken or size, "u32")[who]
    require(width == 16 or (cache == "ca" and width in (4, 8)), "a copy of no such size")
    require(counts <= width, "a source longer than the copy")
    require(sources % width == 0, "a misaligned address")
    data, whole = np.zeros((len(who), width), np.uint8), counts == width
    data[whole] = t.memory.load(who[whole], sources[whole], width)
    rows, columns = np.nonzero(np.arange(width) < counts[:, None] % width)
    data[rows, columns] = t.memory.load(who[rows], sources[rows] + columns, 1)[:, 0]
    t.shared.store(who, targets, np.full_like(data, GARBAGE))
    t.copies.issue(
        t.active, lambda due: t.shared.store(*(x[due[who]] for x in (who, targets, data)))
    )


@instruction(r"cp\.async\.commit_group")
def _commit_copies(t: Threads) -> None:
    t.copies.commit(t.active)


@instruction(r"cp\.async\.wait_group")
def _await_copies(t: Threads, newest: str) -> None:
    t.copies.wait(t.active, int(newest))


@instruction(r"cp\.async\.bulk\.prefetch\.L2\.global")
def _prefetch_range(t: Threads, a: list[str], size: str) -> None:
    starts, sizes = t.address(a), t.get(size, "u32")[t.who]
    require(sizes % 16 == 0, "a size that is no multiple of 16")
    for addresses in (starts, starts + sizes - 16):
        t.memory.load(t.who, addresses, 16)


@instruction(r"prefetch(?:\.global)?\.L[12]|griddepcontrol\.launch_dependents")
def _hint(t: Threads, *operands: Any) -> None:
    """It has no effect that a kernel could see."""


@instruction(r"griddepcontrol\.wait")
def _await_grids(t: Threads) -> None:
    t.memory.waited |= t.active


@instruction(r"fence\.proxy\.async(?:\.shared::cta)?")
def _fence_proxy(t: Threads) -> None:
    t.shared.fence(t.active)


@instruction(r"bar(?:rier)?\.sync", BLOCK)
def _barrier(t: Threads, number: str) -> None:
    t.shared.barrier(t.active)
