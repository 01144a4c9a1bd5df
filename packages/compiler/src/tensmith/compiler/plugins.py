"""Frontends and targets, found through entry points and imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from tensmith import ir, tir
from tensmith.graph import Graph
from tensmith.ir import Dim, Target

Shapes = Mapping[str, tuple[int | str, ...]]

_EXTRAS = ("cuda", "opencl")
_FRONTEND_EXTRAS = {
    "tensorflow": (
        *(".keras", ".pb", ".pbtxt", "saved_model.pb", "saved_model.pbtxt", "keras.Layer"),
        *(f"tensorflow.{name}" for name in ("Callable", "Graph", "GraphDef", "Trackable")),
    ),
    "tflite": (".tflite", "TFL3"),
    "torch": (".pt2", "torch.Module", "torch.ExportedProgram"),
}
"""What marks a source of each: a suffix, a file in its folder, a base class, or its bytes' tag."""


class Frontend(Protocol):
    """An object in the entry point group `tensmith.frontends`."""

    description: str
    """What it reads, for error messages."""

    def accepts(self, source: object) -> bool: ...

    def options(self, source: object) -> Collection[str]:
        """Which of `example_inputs` and `signature` the source takes."""

    def load(self, source: Any, shapes: Shapes, **options: Any) -> Graph:
        """It is given only those options that the user gave."""

    def companions(self, path: Path) -> Iterable[str]:
        """The other files in its folder that a model's file names, relative to that folder."""


class _Generator(Protocol):
    """An object in the group `tensmith.targets`, under the name that is its targets' `kind`.

    A module is lowered code in a form of the back end's own, which `str` can show.
    """

    def targets(self) -> dict[str, Target]: ...

    def validate(self, target: Target) -> None: ...

    def toolchain(self) -> str:
        """Changes when code outside Tensmith would generate something else."""

    def schedule(self, function: tir.Function, target: Target) -> tir.Function:
        """Applies the default rules to the function's blocks."""

    def workspace(self, kernel: tir.Function) -> tuple[Dim, Dim]:
        """The bytes that a kernel needs for temporaries: once, and for each thread."""

    def emit_object(self, module: Any, target: Target) -> bytes: ...

    def emit_text(self, module: Any, target: Target, *, assembly: bool) -> str: ...


class Backend(_Generator, Protocol):
    """For targets that have no `host`."""

    def lower_kernel(self, kernel: tir.Function) -> Any:
        """A function of the pool, the workspace, the failure flag, the buffers and the symbols."""

    def lower_host(self, functions: list[tir.Function]) -> Any: ...

    def lower_support(self) -> Any: ...


class DeviceBackend(_Generator, Protocol):
    """For targets that have a `host`. Their `kind` also names the runtime's device API.

    `schedule` is given hand-written loops too. If it raises `ir.UnsupportedError`, the kernel runs
    on the host, and the message says why. `emit_object` gives the text of one entry point.
    """

    def grids(self, kernel: tir.Function, target: Target) -> list[tir.Grid]:
        """The launches that compute a scheduled kernel, in order."""

    def lower_grid(self, grid: tir.Grid, target: Target) -> Any: ...


@functools.cache
def _installed(group: str) -> dict[str, Any]:
    return {entry.name: entry for entry in entry_points(group=f"tensmith.{group}")}


def frontend_for(source: object, name: str) -> Frontend:
    descriptions = []
    for entry in _installed("frontends").values():
        frontend: Frontend = entry.load()
        if frontend.accepts(source):
            return frontend
        descriptions.append(frontend.description)
    marks = _marks(source)
    for extra, telling in _FRONTEND_EXTRAS.items():
        if extra not in _installed("frontends") and marks.intersection(telling):
            raise ir.UnsupportedError(
                f"{name} needs the {extra} frontend; "
                f"install it with: pip install 'tensmith[{extra}]'"
            )
    known = "; ".join(descriptions) or "none (pip install tensmith-frontend-onnx)"
    raise ir.UnsupportedError(
        f"{name} is not a kind of model that can be compiled. The installed frontends read: {known}"
    )


def _marks(source: object) -> set[str]:
    if isinstance(source, bytes):
        return {source[4:8].decode(errors="replace")}
    if not isinstance(source, Path):
        return {f"{x.__module__.partition('.')[0]}.{x.__name__}" for x in type(source).__mro__}
    if source.is_dir():
        return {file.name for file in source.glob("saved_model.*")}
    return {source.suffix.lower()}


def companions(path: Path) -> list[str]:
    frontends: list[Frontend] = [entry.load() for entry in _installed("frontends").values()]
    return [name for x in frontends if x.accepts(path) for name in x.companions(path)]


class Machine:
    """A target's CPU and its device, if it is one, with their back ends."""

    def __init__(self, target: Target) -> None:
        self.target, self.host = target, resolve_target(target.host) if target.host else target
        self.cpu: Backend = _backend(self.host)
        self.device: DeviceBackend | None = _backend(target) if target.host else None


def _backend(target: Target) -> Any:
    if target.kind not in (entries := _installed("targets")):
        raise ir.UnsupportedError(
            f"no installed back end has targets of the kind {target.kind!r}{_remedy(target.kind)}"
        )
    backend = entries[target.kind].load()
    if bool(target.host) != hasattr(backend, "grids"):
        raise ir.CompileError(
            f"the target {target.name!r} is not valid: a device must have a host, and a CPU none"
        )
    return backend


def _remedy(name: str) -> str:
    kind = name.partition("-")[0]
    is_missing = kind in _EXTRAS and kind not in _installed("targets")
    return f"; install it with: pip install 'tensmith[{kind}]'" if is_missing else ""


def resolve_target(description: Target | str | Mapping[str, Any]) -> Target:
    """A checked target from a name or JSON."""
    target = description if isinstance(description, Target) else Target.parse(description, _named)
    _backend(target).validate(target)
    if target.host and _named(target.host).host:
        raise ir.CompileError(f"the target {target.name!r} is not valid: its host is not a CPU")
    return target


def _named(name: str) -> Target:
    known: dict[str, Target] = {}
    entries = _installed("targets")
    # To list its targets a back end may start a driver, so the likeliest are asked first.
    for kind in sorted(entries, key=lambda kind: (not name.startswith(kind), kind != "cpu")):
        known |= entries[kind].load().targets()
        if name in known:
            return known[name]
    choices = ", ".join(known) or "none (pip install tensmith-targets-cpu)"
    raise ir.UnsupportedError(
        f"there is no target {name!r}; the installed ones are {choices}{_remedy(name)}"
    )
