"""Writing files so that a reader sees the old contents or the new, never a part."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block succeeds. If `durable`, it is on disk by then."""
    final = Path(os.path.realpath(path))
    scratch = final.parent / f".{os.urandom(8).hex()}.partial"
    try:
        permissions = _permissions(final)
        with scratch.open("xb") as file:
            if permissions is not None:
                with suppress(OSError):  # some file systems have none
                    scratch.chmod(permissions)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def _permissions(path: Path) -> int | None:
    """Those of the file that is to be replaced, if there is one. A device or pipe must not be."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return stat.S_IMODE(mode)
