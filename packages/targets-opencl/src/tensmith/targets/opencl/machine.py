"""The target `opencl`, with limits that nearly every GPU meets."""

from __future__ import annotations

from tensmith import ir

OPENCL = ir.Target(
    name="opencl",
    kind="opencl",
    triple="spir64-unknown-unknown",
    cpu="generic",
    features=("fp64",),
    vector_bytes=16,
    vector_registers=32,
    cores=16,
    host="baseline",
    most_threads=256,
    shared_bytes=32 << 10,
)


def validate(target: ir.Target) -> None:
    """Refuses what would make the schedule rules ask for something that OpenCL C 1.2 lacks."""
    faults = {
        "the only feature is fp64": not set(target.features) <= {"fp64"},
        "warp must be 1, as subgroups are not used": target.warp != 1,
        "dot_types must be empty, as there are no matrix instructions": bool(target.dot_types),
        "it needs a host": not target.host,
    }
    for complaint, present in faults.items():
        if present:
            raise ir.CompileError(f"the target {target.name!r} is not valid: {complaint}")
