"""`torch.compile(backend="tensmith")`."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

from tensmith import runtime


@pytest.fixture
def calls(monkeypatch):
    """The compiled models that have run, in order."""
    found, run = [], runtime.Model.run
    monkeypatch.setattr(runtime.Model, "run", lambda *args: found.append(args[0]) or run(*args))
    torch.compiler.reset()
    return found


def agree(compiled, function, *args):
    with torch.no_grad():
        actual, expected = compiled(*args), function(*args)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def test_no_change_to_a_weight_is_ignored(calls):
    net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(2, 4)
    compiled, array = torch.compile(net, backend="tensmith"), net[0].weight.detach().numpy()
    changes = [
        lambda: None,
        lambda: net[1].running_mean.add_(1),
        lambda: net[0].weight.data.mul_(2),
        lambda: array.__setitem__((1, 2), 5),
        lambda: setattr(net[0].bias, "data", torch.randn(4)),
        lambda: setattr(net[0], "weight", nn.Parameter(torch.randn(4, 4))),
        lambda: net.load_state_dict({k: v + 1 for k, v in net.state_dict().items()}),
        lambda: None,
    ]
    for change in changes:
        change()
        agree(compiled, net, x)
    assert len(calls) == len(changes)
    assert len(calls[0].inputs) == 1
    assert calls[-1] is calls[-2]


def test_one_build_serves_every_size(calls):
    def function(x, k):
        return (x.view(x.shape[0] * 2, -1).softmax(1) * k).t(), x.shape[0] + 1

    compiled = torch.compile(function, backend="tensmith", dynamic=True, options={"threads": 1})
    for rows, k in [(3, 5), (8, 7)]:
        agree(compiled, function, torch.randn(rows, 4), k)
    assert calls == [calls[0]] * 2


def test_only_what_is_unsupported_stays_with_pytorch(calls):
    def function(x):
        y = x.tanh().t()
        return torch.fft.rfft(y.erfinv()).exp().abs() + y[:, :3].cos()

    agree(torch.compile(function, backend="tensmith", fullgraph=True), function, torch.randn(4, 4))
    assert len(calls) == 2


def test_random_numbers_are_pytorchs(calls):
    compiled = torch.compile(lambda x: torch.rand(3) + x.exp(), backend="tensmith")
    draws = []
    for function in (compiled, lambda x: torch.rand(3) + 1):
        torch.manual_seed(1)
        draws.append([function(torch.zeros(3)) for _ in range(2)])
    torch.testing.assert_close(*draws)
    assert len(calls) == 2


def test_training_stays_with_pytorch(calls):
    net, x = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)), torch.randn(3, 4)
    twin = copy.deepcopy(net)
    for module in (torch.compile(net, backend="tensmith"), twin):
        module(x).pow(3).sum().backward()
        with torch.no_grad():
            module(x)
    torch.testing.assert_close(net[0].weight.grad, twin[0].weight.grad)
    torch.testing.assert_close(net.state_dict(), twin.state_dict())
    assert not calls


def test_changes_in_place_views_and_errors_are_pytorchs(calls):
    x = torch.zeros(4)
    torch.compile(lambda x: x.add_(1) * 2, backend="tensmith")(x)
    torch.compile(lambda x: (x[:2], x + 1), backend="tensmith")(x)[0].add_(1)
    assert x.tolist() == [2, 2, 1, 1]
    with torch.inference_mode(), pytest.raises(IndexError):
        torch.compile(lambda x, at: x[at], backend="tensmith")(x, torch.tensor([9]))
    assert len(calls) == 1


_BESIDE_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from tensmith import compiler
from tensmith.frontends.torch import FRONTEND

assert not FRONTEND.accepts(object()) and "torch" not in sys.modules
import threading, torch

torch.set_num_threads(2)
net, x = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU()), torch.randn(64, 64)
expected, square, done = net(x).detach(), torch.randn(200, 200), threading.Event()

def busy():
    while not done.wait(0.01):
        assert (square @ square).isfinite().all()

with ThreadPoolExecutor(3) as pool:
    other = pool.submit(busy)
    try:
        model = compiler.compile(net, example_inputs=(x,), threads=2)
        for y in pool.map(model, [x] * 20):
            torch.testing.assert_close(torch.from_dlpack(y), expected, rtol=1e-4, atol=1e-4)
    finally:
        done.set()
    other.result()
assert torch.get_num_threads() == 2
"""


def test_compiling_and_running_beside_pytorchs_own_threads():
    subprocess.run([sys.executable, "-c", _BESIDE_THREADS], check=True, timeout=300)


def test_the_manuals_example_runs(calls, pytestconfig):
    page = (pytestconfig.rootpath / "docs/pytorch.md").read_text()
    exec(page.split("```python\n")[1].split("```")[0], {})
    assert calls
