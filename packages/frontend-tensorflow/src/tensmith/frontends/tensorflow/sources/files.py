"""Reading TensorFlow's files, without running anything in them."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tensmith import ir

REMEDY = "It may be truncated, or another kind of file; download or save it again"


def parsed(path: Path, message: Any, kind: str) -> Any:
    """`message`, filled from a binary file or from a `.pbtxt`."""
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise ir.CompileError(f"cannot read {path}: {error.strerror or error}") from None
    try:
        if path.suffix.lower() == ".pbtxt":
            return text_format.Parse(contents, message)
        message.ParseFromString(contents)
    except Exception as error:  # protobuf has its own
        cause = str(error)[:200]
        raise ir.CompileError(f"{path} cannot be read as {kind} ({cause}). {REMEDY}") from None
    return message


@contextmanager
def linked(path: Path, name: str) -> Iterator[Path]:
    """`path` under another name, for a library that reads too much into the user's own."""
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, name)).symlink_to(path.resolve())
        yield link
