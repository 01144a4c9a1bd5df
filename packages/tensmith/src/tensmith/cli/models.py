"""Turns a MODEL argument into something to run or describe, compiling it if need be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensmith import compiler, runtime
from tensmith.cli.errors import CommandError
from tensmith.cli.options import Shape, has_suffix
from tensmith.cli.progress import showing_progress


@dataclass(frozen=True)
class Settings:
    """How to compile a source model. None stands for an option that is not given."""

    shapes: Mapping[str, Shape]
    signature: str | None
    target: str | None
    precision: str | None

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


def is_compiled(model: str) -> bool:
    return has_suffix(model, ".tsm")


def default_output(model: str) -> Path:
    """A folder's name has no suffix to drop, and may be given as a dot."""
    path = Path(model)
    return Path(f"{path.resolve().name if path.is_dir() else path.stem}.tsm")


def require_source(model: str, purpose: str) -> None:
    """Refuses a compiled model for a `purpose` that it can no longer serve."""
    if is_compiled(model):
        raise CommandError(f"{purpose} needs a source model, and {model} is already compiled")


def load(model: str, settings: Settings, threads: int | None) -> runtime.Model:
    """The model, ready to run."""
    path = _locate(model, settings)
    if is_compiled(model):
        return runtime.load(path, threads=threads)
    with showing_progress():
        return compiler.compile(path, **settings.arguments, threads=threads)


def build(model: str, settings: Settings) -> tuple[runtime.Artifact, Mapping[str, float]]:
    """The model's code, which need not suit this machine, and the seconds of each pass."""
    path = _locate(model, settings)
    if is_compiled(model):
        return runtime.read(path), {}
    with showing_progress() as observer:
        artifact = compiler.build(path, **settings.arguments)
    return artifact, observer.pass_seconds


def stage_text(model: str, stage: str, settings: Settings) -> str:
    """The model as it stands after one stage of compilation."""
    require_source(model, "--stage")
    if stage not in compiler.STAGES:
        raise CommandError(f"there is no stage '{stage}', only {', '.join(compiler.STAGES)}")
    path = _locate(model, settings)
    with showing_progress():
        return compiler.inspect(path, stage, **settings.arguments)


def _locate(model: str, settings: Settings) -> Path:
    # A download draws its own progress bar, so it has to finish before the compiler's starts.
    for option in ("signature", "target", "precision"):
        if getattr(settings, option) is not None:
            require_source(model, f"--{option}")
    return compiler.resolve(model)
