"""Object code on disk, under a key of all that it depends on."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

import tensmith
from tensmith import runtime

MOST_BYTES = 256 << 20
_TRIMS = 64
"""On average, while `MOST_BYTES` are written."""
_DIGEST_BYTES = 16


@functools.cache
def _compiler_digest() -> bytes:
    """Covers the source of every installed part of Tensmith."""
    digest = xxhash.xxh3_128()
    # Any folder called tensmith on the module path joins the namespace, be it a whole checkout.
    markers = {
        marker
        for folder in tensmith.__path__
        for pattern in ("*/py.typed", "*/*/py.typed")
        for marker in Path(folder).glob(pattern)
    }
    for marker in sorted(markers):
        for path in sorted(marker.parent.rglob("*.py")):
            with suppress(OSError):  # such as an editor's lock, which is a dangling link
                digest.update(path.read_bytes())
    return digest.digest()


def _folder() -> Path:
    if chosen := os.environ.get("TENSMITH_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("tensmith")


class ObjectCache:
    """A cache never fails a compile: an entry that cannot be read or written is simply absent."""

    def __init__(self, context: str) -> None:
        self.folder = _folder()
        self._context = _compiler_digest() + context.encode()
        self._trim_is_due = False

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        name = xxhash.xxh3_128_digest(self._context + key.encode())
        path = self.folder / f"{name.hex()}.tso"
        with suppress(OSError):
            entry = path.read_bytes()
            if entry[:_DIGEST_BYTES] == xxhash.xxh3_128_digest(name + entry[_DIGEST_BYTES:]):
                with suppress(OSError):
                    path.touch()
                return entry[_DIGEST_BYTES:]
        code = make()
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with runtime.atomic_write(path, durable=False) as file:
                file.write(xxhash.xxh3_128_digest(name + code) + code)
            # Listing a full cache takes longer than a small compile, so chance picks when to.
            self._trim_is_due |= int.from_bytes(name) % (MOST_BYTES // _TRIMS + 1) < len(code)
        return code

    def trim(self) -> None:
        """Removes the entries that were used longest ago, until the rest fit in `MOST_BYTES`."""
        if not self._trim_is_due:
            return
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self.folder.glob("*.tso")]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total += status.st_size
                if total > MOST_BYTES:
                    path.unlink(missing_ok=True)
