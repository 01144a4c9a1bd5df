"""Loading and running compiled models. It needs no other part of Tensmith."""

from tensmith.runtime.artifact import (
    FORMAT_VERSION,
    Artifact,
    DeviceCode,
    GridCode,
    HostKernel,
    KernelInfo,
    Port,
    TensorSpec,
    read,
)
from tensmith.runtime.containers import ContainerSpec, interface_of
from tensmith.runtime.errors import DeviceError, FormatError, InputError, ModelError
from tensmith.runtime.files import atomic_write
from tensmith.runtime.host import require_compatible
from tensmith.runtime.memory import allocate
from tensmith.runtime.model import KernelTime, Model, load, thread_count

__all__ = [
    "FORMAT_VERSION",
    "Artifact",
    "ContainerSpec",
    "DeviceCode",
    "DeviceError",
    "FormatError",
    "GridCode",
    "HostKernel",
    "InputError",
    "KernelInfo",
    "KernelTime",
    "Model",
    "ModelError",
    "Port",
    "TensorSpec",
    "allocate",
    "atomic_write",
    "interface_of",
    "load",
    "read",
    "require_compatible",
    "thread_count",
]
