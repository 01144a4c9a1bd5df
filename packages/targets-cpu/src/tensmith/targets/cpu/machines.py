"""The CPUs that can be named as targets, and the one that this process runs on."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from contextlib import suppress
from pathlib import Path

import llvmlite.binding as llvm

from tensmith import ir
from tensmith.ir import Target

_X86_V2 = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_X86_V3 = (*_X86_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_X86_V4 = (*_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_BFLOAT16_DOTS = "avx512bf16"
_FEATURES = {"x86_64": (*_X86_V4, _BFLOAT16_DOTS), "aarch64": ("neon",)}
# The systems that have the pool's POSIX threads. LLVM aborts on many other triples.
_SYSTEM = re.compile(r"\w+-linux-(gnu|musl)|apple-(darwin|macosx)(\d\d?(\.\d\d?){0,2})?", re.ASCII)
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def _preset(
    name: str,
    architecture: str,
    features: tuple[str, ...],
    *,
    vector_bytes: int,
    vector_registers: int,
) -> Target:
    host = llvm.get_process_triple().replace("arm64", "aarch64")
    triple = host if host.startswith(architecture) else f"{architecture}-unknown-linux-gnu"
    dots = {"int16": "sse2", "bfloat16": _BFLOAT16_DOTS}
    # Tuning for a generic CPU, LLVM spills a sum from a tile that fills all of AVX2's registers.
    cpu = name if name == "x86-64-v3" else "generic"
    return dataclasses.replace(
        Target(name, "cpu", triple, cpu, features, vector_bytes, vector_registers),
        dot_types=tuple(dtype for dtype, feature in dots.items() if feature in features),
        load_types=("float16",) if "f16c" in features else (),
        l2_bytes=(1 << 20) if vector_bytes == 64 else (512 << 10),
    )


@functools.cache
def presets() -> dict[str, Target]:
    """Within an architecture, each has all the features of those before it."""
    targets = [
        _preset("x86-64", "x86_64", ("sse2",), vector_bytes=16, vector_registers=16),
        _preset("x86-64-v2", "x86_64", _X86_V2, vector_bytes=16, vector_registers=16),
        _preset("x86-64-v3", "x86_64", _X86_V3, vector_bytes=32, vector_registers=16),
        _preset("x86-64-v4", "x86_64", _X86_V4, vector_bytes=64, vector_registers=32),
        _preset(
            "x86-64-v4-bf16", "x86_64", _FEATURES["x86_64"], vector_bytes=64, vector_registers=32
        ),
        _preset("aarch64", "aarch64", ("neon",), vector_bytes=16, vector_registers=32),
    ]
    return {target.name: target for target in targets}


def _usable() -> list[Target]:
    """The presets that this CPU can run."""
    architecture = llvm.get_process_triple().replace("arm64", "aarch64").partition("-")[0]
    present = {name for name, on in llvm.get_host_cpu_features().items() if on} | {"neon"}
    usable = [
        target
        for target in presets().values()
        if target.triple.startswith(architecture) and present.issuperset(target.features)
    ]
    if not usable:
        raise ir.UnsupportedError(f"{architecture} CPUs are not supported; x86-64 and AArch64 are")
    return usable


def baseline() -> Target:
    """The preset that every CPU of this machine's architecture can run."""
    return _usable()[0]


@functools.cache
def native() -> Target:
    """The best preset that this CPU can run, fitted to its cores and caches."""
    best, cpu = _usable()[-1], llvm.get_host_cpu_name()
    return dataclasses.replace(
        best,
        cpu=best.cpu if cpu == "generic" else cpu,
        cores=os.cpu_count() or 1,
        l1_bytes=_cache_bytes(1) or best.l1_bytes,
        l2_bytes=_cache_bytes(2) or best.l2_bytes,
    )


def _cache_bytes(level: int) -> int | None:
    """The size of a data cache, if the system tells it. Virtual machines may tell only a part."""
    for cache in sorted(_CACHES.glob("index*")):
        with suppress(OSError, ValueError):
            facts = [(cache / name).read_text().strip() for name in ("level", "type", "size")]
            if facts[0] == str(level) and facts[1] != "Instruction":
                return int(facts[2].removesuffix("K")) << 10
    return None


def validate(target: Target) -> None:
    """Refuses what would make LLVM abort the process, or the schedule rules fail."""
    architecture, _, system = target.triple.partition("-")
    known = _FEATURES.get(architecture, ())
    numbers = (
        target.fmas_per_cycle,
        target.cores,
        target.l1_bytes,
        target.l2_bytes,
        target.memory_bytes_per_cycle,
    )
    faults = {
        f"the triple must start with {' or '.join(_FEATURES)}": not known,
        "the triple must name Linux or macOS, as x86_64-unknown-linux-gnu and "
        "aarch64-apple-darwin do": not _SYSTEM.fullmatch(system),
        "the CPU name may hold only letters, digits and . _ -": not re.fullmatch(
            r"[\w.-]+", target.cpu, re.ASCII
        ),
        f"the features must be among {', '.join(known)}": not set(target.features) <= set(known),
        "vector_bytes must be 16, 32 or 64": target.vector_bytes not in (16, 32, 64),
        "vector_registers must be from 8 to 64": not 8 <= target.vector_registers <= 64,
        "the cores, cache sizes and bandwidth must be from 1 to 2**40": not all(
            1 <= number <= 2**40 for number in numbers
        ),
    }
    for complaint, present in faults.items():
        if present:
            raise ir.CompileError(f"the target {target.name!r} is not valid: {complaint}")
