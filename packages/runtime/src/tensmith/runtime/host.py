"""What this machine offers: its instruction set, and the cores that the process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from pathlib import Path, PurePath

import llvmlite.binding as llvm

from tensmith.runtime.errors import ModelError


def _platform(triple: str) -> str:
    """The architecture and the system, whether or not the triple names a vendor."""
    architecture, *rest = triple.replace("arm64", "aarch64").split("-")
    system = "linux" if "linux" in rest else "".join(rest[1:2]).rstrip("0123456789.")
    return f"{architecture} {system or 'unknown'}"


def require_compatible(
    triple: str, features: Iterable[str], remedy: str = "compile it again on this machine"
) -> None:
    needed, here = _platform(triple), _platform(llvm.get_process_triple())
    if needed != here:
        raise ModelError(
            f"the model is compiled for {needed}, and this machine is {here}; {remedy}"
        )
    present = {name for name, on in llvm.get_host_cpu_features().items() if on} | {"neon"}
    if missing := [name for name in features if name not in present]:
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
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _quotas(root: Path) -> list[int]:
    """The CPU limits, in cores, of this process's control group and those above it."""
    mount = root / "sys/fs/cgroup"
    limits = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePath(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # version 2
                limits.append(_text(mount / level / "cpu.max").split())
            elif "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                limits.append([_text(folder / f"cpu.cfs_{x}_us") for x in ("quota", "period")])
    return [
        math.ceil(int(limit[0]) / int(limit[1]))
        for limit in limits
        if len(limit) == 2 and all(map(str.isdigit, limit))
    ]
