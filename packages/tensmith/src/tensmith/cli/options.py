"""The arguments that several subcommands share, and their syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tensmith.cli.errors import CommandError

Shape = tuple[int | str, ...]

ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A .tsm file, a source model (.onnx, .pt2, .keras, .pb, .tflite or a SavedModel's "
        "folder), or hf://owner/repo/file.",
    ),
]
SignatureOption = Annotated[
    str | None,
    Option(
        "--signature", metavar="NAME", help="Which one to compile, of a model that has several."
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=DIMS",
        help="An input's shape: x=1,3,224,224 or x=1x3x224x224. A dimension given as a name, "
        "as in x=batch,3,224,224, stays symbolic. Repeat for each input.",
    ),
]
InputOption = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=FILE", help="An input, as a .npy file. Repeat for each."),
]
ArchiveOption = Annotated[
    Path | None, Option("--inputs", metavar="FILE", help="Inputs by name, as one .npz file.")
]
TargetOption = Annotated[
    str | None,
    Option(
        "--target",
        metavar="TARGET",
        help="What to compile for: a name such as x86-64-v3, cuda or opencl, or JSON. By default, "
        "this machine's CPU.",
    ),
]
PrecisionOption = Annotated[
    str | None,
    Option(
        "--precision",
        metavar="TYPE",
        help="bfloat16 lets dense layers and convolutions round their operands. So do float16 on "
        "a GPU, and tf32 on one with tensor cores. By default, float32.",
    ),
]
ThreadsOption = Annotated[
    int | None, Option("--threads", min=1, help="By default, one for each available core.")
]

# An x separates dimensions only beside a digit, since a name such as max_length may hold one.
_TIMES = re.compile(r"(?<=\d)[xX]|[xX](?=\d)")


def parse_shapes(options: Iterable[str] | None) -> dict[str, Shape]:
    """The shapes that `--shape` options give, by input name."""
    shapes: dict[str, Shape] = {}
    for option in options or ():
        name, _, text = option.rpartition("=")
        if not name:
            raise CommandError(f"--shape {option}: expected NAME=DIMS, such as x=1,3,224,224")
        if name in shapes:
            raise CommandError(f"--shape is given twice for '{name}'")
        parts = text.removesuffix(",").split(",") if "," in text else _TIMES.split(text)
        shapes[name] = tuple(_dimension(part.strip(), option) for part in parts) if text else ()
    return shapes


def _dimension(text: str, option: str) -> int | str:
    if text.isdecimal():
        return int(text)
    if text.isidentifier():
        return text
    raise CommandError(f"--shape {option}: '{text}' is neither a size nor a dimension's name")


def format_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def has_suffix(path: str | Path, suffix: str) -> bool:
    return str(path).lower().endswith(suffix)


def check_destination(path: Path, suffix: str) -> None:
    """Refuses, before any long work, an output path that would mislead or cannot be written."""
    if not has_suffix(path, suffix):
        raise CommandError(f"cannot write {path}: the name must end in {suffix}")
    if not path.parent.is_dir():
        raise CommandError(f"cannot write {path}: there is no folder {path.parent}")
