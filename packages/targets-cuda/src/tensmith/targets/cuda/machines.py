"""The GPUs that can be named as targets, and the one that this machine has."""

from __future__ import annotations

import dataclasses
import functools

from tensmith import ir
from tensmith.ir import Target
from tensmith.targets.gpu.instructions import GROUP_FEATURE, WARP

OVERLAP = "overlap"
"""A kernel starts while the one before it ends, and itself waits for that one's results."""

_FEATURES = {"sm_80": (), "sm_90a": (GROUP_FEATURE, OVERLAP)}
_DOT_TYPES = ("float16", "bfloat16", "int8")

_AMPERE = Target(
    "cuda-sm80",
    "cuda",
    "nvptx64-nvidia-cuda",
    "sm_80",
    _FEATURES["sm_80"],
    vector_bytes=16,
    vector_registers=64,
    cores=108,
    dot_types=_DOT_TYPES,
    host="baseline",
    warp=WARP,
    most_threads=1024,
    shared_bytes=99 << 10,  # an A100 has more, but the GeForce cards do not
)
_HOPPER = dataclasses.replace(
    _AMPERE,
    name="cuda-sm90",
    cpu="sm_90a",
    features=_FEATURES["sm_90a"],
    cores=132,
    shared_bytes=227 << 10,
)
PRESETS = {target.name: target for target in (_AMPERE, _HOPPER)}


@functools.cache
def present() -> Target:
    """The preset for the first GPU, fitted to its size. Without one, that which runs on most."""
    common = dataclasses.replace(_AMPERE, name="cuda")
    try:
        from cuda.bindings import driver

        [status] = driver.cuInit(0)
    except (ImportError, RuntimeError):  # compiling needs neither the bindings nor the driver
        return common
    attribute, success = driver.CUdevice_attribute, driver.CUresult.CUDA_SUCCESS
    wanted = (
        attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    )
    answers = [driver.cuDeviceGetAttribute(x, 0) for x in wanted] if status == success else []
    if not answers or any(status != success for status, _ in answers):
        return common
    major, cores, shared_bytes = (value for _, value in answers)
    preset = _HOPPER if major == 9 else _AMPERE
    return dataclasses.replace(preset, name="cuda", cores=cores, shared_bytes=shared_bytes)


def validate(target: Target) -> None:
    """Refuses what would make LLVM abort the process, or give code that no GPU runs."""
    known, dots = _FEATURES.get(target.cpu, ()), (*_DOT_TYPES, "tfloat32")
    faults = {
        f"the triple must be {_AMPERE.triple}": target.triple != _AMPERE.triple,
        f"the cpu must be {' or '.join(_FEATURES)}": target.cpu not in _FEATURES,
        f"the features of {target.cpu} must be among [{', '.join(known)}]": not set(target.features)
        <= set(known),
        f"the dot_types must be among {', '.join(dots)}": not set(target.dot_types) <= set(dots),
        f"a warp has {WARP} threads": target.warp != WARP,
        "vector_bytes must be 16": target.vector_bytes != 16,
        "most_threads must be 128, 256, 512 or 1024": target.most_threads
        not in (128, 256, 512, 1024),
        "shared_bytes must be from 16384 to 232448": not 16 << 10
        <= target.shared_bytes
        <= 227 << 10,
        "it needs a host": not target.host,
    }
    for complaint, present in faults.items():
        if present:
            raise ir.CompileError(f"the target {target.name!r} is not valid: {complaint}")
