"""Processes that may crash or hang, as a faulty kernel makes them, without ending the race."""

from __future__ import annotations

import multiprocessing
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")

_EXIT_SECONDS = 3
_SHOWN_FRAMES, _SHOWN_CHARACTERS = 4, 1500


class WorkerError(Exception):
    """A task raised an exception, took too long, or took its process down."""


class Worker:
    """A new interpreter, which runs one task at a time and keeps its state between them."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def call(self, seconds: float, task: Callable[..., T], *arguments: object) -> T:
        try:
            self._pipe.send((task, arguments))
            if not self._pipe.poll(seconds):
                self._process.kill()
                raise WorkerError(f"{task.__name__} took more than {seconds:g} s")
            complaint, result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(seconds)
            raise WorkerError(f"its process ended with status {self._process.exitcode}") from None
        if complaint:
            raise WorkerError(complaint)
        returned: T = result
        return returned

    def dismiss(self) -> None:
        """Lets the process end, without waiting for it."""
        self._pipe.close()

    def close(self) -> None:
        self.dismiss()
        self._process.join(_EXIT_SECONDS)
        self._process.kill()


def _serve(pipe: Connection[Any, Any]) -> None:
    sys.stdout = sys.stderr  # libraries' chatter stays out of the tables
    while True:
        try:
            task, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((None, task(*arguments)))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-_SHOWN_FRAMES:]
            places = " < ".join(f"{x.name}:{x.lineno}" for x in reversed(frames))
            pipe.send(
                (f"{type(error).__name__}: {str(error)[:_SHOWN_CHARACTERS]} ({places})", None)
            )
