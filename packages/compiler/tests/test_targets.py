import subprocess
import sys

import pytest

from tensmith import compiler, ir
from tensmith.compiler import plugins


def test_the_baseline_is_the_oldest_cpu_of_this_architecture():
    assert compiler.resolve_target("baseline").name in ("x86-64", "aarch64")
    assert compiler.resolve_target("baseline").triple == compiler.resolve_target("native").triple


def test_naming_a_cpu_imports_no_device():
    code = (
        "import sys; from tensmith import compiler; compiler.resolve_target('native'); "
        "print([name for name in sys.modules if 'cuda' in name or 'opencl' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("target", ["cuda-sm90", {"kind": "cuda"}])
def test_a_missing_back_end_names_its_extra(monkeypatch, target):
    monkeypatch.delitem(plugins._installed("targets"), "cuda", raising=False)
    with pytest.raises(ir.UnsupportedError, match=r"pip install 'tensmith\[cuda\]'"):
        compiler.resolve_target(target)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"host": "baseline"}, "a device must have a host, and a CPU none"),
        ({"name": "opencl", "host": ""}, "a device must have a host"),
        ({"name": "opencl", "host": "opencl"}, "its host is not a CPU"),
        ({"name": "opencl", "host": "abacus"}, "no target 'abacus'"),
    ],
)
def test_a_host_is_the_cpu_of_a_device(target, message):
    with pytest.raises(ir.CompileError, match=message):
        compiler.resolve_target(target)


@pytest.mark.parametrize(
    ("target", "precision"), [("native", "float16"), ("native", "tf32"), ("opencl", "tf32")]
)
def test_a_precision_that_a_target_cannot_use_is_refused(target, precision):
    with pytest.raises(ir.UnsupportedError, match=f"no use for the precision '{precision}'"):
        compiler.build("absent.onnx", target=target, precision=precision)
