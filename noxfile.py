"""The project's tasks. `nox --list` names them; arguments after `--` go to the task's tool."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import nox

nox.options.reuse_venv = "yes"

PACKAGES = sorted(project.parent for project in Path("packages").glob("*/pyproject.toml"))
EXTRAS = nox.project.load_toml("pyproject.toml")["project"]["optional-dependencies"]
FRONTENDS = {name: f"packages/frontend-{name}" for name in ("tensorflow", "tflite", "torch")}
"""The packages that bring a framework with them, and so are tested in sessions of their own."""


def install_packages(session: nox.Session, packages: Iterable[str], *others: str) -> None:
    """In editable mode. Isolated builds and byte-compiling would take most of the time."""
    session.install("--no-compile", "editables", "hatchling>=1.27")
    editable = (f"--editable={package}" for package in packages)
    session.install("--no-build-isolation", "--no-compile", *editable, *others)


def install_workspace(session: nox.Session, *extras: str) -> None:
    """Installs every package but the `FRONTENDS`, with the workspace's `extras`."""
    install_packages(
        session,
        [path for package in PACKAGES if (path := package.as_posix()) not in FRONTENDS.values()],
        *(requirement for extra in extras for requirement in EXTRAS[extra]),
    )


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting, types and the layering of the packages."""
    install_workspace(session, "lint", "test")
    install_packages(session, FRONTENDS.values(), "--no-deps")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, on every core."""
    install_workspace(session, "test")
    session.run("pytest", "--numprocesses=auto", *session.posargs)


def install_frontends(session: nox.Session, names: Iterable[str], *others: str) -> None:
    """With no more of the workspace than compiles for a CPU."""
    base = "codegen-llvm compiler graph ir-core runtime targets-cpu te tir topi"
    packages = [*(f"packages/{name}" for name in base.split()), *(FRONTENDS[x] for x in names)]
    install_packages(session, packages, "hypothesis>=6.100", "pytest>=9.0", *others)


@nox.session(default=False)
def torch(session: nox.Session) -> None:
    """Test the PyTorch frontend against PyTorch."""
    install_frontends(session, ["torch"], "expecttest", "torch==2.13.0")
    session.run("pytest", *(session.posargs or [FRONTENDS["torch"]]))


@nox.session(default=False)
def tensorflow(session: nox.Session) -> None:
    """Test the TensorFlow frontend against TensorFlow, and the TFLite one on converted models."""
    install_frontends(session, ["tensorflow", "tflite"])
    converted = f"{FRONTENDS['tflite']}/tests/test_converted.py"
    session.run("pytest", *(session.posargs or [FRONTENDS["tensorflow"], converted]))


@nox.session(default=False)
def tflite(session: nox.Session) -> None:
    """Test the TFLite frontend against LiteRT, without TensorFlow."""
    install_frontends(session, ["tflite"])
    session.run("pytest", *(session.posargs or [FRONTENDS["tflite"]]))


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Build every package's wheel and sdist into dist/."""
    session.install("build")
    shutil.rmtree("dist", ignore_errors=True)
    for package in PACKAGES:
        session.run("python", "-m", "build", "--outdir=dist", package, silent=True)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Race Tensmith against its peers. `nox -s bench -- --help` lists the contests."""
    install_workspace(session, "bench")
    install_packages(session, [FRONTENDS["torch"]], "--no-deps")
    arguments = session.posargs or ["race"]
    session.run("python", "-m", "benchmark", *arguments, env={"PYTHONPATH": "tools"})
