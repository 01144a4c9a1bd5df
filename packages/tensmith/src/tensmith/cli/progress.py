"""Shows on stderr what the compiler is doing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tensmith.cli.console import stderr
from tensmith.ir import Observer, observing


class ProgressObserver(Observer):
    """Drives a progress bar, and adds up the time that each pass takes."""

    def __init__(self, display: Progress) -> None:
        self.pass_seconds: dict[str, float] = {}
        self._display = display
        self._task = display.add_task("compiling", total=None)

    def progress(self, label: str, done: int, total: int) -> None:
        self._display.update(self._task, description=label, completed=done, total=total)

    def after_pass(self, name: str, result: object, seconds: float) -> None:
        self.pass_seconds[name] = self.pass_seconds.get(name, 0.0) + seconds


@contextmanager
def showing_progress() -> Iterator[ProgressObserver]:
    """A progress bar that erases itself. Nothing is drawn unless stderr is a terminal."""
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
    )
    observer = ProgressObserver(display)
    with display, observing(observer):
        yield observer
