"""A loaded model."""

from __future__ import annotations

import itertools
import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensmith.runtime import abi, containers, host, loader, nesting
from tensmith.runtime.abi import Frame
from tensmith.runtime.artifact import Artifact, TensorSpec, read
from tensmith.runtime.calls import Call, Plan, Shapes
from tensmith.runtime.errors import InputError, ModelError
from tensmith.runtime.inputs import conformed, dimensions, in_order, signature
from tensmith.runtime.memory import address

Array = npt.NDArray[Any]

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


class Model:
    """A compiled model, ready to run. Any number of threads may call it at once."""

    def __new__(cls, artifact: Artifact | None = None, threads: int | None = None) -> Model:
        if artifact and artifact.device:
            from tensmith.runtime.devices.model import DeviceModel

            return object.__new__(DeviceModel)
        return object.__new__(cls)

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        host.require_compatible(artifact.triple, artifact.features)
        self.artifact, self.threads = artifact, thread_count(threads)
        self._support = loader.support_library(artifact.support)
        imports = {abi.PARALLEL_FOR: self._support.address(abi.PARALLEL_FOR)}
        self._library = loader.Library(artifact.objects, [abi.PLAN, abi.RUN], imports)
        self._native_plan = self._library.function(abi.PLAN)
        self._native_run = self._library.function(abi.RUN)
        self._inputs, self._outputs = containers.interface_of(artifact)
        self._names = [spec.name for spec in self._inputs]
        self._dtypes = [spec.dtype for spec in artifact.inputs]
        named = {size for spec in artifact.inputs for size in spec.shape if isinstance(size, str)}
        self._first_tensor = len(Frame) + len(named)
        self._after_tensors = self._first_tensor + len(artifact.inputs) + len(artifact.outputs)
        ranks = sum(len(artifact.outputs[at].shape) for at in artifact.late_outputs)
        self._first_slot = self._after_tensors + 2 * artifact.draws + ranks
        self._is_dynamic = bool(artifact.late_outputs) or artifact.draws
        self._has_containers = artifact.ports is not None
        self._runs = itertools.count()
        self._plans: dict[Shapes, Plan] = {}
        self._idle: list[Call] = []
        _models.add(self)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._outputs

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs, in the model's order, for inputs given by name.

        A tensor is an array, a sequence is a list of them, and an absent optional is None.
        """
        if type(inputs) is dict and [*inputs] == self._names:
            return self._execute(inputs.values())
        return self._execute(self._in_order(inputs))

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """The one output or a tuple of all, or else what the source model nested them in."""
        if (form := self.artifact.nesting) is not None:
            tensors = nesting.flatten(form["arguments"], inputs, keywords)
            return nesting.nest(form["result"], self._execute(tensors))
        if keywords:
            inputs = tuple(self._in_order(nesting.by_name(self._names, inputs, keywords)))
        if len(inputs) != len(self._names):
            raise InputError(
                f"got {len(inputs)} inputs, and the model takes {signature(self.inputs)}"
            )
        results = self._execute(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, inputs: Mapping[str, Any], repeat: int = 10) -> list[KernelTime]:
        """Each kernel's time within whole inferences, in order. A branch or loop counts as one."""
        values, count = self._in_order(inputs), len(self.artifact.kernels)
        self._execute(values)
        records = np.zeros((max(repeat, 1), 2 * (count + 1) + count), np.int64)
        for record in records:
            self._execute(values, address(record))
        clocks, counted = np.split(records, [2 * (count + 1)], axis=1)
        times = np.median(np.diff(clocks[:, ::2] * 10**9 + clocks[:, 1::2]), axis=0) / 1e9
        shapes = tuple(map(np.shape, containers.flatten(self.artifact, values)))
        flops = (counted[0] + self._plan(shapes).flops).astype(int).tolist()
        rows = zip(self.artifact.kernels, times.tolist(), flops, strict=True)
        return [KernelTime(kernel.name, kernel.nodes, *numbers) for kernel, *numbers in rows]

    def save(self, path: str | os.PathLike[str]) -> None:
        self.artifact.save(path)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        try:
            return in_order(self.inputs, inputs)
        except InputError:
            for name in self.artifact.frozen if isinstance(inputs, Mapping) else ():
                if name in inputs:
                    raise InputError(
                        f"the input {name!r} has a value in the source model, and became a "
                        "constant; to give it at run time, name it in `shapes` (or --shape) when "
                        "you compile"
                    ) from None
            raise

    def _execute(self, inputs: Iterable[Any], clock: int = 0) -> list[Any]:
        """Runs the model. For a small one this is half of the time, so it is kept flat."""
        if self._has_containers:
            inputs = containers.flatten(self.artifact, inputs)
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
                    converted.append(array := conformed(self.artifact.inputs[at], array))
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
            if self._is_dynamic:
                self._run_dynamically(call, results)
            elif status := self._native_run(call.pointer):
                raise self._failure(status)
            return containers.group(self.artifact, results) if self._has_containers else results
        finally:
            self._idle.append(call)

    def _run_dynamically(self, call: Call, results: list[Array]) -> None:
        if self.artifact.draws:
            self._seed(call.frame)
        call.slots.reclaim()
        if status := self._native_run(call.pointer):
            raise self._failure(status)
        for late, source, shape, dtype in self._late_outputs(call.frame):
            results[late] = call.slots.output(source, shape, dtype)

    def _seed(self, frame: memoryview) -> None:
        at = self._after_tensors
        frame[at], frame[at + 1] = next(self._runs), int.from_bytes(os.urandom(6)) >> 1

    def _late_outputs(
        self, frame: memoryview
    ) -> Iterator[tuple[int, int, list[int], np.dtype[Any]]]:
        """The position, the address, the shape and the type of each."""
        at, specs = self._after_tensors + 2 * self.artifact.draws, self.artifact.outputs
        for late in self.artifact.late_outputs:
            shape = frame[at : (at := at + len(specs[late].shape))].tolist()
            yield late, frame[self._after_tensors - len(specs) + late], shape, specs[late].dtype

    def _failure(self, status: int) -> Exception:
        if status == abi.OUT_OF_MEMORY:
            return MemoryError("cannot allocate a tensor whose size depends on the inputs' values")
        return InputError(self.artifact.failures[status - 1])

    def _new_call(self) -> Call:
        call = Call(self._first_slot, self.artifact.slots)
        call.frame[Frame.THREADS] = self.threads
        call.frame[Frame.WEIGHTS] = address(self.artifact.weights)
        return call

    def _forget_calls(self) -> None:
        self._idle.clear()

    def _plan(self, shapes: Shapes) -> Plan:
        named = dimensions(self.artifact.inputs, shapes)
        call = self._new_call()
        call.set_dimensions(named)
        planned = [  # a late output gets an empty stand-in
            ((0,) if at in self.artifact.late_outputs else spec.shape, spec.dtype)
            for at, spec in enumerate(self.artifact.outputs)
        ]
        symbolic = sum(isinstance(size, str) for shape, _ in planned for size in shape)
        sizes = np.zeros(1 + symbolic + len(self.artifact.kernels), np.int64)
        if status := self._native_plan(call.pointer, sizes.ctypes):
            given = ", ".join(f"{name} = {size}" for name, size in named.items())
            raise InputError(
                f"the inputs do not fit ({given}): {self.artifact.failures[status - 1]}"
            )
        numbers = iter(sizes.tolist())
        arena_bytes = next(numbers)
        outputs = [
            (tuple(next(numbers) if isinstance(n, str) else n for n in shape), dtype)
            for shape, dtype in planned
        ]
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[shapes] = plan = Plan(named, arena_bytes, outputs, list(numbers))
        return plan

    def __repr__(self) -> str:
        return f"<Model ({signature(self.inputs)}) -> ({signature(self.outputs)})>"


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _forget_calls() -> None:
    """In a child of `fork`, their frames point to pools whose threads are gone."""
    for model in _models:
        model._forget_calls()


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
