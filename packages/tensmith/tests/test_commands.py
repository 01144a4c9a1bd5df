import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensmith import compiler, runtime
from tensmith.cli import models

Y = [[14, 0], [5, 8]]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tensmith.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compile" in done.stdout
    assert not re.search(r"\b(numpy|llvmlite|onnx)\b", done.stderr)


def test_version(tensmith):
    assert re.fullmatch(r"tensmith \d+\.\d+\.\d+\n", tensmith("--version"))


def test_run_prints_the_outputs(tensmith):
    printed = tensmith("run", "dense.onnx", "--input", "x=x.npy")
    assert re.search(r"y +float32 +\[2, 2\] +14, 0, 5, 8", printed)


def test_compile_then_run(tensmith):
    tensmith("compile", "dense.onnx")
    np.savez("all.npz", x=np.load("x.npy"))
    tensmith("run", "dense.tsm", "--inputs", "all.npz", "--threads", "1", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert outputs["y"].tolist() == Y


def test_compile_pins_shapes(tensmith):
    tensmith("compile", "dense.onnx", "--shape", "x=5x3", "-o", "five.tsm")
    assert runtime.read("five.tsm").inputs[0].shape == (5, 3)


@pytest.mark.parametrize("command", ["compile", "run", "bench", "profile", "inspect"])
def test_the_precision_reaches_the_compiler(tensmith, command):
    assert "float32, bfloat16" in tensmith.error(command, "dense.onnx", "--precision", "int3")


@pytest.mark.parametrize("command", ["compile", "run", "bench", "profile", "inspect"])
def test_the_signature_reaches_the_compiler(tensmith, command):
    assert "has no signatures" in tensmith.error(command, "dense.onnx", "--signature", "serve")


def test_a_folder_keeps_its_whole_name(tensmith):
    Path("net.v2").mkdir()
    assert models.default_output("net.v2/") == Path("net.v2.tsm")


def test_a_precision_is_chosen_when_compiling(tensmith):
    tensmith("compile", "dense.onnx", "--precision", "bfloat16")
    assert runtime.load("dense.tsm")(np.load("x.npy")).tolist() == Y
    assert "already compiled" in tensmith.error("run", "dense.tsm", "--precision", "bfloat16")


def test_compile_times_the_passes(tensmith):
    assert re.search(r"\w +\d+\.\d{3}\n", tensmith("compile", "dense.onnx", "--timings"))


def test_extensions_may_be_in_any_case(tensmith):
    shutil.copy("dense.onnx", "A.ONNX")
    shutil.copy("x.npy", "X.NPY")
    tensmith("compile", "A.ONNX", "-o", "A.TSM")
    tensmith("run", "A.TSM", "--input", "x=X.NPY", "-o", "OUT.NPZ")
    with np.load("OUT.NPZ") as outputs:
        assert outputs["y"].tolist() == Y


def test_names_are_never_read_as_markup(tensmith):
    name = "[/bold]:smile:"
    model = onnx.load("dense.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = name
    model.graph.node[0].name = name
    onnx.save(model, "dense.onnx")
    assert name in tensmith("run", "dense.onnx", "--input", "x=x.npy")
    assert name in tensmith("inspect", "dense.onnx")
    assert name in tensmith("profile", "dense.onnx", "--input", "x=x.npy")
    assert name in tensmith.error("run", "dense.onnx", "--input", name)


def test_a_name_that_the_terminal_cannot_show_is_escaped(tensmith, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "tensmith.cli", "compile", "dense.onnx", "-o", "層.tsm"]
    assert subprocess.check_output(command).startswith(rb"Wrote \u5c64.tsm")


def test_a_model_on_the_hub_is_compiled_under_its_own_name(tensmith, monkeypatch):
    files = {("owner/repo", "onnx/remote.onnx"): "dense.onnx"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *where: files[where])
    tensmith("compile", "hf://owner/repo/onnx/remote.onnx")
    assert runtime.load("remote.tsm")(np.load("x.npy")).tolist() == Y


def test_progress_shows_only_on_a_terminal(tensmith):
    command = [sys.executable, "-m", "tensmith.cli", "compile", "dense.onnx"]
    for terminal in (True, False):
        environment = os.environ | {"TTY_COMPATIBLE": str(int(terminal)), "TERM": "xterm"}
        done = subprocess.run(command, capture_output=True, check=True, env=environment)
        assert (b"Packing weights" in done.stderr) == bool(done.stderr) == terminal


def test_inspect_shows_the_signature(tensmith):
    tensmith("compile", "dense.onnx")
    printed = tensmith("inspect", "dense.tsm")
    assert re.search(r"input +x +float32 +\[batch, 3\]", printed)
    assert printed == tensmith("inspect", "dense.onnx")


def test_a_model_is_compiled_for_a_device_and_run_there(tensmith, opencl):
    assert "CPU" not in tensmith("compile", "dense.onnx", "--target", opencl)
    tensmith("run", "dense.tsm", "--input", "x=x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == Y
    assert "project" in tensmith("profile", "dense.tsm", "--shape", "x=4,3")


def test_the_kernels_that_a_device_leaves_to_the_cpu_are_shown(tensmith):
    source = """
        <ir_version: 10, opset_import: ["" : 20]>
        wide (double[3] x) => (double[3] y) { [negate] y = Neg(x) }
    """
    onnx.save(onnx.parser.parse_model(source), "wide.onnx")
    target = '{"name": "opencl", "features": []}'
    assert "run on the CPU: 1" in tensmith("compile", "wide.onnx", "--target", target)
    assert re.search(r"On the CPU.*negate.*float64", tensmith("inspect", "wide.tsm"), re.DOTALL)


@pytest.mark.parametrize("target", ["native", "opencl"])
@pytest.mark.parametrize("stage", compiler.STAGES)
def test_inspect_prints_each_stage(tensmith, stage, target):
    assert tensmith("inspect", "dense.onnx", "--stage", stage, "--target", target).strip()
    assert stage in tensmith("inspect", "--help")


def test_profile_names_the_nodes(tensmith):
    tensmith("compile", "dense.onnx")
    printed = tensmith("profile", "dense.tsm", "--shape", "x=4,3", "--top", "5")
    assert "GFLOP/s" in printed
    assert "project" in printed


def test_bench_checks_outputs_against_onnxruntime(tensmith):
    printed = tensmith(
        "bench", "dense.onnx", "--shape=x=4,3", "--against=onnxruntime", "--rounds=1"
    )
    error = re.search(r"speed of onnxruntime, with a relative L2 error of (\S+)\.", printed)
    assert float(error[1]) < 1e-5


def test_bench_takes_a_compiled_model(tensmith):
    tensmith("compile", "dense.onnx")
    printed = tensmith("bench", "dense.tsm", "--input=x=x.npy", "--threads=1", "--rounds=1")
    assert "Threads: 1" in printed


@pytest.mark.parametrize(
    ("command", "mentions"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run absent.tsm", "absent.tsm"),
        ("inspect cut.onnx", "cut.onnx"),
        ("inspect cut.tsm", "cut.tsm"),
        ("compile x.npy", "x.npy"),
        ("compile dense.tsm -o again.tsm", "already compiled"),
        ("compile dense.onnx -o dense.onnx", "must end in .tsm"),
        ("compile dense.onnx -o absent/m.tsm", "no folder absent"),
        ("compile dense.onnx -o folder.tsm", "cannot write folder.tsm"),
        ("compile dense.onnx --target abacus", "abacus"),
        ("compile dense.onnx --shape typo=1,3", "typo"),
        ("run dense.tsm", "'x'"),
        ("run dense.tsm --input x=absent.npy", "cannot read absent.npy"),
        ("run dense.tsm --input x=x.npy --input typo=x.npy", "typo"),
        ("run dense.tsm --input x=double.npy", "float64"),
        ("run dense.tsm --input x=x.npy --shape x=2,3", "already compiled"),
        ("run dense.tsm --input x=x.npy --target x86-64-v3", "already compiled"),
        ("run dense.tsm --input x=x.npy --threads 0", "--threads"),
        ("run dense.tsm --input x=x.npy --signature serve", "already compiled"),
        ("bench m.tflite --against onnxruntime", "needs an ONNX model"),
        ("bench dense.tsm", "--shape x=1,3"),
        ("profile dense.tsm --shape x=99999999999999999999,3", "too large"),
        ("bench dense.tsm --against onnxruntime", "already compiled"),
        ("inspect dense.tsm --stage llvm", "already compiled"),
        ("inspect dense.onnx --stage typo", "imported"),
    ],
)
def test_a_mistake_gives_one_message(tensmith, command, mentions):
    tensmith("compile", "dense.onnx")
    for whole in (Path("dense.onnx"), Path("dense.tsm")):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:60])
    np.save("double.npy", np.zeros((1, 3)))
    Path("folder.tsm").mkdir()
    assert mentions in tensmith.error(*command.split())


def test_an_unsupported_operator_is_named(tensmith):
    model = onnx.load("dense.onnx")
    model.graph.node[-1].op_type = "Frobnicate"
    onnx.save(model, "dense.onnx")
    assert "Frobnicate" in tensmith.error("compile", "dense.onnx")
    assert not Path("dense.tsm").exists()


class TestDynamicModels:
    @pytest.fixture(autouse=True)
    def model(self, tensmith):
        source = onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 21]>
            g (seq(float[?]) s, optional(float[2]) o, int64[1] n) =>
              (seq(float[?]) more, optional(float[2]) same, float[?] zeros) {
                zeros = ConstantOfShape(n)  more = SequenceInsert(s, zeros)  same = Identity(o)
            }
        """)
        onnx.save(source, "m.onnx")
        np.savez("in.npz", **{"s.0": np.float32([1, 2]), "s.1": np.float32([3]), "n": [3]})

    def test_run_takes_and_gives_the_elements_of_sequences(self, tensmith):
        printed = tensmith("run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz")
        assert re.search(r"more\.1 +float32 +\[1\] +3\s", printed)
        assert re.search(r"same +absent", printed)
        with np.load("out.npz") as outputs:
            found = {name: x.tolist() for name, x in outputs.items()}
        assert found == {"more.0": [1, 2], "more.1": [3], "more.2": [0] * 3, "zeros": [0] * 3}

    def test_an_optional_is_present_if_it_is_given(self, tensmith):
        np.save("o.npy", np.float32([7, 8]))
        printed = tensmith("run", "m.onnx", "--inputs", "in.npz", "--input", "o=o.npy")
        assert re.search(r"same +float32 +\[2\] +7, 8", printed)

    def test_an_array_is_no_sequence(self, tensmith):
        assert "s.0, s.1" in tensmith.error("run", "m.onnx", "--input", "s=x.npy")

    def test_inspect_shows_what_a_caller_sees(self, tensmith):
        printed = tensmith("inspect", "m.onnx")
        assert re.search(r"input +s +sequence\(float32\)", printed)
        assert re.search(r"output +same +optional\(float32\[2\]\)", printed)

    def test_profile_and_bench(self, tensmith):
        assert "zeros" in tensmith("profile", "m.onnx")
        options = "--inputs", "in.npz", "--rounds", "1", "--threads", "1"
        assert "error of 0.0e+00" in tensmith(
            "bench", "m.onnx", *options, "--against", "onnxruntime"
        )

    @pytest.mark.parametrize("kind", ["bfloat16", "float8e4m3fn", "int4"])
    def test_narrow_types_are_stored_as_float32(self, tensmith, kind):
        text = f"g ({kind}[9] x) => ({kind}[9] y) {{ y = Transpose(x) }}"
        onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 21]> {text}'), "n.onnx")
        np.save("x.npy", x := np.arange(-4, 5, dtype=np.float32))
        printed = tensmith("run", "n.onnx", "--input", "x=x.npy", "-o", "y.npz")
        assert "max 4 at [8], min -4, mean 0" in printed
        with np.load("y.npz") as outputs:
            np.testing.assert_array_equal(outputs["y"], x, strict=True)
        assert "Total" in tensmith("profile", "n.onnx")
