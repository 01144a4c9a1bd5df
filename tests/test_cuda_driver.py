"""What the CUDA runtime asks of the driver, and what it makes of the answers, without a GPU."""

import ctypes
import dataclasses
import gc
import os
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from tensmith import compiler, ir, runtime, te
from tensmith.runtime.devices import dlpack

from . import fake_cuda
from .test_device_runtime import LOOKUP, check, example, parse

cu, CUresult = fake_cuda.cu, fake_cuda.cu.CUresult
BRANCH = """
    (bool flag, float[n] x) => (float[?] y) {
        y = If(flag) <
            then_branch = twice () => (float[?] a) { a = Concat<axis = 0>(x, x) },
            else_branch = once () => (float[?] b) { b = Identity(x) }>
    }
"""


@pytest.fixture
def driver():
    with fake_cuda.installed() as driver:
        yield driver


@pytest.fixture
def model(driver):
    return compiler.compile(parse(LOOKUP), target="cuda")


class Tensor:
    """A view of a copy of `whole` on the GPU, which a stream of its own has yet to make."""

    def __init__(self, driver, whole, view=lambda x: x, gpu=0):
        self.driver, self.gpu = driver, gpu
        memory = driver.memory[int(driver.cuMemAlloc(whole.nbytes + 1))]
        copy = np.ndarray(whole.shape, whole.dtype, memory)
        self.array, self.stream = view(copy), driver.cuStreamCreate(1)
        driver.enqueue(self.stream, lambda: np.copyto(copy, whole))

    def capsule(self):
        is_bfloat16 = self.array.dtype == ml_dtypes.bfloat16
        capsule = (self.array.view(np.uint16) if is_bfloat16 else self.array).__dlpack__()
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = 2, self.gpu
        tensor.kind += 3 * is_bfloat16
        return capsule

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream):
        self.driver.follow(cu.CUstream(stream), self.stream)
        return self.capsule()


class Exchanging(Tensor):
    """As torch's, it has the C interface, and all work is on one current stream."""

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    def describe(self, result):
        self.described, Exchanging.current = self.capsule(), int(self.stream)
        ctypes.memmove(result, ctypes.byref(dlpack.tensor_in(self.described)), 48)
        return 0

    @staticmethod
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
    def current_stream(kind, gpu, result):
        result[0] = Exchanging.current
        return 0

    functions = (ctypes.cast(f, ctypes.c_void_p).value for f in (describe, current_stream.__func__))
    table, name = (ctypes.c_uint64 * 7)(1, 0, 0, 0, 0, *functions), b"dlpack_exchange_api"
    __dlpack__ = None
    __dlpack_c_exchange_api__ = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )(table, name, None)


def calls_of(driver, work):
    driver.calls.clear()
    work()
    return Counter(name for name in driver.calls if "Current" not in name)


def copier(dtype):
    X = te.placeholder((ir.Symbol("m"), ir.Symbol("n")), dtype, name="X")
    function = te.function([X], [te.compute(X.shape, lambda i, j: X[i, j])])
    return compiler.compile(function, target="cuda")


def test_a_repeated_call_is_its_copies_and_one_graph(driver, model):
    check(model, 5)
    assert calls_of(driver, lambda: check(model, 5)) == {
        "cuMemcpyHtoDAsync": 2,
        "cuGraphLaunch": 1,
        "cuMemcpyDtoHAsync": 2,
        "cuStreamSynchronize": 1,
    }


def test_only_the_kernels_that_use_a_tensor_are_patched_when_it_moves(driver, model):
    ids, x, expected = example(5)
    first, second, x = Tensor(driver, ids * 0), Tensor(driver, ids), Tensor(driver, x)
    model(first, x)
    steady = {"cuGraphLaunch": 1, "cuStreamSynchronize": 1}
    assert calls_of(driver, lambda: model(first, x)) == steady
    patched = calls_of(driver, lambda: model(second, x))
    assert patched == steady | {"cuGraphExecKernelNodeSetParams": 1}
    np.testing.assert_allclose(model(second, x)[0].numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("features", [["overlap"], []])
def test_kernels_overlap_only_if_they_are_made_to(driver, features):
    model = compiler.compile(parse(LOOKUP), target={"name": "cuda", "features": features})
    check(model, 5)
    [graph] = (x for x in driver.live.values() if x.kind is cu.CUgraph)
    assert set(graph.edges.values()) == {len(features)}


def test_the_graphs_that_were_used_longest_ago_are_dropped(driver, model):
    check(model, 100)
    for length in range(1, 100):
        check(model, length)
        assert "cuGraphCreate" not in calls_of(driver, lambda: check(model, 100))
    assert sum(x.kind is cu.CUgraphExec for x in driver.live.values()) == 64


@pytest.mark.parametrize("kind", [Tensor, Exchanging])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int8"])
def test_a_tensor_on_the_gpu_is_read_in_place_after_its_producer(driver, kind, dtype):
    model, x = copier(dtype), (np.arange(12).reshape(3, 4) % 5).astype(dtype)
    driver.calls.clear()
    y = model(kind(driver, x))
    assert not any("Memcpy" in name for name in driver.calls)
    assert (y.shape, y.dtype, y.__dlpack_device__()) == (x.shape, x.dtype, (2, 0))
    for array in y.numpy(), np.asarray(model(y)):
        assert array.tobytes() == x.tobytes()


@pytest.mark.parametrize("kind", [Tensor, Exchanging])
@pytest.mark.parametrize("dtype", ["int32", "int16"])
@pytest.mark.parametrize(
    "view", [np.transpose, lambda x: x[1:], lambda x: x[::-1, ::-2], lambda x: x[:0]]
)
def test_strides_misalignment_and_a_narrower_type_are_made_good(driver, kind, dtype, view):
    x = np.arange(15, dtype=dtype).reshape(3, 5)
    y = copier("int32")(kind(driver, x, view)).numpy()
    np.testing.assert_array_equal(y, view(x).astype("int32"), strict=True)


def test_a_tensor_that_does_not_fit_is_refused(driver, model):
    ids, x, _ = example(4)
    faults = {
        "is float64, and the model takes float32": Tensor(driver, x.astype(float)),
        "is not float32": Tensor(driver, x.astype(complex)),
        r"has shape \[8\]": Tensor(driver, x.ravel()),
        "is on GPU 1": Tensor(driver, x, gpu=1),
        "cannot be read by DLPack": Tensor(driver, x.astype(">f4")),
    }
    for message, tensor in faults.items():
        with pytest.raises(runtime.InputError, match=f"the input 'x' {message}"):
            model(ids, tensor)
    check(model, 4)


def test_a_late_output_stays_on_the_gpu_too(driver):
    model, x = compiler.compile(parse(BRANCH), target="cuda"), Tensor(driver, np.float32([1, 2]))
    results = [model(flag, x) for flag in (True, False)]
    assert [y.numpy().tolist() for y in results] == [[1, 2, 1, 2], [1, 2]]


def test_an_output_is_not_reused_before_its_consumer_has_read_it(driver):
    model, seen = copier("int32"), []
    one, two = (Tensor(driver, np.full((1, 1), n, np.int32)) for n in (1, 2))
    address = dlpack.tensor_in(capsule := model(one).__dlpack__(stream=int(one.stream))).data
    driver.enqueue(one.stream, lambda: seen.append(ctypes.c_int32.from_address(address).value))
    del capsule
    assert dlpack.tensor_in(model(two).__dlpack__()).data == address
    assert seen == [1]


def test_an_output_is_exported_only_as_it_is(driver):
    y = copier("int32")(Tensor(driver, np.ones((1, 1), np.int32)))
    for request in {"copy": True}, {"dl_device": (1, 0)}:
        with pytest.raises(BufferError, match=r"\.numpy\(\) copies it"):
            y.__dlpack__(**request)


def test_all_is_freed_without_the_collector_once_the_last_consumer_lets_go(driver):
    ids, x, _ = example(3)
    tensor, held = Tensor(driver, x), []

    def use():
        model = compiler.compile(parse(LOOKUP), target="cuda")
        model.profile({"ids": ids, "x": x}, repeat=1)
        held.append(model(ids, tensor)[1].__dlpack__())
        compiler.compile(parse(BRANCH), target="cuda")(True, x[0])

    def resources():
        return len(driver.live), len(driver.memory), len(driver.pinned)

    use()
    held.clear()
    before = resources()
    gc.disable()
    try:
        use()
        assert resources() == (before[0], before[1] + 1, before[2])
        assert ctypes.string_at(dlpack.tensor_in(held[0]).data, x.nbytes) == (-x).tobytes()
        held.clear()
        assert resources() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("source", "inputs"), [(LOOKUP, example(3)[:2]), (BRANCH, (True, [1]))], ids=["graph", "steps"]
)
def test_every_status_is_checked_and_the_model_recovers(driver, source, inputs):
    artifact = compiler.build(parse(source), target="cuda")
    feed = {spec.name: x for spec, x in zip(artifact.inputs, inputs, strict=True)}
    expected = (model := runtime.Model(artifact)).run(feed)
    driver.calls.clear()
    (model := runtime.Model(artifact)).profile(feed, repeat=1)
    frees = ("Destroy", "Free", "Unload", "cuCtx")  # finalizers call them, and cannot raise
    names = {name for name in driver.calls if not any(word in name for word in frees)}
    assert len(names) > 12
    for name in sorted(names):
        model, driver.faults[name] = None, CUresult.CUDA_ERROR_UNKNOWN
        with pytest.raises(runtime.DeviceError, match=f"{name}: CUDA_ERROR_UNKNOWN, as the driver"):
            (model := runtime.Model(artifact)).profile(feed, repeat=1)
        np.testing.assert_equal((model or runtime.Model(artifact)).run(feed), expected)
        assert not driver.contexts


def test_an_interrupt_inside_the_host_function_is_raised(driver, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = compiler.compile(parse(BRANCH), target="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(cu, "cuLaunchKernel", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model(True, [1])
    assert model(True, [1]).tolist() == [1, 1]


def test_a_full_gpu_is_a_memory_error(driver, model):
    driver.faults["cuMemAlloc"] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(MemoryError, match=r"cannot allocate [\d,]+ bytes on Fake GPU"):
        check(model, 3)
    check(model, 3)


def test_what_the_driver_says_of_bad_code_is_shown(model):
    code = model.artifact.device
    broken = dataclasses.replace(code, grids=(code.grids[0]._replace(text=b"!"),))
    with pytest.raises(runtime.DeviceError, match=r"INVALID_PTX.*\nline 1; syntax error$"):
        runtime.Model(dataclasses.replace(model.artifact, device=broken))


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"faults": {"cuInit": CUresult.CUDA_ERROR_NO_DEVICE}}, "no usable NVIDIA GPU.*NO_DEVICE"),
        ({"version": 12080}, "for CUDA 12.8; upgrade it"),
        ({"capability": (7, 5)}, "compiled for sm_90a, and Fake GPU is sm_75"),
        ({"capability": (10, 0)}, "compiled for sm_90a, and Fake GPU is sm_100"),
    ],
)
def test_an_unfit_machine_is_refused_before_compiling(driver, machine, message):
    vars(driver).update(machine)
    with pytest.raises(runtime.DeviceError, match=message):
        compiler.compile("absent.onnx", target="cuda")


def test_a_newer_gpu_runs_portable_code_if_it_has_the_shared_memory(driver):
    driver.capability, driver.shared_bytes = (8, 6), 99_000
    with pytest.raises(runtime.DeviceError, match="100,000 bytes of shared memory, and Fake GPU"):
        compiler.compile(parse(LOOKUP), target={"name": "cuda", "cpu": "sm_80"})


def test_without_a_driver_a_model_is_built_and_not_run(driver, monkeypatch):
    def unloadable(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(driver, "cuInit", unloadable)
    artifact = compiler.build(parse(LOOKUP), target="cuda")
    assert not driver.calls
    with pytest.raises(runtime.DeviceError, match="needs NVIDIA's driver"):
        runtime.Model(artifact)


def test_a_missing_library_names_its_extra(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensmith.runtime.devices.cuda", None)
    with pytest.raises(runtime.DeviceError, match=r"pip install 'tensmith-runtime\[cuda\]'"):
        compiler.compile("absent.onnx", target="cuda")


def test_another_process_neither_runs_the_model_nor_frees_its_memory(driver, model, monkeypatch):
    check(model, 3)
    driver.calls.clear()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    model._forget_calls()  # as in a child of fork
    with pytest.raises(runtime.DeviceError, match="'spawn'"):
        check(model, 3)
    assert not driver.calls


def test_tf32_is_one_more_type_for_tensor_cores(driver, monkeypatch):
    seen, schedule = set(), fake_cuda.Backend.schedule

    def watching(self, function, target):
        seen.add(target.dot_types)
        return schedule(self, function, target)

    monkeypatch.setattr(fake_cuda.Backend, "schedule", watching)
    compiler.build(parse(LOOKUP), target={"name": "cuda", "dot_types": ["int8"]}, precision="tf32")
    assert seen == {("int8", "tfloat32")}
