"""What this machine offers: its instruction set, and the cores that the process may use."""

from __future__ import annotations

import math
import os
from pathlib import Path, PurePath

import llvmlite.binding as llvm

from tensmith.runtime.artifact import Artifact
from tensmith.runtime.errors import ModelError


def _platform(triple: str) -> str:
    architecture, _, system = triple.replace("arm64", "aarch64").split("-")[:3]
    return f"{architecture} {system.rstrip('0123456789.')}"


def require_compatible(artifact: Artifact) -> None:
    needed, here = _platform(artifact.triple), _platform(llvm.get_process_triple())
    remedy = 'compile it again on this machine, or for an older target such as "x86-64-v3"'
    if needed != here:
        raise ModelError(
            f"the model is compiled for {needed}, and this machine is {here}; compile it again"
        )
    present = {name for name, on in llvm.get_host_cpu_features().items() if on} | {"neon"}
    if missing := [name for name in artifact.features if name not in present]:
        raise ModelError(
            f"the model needs CPU features that this one lacks ({', '.join(missing)}); {remedy}"
        )


def default_threads(root: Path = Path("/")) -> int:
    """One for each physical core that the process may run on, within its container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_text(root / topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    return max(min([len(cores), *_quotas(root)]), 1)


def _text(path: Path) -> str:
    return path.read_text().strip() if os.access(path, os.R_OK) else ""


def _quotas(root: Path) -> list[int]:
    """The CPU limits, in cores, of this process's control group and those above it."""
    mount = root / "sys/fs/cgroup"
    limits = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        group = PurePath(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            first = [_text(mount / "cpu" / level / f"cpu.cfs_{x}_us") for x in ("quota", "period")]
            limits += [first, _text(mount / level / "cpu.max").split()]
    return [
        math.ceil(int(limit[0]) / int(limit[1]))
        for limit in limits
        if len(limit) == 2 and all(map(str.isdigit, limit))
    ]
