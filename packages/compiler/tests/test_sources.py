from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from tensmith import compiler, graph, ir, topi
from tensmith.compiler import plugins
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


@pytest.fixture
def frontends(monkeypatch):
    """The installed frontends, by name. At first there are none."""
    entries, installed = {}, plugins._installed
    monkeypatch.setattr(
        plugins, "_installed", lambda x: entries if x == "frontends" else installed(x)
    )
    return entries


def derived_from(module, name):
    return type("Mine", (type(name, (), {"__module__": module}),), {})()


@pytest.mark.parametrize(
    ("source", "extra"),
    [
        ("m.PT2", "torch"),
        ("m.keras", "tensorflow"),
        ("saved_model.pb", "tensorflow"),
        (".", "tensorflow"),
        ("m.tflite", "tflite"),
        (b"\x1c\0\0\0TFL3", "tflite"),
        (derived_from("torch.nn.modules.module", "Module"), "torch"),
        (derived_from("keras.src.layers.layer", "Layer"), "tensorflow"),
    ],
)
def test_a_missing_frontend_is_named(frontends, tmp_path, monkeypatch, source, extra):
    monkeypatch.chdir(tmp_path)
    for name in ("m.PT2", "m.keras", "saved_model.pb", "m.tflite"):
        Path(name).touch()
    with pytest.raises(ir.UnsupportedError, match=rf"pip install 'tensmith\[{extra}\]'"):
        compiler.compile(source)


class Tracer:
    """Makes a graph of an operator, whose inputs are shaped like the examples."""

    def accepts(self, source):
        return callable(source)

    def options(self, source):
        return ["example_inputs"]

    def load(self, source, shapes, example_inputs):
        b = graph.Builder()
        return b.finish({"y": b.apply(source, *(b.input("x", [len(x)]) for x in example_inputs))})


def test_a_frontend_gets_the_options_that_it_takes(frontends):
    frontends["tracer"] = SimpleNamespace(load=Tracer)
    assert compiler.compile(topi.relu, example_inputs=([0, 0],))([-1, 2]).tolist() == [0, 2]
    assert "float32[3]" in compiler.inspect(topi.relu, "imported", example_inputs=([0] * 3,))
    with pytest.raises(ir.CompileError, match="must be a tuple"):
        compiler.build(topi.relu, example_inputs=[0, 0])
    with pytest.raises(ir.CompileError, match="has no signatures"):
        compiler.build(topi.relu, signature="serve")


def test_only_repeated_names_are_changed():
    assert unique_names(["a", "a", "a_1", "a", "", ""]) == ["a", "a_2", "a_1", "a_3", "", "_1"]
