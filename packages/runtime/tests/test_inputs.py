import pickle
import types

import ml_dtypes
import numpy as np
import pytest

from tensmith import runtime
from tensmith.runtime.inputs import conformed


def unaligned(x):
    return np.ndarray(x.shape, x.dtype, bytearray(b"\0" + x.tobytes()), offset=1)


class Subclass(np.ndarray):
    pass


FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "swapped bytes": lambda x: x.astype(x.dtype.newbyteorder()),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "subclass": lambda x: x.view(Subclass),
    "nothing masked": np.ma.masked_array,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_array_is_accepted(model, example, form):
    ids, x, expected = example(7)
    np.testing.assert_allclose(model(form(ids), form(x))[0], expected, rtol=1e-5)


def test_a_broadcast_array_is_accepted(model):
    _, negated = model([0, 1, 2], np.broadcast_to(np.float32([1, 2]), (3, 2)))
    assert negated.tolist() == [[-1, -2]] * 3


def test_names_may_come_in_any_order_and_any_mapping(model, example):
    ids, x, expected = example(4)
    for inputs in ({"x": x, "ids": ids}, types.MappingProxyType({"ids": ids, "x": x})):
        np.testing.assert_allclose(model.run(inputs)[0], expected, rtol=1e-5)


IDS, X = np.zeros(3, np.int64), np.zeros((3, 2), np.float32)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": IDS}, "the input 'x' is missing"),
        ({"ids": IDS, "x": X, "z": X}, "there is no input 'z'"),
        ([IDS, X], "takes a dict"),
        ({"ids": IDS, "x": X.astype(float)}, "'x' is float64, and the model takes float32"),
        ({"ids": IDS, "x": X.T}, r"'x' has shape \[2, 3\]"),
        ({"ids": IDS, "x": X[0]}, r"'x' has shape \[2\]"),
        ({"ids": IDS, "x": [[1, 2], [3]]}, "'x' is not an array"),
        ({"ids": IDS, "x": None}, "'x' is object"),
        ({"ids": IDS, "x": np.ma.masked_equal(X, 0)}, "'x' has masked elements"),
        ({"ids": IDS[:2], "x": X}, r"n = 2, m = 3.*node 'add'"),
        ({"ids": IDS + 3, "x": X}, "out of range in node 'lookup'"),
    ],
)
def test_a_wrong_input_is_named_and_does_no_harm(model, example, inputs, message):
    ids, x, expected = example(3)
    model(ids, x)
    with pytest.raises(runtime.InputError, match=message):
        model.run(inputs)
    np.testing.assert_allclose(model(ids, x)[0], expected, rtol=1e-5)


def test_the_count_of_positional_inputs_is_checked(model):
    with pytest.raises(runtime.InputError, match=r"got 1 inputs.*'ids'.*'x'"):
        model(IDS)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.int32([-1]), "int64"),
        (np.uint8([255]), "int16"),
        (np.float16([0.5]), "float32"),
        (np.array([0.5], ml_dtypes.bfloat16), "float32"),
        ([0.1, np.inf, np.nan], "float32"),
        ([0.1], "bfloat16"),
        ([0.3, -448, np.nan], "float8_e4m3fn"),
        ([-6, 0.4], "float4_e2m1fn"),
        ([-8, 7], "int4"),
        (np.array([-8], ml_dtypes.int4), "int8"),
        (np.array([15], ml_dtypes.uint4), "int32"),
        (np.array([1.5], ml_dtypes.float8_e4m3fn), "float32"),
        ([1, 2], "float32"),
        ([255], "uint8"),
        ([0, 1], "bool"),
        ([], "int32"),
    ],
)
def test_what_loses_nothing_is_converted(given, dtype):
    array = conformed(runtime.TensorSpec("x", np.dtype(dtype), ("n",)), given)
    assert array.dtype == dtype
    assert array.tobytes() == np.array(given, dtype).tobytes()


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.int64([1]), "int32"),
        (np.int8([1]), "uint8"),
        (np.int8([1]), "float32"),
        (np.uint8([1]), "bool"),
        (np.float16([1]), "bfloat16"),
        (np.float16([1]), "float8_e5m2"),
        (np.array([1], ml_dtypes.float8_e8m0fnu), "float16"),
        (np.array([1], ml_dtypes.int4), "uint8"),
        (np.int8([1]), "int4"),
        ([8], "int4"),
        ([-1], "uint2"),
        ([500], "float8_e4m3fn"),
        ([np.inf], "float8_e4m3fn"),
        ([7], "float4_e2m1fn"),
        ([np.nan], "float4_e2m1fn"),
        ([-1], "float8_e8m0fnu"),
        ([1.5], "int64"),
        ([256], "uint8"),
        ([-1], "uint64"),
        ([2**63], "int64"),
        ([2**70], "int64"),
        ([2], "bool"),
        ([1e39], "float32"),
        ([1j], "float32"),
        (["1"], "float32"),
    ],
)
def test_what_could_lose_something_is_refused(given, dtype):
    with pytest.raises(runtime.InputError, match=rf"'x'.*{dtype}"):
        conformed(runtime.TensorSpec("x", np.dtype(dtype), ("n",)), given)
