"""Faults that are the user's to fix, and how they are told."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CommandError(Exception):
    """The command cannot do what was asked. The message says why, and is ready to be shown."""


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends the process with one message on a user's fault. A bug keeps its traceback."""
    try:
        yield
    except Exception as error:
        from tensmith.ir import CompileError
        from tensmith.runtime import ModelError

        if not isinstance(error, CommandError | CompileError | ModelError | OSError | MemoryError):
            raise
        print(f"error: {str(error) or type(error).__name__}", file=sys.stderr)
        raise SystemExit(1) from None


@contextmanager
def accessing(verb: str, path: Path) -> Iterator[None]:
    """Words an `OSError` in terms of the user's path, not of a temporary file beside it."""
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot {verb} {path}: {error.strerror or error}") from error
