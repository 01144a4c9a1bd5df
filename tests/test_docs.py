"""The manual's Python examples run as they are printed."""

import re
import shutil
from pathlib import Path

import pytest

from tensmith.frontends.onnx import CONVERTERS

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/kernels.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_the_listed_operators_are_those_that_compile():
    section = (ROOT / "docs/models.md").read_text().split("## ONNX operators\n\n")[1]
    assert re.findall(r"\w+", section.split("\n\n")[0]) == sorted(CONVERTERS)
