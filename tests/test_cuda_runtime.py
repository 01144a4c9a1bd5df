"""The CUDA runtime beside other libraries, on a real GPU. test_device_runtime.py has the rest."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensmith import compiler, ir, runtime, te

from .test_device_runtime import LOOKUP, check, example, parse

BUSY_CYCLES = 50_000_000
"""Some tens of milliseconds, in which work that did not wait would be done."""


@pytest.fixture(scope="module")
def torch(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    return torch


@pytest.fixture(scope="module")
def model(cuda):
    return compiler.compile(parse(LOOKUP), target=cuda)


def copier(dtype):
    X = te.placeholder((ir.Symbol("m"), ir.Symbol("n")), dtype, name="X")
    function = te.function([X], [te.compute(X.shape, lambda i, j: X[i, j])])
    return compiler.compile(function, target="cuda")


def check_tensors(torch, model, length):
    ids, x, expected = example(length)
    y, negated = map(torch.from_dlpack, model(torch.tensor(ids).cuda(), torch.tensor(x).cuda()))
    assert y.is_cuda
    np.testing.assert_allclose(y.cpu(), expected, rtol=1e-4)
    np.testing.assert_array_equal(negated.cpu(), -x)


class Plain:
    """A tensor with only the Python side of the protocol."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_tensors_and_arrays_alternate(torch, model):
    for length in (5, 3000, 0, 5):
        check_tensors(torch, model, length)
        check(model, length)
    ids, x, expected = example(5)
    np.testing.assert_allclose(model(ids, torch.tensor(x).cuda())[0].numpy(), expected, rtol=1e-4)
    assert type(model(torch.tensor(ids), torch.tensor(x))[0]) is np.ndarray


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "bool", "int8"])
def test_an_element_type_goes_both_ways(torch, dtype):
    x = (torch.arange(35, device="cuda").reshape(5, 7) % 3).to(getattr(torch, dtype))
    copy = copier(dtype)
    for view in x, Plain(x), x.T, x[1:], x[:, ::2], x[:1].expand(4, 7):
        y, expected = torch.from_dlpack(copy(view)), x if isinstance(view, Plain) else view
        assert y.dtype == x.dtype
        assert torch.equal(y, expected)


def test_the_graph_follows_inputs_and_outputs_that_move(torch, model):
    ids = torch.zeros(64, dtype=torch.int64, device="cuda")
    inputs = [torch.full((64, 2), float(n), device="cuda") for n in range(8)]
    results = [model(ids, x)[1] for x in inputs * 2]
    assert [np.unique(y.numpy()).tolist() for y in results] == [[-n] for n in range(8)] * 2


@pytest.mark.parametrize("wrap", [lambda x: x, Plain], ids=["exchange", "capsule"])
@pytest.mark.parametrize("is_default", [True, False])
def test_the_model_waits_for_the_producer(torch, wrap, is_default):
    copy, x = copier("float32"), torch.zeros(64, 64, device="cuda")
    for value in range(3):  # the first turn loads code, which waits for everything
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
            torch.cuda._sleep(BUSY_CYCLES)
            x.fill_(value)
            assert (copy(wrap(x)).numpy() == value).all()


def test_an_output_is_not_reused_while_a_side_stream_has_yet_to_read_it(torch):
    copy, side = copier("float32"), torch.cuda.Stream()
    ones, twos, read = (torch.full((64, 64), n, device="cuda") for n in (1.0, 2.0, 0.0))
    for _ in range(2):
        y = torch.from_dlpack(copy(ones))
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)
            read.copy_(y)
        address = y.data_ptr()
        del y
        assert torch.from_dlpack(copy(twos)).data_ptr() == address
        side.synchronize()
        assert torch.equal(read, ones)


def test_threads_with_streams_of_their_own(torch, model):
    def work(length):
        with torch.cuda.stream(torch.cuda.Stream()):
            check_tensors(torch, model, length)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(work, [1, 2000, 17, 500] * 15))


def test_bad_tensors_are_refused_and_leave_the_gpu_sound(torch, model):
    ids, x = torch.tensor([0, 1, 2]).cuda(), torch.ones(3, 2).cuda()
    faults = {
        "out of range in node 'lookup'": (ids + 10**9, x),
        "is float64, and the model takes float32": (ids, x.double()),
        r"has shape \[2, 3\]": (ids, x.T),
        "cannot be read by DLPack": (ids, x.to_sparse()),
    }
    for message, inputs in faults.items():
        with pytest.raises(runtime.InputError, match=message):
            model(*inputs)
        check_tensors(torch, model, 3)


def test_a_size_from_data_and_a_profile_with_tensors(torch):
    source = parse("(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }")
    model, x = compiler.compile(source, target="cuda"), torch.arange(5000.0, device="cuda") % 3
    assert torch.equal(torch.from_dlpack(model(x)), x.nonzero().T)
    assert all(row.seconds > 0 for row in model.profile({"x": x}, repeat=2))


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_another_library(model, name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library, (ids, x, expected) = pytest.importorskip(name), example(6)
    if (tensor := library.asarray(x)).__dlpack_device__()[0] != 2:
        pytest.skip(f"needs a build of {name} for CUDA")
    y = library.from_dlpack(model(ids, tensor)[0])
    np.testing.assert_allclose(y.tolist(), expected, rtol=1e-4)


def test_a_thread_is_left_without_a_context(model):
    from cuda.bindings import driver

    def work():
        check(model, 3)
        return int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() == 0


def test_an_output_outlives_its_model_and_then_nothing_is_left(torch):
    """It asks after addresses, since other processes may change how much memory is free."""
    from cuda.bindings import driver

    def is_allocated(address):
        return not driver.cuMemGetAddressRange(address)[0]

    model, x = copier("float32"), torch.rand(1024, 1024, device="cuda")
    y = torch.from_dlpack(model(x))
    addresses = {torch.from_dlpack(model(x)).data_ptr() for _ in range(50)}
    assert len(addresses) == 1
    addresses.add(model._weights.address)
    del model
    assert not any(map(is_allocated, addresses))
    assert torch.equal(y, x)
    address = y.data_ptr()
    del y
    assert not is_allocated(address)


def test_the_interpreter_exits_with_outputs_held_and_a_thread_inferring(torch, model, tmp_path):
    model.save(tmp_path / "m.tsm")
    code = """if True:
        import sys, threading, torch
        from tensmith import runtime
        model = runtime.load(sys.argv[1])
        held = model([0], torch.ones(1, 2, device="cuda"))
        torch.held = tensor, capsule = torch.from_dlpack(held[0]), held[1].__dlpack__()
        def forever():
            while True:
                model([0], [[1, 2]])
        threading.Thread(target=forever, daemon=True).start()
        print(tensor.tolist())
    """
    command = [sys.executable, "-c", code, tmp_path / "m.tsm"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "[[1.0, 1.0]]\n"), done.stderr
    assert "Traceback" not in done.stderr
