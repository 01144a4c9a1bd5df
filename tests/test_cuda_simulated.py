"""The CUDA targets without a GPU: `ptx_sim` runs their PTX, behind a stand-in for the driver."""

import dataclasses
import re

import numpy as np
import pytest

import ptx_sim
from tensmith import compiler, runtime, te

from . import fake_cuda
from . import test_device_layers as layers
from . import test_elementary_functions as elementary
from . import test_gpu_tilings as tilings
from . import test_narrow_types as narrow
from . import test_onnx_node_cases as node_cases
from . import test_scalar_operators as scalars

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def ampere():
    with fake_cuda.simulating("cuda-sm80") as target:
        yield target


@pytest.fixture
def hopper():
    with fake_cuda.simulating("cuda-sm90") as target:
        yield target


@pytest.fixture(params=["ampere", "hopper"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("kind", tilings.KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_a_product_with_a_random_tiling(either, kind, seed, monkeypatch):
    tilings.check_random_tiling(either, kind, seed, monkeypatch)


@pytest.mark.parametrize("name", layers.LAYERS)
def test_a_layer(hopper, name):
    layers.assert_right_on(hopper, layers.LAYERS[name], "float16")


@pytest.mark.parametrize("name", layers.NETWORKS)
def test_a_network(either, name):
    layers.test_a_network(name, "static", "float16" if either == "cuda-sm90" else "float32", either)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "float32", "float64"]
)
def test_operators_and_casts(ampere, dtype):
    scalars.test_operators_and_casts_on_a_device(dtype, ampere)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn"])
def test_a_narrow_type(either, name):
    narrow.test_a_device_widens_every_value_and_rounds_once(name, either)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in ("exp", "log", "sin", "cos", "erf")), ("exp", "float64")],
)
def test_a_function_stays_within_its_bound(ampere, name, dtype):
    x = np.append(elementary.arguments(dtype)[::61], elementary.SPECIAL).astype(dtype)
    actual = elementary.compiled(getattr(te, name), ampere, x)
    bound = elementary.BOUNDS[name][dtype == "float64"] + float(np.finfo(np.longdouble).eps)
    elementary.assert_close(actual, elementary.exactly(name, x), bound)


def test_a_sample_of_the_node_cases(hopper):
    node_cases.test_a_case_of_each_operator_is_right_on_a_device(0, hopper)


def run_large_tiles(kind, flip_b, edit=bytes):
    """A product for a GPU of one core, where the largest tiles and so wgmma are best."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(kind) for shape in ((128, 1024), (1024, 256)))
    model, given = tilings.product_graph(a, b, flip_a=False, flip_b=flip_b, constant=False)
    artifact = compiler.build(model, target={"name": "cuda-sm90", "cores": 1})
    assert any(b"wgmma" in grid.text for grid in artifact.device.grids)
    grids = tuple(grid._replace(text=edit(grid.text)) for grid in artifact.device.grids)
    device = dataclasses.replace(artifact.device, grids=grids)
    result = runtime.Model(dataclasses.replace(artifact, device=device))(*given)
    np.testing.assert_array_equal(result, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("kind", "flip_b"), [("float16", False), ("float16", True), ("int8", True)]
)
def test_a_product_by_warpgroups(hopper, kind, flip_b):
    run_large_tiles(kind, flip_b)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (rb"cp.async.wait_group \d+;", b"", "not equal"),
        (rb"bar.sync\s+0;", b"", "a race"),
        (rb"fence.proxy.async.*?;", b"", "no fence.proxy.async"),
        (rb"wgmma.fence.*?;", b"", "no wgmma.fence"),
        (rb"(wgmma.wait_group\S+) 0;", b"", "unfinished wgmma"),
        (rb"(wgmma.wait_group\S+) 1;", rb"\1 2;", "overwritten|no fence|a race"),
        (rb"griddepcontrol.wait;", b"", "before griddepcontrol.wait"),
    ],
)
def test_a_missing_wait_is_noticed(hopper, pattern, replacement, complaint):
    with pytest.raises((ptx_sim.KernelError, AssertionError), match=complaint):
        run_large_tiles("float16", False, lambda text: re.sub(pattern, replacement, text))
