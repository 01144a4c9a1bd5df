"""What the subcommands print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.filesize import decimal as format_bytes

from tensmith.cli.arrays import stored_dtype
from tensmith.cli.console import print_table
from tensmith.cli.containers import spread
from tensmith.cli.options import format_shape
from tensmith.cli.race import Result, relative_error
from tensmith.runtime import Artifact, ContainerSpec, KernelTime, TensorSpec, interface_of

_MOST_VALUES_LISTED = 8
_MOST_NODES_LISTED = 3


def print_artifact(artifact: Artifact) -> None:
    """A compiled model's signature and size, and what it asks of a machine."""
    print_table(
        ["", "Name", "Type", "Shape"],
        (
            [role, spec.name, *_describe(spec)]
            for role, specs in zip(["input", "output"], interface_of(artifact), strict=True)
            for spec in specs
        ),
    )
    print(f"\nTarget:   {artifact.target}")
    if device := artifact.device:
        print(f"Device:   {' '.join([device.architecture, *device.features])}")
    print(f"Features: {' '.join(artifact.features) or 'none'}")
    print(f"Kernels:  {len(artifact.kernels)}")
    print(f"Weights:  {format_bytes(artifact.weights.nbytes)}")
    if device and device.on_host:
        print()
        rows = ([x.name, _abridge(x.nodes), x.reason] for x in device.on_host)
        print_table(["On the CPU", "Nodes", "Because"], rows)


def _describe(spec: TensorSpec) -> list[str]:
    if isinstance(spec, ContainerSpec):
        return [str(spec), ""]
    return [str(spec.dtype), format_shape(spec.shape)]


def print_pass_times(seconds: Mapping[str, float]) -> None:
    print_table(["Pass", ">ms"], ([name, _milliseconds(time)] for name, time in seconds.items()))


def print_outputs(outputs: Mapping[str, Any]) -> None:
    rows = []
    for name, value in outputs.items():
        arrays = spread([(name, value)]).items()
        found = [[key, str(x.dtype), format_shape(x.shape), summarize(x)] for key, x in arrays]
        rows += found or [[name, "", "", "absent" if value is None else "an empty sequence"]]
    print_table(["Output", "Type", "Shape", "Values"], rows)


def summarize(array: np.ndarray) -> str:
    """The values if they are few; otherwise their range, their mean and where the largest is."""
    array = array.astype(stored_dtype(array.dtype), copy=False)
    if array.size <= _MOST_VALUES_LISTED:
        return ", ".join(_number(value) for value in array.ravel().tolist())
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    where = tuple(int(index) for index in np.unravel_index(array.argmax(), array.shape))
    return (
        f"max {_number(array.max().item())} at {format_shape(where)}, "
        f"min {_number(array.min().item())}, mean {mean:.4g}"
    )


def print_race(results: Mapping[str, Result], threads: int) -> None:
    """Each engine's times, then how the first compares with the others."""
    print_table(
        ["Engine", ">Median ms", ">Best round", ">Worst round", ">Startup ms", ">Peak memory"],
        (
            [
                name,
                *map(_milliseconds, [r.latency, min(r.rounds), max(r.rounds), r.startup]),
                format_bytes(r.peak_bytes) if r.peak_bytes else "unknown",
            ]
            for name, r in results.items()
        ),
    )
    print(f"\nThreads: {threads}")
    (name, ours), *peers = results.items()
    for peer, theirs in peers:
        print(
            f"{name} runs at {theirs.latency / ours.latency:.2f}x the speed of {peer}, "
            f"with a relative L2 error of {relative_error(ours.outputs, theirs.outputs):.1e}."
        )


def print_profile(kernels: Sequence[KernelTime], top: int | None) -> None:
    """Every kernel in the order of the calls, or the `top` slowest."""
    total = sum(kernel.seconds for kernel in kernels)
    shown = sorted(kernels, key=lambda kernel: -kernel.seconds)[:top] if top else kernels
    print_table(
        [">ms", ">Share", ">GFLOP/s", "Kernel", "Nodes"],
        (
            [
                _milliseconds(kernel.seconds),
                f"{kernel.seconds / total:.1%}" if total else "",
                f"{kernel.flops / kernel.seconds / 1e9:.1f}" if kernel.seconds else "",
                kernel.name,
                _abridge(kernel.nodes),
            ]
            for kernel in shown
        ),
    )
    print(f"\nTotal: {_milliseconds(total)} ms in {len(kernels)} kernels")


def _abridge(nodes: Sequence[str]) -> str:
    listed, others = ", ".join(nodes[:_MOST_NODES_LISTED]), len(nodes) - _MOST_NODES_LISTED
    return f"{listed} and {others} more" if others > 0 else listed


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def _number(value: float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
