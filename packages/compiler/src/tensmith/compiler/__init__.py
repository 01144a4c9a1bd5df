"""The compiler: `compile` takes a model or a kernel, and gives native code that is ready to run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensmith import ir, runtime
from tensmith.compiler.pipeline import PRECISIONS, STAGES, Pipeline, ShapeOverrides, TargetLike
from tensmith.compiler.plugins import Backend, DeviceBackend, Frontend, resolve_target
from tensmith.compiler.sources import Examples, resolve

__all__ = [
    "PRECISIONS",
    "STAGES",
    "Backend",
    "DeviceBackend",
    "Frontend",
    "build",
    "compile",
    "inspect",
    "resolve",
    "resolve_target",
]


def compile(
    source: object,
    *,
    shapes: ShapeOverrides | None = None,
    example_inputs: Examples | None = None,
    signature: str | None = None,
    target: TargetLike = "native",
    threads: int | None = None,
    precision: str = "float32",
    tuning: object = None,
) -> runtime.Model:
    """Compiles a model and loads it.

    source: a path, `hf://owner/repo/file`, a model of ONNX, PyTorch, TensorFlow or Keras, a graph
        or a loop-IR function.
    shapes: input name to shape. A dimension is a size or a name; what is not pinned stays symbolic.
    example_inputs: for a source that must be traced, a tuple of arguments or a dict of keywords.
    signature: which one to compile, of a file that has several.
    target: a name such as `native`, `x86-64-v3` or `cuda`, or JSON that adjusts one. This machine
        must be able to run it; `build` takes any.
    threads: by default, one for each core that the process may use.
    precision: `bfloat16` lets dense layers and convolutions round their operands to that type.
        So do `float16` on a GPU, and `tf32` on one with tensor cores.
    """
    if tuning is not None:
        raise ir.UnsupportedError("tuning records are not supported; leave `tuning` out")
    threads = runtime.thread_count(threads)
    target = resolve_target(target)
    remedy = "to save it for another machine, use compiler.build() or `tensmith compile`"
    host = resolve_target(target.host) if target.host else target
    runtime.require_compatible(host.triple, host.features, remedy)
    if target.host:
        from tensmith.runtime import devices

        devices.require(target.kind, target.cpu, remedy)
    artifact = build(
        source,
        shapes=shapes,
        example_inputs=example_inputs,
        signature=signature,
        target=target,
        precision=precision,
    )
    return runtime.Model(artifact, threads)


def build(
    source: object,
    *,
    shapes: ShapeOverrides | None = None,
    example_inputs: Examples | None = None,
    signature: str | None = None,
    target: TargetLike = "native",
    precision: str = "float32",
) -> runtime.Artifact:
    """Compiles without loading, so the target may be a machine other than this one."""
    options = {"example_inputs": example_inputs, "signature": signature}
    with _refusing_deep_nesting():
        return Pipeline(source, shapes, target, precision, **options).artifact()


def inspect(
    source: object,
    stage: str,
    *,
    shapes: ShapeOverrides | None = None,
    example_inputs: Examples | None = None,
    signature: str | None = None,
    target: TargetLike = "native",
    precision: str = "float32",
) -> str:
    """The model as text, at one of the `STAGES`."""
    options = {"example_inputs": example_inputs, "signature": signature}
    with _refusing_deep_nesting():
        return Pipeline(source, shapes, target, precision, **options).dump(stage)


@contextmanager
def _refusing_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise ir.UnsupportedError(
            "an expression is nested too deeply; use a reduction, or several stages"
        ) from error
