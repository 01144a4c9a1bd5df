"""A loaded model whose kernels run on a device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from tensmith.runtime import containers, devices, loader
from tensmith.runtime.abi import Frame
from tensmith.runtime.artifact import Artifact
from tensmith.runtime.devices.arrays import Borrowed, DeviceArray, borrow, bytes_of, is_on_device
from tensmith.runtime.devices.blocks import Block, Loan, Pool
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
        self._kernels = device.load_all(artifact.device.grids)
        self._pools = [Pool(device) for _ in artifact.outputs]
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
                    if isinstance(error, InputError) and not clock:  # any other may leave a mess
                        self._calls.append(call)
                raise
        self._calls.append(call)
        return containers.group(self.artifact, results) if self._has_containers else results

    def _infer(self, call: DeviceCall, inputs: Iterable[Any], clock: int) -> list[Any]:
        stream, stays_on_device = call.stream, False
        arrays, addresses = [], []  # the arrays must outlive the run
        for spec, array in zip(self.artifact.inputs, inputs, strict=True):
            if type(array) is not np.ndarray and self._device.shares_arrays and is_on_device(array):
                array, stays_on_device = borrow(spec, array, stream), not self._has_containers
            if type(array) is Borrowed:
                addresses.append(array.address)
            else:
                array = conformed(spec, array)
                addresses.append(call.room(len(addresses), array.nbytes))
                stream.upload(addresses[-1], bytes_of(array))
            arrays.append(array)
        if (shapes := tuple([array.shape for array in arrays])) != call.shapes:
            call.prepare(shapes, self._plans.get(shapes) or self._plan(shapes))
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in call.outputs]
        if stays_on_device:
            loans = self._lend(self._pools, sizes)
            addresses += [loan.block.address for loan in loans]
        else:
            addresses += [call.room(at, size) for at, size in enumerate(sizes, len(arrays))]
        if self.artifact.draws:
            self._seed(call.frame)
        call.start(addresses, clock)

        outputs, sources = call.outputs, addresses[len(arrays) :]
        if self.artifact.late_outputs:
            outputs = list(outputs)
            for at, source, dims, dtype in self._late_outputs(call.frame):
                outputs[at], sources[at] = (tuple(dims), dtype), source
                if stays_on_device:
                    size = math.prod(dims) * dtype.itemsize
                    [loans[at]] = self._lend([self._pools[at]], [size])
                    call.services.copy(loans[at].block.address, source, size)
        results: list[Any] = []
        for at, (shape, dtype) in enumerate(outputs):
            if stays_on_device:
                results.append(DeviceArray(self._device, loans[at], shape, dtype))
            else:
                results.append(array := empty(shape, dtype))
                stream.download(bytes_of(array), sources[at])
        call.services.finish()
        if clock:
            _write_times(clock, stream.times())
        return results

    def _lend(self, pools: list[Pool], sizes: list[int]) -> list[Loan]:
        loans = list(map(Pool.lend, pools, sizes))
        if exported := [loan.block for loan in loans if loan.block.is_exported]:
            # A consumer names one stream, but may go on to others, or destroy it.
            self._device.synchronize()
            for block in exported:
                block.is_exported = False
        return loans


def _write_times(clock: int, times: list[float]) -> None:
    """Leaves the `timespec`s that a CPU's host function would."""
    words = [word for seconds in times for word in divmod(round(seconds * 1e9), 10**9)]
    (ctypes.c_int64 * len(words)).from_address(clock)[:] = words
