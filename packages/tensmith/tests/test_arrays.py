import ml_dtypes
import numpy as np
import pytest

from tensmith.cli.arrays import read_inputs, write_npz
from tensmith.cli.errors import CommandError
from tensmith.cli.reports import summarize


def test_any_name_survives_an_archive(tmp_path):
    names = ["file", "allow_pickle", "/layer.0/Add:0", "../up", "a", "a.npy", "größe", "a=b"]
    write_npz(tmp_path / "all.npz", {name: np.array(i) for i, name in enumerate(names)})
    arrays = read_inputs([], tmp_path / "all.npz")
    assert {name: int(x) for name, x in arrays.items()} == {n: i for i, n in enumerate(names)}


def test_bfloat16_is_written_as_float32(tmp_path):
    write_npz(tmp_path / "out.npz", {"y": np.array([1.5, -3], ml_dtypes.bfloat16)})
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], np.float32([1.5, -3]), strict=True)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.npz"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="allow_pickle"):
        write_npz(path, {"fine": np.zeros(3), "objects": np.array([{}])})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_one_input_overrides_the_archive(tmp_path):
    np.savez(tmp_path / "all.npz", a=1, b=2)
    np.save(tmp_path / "b.npy", 3)
    assert read_inputs([f"b={tmp_path / 'b.npy'}"], tmp_path / "all.npz") == {"a": 1, "b": 3}


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    np.savez(tmp_path / "all.npz", x=np.array([{}]))
    with pytest.raises(CommandError, match=r"not a usable \.npy"):
        read_inputs([f"x={tmp_path / 'x.npy'}"], None)
    with pytest.raises(CommandError, match=r"not a usable \.npz"):
        read_inputs([], tmp_path / "all.npz")


@pytest.mark.parametrize("length", [0, 5, 40, 130])
def test_a_truncated_file_is_named(tmp_path, length):
    path = tmp_path / "cut.npy"
    np.save(path, np.zeros(8))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CommandError, match=r"cut\.npy"):
        read_inputs([f"x={path}"], None)


@pytest.mark.parametrize(
    ("array", "summary"),
    [
        (np.zeros((0, 3)), ""),
        (np.array(2**60), str(2**60)),
        (np.array([True, False]), "True, False"),
        (np.array([1 / 3], ml_dtypes.bfloat16), "0.334"),
        (np.arange(10).reshape(2, 5), "max 9 at [1, 4], min 0, mean 4.5"),
        (np.array([np.inf, -np.inf] * 5), "max inf at [0], min -inf, mean nan"),
    ],
)
def test_summary(array, summary):
    assert summarize(array) == summary
