"""Running named passes in order, under observers that can time them or dump their results."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from tensmith.ir.target import Target

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class PassContext:
    """All that a pass may depend on besides the IR itself."""

    target: Target
    precision: str = "float32"
    """The narrowest type to which the operands of products may be rounded."""


Pass: TypeAlias = Callable[[_T, PassContext], _T]


class Observer:
    """Hears what the compiler does inside `observing`. Override what is of interest."""

    def after_pass(self, name: str, result: object, seconds: float) -> None:
        """A pass has finished. `str(result)` is a dump of the IR that it produced."""

    def progress(self, label: str, done: int, total: int) -> None:
        """A long step has finished `done` of its `total` items."""


_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def timed(name: str, step: Callable[[], _T]) -> _T:
    """Runs one step of the compiler and reports it to the observers."""
    start = time.perf_counter()
    result = step()
    seconds = time.perf_counter() - start
    for observer in _observers.get():
        observer.after_pass(name, result, seconds)
    return result


def run_passes(passes: Iterable[Pass[_T]], ir: _T, context: PassContext) -> _T:
    for step in passes:
        ir = timed(step.__name__, lambda: step(ir, context))  # noqa: B023 (called at once)
    return ir


def tracked(label: str, items: Sequence[_T]) -> Iterator[_T]:
    """Iterates over `items`, reporting progress to the observers."""
    for done in range(len(items) + 1):
        for observer in _observers.get():
            observer.progress(label, done, len(items))
        yield from items[done : done + 1]
