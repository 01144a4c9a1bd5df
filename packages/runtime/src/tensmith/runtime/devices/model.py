"""A loaded model whose kernels run on a device."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from tensmith.runtime import containers, devices, loader
from tensmith.runtime.abi import Frame
from tensmith.runtime.artifact import Artifact
from tensmith.runtime.calls import Shapes
from tensmith.runtime.devices import exiting
from tensmith.runtime.devices.arrays import DeviceArray, bytes_of
from tensmith.runtime.devices.blocks import Block, Pool
from tensmith.runtime.devices.calls import DeviceCall
from tensmith.runtime.errors import DeviceError, InputError
from tensmith.runtime.inputs import conformed
from tensmith.runtime.memory import empty
from tensmith.runtime.model import Model


class DeviceModel(Model):
    """What `Model` makes of an artifact with a `device`."""

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        assert artifact.device is not None
        self._calls: list[DeviceCall] = []
        super().__init__(artifact, threads)
        self._uses_cpu = bool(artifact.device.on_host)
        self._device = device = devices.require(artifact.device.api, artifact.device.architecture)
        with device:
            self._kernels = device.load(artifact.device.grids)
        self._pool = Pool(device, len(artifact.outputs))
        with device.copying() as stream:
            self._weights = Block(device, artifact.weights.size)
            stream.upload(self._weights.address, artifact.weights)

    def _forget_calls(self) -> None:
        self._calls.clear()

    def _new_device_call(self) -> DeviceCall:
        self._device.require_process()
        words = self._first_slot + 2 * self.artifact.slots
        with self._device:
            call = DeviceCall(
                self.artifact,
                self._device,
                self._kernels,
                self._native_run,
                self._first_tensor,
                words,
            )
        call.frame[Frame.POOL] = loader.pool(self._support, self.threads) if self._uses_cpu else 0
        call.frame[Frame.THREADS], call.frame[Frame.WEIGHTS] = self.threads, self._weights.address
        return call

    def _execute(self, inputs: Iterable[Any], clock: int = 0) -> list[Any]:
        if self._has_containers:
            inputs = containers.flatten(self.artifact, inputs)
        call, is_sound, thread = None, False, threading.get_ident()
        try:
            exiting.enter(thread)
            try:
                call = self._calls.pop()
            except IndexError:
                call = self._new_device_call()
            with self._device:
                try:
                    results = self._infer(call, inputs, clock)
                except BaseException as error:
                    with suppress(DeviceError):  # its kernels may still read the caller's memory
                        call.stream.wait()
                        is_sound = isinstance(error, InputError) and not clock
                    raise
            is_sound = True
        finally:
            exiting.leave(thread)
            if call and call.borrower:
                call.borrower.held.clear()
            if call and is_sound:  # or else it may be left half changed
                self._calls.append(call)
        return containers.group(self.artifact, results) if self._has_containers else results

    def _infer(self, call: DeviceCall, inputs: Iterable[Any], clock: int) -> list[Any]:
        """A GPU idles until this has launched the work, so it is kept flat."""
        borrower, specs, stays = call.borrower, self.artifact.inputs, False
        addresses: list[int] = []
        shapes: Shapes = ()
        for at, given in enumerate(inputs):
            if borrower and type(given) is not np.ndarray:
                taken = borrower.take(specs[at], given)
                stays |= taken is not None and not self._has_containers
                if isinstance(taken, tuple):
                    addresses.append(taken[0])
                    shapes += (taken[1],)
                    continue
                given = given if taken is None else taken
            array = conformed(specs[at], given)
            addresses.append(call.room(at, array.nbytes))
            shapes += (array.shape,)
            call.stream.upload(addresses[at], bytes_of(array))
        if shapes != call.shapes:
            call.prepare(shapes, self._plans.get(shapes) or self._plan(shapes))

        results: list[Any] = []
        for at, (shape, dtype) in enumerate(call.outputs):
            if stays:
                loan = self._pool.lend(at, call.output_bytes[at])
                addresses.append(loan.block.address)
                results.append(DeviceArray(self._device, loan, shape, dtype))
            else:
                addresses.append(call.room(len(specs) + at, call.output_bytes[at]))
                results.append(np.empty(shape, dtype))
        if self.artifact.draws:
            self._seed(call.frame)
        call.start(addresses, clock)

        sources = addresses[len(specs) :]
        for at, source, sizes, dtype in self._late_outputs(call.frame) if self._is_dynamic else ():
            if stays:
                loan = self._pool.lend(at, size := math.prod(sizes) * dtype.itemsize)
                call.services.copy(loan.block.address, source, size)
                results[at] = DeviceArray(self._device, loan, tuple(sizes), dtype)
            else:
                results[at], sources[at] = empty(sizes, dtype), source
        for array, source in () if stays else zip(results, sources, strict=True):
            call.stream.download(bytes_of(array), source)
        call.services.finish()
        if clock:
            _write_times(clock, call.stream.times())
        return results


def _write_times(clock: int, times: list[float]) -> None:
    """Leaves the `timespec`s that a CPU's host function would."""
    stamps = np.array([divmod(round(seconds * 1e9), 10**9) for seconds in times], np.int64)
    ctypes.memmove(clock, stamps.tobytes(), stamps.nbytes)
