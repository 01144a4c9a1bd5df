"""A loaded model."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensmith.runtime import abi, host, loader
from tensmith.runtime.abi import Frame
from tensmith.runtime.artifact import Artifact, TensorSpec, read
from tensmith.runtime.errors import InputError, ModelError
from tensmith.runtime.inputs import conformed, dimensions, in_order, signature
from tensmith.runtime.memory import address, allocate

Array = npt.NDArray[Any]

_MOST_PLANS = 256
_POOL, _CLOCK = int(Frame.POOL), int(Frame.CLOCK)  # plain ints index faster


@dataclass(frozen=True, slots=True)
class KernelTime:
    """A kernel's median time, and the arithmetic operations that its definition asks for."""

    name: str
    nodes: tuple[str, ...]
    seconds: float
    flops: int


class _Plan(NamedTuple):
    """What follows from the shapes of the inputs."""

    dimensions: dict[str, int]
    arena_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    flops: list[int]


class _Call:
    """The frame and arena of one inference. They are reused, by one thread at a time."""

    __slots__ = ("address", "arena", "frame", "plan")

    def __init__(self, words: int) -> None:
        self.frame = (ctypes.c_int64 * words)()
        self.address = ctypes.addressof(self.frame)
        self.arena = np.empty(0, np.uint8)
        self.plan: _Plan | None = None

    def prepare(self, plan: _Plan) -> None:
        if self.arena.size < plan.arena_bytes:
            self.arena, self.plan = np.empty(0, np.uint8), None  # frees the old one first
            self.arena = allocate(plan.arena_bytes)
        self.frame[Frame.ARENA] = address(self.arena)
        self.frame[len(Frame) : len(Frame) + len(plan.dimensions)] = list(plan.dimensions.values())
        self.plan = plan


class Model:
    """A compiled model, ready to run. Any number of threads may call it at once."""

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        host.require_compatible(artifact)
        self.artifact, self.threads = artifact, thread_count(threads)
        self._support = loader.support_library(artifact.support)
        imports = {abi.PARALLEL_FOR: self._support.address(abi.PARALLEL_FOR)}
        self._library = loader.Library(artifact.objects, [abi.PLAN, abi.RUN], imports)
        self._native_plan = self._library.function(abi.PLAN, 2)
        self._native_run = self._library.function(abi.RUN, 1)
        self._names = [spec.name for spec in artifact.inputs]
        self._dtypes = [spec.dtype for spec in artifact.inputs]
        named = {size for spec in artifact.inputs for size in spec.shape if isinstance(size, str)}
        self._first_tensor = len(Frame) + len(named)
        self._plans: dict[tuple[tuple[int, ...], ...], _Plan] = {}
        self._idle: list[_Call] = []

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.artifact.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.artifact.outputs

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> list[Array]:
        """The outputs, in the model's order, for inputs given by name."""
        if type(inputs) is dict and list(inputs) == self._names:
            return self._execute(list(inputs.values()))
        return self._execute(in_order(self.inputs, inputs))

    def __call__(self, *inputs: npt.ArrayLike) -> Any:
        """The one output, or a tuple of all, for inputs given by position."""
        if len(inputs) != len(self._names):
            raise InputError(
                f"got {len(inputs)} inputs, and the model takes {signature(self.inputs)}"
            )
        results = self._execute(list(inputs))
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, inputs: Mapping[str, npt.ArrayLike], repeat: int = 10) -> list[KernelTime]:
        """Each kernel's time within whole inferences, in the order of their calls."""
        arrays = in_order(self.inputs, inputs)
        self._execute(arrays)
        clocks = np.zeros((max(repeat, 1), len(self.artifact.kernels) + 1, 2), np.int64)
        for clock in clocks:
            self._execute(arrays, address(clock))
        times = np.median(np.diff(clocks[..., 0] * 10**9 + clocks[..., 1]), axis=0) / 1e9
        flops = self._plan(tuple(array.shape for array in arrays)).flops
        rows = zip(self.artifact.kernels, times.tolist(), flops, strict=True)
        return [KernelTime(kernel.name, kernel.nodes, *numbers) for kernel, *numbers in rows]

    def save(self, path: str | os.PathLike[str]) -> None:
        self.artifact.save(path)

    def _execute(self, arrays: list[Any], clock: int = 0) -> list[Array]:
        """Runs the model. Inputs that need it are converted in `arrays` itself."""
        for at, dtype in enumerate(self._dtypes):
            array = arrays[at]
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
                arrays[at] = conformed(self.inputs[at], array)
        shapes = tuple([array.shape for array in arrays])
        plan = self._plans.get(shapes) or self._plan(shapes)
        try:
            call = self._idle.pop()
        except IndexError:
            call = self._new_call()
        if call.plan is not plan:
            call.prepare(plan)
        results = [np.empty(shape, dtype) for shape, dtype in plan.outputs]
        frame = call.frame
        frame[_POOL], frame[_CLOCK] = loader.pool(self._support, self.threads), clock
        for at, array in enumerate(arrays + results, self._first_tensor):
            frame[at] = address(array)
        status = self._native_run(call.address)
        self._idle.append(call)
        if status:
            raise InputError(self.artifact.failures[status - 1])
        return results

    def _new_call(self) -> _Call:
        call = _Call(self._first_tensor + len(self.inputs) + len(self.outputs))
        call.frame[Frame.THREADS] = self.threads
        call.frame[Frame.WEIGHTS] = address(self.artifact.weights)
        return call

    def _plan(self, shapes: tuple[tuple[int, ...], ...]) -> _Plan:
        named = dimensions(self.inputs, shapes)
        call = self._new_call()
        call.prepare(_Plan(named, 0, [], []))
        symbolic = sum(isinstance(size, str) for spec in self.outputs for size in spec.shape)
        sizes = np.zeros(1 + symbolic + len(self.artifact.kernels), np.int64)
        if status := self._native_plan(call.address, address(sizes)):
            given = ", ".join(f"{name} = {size}" for name, size in named.items())
            raise InputError(
                f"the inputs do not fit ({given}): {self.artifact.failures[status - 1]}"
            )
        numbers = iter(sizes.tolist())
        arena_bytes = next(numbers)
        outputs = [
            (tuple(next(numbers) if isinstance(n, str) else n for n in spec.shape), spec.dtype)
            for spec in self.outputs
        ]
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[shapes] = plan = _Plan(named, arena_bytes, outputs, list(numbers))
        return plan

    def __repr__(self) -> str:
        return f"<Model ({signature(self.inputs)}) -> ({signature(self.outputs)})>"


def thread_count(threads: int | None) -> int:
    """`threads` if it is valid, or the default for this machine if it is None."""
    if threads is None:
        return min(host.default_threads(), abi.MOST_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= abi.MOST_THREADS:
        raise ModelError(
            f"threads must be a whole number from 1 to {abi.MOST_THREADS}, not {threads!r}"
        )
    return operator.index(threads)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """Loads a `.tsm` file. It holds native code, so trust it as you would a shared library."""
    return Model(read(path), threads)
