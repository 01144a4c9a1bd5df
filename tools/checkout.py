"""Runs Python on this checkout's packages, with none of them installed.

    python tools/checkout.py -m pytest packages/targets-cuda
    python tools/checkout.py -m tensmith.cli inspect model.onnx

The libraries that they need must be there. Child processes see the packages too.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_TOOLS = Path(__file__).resolve().parent


@contextmanager
def activated() -> Iterator[None]:
    """Makes the packages and their entry points known to this process and to those it starts."""
    projects = sorted(_TOOLS.parent.glob("packages/*/pyproject.toml"))
    with tempfile.TemporaryDirectory(prefix="tensmith-checkout-") as scratch:
        for project in projects:
            _write_metadata(project, Path(scratch))
        folders = [scratch, *(str(project.with_name("src")) for project in projects), str(_TOOLS)]
        sys.path[:0] = folders
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *inherited])
        os.environ.setdefault("TENSMITH_CACHE_DIR", str(Path(scratch, "cache")))
        yield


def _write_metadata(pyproject: Path, site: Path) -> None:
    """As much of what an installer writes as `importlib.metadata` needs."""
    project = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]
    name, version = project["name"], project["version"]
    (folder := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, entries in project.get("entry-points", {}).items():
        lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    with activated():
        sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))
