"""Where a thing came from, and the errors that the compiler raises about it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """The place in the user's model that a piece of IR stands for."""

    name: str
    operator: str = ""

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})" if self.operator else repr(self.name)


class CompileError(Exception):
    """A model or program cannot be compiled. The message is written for the user."""


class TypeCheckError(CompileError):
    """Element types or shapes do not fit together."""


class UnsupportedError(CompileError):
    """The input is valid, but asks for something that Tensmith cannot compile."""
