"""Control flow: which threads go next."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ptx_sim import floats, integers, matrices, moves  # noqa: F401 (they fill the table)
from ptx_sim.memory import require
from ptx_sim.program import Array, KernelError, Program
from ptx_sim.threads import INSTRUCTIONS, Threads

_THREADS_AT_ONCE = 4096
_JUMPS = ("bra", "bra.uni", "ret")


def launch(
    program: Program,
    shape: tuple[int, int, int],
    arguments: Sequence[int],
    allocations: Mapping[int, Array],
    written: set[int],
) -> None:
    """Runs a grid whose `shape` is its blocks, their threads and their bytes of shared memory.

    `allocations` has arrays of bytes by their addresses. `written` has the addresses of those that
    kernels have stored into, and which an earlier kernel may thus still be writing.
    """
    blocks, threads, _ = shape
    require(0 < blocks < 2**31 and 0 < threads <= program.most_threads, f"a launch of {shape}")
    step = _THREADS_AT_ONCE // threads
    for first in reversed(range(0, blocks, step)):
        some = range(first, min(first + step, blocks))
        with np.errstate(all="ignore"):
            _run(program, Threads(program, some, shape, arguments, allocations, written))


@functools.cache
def _decode(opcode: str) -> tuple[int, Callable[..., None], tuple[str, ...]]:
    for pattern, team, handler in INSTRUCTIONS:
        if found := pattern.fullmatch(opcode):
            return team, handler, found.groups("")
    raise KernelError(f"an unknown instruction, {opcode}")


def _whole_teams(mask: Array, team: int) -> Array:
    return mask if team == 1 else np.repeat(mask.reshape(-1, team).all(1), team)


def _run(program: Program, t: Threads) -> None:
    """Those that are furthest behind go first, so threads that have parted meet again."""
    teams = [
        1 if x.opcode in _JUMPS else _decode(x.opcode)[0] or t.block_size for x in program.code
    ]
    require(all(t.block_size % team == 0 for team in teams), "a block with a partial warp")
    places = {0: t.active}

    def send(place: int, mask: Array) -> None:
        if mask.any():
            places[place] = places[place] | mask if place in places else mask

    try:
        while places:
            for at in sorted(places):
                if (ready := _whole_teams(places[at], teams[at])).any():
                    break
            else:
                raise KernelError("a collective instruction under divergence")
            send(at, places.pop(at) & ~ready)
            t.select(ready)
            while program.code[at].opcode not in _JUMPS:
                _perform(program, at, teams[at], t)
                at += 1
                if at in places or (teams[at] > 1 and not t.are_all):
                    send(at, ready)
                    break
            else:
                _, guard, opcode, operands = program.code[at]
                taken = ready & t.get(guard, "pred") if guard else ready
                send(at + 1, ready & ~taken)
                if opcode == "ret":
                    require(t.memory.waited[taken], "an exit before griddepcontrol.wait")
                else:
                    send(program.labels[operands[0]], taken)
    except KernelError as error:
        raise KernelError(f"{error}, in {program.name} at `{program.code[at].text}`") from None


def _perform(program: Program, at: int, team: int, t: Threads) -> None:
    _, guard, opcode, operands = program.code[at]
    (_, handler, groups), before = _decode(opcode), t.active
    if guard:
        t.select(before & t.get(guard, "pred"))
        require(
            _whole_teams(t.active, team) == t.active, "a collective instruction under divergence"
        )
    if len(t.who):
        handler(t, *groups, *operands)
    if guard:
        t.select(before)
