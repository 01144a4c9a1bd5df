import ml_dtypes
import numpy as np
import pytest

from tensmith.cli.errors import CommandError
from tensmith.cli.inputs import complete, restore
from tensmith.runtime import TensorSpec

SPECS = [
    TensorSpec("x", np.dtype("float32"), ("batch", "length", 4)),
    TensorSpec("mask", np.dtype("int64"), ("batch", "length")),
]


def test_one_shape_sizes_every_input_that_shares_its_symbols():
    made = complete(SPECS, {}, {"mask": (2, 5)})
    assert (made["x"].dtype, made["x"].shape) == (np.float32, (2, 5, 4))
    np.testing.assert_array_equal(made["mask"], np.ones((2, 5), np.int64), strict=True)


def test_a_given_array_is_kept_and_sizes_the_rest():
    made = complete(SPECS, {"mask": np.zeros((3, 7), np.int64)}, {})
    assert not made["mask"].any()
    assert made["x"].shape == (3, 7, 4)


def test_made_up_inputs_are_repeatable():
    first, second = (complete(SPECS, {}, {"mask": (2, 5)})["x"] for _ in range(2))
    assert first.std() > 0.5
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "--shape x=1,1,4"),
        ({"mask": (2, "length")}, "--shape x=2,1,4"),
        ({"typo": (1,)}, "no input 'typo', only x, mask"),
        ({"x": (1, 2, 5)}, r"must have shape \[1, 2, 4\]"),
        ({"x": (1, 2)}, r"must have shape \[1, 2, 4\]"),
        ({"x": (1, 2, 4), "mask": (1, 3)}, r"must have shape \[1, 2\]"),
    ],
)
def test_shapes_that_do_not_settle_the_inputs_are_refused(shapes, message):
    with pytest.raises(CommandError, match=message):
        complete(SPECS, {}, shapes)


def test_only_types_that_files_cannot_hold_are_converted():
    specs = [TensorSpec(str(t), t, (1,)) for t in map(np.dtype, [ml_dtypes.bfloat16, np.float16])]
    restored = restore(specs, dict.fromkeys(["bfloat16", "float16"], np.ones(1, np.float32)))
    assert restored["bfloat16"].dtype == ml_dtypes.bfloat16
    assert restored["float16"].dtype == np.float32
