"""The project's tasks. `nox --list` names them; arguments after `--` go to the task's tool."""

import shutil
from pathlib import Path

import nox

nox.options.reuse_venv = "yes"

PACKAGES = sorted(project.parent for project in Path("packages").glob("*/pyproject.toml"))
EXTRAS = nox.project.load_toml("pyproject.toml")["project"]["optional-dependencies"]


def install_workspace(session: nox.Session, *extras: str) -> None:
    """Installs every package in editable mode, with the workspace's `extras`."""
    session.install(
        *(f"--editable={package}" for package in PACKAGES),
        *(requirement for extra in extras for requirement in EXTRAS[extra]),
    )


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting, types and the layering of the packages."""
    install_workspace(session, "lint", "test")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, on every core."""
    install_workspace(session, "test")
    session.run("pytest", "--numprocesses=auto", *session.posargs)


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
    arguments = session.posargs or ["race"]
    session.run("python", "-m", "benchmark", *arguments, env={"PYTHONPATH": "tools"})
