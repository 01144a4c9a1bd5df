"""Named arrays in .npy and .npz files.

Archives are read and written member by member, since `np.savez` mistakes a tensor called "file"
or "allow_pickle" for one of its own parameters.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array

from tensmith import runtime
from tensmith.cli.errors import CommandError, accessing


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """The type that stands for `dtype` in a file: float32 for bfloat16 and its like."""
    return np.dtype(np.float32) if dtype.isbuiltin == 2 else dtype


def read_inputs(assignments: Iterable[str] | None, archive: Path | None) -> dict[str, np.ndarray]:
    """The arrays that `--input` and `--inputs` give. The first overrides the second."""
    arrays: dict[str, np.ndarray] = {}
    for assignment in assignments or ():
        name, _, file = assignment.partition("=")
        if not name or not file:
            raise CommandError(f"--input {assignment}: expected NAME=FILE, such as x=x.npy")
        if name in arrays:
            raise CommandError(f"--input is given twice for '{name}'")
        arrays[name] = _read_npy(Path(file).expanduser())
    return (_read_npz(archive) if archive else {}) | arrays


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replaces `path` with an archive of `arrays`, or leaves it as it was."""
    with accessing("write", path), runtime.atomic_write(path) as file, ZipFile(file, "w") as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                stored = array.astype(stored_dtype(array.dtype), copy=False)
                write_array(member, stored, allow_pickle=False)


def _read_npy(path: Path) -> np.ndarray:
    with _reading(path, ".npy"), path.open("rb") as file:
        return read_array(file, allow_pickle=False)


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with _reading(path, ".npz"), ZipFile(path) as zipped:
        return {
            member.removesuffix(".npy"): read_array(zipped.open(member), allow_pickle=False)
            for member in zipped.namelist()
        }


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    with accessing("read", path):
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # Damage surfaces as whatever zipfile, zlib or ast raises.
            raise CommandError(f"{path} is not a usable {kind} file: {error}") from error
