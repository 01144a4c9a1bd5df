"""A loaded model."""

from __future__ import annotations

import ctypes
import operator
import os
import weakref
from collections.abc import Iterable, Mapping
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
Shapes = tuple[tuple[int, ...], ...]

_MOST_PLANS = 256
_CLOCK = int(Frame.CLOCK)  # a plain int indexes faster
_DENSE_AND_ALIGNED = 0x101  # among NumPy's flags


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

    __slots__ = ("arena", "frame", "outputs", "pointer", "shapes")

    def __init__(self, words: int) -> None:
        storage = (ctypes.c_int64 * words)()
        self.frame, self.pointer = memoryview(storage).cast("B").cast("q"), ctypes.byref(storage)
        self.arena = np.empty(0, np.uint8)
        self.shapes: Shapes | None = None
        self.outputs: list[tuple[tuple[int, ...], np.dtype[Any]]] = []

    def set_dimensions(self, dimensions: dict[str, int]) -> None:
        for at, size in enumerate(dimensions.values(), len(Frame)):
            self.frame[at] = size

    def prepare(self, shapes: Shapes, plan: _Plan) -> None:
        self.shapes = None  # until it has succeeded
        if self.arena.size < plan.arena_bytes:
            self.arena = np.empty(0, np.uint8)  # frees the old one first
            self.arena = allocate(plan.arena_bytes)
        self.frame[Frame.ARENA] = address(self.arena)
        self.set_dimensions(plan.dimensions)
        self.shapes, self.outputs = shapes, plan.outputs


class Model:
    """A compiled model, ready to run. Any number of threads may call it at once."""

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        host.require_compatible(artifact.triple, artifact.features)
        self.artifact, self.threads = artifact, thread_count(threads)
        self._support = loader.support_library(artifact.support)
        imports = {abi.PARALLEL_FOR: self._support.address(abi.PARALLEL_FOR)}
        self._library = loader.Library(artifact.objects, [abi.PLAN, abi.RUN], imports)
        self._native_plan = self._library.function(abi.PLAN)
        self._native_run = self._library.function(abi.RUN)
        self._names = [spec.name for spec in artifact.inputs]
        self._dtypes = [spec.dtype for spec in artifact.inputs]
        named = {size for spec in artifact.inputs for size in spec.shape if isinstance(size, str)}
        self._first_tensor = len(Frame) + len(named)
        self._plans: dict[Shapes, _Plan] = {}
        self._idle: list[_Call] = []
        _models.add(self)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.artifact.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.artifact.outputs

    def run(self, inputs: Mapping[str, npt.ArrayLike]) -> list[Array]:
        """The outputs, in the model's order, for inputs given by name."""
        if type(inputs) is dict and [*inputs] == self._names:
            return self._execute(inputs.values())
        return self._execute(in_order(self.inputs, inputs))

    def __call__(self, *inputs: npt.ArrayLike) -> Any:
        """The one output, or a tuple of all, for inputs given by position."""
        if len(inputs) != len(self._names):
            raise InputError(
                f"got {len(inputs)} inputs, and the model takes {signature(self.inputs)}"
            )
        results = self._execute(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, inputs: Mapping[str, npt.ArrayLike], repeat: int = 10) -> list[KernelTime]:
        """Each kernel's time within whole inferences, in the order of their calls."""
        arrays = list(map(conformed, self.inputs, in_order(self.inputs, inputs)))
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

    def _execute(self, inputs: Iterable[Any], clock: int = 0) -> list[Array]:
        """Runs the model. For a small one this is half of the time, so it is kept flat."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = self._new_call()
            call.frame[Frame.POOL] = loader.pool(self._support, self.threads)
        try:
            frame, first, at = call.frame, self._first_tensor, 0
            shapes: Shapes = ()
            converted = []  # they must outlive the native call
            for array in inputs:
                if (
                    type(array) is not np.ndarray
                    or array.dtype != self._dtypes[at]
                    or array.flags.num & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED
                ):
                    converted.append(array := conformed(self.inputs[at], array))
                frame[first + at] = address(array)
                shapes += (array.shape,)
                at += 1
            if shapes != call.shapes:
                call.prepare(shapes, self._plans.get(shapes) or self._plan(shapes))
            results = []
            for shape, dtype in call.outputs:
                results.append(array := np.empty(shape, dtype))
                frame[first + at] = address(array)
                at += 1
            frame[_CLOCK] = clock
            if status := self._native_run(call.pointer):
                raise InputError(self.artifact.failures[status - 1])
            return results
        finally:
            self._idle.append(call)

    def _new_call(self) -> _Call:
        call = _Call(self._first_tensor + len(self.inputs) + len(self.outputs))
        call.frame[Frame.THREADS] = self.threads
        call.frame[Frame.WEIGHTS] = address(self.artifact.weights)
        return call

    def _plan(self, shapes: Shapes) -> _Plan:
        named = dimensions(self.inputs, shapes)
        call = self._new_call()
        call.set_dimensions(named)
        symbolic = sum(isinstance(size, str) for spec in self.outputs for size in spec.shape)
        sizes = np.zeros(1 + symbolic + len(self.artifact.kernels), np.int64)
        if status := self._native_plan(call.pointer, sizes.ctypes):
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


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _forget_calls() -> None:
    """In a child of `fork`, their frames point to pools whose threads are gone."""
    for model in _models:
        model._idle.clear()


os.register_at_fork(after_in_child=_forget_calls)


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
