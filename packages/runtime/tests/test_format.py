import dataclasses
import errno
import os
import struct

import numpy as np
import pytest

from tensmith import runtime


def test_a_version_1_file_opens_and_runs(model, example):
    ids, x, expected = example(5)
    y, negated = model.run({"ids": ids, "x": x})
    np.testing.assert_allclose(y, expected, rtol=1e-5)
    np.testing.assert_array_equal(negated, -x)


def test_a_version_1_file_describes_itself_on_any_machine(stored):
    artifact = runtime.read(stored)
    assert (artifact.target, artifact.features) == ("x86-64", ("sse2",))
    assert [(x.name, str(x)) for x in artifact.inputs] == [
        ("ids", "int64[n]"),
        ("x", "float32[m, 2]"),
    ]
    assert [x.name for x in artifact.outputs] == ["y", "negated"]
    assert any("lookup" in kernel.nodes for kernel in artifact.kernels)


@pytest.mark.usefixtures("model")  # which skips other machines
@pytest.mark.parametrize("version", [2, 3])
def test_a_later_file_opens_and_runs(stored, example, version, request):
    if version == 3:
        request.getfixturevalue("opencl")
    model = runtime.load(stored.with_name(f"version_{version}.tsm"), threads=2)
    assert [x.name for x in model.inputs] == ["ids", "x", "count", "past"]
    assert [str(model.inputs[-1]), str(model.outputs[-1])] == [
        "optional(sequence(float32))",
        "sequence(float32)",
    ]
    ids, x, expected = example(5)
    past, draws = None, []
    for count in (3, 5000, 0, 3):
        y, noise, past = model(ids, x, [count], past)
        np.testing.assert_allclose(y, expected, rtol=1e-5)
        assert noise.shape == (count,)
        assert ((noise >= 0) & (noise < 1)).all()
        draws.append(noise.tolist())
        assert [item.tolist() for item in past] == draws
    assert draws[0] != draws[-1]
    with pytest.raises(runtime.InputError, match="out of range in node 'lookup'"):
        model(ids + 3, x, [1], None)
    with pytest.raises(runtime.InputError, match="became a constant"):
        model.run({"table": x})


def test_a_file_for_a_device_describes_itself_on_any_machine(stored):
    artifact = runtime.read(stored.with_name("version_3.tsm"))
    assert (artifact.device.api, artifact.features) == ("opencl", ("sse2",))
    assert any("rectify" in kernel.nodes for kernel in artifact.device.on_host)
    assert all(grid.name.encode() in grid.text for grid in artifact.device.grids)


@pytest.mark.parametrize("version", range(1, runtime.FORMAT_VERSION + 1))
def test_saving_loses_nothing(stored, tmp_path, version):
    original = runtime.read(stored.with_name(f"version_{version}.tsm"))
    original.save(tmp_path / "copy.tsm")
    copy = runtime.read(tmp_path / "copy.tsm")
    for field in dataclasses.fields(original):
        np.testing.assert_equal(getattr(copy, field.name), getattr(original, field.name))


@pytest.mark.parametrize("size", [0, 1, 4096, (2 << 20) + 3])
def test_weights_are_page_aligned_in_the_file_and_in_memory(stored, tmp_path, size):
    path, weights = tmp_path / "m.tsm", np.random.default_rng(0).integers(0, 256, size, np.uint8)
    dataclasses.replace(runtime.read(stored), weights=weights).save(path)
    start = path.stat().st_size - size
    assert start % 4096 == 0
    np.testing.assert_array_equal(np.memmap(path, np.uint8, "r")[start:], weights)
    loaded = runtime.read(path).weights
    np.testing.assert_array_equal(loaded, weights)
    assert loaded.ctypes.data % 4096 == 0


def test_a_truncated_or_extended_file_is_refused(stored, tmp_path):
    whole, path = stored.read_bytes(), tmp_path / "cut.tsm"
    cuts = [whole[:size] for size in (*range(1, 70), len(whole) // 2, len(whole) - 1)]
    for contents in (*cuts, whole + b"\0"):
        path.write_bytes(contents)
        with pytest.raises(runtime.FormatError, match=r"cut\.tsm is truncated"):
            runtime.read(path)


def test_any_flipped_bit_is_noticed(stored, tmp_path):
    whole, path = stored.read_bytes(), tmp_path / "flipped.tsm"
    header = range(56 * 8)
    for bit in (*header, *range(len(whole) * 8 - 1, len(header), -397)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(runtime.FormatError, match=r"flipped\.tsm"):
            runtime.read(path)


@pytest.mark.parametrize("contents", [b"", b"hello", b"\x7fELF" + bytes(200), b"\x89TSM\n\x1a\n"])
def test_a_foreign_file_is_refused(tmp_path, contents):
    (path := tmp_path / "m.tsm").write_bytes(contents)
    with pytest.raises(runtime.FormatError, match=r"is not a \.tsm model"):
        runtime.load(path)


def test_a_newer_file_asks_for_an_upgrade(stored, tmp_path):
    newer = stored.read_bytes()[:8] + struct.pack("<Q", runtime.FORMAT_VERSION + 1)
    (path := tmp_path / "m.tsm").write_bytes(newer)
    with pytest.raises(runtime.FormatError, match="upgrade tensmith-runtime"):
        runtime.load(path)


@pytest.mark.parametrize("name", ["absent.tsm", "."])
def test_what_is_not_a_file_cannot_be_loaded(tmp_path, name):
    with pytest.raises(runtime.ModelError, match="cannot read"):
        runtime.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(stored, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "m.tsm").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*m\.tsm"):
        runtime.read(stored).save(path)
    assert [(x, x.read_bytes()) for x in tmp_path.iterdir()] == [(path, b"old")]


def test_a_model_does_not_depend_on_the_file_it_came_from(model, example, tmp_path):
    ids, x, expected = example(3)
    model.save(path := tmp_path / "m.tsm")
    first = runtime.load(path)
    first.save(path)
    second = runtime.load(path)
    path.write_bytes(b"")
    for loaded in (first, second):
        np.testing.assert_allclose(loaded(ids, x)[0], expected, rtol=1e-5)


def test_saving_follows_a_link_and_keeps_permissions(stored, tmp_path):
    real, link = tmp_path / "real.tsm", tmp_path / "link.tsm"
    real.touch(0o600)
    link.symlink_to(real)
    runtime.read(stored).save(link)
    assert link.is_symlink()
    assert runtime.read(real).target == "x86-64"
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(path)])
def test_saving_replaces_only_regular_files(stored, tmp_path, make):
    make(path := tmp_path / "m.tsm")
    with pytest.raises(OSError, match=r"m\.tsm"):
        runtime.read(stored).save(path)
    assert not path.is_file()
    assert list(tmp_path.iterdir()) == [path]
