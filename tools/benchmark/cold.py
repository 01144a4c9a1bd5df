"""Cold compiles: each in a new process, with empty caches. Importing the library is not timed."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmark import zoo
from tensmith.cli.engines import Inputs, Outputs
from tensmith.cli.options import Shape
from tensmith.cli.race import fresh_process

T = TypeVar("T")


def shapes_of(inputs: Inputs) -> dict[str, Shape]:
    return {name: array.shape for name, array in inputs.items()}


def run(task: Callable[..., T], *arguments: object) -> T:
    """The result of one of the tasks below, run where nothing has been compiled before."""
    with tempfile.TemporaryDirectory() as cache, fresh_process() as process:
        return process.submit(_with_cache, cache, partial(task, *arguments)).result()


def _with_cache(cache: str, task: Callable[[], T]) -> T:
    os.environ.update(TENSMITH_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    return task()


def build(
    source: Path, shapes: Mapping[str, Shape], target: str, precision: str, destination: Path
) -> float:
    """Compiles `source` to the file `destination`. Returns the seconds that compiling took."""
    from tensmith import compiler

    start = time.perf_counter()
    artifact = compiler.build(source, shapes=shapes, target=target, precision=precision)
    seconds = time.perf_counter() - start
    artifact.save(destination)
    return seconds


def tensmith_first_answer(name: str, target: str, threads: int) -> tuple[float, Outputs]:
    """The seconds from a case's ONNX file to its first outputs, and those outputs."""
    from tensmith import compiler

    source, inputs = zoo.onnx_file(name), zoo.CASES[name].inputs()
    start = time.perf_counter()
    model = compiler.compile(source, shapes=shapes_of(inputs), target=target, threads=threads)
    outputs = model.run(inputs)
    return time.perf_counter() - start, outputs


def torch_first_answer(name: str, threads: int) -> tuple[float, Outputs]:
    """The same from a case's loaded module, for `torch.compile`, which works on the first call."""
    import torch
    import torch._inductor.compile_fx

    torch.set_num_threads(threads)
    module, arguments = zoo.torch_module(name)
    with torch.no_grad():
        start = time.perf_counter()
        output = torch.compile(module)(*arguments)
        return time.perf_counter() - start, [output.numpy()]
