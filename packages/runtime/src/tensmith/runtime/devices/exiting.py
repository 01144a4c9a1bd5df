"""Keeping daemon threads out of the drivers while the interpreter exits.

It would end such a thread inside C++ code, which aborts the process.
"""

from __future__ import annotations

import atexit
import os
import threading
import time

_MOST_SECONDS = 10

_inside: set[int] = set()
_has_begun = False


def enter(thread: int) -> None:
    _inside.add(thread)
    if _has_begun and threading.current_thread().daemon:
        raise SystemExit


leave = _inside.discard


@atexit.register
def _wait() -> None:
    global _has_begun
    _has_begun, deadline = True, time.monotonic() + _MOST_SECONDS
    while _inside and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(after_in_child=_inside.clear)
