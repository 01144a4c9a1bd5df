import dataclasses

import llvmlite.binding as llvm
import pytest

from tensmith import ir
from tensmith.targets.cpu import BACKEND, machines

PRESETS = machines.presets()
LEVEL_3 = PRESETS["x86-64-v3"].features


@pytest.fixture
def detect(monkeypatch, tmp_path):
    """Describes a made-up machine, whose caches are the folders of `tmp_path`."""

    def on(triple, features):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
        monkeypatch.setattr(machines, "_CACHES", tmp_path)
        monkeypatch.setattr(machines, "presets", machines.presets.__wrapped__)
        return machines.native.__wrapped__()

    return on


def present(*names):
    return dict.fromkeys(names, True)


@pytest.mark.parametrize(
    ("triple", "features", "name", "vector_bytes"),
    [
        ("x86_64-unknown-linux-gnu", present("sse2"), "x86-64", 16),
        ("x86_64-conda-linux-gnu", present(*LEVEL_3) | {"fma": False}, "x86-64-v2", 16),
        ("x86_64-alpine-linux-musl", present(*LEVEL_3, "avx512f"), "x86-64-v3", 32),
        ("x86_64-pc-linux-gnu", present(*PRESETS["x86-64-v4"].features), "x86-64-v4", 64),
        ("aarch64-unknown-linux-gnu", present("neon", "sve"), "aarch64", 16),
        ("arm64-apple-darwin23.1.0", {}, "aarch64", 16),
    ],
)
def test_the_best_preset_that_the_cpu_runs_is_chosen(detect, triple, features, name, vector_bytes):
    target = detect(triple, features)
    BACKEND.validate(target)
    assert (target.name, target.vector_bytes) == (name, vector_bytes)
    assert target.triple == triple.replace("arm64", "aarch64")


def test_another_architecture_is_refused(detect):
    with pytest.raises(ir.UnsupportedError, match="riscv64 CPUs are not supported"):
        detect("riscv64-unknown-linux-gnu", {})


def test_caches_are_read_as_far_as_the_system_describes_them(detect, tmp_path):
    caches = [
        {"level": "1", "type": "Instruction", "size": "64K"},
        {"level": "1", "type": "Data", "size": "48K"},
        {"level": "2", "size": "2048K"},
        {"level": "2", "type": "Unified", "size": ""},
    ]
    for at, facts in enumerate(caches):
        (tmp_path / f"index{at}").mkdir()
        for name, text in facts.items():
            (tmp_path / f"index{at}" / name).write_text(f"{text}\n")
    target = detect("x86_64-unknown-linux-gnu", present("sse2"))
    assert (target.l1_bytes, target.l2_bytes) == (48 * 1024, PRESETS["x86-64"].l2_bytes)


def test_this_machine_has_the_features_of_its_target():
    features = llvm.get_host_cpu_features()
    assert all(features[name] for name in machines.native().features if name != "neon")


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize(
    ("system", "magic"),
    [
        ("unknown-linux-gnu", b"\x7fELF"),
        ("alpine-linux-musl", b"\x7fELF"),
        ("apple-darwin", b"\xcf\xfa\xed\xfe"),
        ("apple-darwin99.99.99", b"\xcf\xfa\xed\xfe"),
        ("apple-macosx14.0", b"\xcf\xfa\xed\xfe"),
    ],
)
def test_what_is_accepted_compiles(name, system, magic):
    architecture = PRESETS[name].triple.partition("-")[0]
    target = dataclasses.replace(PRESETS[name], triple=f"{architecture}-{system}")
    BACKEND.validate(target)
    assert BACKEND.emit_object(BACKEND.lower_support(), target).startswith(magic)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("triple", "riscv64-unknown-linux-gnu", "must start with x86_64 or aarch64"),
        ("triple", "x86_64", "must name Linux or macOS"),
        ("triple", "x86_64-pc-windows-msvc", "must name Linux or macOS"),
        ("triple", "x86_64-unknown-linux-gnux32", "must name Linux or macOS"),
        ("triple", "x86_64-unknown-linux-xcoff", "must name Linux or macOS"),
        ("triple", "x86_64-apple-macosx14.300", "must name Linux or macOS"),
        ("cpu", 'zen" }', "CPU name may hold only"),
        ("features", ("neon",), "features must be among sse2"),
        ("vector_bytes", 24, "vector_bytes must be"),
        ("vector_registers", 2, "vector_registers must be"),
        ("cores", 0, "must be from 1 to"),
        ("memory_bytes_per_cycle", 2**2000, "must be from 1 to"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_targets_that_are_refused(field, value, message):
    with pytest.raises(ir.CompileError, match=message):
        BACKEND.validate(dataclasses.replace(PRESETS["x86-64-v3"], **{field: value}))
