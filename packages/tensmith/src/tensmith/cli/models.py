"""Turns a MODEL argument into something to run or describe, compiling it if need be."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tensmith import compiler, runtime
from tensmith.cli.errors import CommandError
from tensmith.cli.options import Shape, has_suffix
from tensmith.cli.progress import showing_progress


def is_compiled(model: str) -> bool:
    return has_suffix(model, ".tsm")


def require_source(model: str, purpose: str) -> None:
    """Refuses a compiled model for a `purpose` that it can no longer serve."""
    if is_compiled(model):
        raise CommandError(f"{purpose} needs a source model, and {model} is already compiled")


def load(
    model: str, shapes: Mapping[str, Shape], target: str | None, threads: int | None
) -> runtime.Model:
    """The model, ready to run."""
    path = _locate(model, target)
    if is_compiled(model):
        return runtime.load(path, threads=threads)
    with showing_progress():
        return compiler.compile(path, shapes=shapes, target=target or "native", threads=threads)


def build(
    model: str, shapes: Mapping[str, Shape], target: str | None
) -> tuple[runtime.Artifact, Mapping[str, float]]:
    """The model's code, which need not suit this machine, and the seconds of each pass."""
    path = _locate(model, target)
    if is_compiled(model):
        return runtime.read(path), {}
    with showing_progress() as observer:
        artifact = compiler.build(path, shapes=shapes, target=target or "native")
    return artifact, observer.pass_seconds


def stage_text(model: str, stage: str, shapes: Mapping[str, Shape], target: str | None) -> str:
    """The model as it stands after one stage of compilation."""
    require_source(model, "--stage")
    if stage not in compiler.STAGES:
        raise CommandError(f"there is no stage '{stage}', only {', '.join(compiler.STAGES)}")
    path = _locate(model, target)
    with showing_progress():
        return compiler.inspect(path, stage, shapes=shapes, target=target or "native")


def _locate(model: str, target: str | None) -> Path:
    # A download draws its own progress bar, so it has to finish before the compiler's starts.
    if target is not None:
        require_source(model, "--target")
    return compiler.resolve(model)
