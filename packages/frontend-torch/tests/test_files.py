"""`.pt2` files, which are read as data."""

import json
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

from tensmith import compiler, ir, runtime


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 4)
        self.register_buffer("shift", torch.randn(2, 4).t()[:, 1], persistent=False)

    def forward(self, ids, *, parts, gain):
        y = self.lstm(self.embedding(ids))[0].sum(0) * torch.tensor(1.5)
        with torch.no_grad():
            y = y.masked_fill(y > 9, -torch.inf) + self.shift
        y = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        x = parts["x"]
        return {
            "y": y * gain,
            "rest": (x.split(2, 1)[1].reshape(x.shape[0] * 2) if x.shape[0] % 3 else x, None),
        }


pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:No complete tensor")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, path = Tagger().eval(), tmp_path_factory.mktemp("saved") / "tagger.PT2"
    keywords = {"parts": {"x": torch.ones(4, 4)}, "gain": 0.5}
    sizes = {"ids": None, "parts": {"x": {0: Dim.AUTO(max=30)}}, "gain": None}
    program = torch.export.export(module, (torch.tensor([1, 2]),), keywords, dynamic_shapes=sizes)
    with path.open("wb") as file:
        torch.export.save(program, file)
    return module, path


def changed(path, folder, member, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "changed.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(member) else old.read(name))
    return folder / "changed.pt2"


def test_a_file_is_compiled_without_unpickling(saved, check, monkeypatch):
    module, path = saved
    with monkeypatch.context() as patch:
        for library, name in [(torch, "load"), (pickle, "load"), (pickle, "Unpickler")]:
            patch.setattr(library, name, None)
        model = compiler.compile(path, shapes={"parts.x": ("rows", 4)})
    assert [str(x) for x in model.inputs] == ["int64[2]", "float32[rows, 4]"]
    ids = torch.tensor([8, 3])
    check(model, module, ids, parts={"x": torch.randn(5, 4)}, gain=0.5)
    for rows in (6, 31):
        with pytest.raises(runtime.InputError, match="as PyTorch assumed"):
            model(ids, parts={"x": torch.ones(rows, 4)})


def test_pickled_weights_are_refused(saved, tmp_path):
    def mark(text):
        return text.replace(b'"use_pickle": false', b'"use_pickle": true')

    with pytest.raises(ir.UnsupportedError, match="has pickled weights"):
        compiler.compile(changed(saved[1], tmp_path, "weights_config.json", mark))


def test_a_file_can_call_only_operators(saved, tmp_path):
    def rename(text):
        text = text.replace(b"torch.ops.aten.sin.default", b"torch.os.getcwd")
        return text.replace(b"torch.ops.aten.cos.default", b"torch.ops.aten.save.default")

    with pytest.raises(ir.UnsupportedError, match=r"(?s)torch\.os\.getcwd.*aten\.save"):
        compiler.compile(changed(saved[1], tmp_path, "model.json", rename))


def test_a_files_conditions_are_not_run(tmp_path):
    def add(text):
        return json.dumps(json.loads(text) | {"guards_code": [f"open({str(mark)!r}, 'w')"]})

    path, mark = tmp_path / "m.pt2", tmp_path / "mark"
    torch.export.save(torch.export.export(nn.Tanh(), (torch.ones(2),)), path)
    with pytest.raises(ir.UnsupportedError, match="the formula"):
        compiler.compile(changed(path, tmp_path, "model.json", add))
    assert not mark.exists()


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("model.json", lambda text: text[:200]),
        ("model.json", lambda text: b"{}"),
        ("model.json", lambda text: b"[" * 100_000),
        ("weight_0", lambda data: data[:8]),
    ],
    ids=["truncated", "empty", "nested", "weight"],
)
def test_a_damaged_member_is_reported(saved, tmp_path, member, change):
    with pytest.raises(ir.CompileError, match="save it again"):
        compiler.compile(changed(saved[1], tmp_path, member, change))


def test_other_files_are_explained(saved, tmp_path):
    for name, message in [("cut.pt2", "may be truncated"), ("weights.pth", "pickled checkpoint")]:
        (tmp_path / name).write_bytes(saved[1].read_bytes()[:999])
        with pytest.raises(ir.CompileError, match=message):
            compiler.compile(tmp_path / name)
