"""From what the user names to a graph."""

from __future__ import annotations

import numbers
import os
import posixpath
from collections.abc import Collection, Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from tensmith import ir
from tensmith.compiler.plugins import Shapes, companions, frontend_for
from tensmith.graph import Graph

Examples = tuple[Any, ...] | Mapping[str, Any]

_HUB = "hf://"
_NEEDLESS = {
    "example_inputs": "is not traced; leave `example_inputs` out, and pin shapes with `shapes`",
    "signature": "has no signatures to choose from; leave `signature` out",
}


def resolve(source: str | os.PathLike[str]) -> Path:
    """The local file for a path or for `hf://owner/repository/file`.

    The latter is downloaded if need be, with the files in which it keeps its data.
    """
    name = os.fspath(source)
    if name[: len(_HUB)].lower() != _HUB:
        return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib fails on a file called ~x)
    parts = name[len(_HUB) :].split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ir.CompileError(f"{name} does not name a file; write hf://owner/repository/file")
    repository, file = f"{parts[0]}/{parts[1]}", parts[2]
    path = _download(repository, file)
    for companion in companions(path) if path.is_file() else ():
        _download(repository, posixpath.join(posixpath.dirname(file), companion))
    return path


def _download(repository: str, file: str) -> Path:
    import huggingface_hub  # slow to import

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the library passes on those of its HTTP client, too
        cause = str(error).strip().partition("\n")[0]
        raise ir.CompileError(
            f"cannot download {_HUB}{repository}/{file}; check the name and the network. {cause}"
        ) from None


def _checked(shapes: Mapping[str, Iterable[int | str]]) -> Shapes:
    def dimension(name: str, size: object) -> int | str:
        if (
            isinstance(size, numbers.Integral)
            and not isinstance(size, bool)
            and 0 <= int(size) < 2**48
        ):
            return int(size)
        if isinstance(size, str) and size.strip():
            return (
                dimension(name, int(size)) if size.strip().lstrip("-").isdecimal() else size.strip()
            )
        raise ir.CompileError(
            f"the shape of {name!r} holds {size!r}; a dimension is a size or a name"
        )

    if not isinstance(shapes, Mapping):
        raise ir.CompileError("shapes must be a dict from input names to shapes")
    for name, shape in shapes.items():
        if isinstance(shape, str | bytes | Set) or not isinstance(shape, Iterable):
            raise ir.CompileError(
                f"the shape of {name!r} must be a tuple, such as (1, 3, 224, 224)"
            )
    return {name: tuple(dimension(name, size) for size in shape) for name, shape in shapes.items()}


def check_options(options: Mapping[str, object], taken: Collection[str], name: str) -> None:
    for option in options:
        if option not in taken:
            raise ir.CompileError(f"{name} {_NEEDLESS[option]}")
    if not isinstance(options.get("example_inputs", ()), tuple | Mapping):
        raise ir.CompileError("example_inputs must be a tuple, such as (x,), or a dict of keywords")
    if not isinstance(options.get("signature", ""), str):
        raise ir.CompileError("signature must be a name, such as 'serving_default'")


def import_graph(
    source: object, shapes: Mapping[str, Iterable[int | str]], options: Mapping[str, object]
) -> Graph:
    name = f"this {type(source).__name__}"
    if isinstance(source, str | os.PathLike):
        name, source = os.fspath(source), resolve(source)
        if not os.path.exists(source):  # noqa: PTH110 (pathlib fails on an over-long name)
            raise ir.CompileError(f"{name} does not exist")
        if source.suffix.lower() == ".tsm":
            raise ir.CompileError(f"{name} is already compiled; open it with runtime.load()")
    frontend = frontend_for(source, name)
    check_options(options, frontend.options(source), name)
    return frontend.load(source, _checked(shapes), **options)
