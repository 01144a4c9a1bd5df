"""Running models on devices. A device's library is imported when a model first needs it."""

from __future__ import annotations

import importlib
import threading

from tensmith.runtime.devices.api import Device
from tensmith.runtime.devices.arrays import DeviceArray
from tensmith.runtime.errors import DeviceError

__all__ = ["DeviceArray", "require"]

_LIBRARIES = {"cuda": "cuda-bindings", "opencl": "pyopencl"}
_opened: dict[str, Device] = {}
_opening = threading.Lock()


def require(
    api: str, architecture: str, remedy: str = "compile it again on this machine"
) -> Device:
    """The device of an API, if it can run code for the architecture. It is never closed."""
    with _opening:
        if api not in _opened:
            _opened[api] = _open(api)
    device = _opened[api]
    device.require_process()
    if fault := device.refusal(architecture):
        raise DeviceError(f"{fault}; {remedy}")
    return device


def _open(api: str) -> Device:
    if api not in _LIBRARIES:
        raise DeviceError(f"this runtime cannot run models on {api}; upgrade tensmith-runtime")
    try:
        module = importlib.import_module(f"{__name__}.{api}")
    except ImportError as error:
        raise DeviceError(
            f"running a model on {api} needs {_LIBRARIES[api]} ({error}); install it with: "
            f"pip install 'tensmith-runtime[{api}]'"
        ) from None
    device: Device = module.open_device()
    return device
