# ruff: noqa: N802 (the names are the driver's)
"""A strict stand-in for NVIDIA's driver. It interprets PTX, or runs a fake back end's CPU code.

Work is done only when something waits for it, so a missing wait gives wrong results.
"""

import ctypes
import dataclasses
import functools
import gc
import inspect
import itertools
import threading
import types
from contextlib import contextmanager

import numpy as np
import pytest

import ptx_sim
from tensmith import ir, tir
from tensmith.compiler import plugins
from tensmith.runtime import abi, devices, loader
from tensmith.targets import cpu, cuda

cu = pytest.importorskip("cuda.bindings.driver")

HOST = cpu.machines.baseline()
TARGET = dataclasses.replace(
    HOST, name="cuda", kind="cuda", cpu="sm_90a", features=("overlap",), host="baseline"
)
SHARED_BYTES = 100_000


class Backend:
    """Each kernel is the CPU's, as one grid. Its text is its signature and its object code."""

    def targets(self):
        return {"cuda": TARGET}

    def validate(self, target):
        pass

    def toolchain(self):
        return "fake"

    def schedule(self, function, target):
        has_blocks = any(isinstance(x, tir.Block) for x in tir.statements(function.body))
        return cpu.BACKEND.schedule(function, HOST) if has_blocks else function

    def workspace(self, kernel):
        return ir.as_dim(sum(cpu.BACKEND.workspace(kernel))), 0

    def grids(self, kernel, target):
        return [tir.Grid(dataclasses.replace(kernel, name=f"{kernel.name}_0"), 3, 64, SHARED_BYTES)]

    def lower_grid(self, grid, target):
        return grid.function

    def emit_object(self, kernel, target):
        code = cpu.BACKEND.emit_object(cpu.BACKEND.lower_kernel(kernel), HOST)
        return f"{2 + len(kernel.buffers)} {len(tir.symbols(kernel))} {code.hex()}".encode()


@functools.cache
def _support():
    return loader.support_library(cpu.BACKEND.emit_object(cpu.BACKEND.lower_support(), HOST))


class Driver:
    """`calls` has the name of each call. `faults` has a status for a function to return once."""

    def __init__(self):
        self.calls, self.faults, self.live = [], {}, {}
        self.version, self.capability, self.shared_bytes = 13000, (9, 0), 232448
        self.memory, self.pinned = {}, {}
        self._handles, self._clock = itertools.count(16, 16), itertools.count()
        self._thread, self._lock = threading.local(), threading.RLock()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def binding(self, name):
        method, real = getattr(self, name), getattr(cu, name)
        assert len(inspect.signature(method).parameters) == len(inspect.signature(real).parameters)

        def call(*arguments):
            with self._lock:
                self.calls.append(name)
                needs_none = name.startswith(
                    ("cuInit", "cuDriver", "cuDevice", "cuGet", "cuCtxPush")
                )
                assert self.contexts or needs_none, f"{name} has no context"
                result = self.faults.pop(name, None) or getattr(self, name)(*arguments)
            if isinstance(result, cu.CUresult):
                return (result,) if name == "cuInit" else (result, None)
            return (cu.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        call.__name__ = name
        return call

    def _new(self, kind, **state):
        self.live[handle := next(self._handles)] = types.SimpleNamespace(kind=kind, **state)
        return kind(handle)

    def _get(self, kind, handle):
        assert type(handle) is kind is self.live[int(handle)].kind
        return self.live[int(handle)]

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        del self.live[int(handle)]

    def _reach(self, blocks, address, size):
        assert any(at <= address <= at + x.size - size for at, x in list(blocks.items())), address

    def _allocate(self, blocks, size):
        assert size > 0
        whole = np.full(size + 256, 0xFF, np.uint8)
        block = whole[-whole.ctypes.data % 256 :][:size]
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def enqueue(self, stream, work):
        self._get(cu.CUstream, stream).queue.append(work)

    def cuInit(self, flags):
        assert flags == 0

    def cuDriverGetVersion(self):
        return self.version

    def cuGetErrorString(self, status):
        return b"as the driver puts it"

    def cuDeviceGet(self, ordinal):
        return cu.CUdevice(ordinal)

    def cuDeviceGetName(self, length, device):
        return b"Fake GPU\0".ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        answers = {"MAJOR": self.capability[0], "MINOR": self.capability[1], "COUNT": 108}
        return (answers | {"OPTIN": self.shared_bytes})[attribute.name.rpartition("_")[2]]

    def cuDevicePrimaryCtxRetain(self, device):
        return cu.CUcontext(8)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    def cuCtxSynchronize(self):
        for handle, thing in list(self.live.items()):
            if thing.kind is cu.CUstream and handle in self.live:
                self.cuStreamSynchronize(cu.CUstream(handle))

    def cuMemAlloc(self, size):
        if size > 1 << 30:
            return cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        return cu.CUdeviceptr(self._allocate(self.memory, size))

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemHostAlloc(self, size, flags):
        return self._allocate(self.pinned, size)

    def cuMemHostGetDevicePointer(self, address, flags):
        return cu.CUdeviceptr(self.pinned[address].ctypes.data)

    def cuMemFreeHost(self, address):
        del self.pinned[address]

    def _copy(self, targets, target, sources, source, size, stream):
        def work():
            self._reach(targets, target, size)
            self._reach(sources, source, size)
            assert abs(target - source) >= size
            ctypes.memmove(target, source, size)

        self.enqueue(stream, work)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(self.memory, target, self.pinned, source, size, stream)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(self.pinned, target, self.memory, source, size, stream)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(self.memory, target, self.memory, source, size, stream)

    def cuStreamCreate(self, flags):
        assert flags == cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self._new(cu.CUstream, queue=[])

    def cuStreamSynchronize(self, stream):
        queue = self._get(cu.CUstream, stream).queue
        while queue:
            queue.pop(0)()

    def cuStreamQuery(self, stream):
        return cu.CUresult.CUDA_ERROR_NOT_READY if self.live[stream].queue else None

    def cuStreamWaitEvent(self, stream, event, flags):
        self.follow(stream, self._get(cu.CUevent, event).stream)

    def follow(self, stream, other):
        self.enqueue(stream, lambda: self.cuStreamSynchronize(other))

    def cuStreamDestroy(self, stream):
        self.cuStreamSynchronize(stream)
        self._destroy(cu.CUstream, stream)

    def cuEventCreate(self, flags):
        return self._new(cu.CUevent, time=None)

    def _stamp(self, event):
        self._get(cu.CUevent, event).time = next(self._clock)

    def cuEventRecord(self, event, stream):
        record = self._get(cu.CUevent, event)
        record.time, record.stream = None, cu.CUstream(int(stream))
        self.enqueue(record.stream, lambda: self._stamp(event))

    def cuEventElapsedTime(self, start, end):
        return float(self._get(cu.CUevent, end).time - self._get(cu.CUevent, start).time)

    def cuEventDestroy(self, event):
        self._destroy(cu.CUevent, event)

    def cuModuleLoadDataEx(self, image, count, options, values):
        assert image.endswith(b"\0")
        assert count == len(options) == len(values)
        if image.startswith(b"!"):
            log = values[options.index(cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER)]
            log[:20] = b"line 1; syntax error"
            return cu.CUresult.CUDA_ERROR_INVALID_PTX
        return self._new(cu.CUmodule, text=image[:-1].decode(), shared_bytes=48 << 10)

    def cuModuleGetFunction(self, handle, name):
        self._link(self._get(cu.CUmodule, handle), name.decode())
        return cu.CUfunction(int(handle))

    def _link(self, module, name):
        pointers, sizes, code = module.text.split()
        module.pointers, module.parameters = int(pointers), int(pointers) + int(sizes)
        imports = {abi.PARALLEL_FOR: _support().address(abi.PARALLEL_FOR)}
        module.library = loader.Library([bytes.fromhex(code)], [name], imports)
        module.function = module.library.function(name)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self.live[int(function)].shared_bytes = value

    def cuModuleUnload(self, module):
        self._destroy(cu.CUmodule, module)

    def _launch(self, function, shape, pointers):
        """The work, with the arguments as they are now."""
        module = self.live[int(function)]
        assert shape[1:3] == shape[4:6] == (1, 1)
        assert module.shared_bytes >= shape[6]
        places = (ctypes.c_int64 * module.parameters).from_address(pointers)
        words = [ctypes.c_int64.from_address(place).value for place in places]

        def work():
            assert int(function) in self.live
            self._run(module, shape[::3], words)

        return work

    def _run(self, module, shape, words):
        assert shape == (3, 64, SHARED_BYTES)
        workspace, flag, *buffers = words[: module.pointers]
        self._reach(self.pinned, flag, 8)
        for address in filter(None, (workspace, *buffers)):  # an empty slot has no block
            assert address % 16 == 0
            self._reach(self.memory, address, 0)
        module.function(*map(ctypes.c_int64, [0, *words]))

    def cuLaunchKernel(self, function, x, y, z, u, v, w, shared, stream, pointers, extra):
        self.enqueue(stream, self._launch(function, (x, y, z, u, v, w, shared), pointers))

    def _kernel_node(self, node):
        shape = [getattr(node, f"{kind}Dim{axis}") for kind in ("grid", "block") for axis in "XYZ"]
        return self._launch(node.func, (*shape, node.sharedMemBytes), node.kernelParams)

    def cuGraphCreate(self, flags):
        return self._new(cu.CUgraph, nodes={}, kernels=set(), edges={})

    def _add_node(self, graph, count, work):
        assert count == 0
        self._get(cu.CUgraph, graph).nodes[node := next(self._handles)] = work
        return cu.CUgraphNode(node)

    def cuGraphAddKernelNode(self, graph, dependencies, count, parameters):
        node = self._add_node(graph, count, self._kernel_node(parameters))
        self.live[int(graph)].kernels.add(int(node))
        return node

    def cuGraphAddEventRecordNode(self, graph, dependencies, count, event):
        return self._add_node(graph, count, lambda: self._stamp(event))

    def cuGraphAddDependencies(self, handle, sources, targets, data, count):
        graph, [source], [target], [edge] = self._get(cu.CUgraph, handle), sources, targets, data
        assert (count, edge.to_port, edge.from_port) == (1, 0, edge.type)
        assert not edge.type or {int(source), int(target)} <= graph.kernels
        graph.edges[int(source), int(target)] = edge.type

    def cuGraphInstantiate(self, handle, flags):
        graph = self._get(cu.CUgraph, handle)
        assert list(graph.edges) == list(itertools.pairwise(graph.nodes))
        return self._new(cu.CUgraphExec, graph=handle, nodes=dict(graph.nodes))

    def cuGraphExecKernelNodeSetParams(self, handle, node, parameters):
        executable = self._get(cu.CUgraphExec, handle)
        assert int(node) in self._get(cu.CUgraph, executable.graph).kernels
        executable.nodes[int(node)] = self._kernel_node(parameters)

    def cuGraphLaunch(self, executable, stream):
        for work in self._get(cu.CUgraphExec, executable).nodes.values():
            self.enqueue(stream, work)

    def cuGraphDestroy(self, graph):
        self._destroy(cu.CUgraph, graph)

    def cuGraphExecDestroy(self, executable):
        self._destroy(cu.CUgraphExec, executable)


class Simulator(Driver):
    """Runs what the real back end emits."""

    def __init__(self, capability):
        super().__init__()
        self.capability, self._written = capability, set()

    def cuMemFree(self, address):
        super().cuMemFree(address)
        self._written.discard(address)

    def _link(self, module, name):
        module.program = ptx_sim.parse(module.text)
        module.parameters = len(module.program.parameters)
        assert module.program.name == name

    def _run(self, module, shape, words):
        ptx_sim.launch(module.program, shape, words, self.memory | self.pinned, self._written)


@contextmanager
def _replacing_the_driver(driver):
    opened = {}
    with pytest.MonkeyPatch.context() as patch:
        if "cuda" in devices._opened:
            gc.collect()  # what the real driver has to free
        for name in dir(Driver):
            if name.startswith("cu"):
                patch.setattr(cu, name, driver.binding(name))
        patch.setattr(devices, "_opened", opened)
        try:
            yield patch
        finally:
            for device in opened.values():
                device._process = None  # what outlives the fake must not go to the real driver
    assert not driver.contexts


@contextmanager
def installed():
    """Makes the target "cuda" the fake one."""
    with _replacing_the_driver(driver := Driver()) as patch:
        patch.setitem(plugins._installed("targets"), "cuda", types.SimpleNamespace(load=Backend))
        yield driver


@contextmanager
def simulating(target):
    """Lets models for "cuda-sm80" or "cuda-sm90" run."""
    driver = Simulator(divmod(int(target.removeprefix("cuda-sm")), 10))
    with _replacing_the_driver(driver) as patch:
        patch.setattr(cuda.machines, "present", cuda.machines.present.__wrapped__)  # uncached
        yield target
