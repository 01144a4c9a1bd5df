"""Makes every test repeatable, keeps it out of the user's own caches, and finds the devices."""

import functools
import os
import shutil
from collections.abc import Iterator
from importlib import metadata

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail, and do not skip, without an OpenCL device, Oclgrind or ptxas",
    )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSMITH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        yield


def _need(tool: object, description: str, config: pytest.Config) -> None:
    if not tool and config.getoption("--require-tools"):
        pytest.fail(f"needs {description}")
    if not tool:
        pytest.skip(f"needs {description}")


@functools.cache
def _has_opencl() -> bool:
    try:
        import pyopencl
    except ImportError:
        return False
    try:
        return any(platform.get_devices() for platform in pyopencl.get_platforms())
    except pyopencl.Error:
        return False


@functools.cache
def _has_cuda() -> bool:
    try:
        from cuda.bindings import driver

        return not driver.cuInit(0)[0]
    except (ImportError, RuntimeError):  # the second is for a missing driver
        return False


@pytest.fixture(scope="session")
def opencl(pytestconfig: pytest.Config) -> str:
    _need(_has_opencl(), "pyopencl and an OpenCL device, such as PoCL", pytestconfig)
    return "opencl"


@pytest.fixture(scope="session")
def cuda() -> str:
    if not _has_cuda():
        pytest.skip("needs cuda-bindings and an NVIDIA GPU")
    return "cuda"


@pytest.fixture(params=["opencl", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    """The name of each GPU target that can run here."""
    return str(request.getfixturevalue(request.param))


@pytest.fixture(scope="session")
def oclgrind(opencl: str, pytestconfig: pytest.Config) -> str | None:
    _need(path := shutil.which("oclgrind"), "Oclgrind", pytestconfig)
    return path


@pytest.fixture(scope="session")
def ptxas(pytestconfig: pytest.Config) -> str | None:
    """NVIDIA's assembler: from its wheel, or else from a CUDA toolkit."""
    wheels = metadata.distributions(name="nvidia-cuda-nvcc")
    found = [str(x.locate()) for wheel in wheels for x in wheel.files or () if x.name == "ptxas"]
    _need(path := next(iter(found), shutil.which("ptxas")), "ptxas", pytestconfig)
    return path
