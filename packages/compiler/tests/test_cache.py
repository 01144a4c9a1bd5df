import os
import subprocess
import sys

import pytest

from tensmith.compiler import cache
from tensmith.compiler.cache import ObjectCache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_found_only_under_its_key_and_context(folder):
    assert ObjectCache("x86").get("k", lambda: b"first") == b"first"
    assert ObjectCache("x86").get("k", lambda: b"second") == b"first"
    assert ObjectCache("x86").get("j", lambda: b"third") == b"third"
    assert ObjectCache("arm").get("k", lambda: b"fourth") == b"fourth"


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_made_again(folder, damage):
    ObjectCache("").get("k", lambda: b"first")
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert ObjectCache("").get("k", lambda: b"second") == b"second"
    assert ObjectCache("").get("k", lambda: b"third") == b"second"


def test_an_entry_under_the_name_of_another_is_not_used(folder):
    ObjectCache("").get("a", lambda: b"a")
    [first] = folder.iterdir()
    ObjectCache("").get("b", lambda: b"b")
    [second] = set(folder.iterdir()) - {first}
    first.replace(second)
    assert ObjectCache("").get("b", lambda: b"b") == b"b"


@pytest.mark.parametrize("block", [lambda path: path.touch(), lambda path: path.mkdir(0o500)])
def test_a_folder_that_cannot_be_written_fails_nothing(folder, block):
    block(folder)
    objects = ObjectCache("")
    assert objects.get("k", lambda: b"code") == b"code"
    objects.trim()


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    objects = ObjectCache("")
    for key in "abc":
        objects.get(key, lambda: bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(5000))
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))
    for key in "ac":
        objects.get(key, bytes)
    objects.trim()
    assert [len(objects.get(key, bytes)) for key in "abc"] == [1000, 0, 1000]
    assert (folder / "notes.txt").exists()


def test_the_key_covers_installed_packages_and_not_a_folder_that_shares_their_name(
    folder, tmp_path
):
    def entries_after_a_compile():
        code = "from tensmith.compiler.cache import ObjectCache; ObjectCache('').get('k', bytes)"
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        return len(list(folder.iterdir()))

    (plugin := tmp_path / "tensmith/targets/abacus").mkdir(parents=True)
    (plugin / "py.typed").touch()
    (plugin / "rules.py").write_text("width = 1")
    (plugin / ".#rules.py").symlink_to("nowhere")
    assert entries_after_a_compile() == 1
    (tmp_path / "tensmith/notes.py").write_text("unrelated = True")
    assert entries_after_a_compile() == 1
    (plugin / "rules.py").write_text("width = 2")
    assert entries_after_a_compile() == 2


def test_a_cache_that_is_trimmed_now_and_then_stays_near_its_limit(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 200_000)
    for key in range(500):
        objects = ObjectCache("")
        objects.get(str(key), lambda: bytes(1000))
        objects.trim()
    assert 150 < len(list(folder.iterdir())) < 280
