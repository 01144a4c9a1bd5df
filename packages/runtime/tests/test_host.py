import dataclasses
import os

import pytest

from tensmith import runtime
from tensmith.runtime import host


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": ("sse2", "sve")}, r"lacks \(sve\)"),
        ({"triple": "aarch64-unknown-linux-gnu"}, "compiled for aarch64 linux"),
        ({"triple": "x86_64-apple-darwin23.1.0"}, "compiled for x86_64 darwin,"),
        ({"triple": "x86_64"}, "compiled for x86_64 unknown"),
    ],
)
def test_code_for_another_machine_is_refused(model, changes, message):
    with pytest.raises(runtime.ModelError, match=message):
        runtime.Model(dataclasses.replace(model.artifact, **changes))


def test_a_triple_need_not_name_a_vendor(model):
    other = runtime.Model(dataclasses.replace(model.artifact, triple="x86_64-linux-gnu"))
    assert other([0], [[1, 2]])[1].tolist() == [[-1, -2]]


GROUP, V2, V1 = "proc/self/cgroup", "sys/fs/cgroup", "sys/fs/cgroup/cpu"
SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


MACHINES = {
    "no limits": ({}, 8),
    "hyperthreads": ({SIBLINGS.format(cpu): f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}, 4),
    "v2 unlimited": ({GROUP: "0::/", f"{V2}/cpu.max": "max 100000"}, 8),
    "v2": ({GROUP: "0::/", f"{V2}/cpu.max": "250000 100000"}, 3),
    "v2 under one core": ({GROUP: "0::/", f"{V2}/cpu.max": "1000 100000"}, 1),
    "v2 above the affinity": ({GROUP: "0::/", f"{V2}/cpu.max": "6400000 100000"}, 8),
    "v2 parent": (
        {GROUP: "0::/a/b:c", f"{V2}/a/cpu.max": "2 1", f"{V2}/a/b:c/cpu.max": "5 1"},
        2,
    ),
    "v1 unlimited": ({GROUP: "3:cpu,cpuacct:/", **v1(V1, "-1")}, 8),
    "v1 in a container": ({GROUP: "3:cpu,cpuacct:/docker/abc", **v1(V1, "200000")}, 2),
    "v1 other controller": ({GROUP: "4:cpuset:/a\n3:cpu:/", **v1(f"{V1}/a", "100000")}, 8),
}


@pytest.mark.parametrize(("files", "threads"), MACHINES.values(), ids=MACHINES)
def test_default_threads_respect_affinity_and_quotas(tmp_path, monkeypatch, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host.default_threads(tmp_path) == threads


@pytest.mark.parametrize("threads", [0, -1, 1025, 1.5, "2"])
def test_a_wrong_thread_count_is_refused(threads):
    with pytest.raises(runtime.ModelError, match="threads must be"):
        runtime.thread_count(threads)
