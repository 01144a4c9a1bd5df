"""The target `opencl`, with limits that nearly every GPU meets."""

from __future__ import annotations

from tensmith import ir
from tensmith.targets.gpu.instructions import GROUP_FEATURE

FLOAT64_FEATURE = "fp64"
_THREADS = (32, 64, 128, 256, 512, 1024)

OPENCL = ir.Target(
    name="opencl",
    kind="opencl",
    triple="spir64-unknown-unknown",
    cpu="generic",
    features=(FLOAT64_FEATURE,),
    vector_bytes=16,
    vector_registers=32,
    cores=16,
    host="baseline",
    most_threads=256,
    shared_bytes=32 << 10,
)


def validate(target: ir.Target) -> None:
    """Refuses what would make the schedule rules ask for something that OpenCL C 1.2 lacks.

    Schedules for tensor cores are not among that: their loops run as they stand.
    """
    known = (FLOAT64_FEATURE, GROUP_FEATURE)
    faults = {
        f"the features must be among {', '.join(known)}": not set(target.features) <= set(known),
        "warp must be 1, as subgroups are not used": target.warp != 1,
        "vector_bytes must be 16": target.vector_bytes != 16,
        "most_threads must be 32, 64, 128, 256, 512 or 1024": target.most_threads not in _THREADS,
        "shared_bytes must be at least 16384": target.shared_bytes < 16 << 10,
    }
    for complaint, present in faults.items():
        if present:
            raise ir.CompileError(f"the target {target.name!r} is not valid: {complaint}")
