from pathlib import Path

import huggingface_hub
import pytest

from tensmith import compiler, ir
from tensmith.compiler.program import unique_names


def test_a_hub_address_is_downloaded(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file: f"{repo}|{file}")
    assert compiler.resolve("hf://owner/repo/onnx/m.onnx") == Path("owner/repo|onnx/m.onnx")


@pytest.mark.parametrize("error", [ConnectionError(), ValueError("404\n\nat length")])
def test_a_failed_download_gives_one_line(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(ir.CompileError, match=r"\Acannot download hf://a/b/m\.onnx[^\n]*\Z"):
        compiler.resolve("hf://a/b/m.onnx")


@pytest.mark.parametrize("address", ["hf://", "hf://owner/repo", "hf://owner/repo/", "hf:///b/c"])
def test_a_hub_address_must_name_a_file(address):
    with pytest.raises(ir.CompileError, match="does not name a file"):
        compiler.resolve(address)


def test_a_tilde_is_home_only_where_there_is_one():
    assert compiler.resolve("~/m.onnx") == Path.home() / "m.onnx"
    assert compiler.resolve("~draft.onnx") == Path("~draft.onnx")


def test_only_repeated_names_are_changed():
    assert unique_names(["a", "a", "a_1", "a", "", ""]) == ["a", "a_2", "a_1", "a_3", "", "_1"]
