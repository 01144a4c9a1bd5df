"""Checks many seeds in another process, so that a crash or a hang costs only one of them."""

from __future__ import annotations

import gc
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

import onnx

from fuzz import oracles
from fuzz.comparison import difference
from fuzz.graphs import generate

_PATIENCE = 60
"""Seconds, for one seed."""
_BATCH = 500


@dataclass(frozen=True)
class Verdict:
    seed: int
    oracles: tuple[str, ...] = ()
    """Those that answered. With none, as when one crashed, nothing was compared."""
    operators: tuple[str, ...] = ()
    text: str = ""
    difference: str | None = None

    def __str__(self) -> str:
        return f"seed {self.seed}: {self.difference}\n{self.text}"


def check(seed: int, target: str) -> Iterator[Verdict]:
    """What holds if the process goes no further, and then the last word."""
    case = generate(seed)
    consulted = oracles.consult(case.oracles, case.model, case.feeds)
    answers = {name: runs for name, (_, runs) in consulted.items()}
    operators = tuple(node.op_type for node in case.model.graph.node)
    verdict = Verdict(seed, tuple(answers), operators, onnx.printer.to_text(case.model))
    yield replace(verdict, difference="Tensmith crashed or hung")
    found = difference(case, answers, 1 + seed % 2, target) if answers else None
    yield replace(verdict, difference=found)


def _work(seeds: Sequence[int], target: str, pipe: Connection, cache: str) -> None:
    # These kernels would push the user's own out.
    os.environ["TENSMITH_CACHE_DIR"], os.environ["POCL_CACHE_DIR"] = f"{cache}/own", f"{cache}/pocl"
    gc.freeze()
    gc.set_threshold(200_000)  # collecting more often slows compiling
    try:
        for seed in seeds:
            for verdict in check(seed, target):
                pipe.send(verdict)
    except Exception as error:
        pipe.send(error)
        raise


def run(seeds: Sequence[int], target: str = "native") -> Iterator[Verdict]:
    done = 0
    while done < len(seeds):
        for verdict in _batch(seeds[done : done + _BATCH], target):
            done += 1
            yield verdict


def _batch(seeds: Sequence[int], target: str) -> Iterator[Verdict]:
    """Ends early, after the seed that the process does not survive."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as cache:
        worker = context.Process(target=_work, args=(seeds, target, sender, cache), daemon=True)
        worker.start()
        sender.close()
        try:
            for seed in seeds:
                first = _receive(receiver)
                last = first and _receive(receiver)
                yield last or first or Verdict(seed)
                if not last:
                    return
        finally:
            worker.kill()
            worker.join()


def _receive(pipe: Connection) -> Verdict | None:
    with suppress(EOFError):
        if pipe.poll(_PATIENCE):
            if isinstance(message := pipe.recv(), Verdict):
                return message
            raise RuntimeError("the generator itself failed") from message
    return None
