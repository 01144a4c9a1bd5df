"""The onnx package's own cases. Each is right at its tolerances, or refused as unsupported."""

import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tensmith import compiler, ir
from tensmith.frontends.onnx import CONVERTERS

SHARDS = 8

# ONNX Runtime does not give what these expect either, so they are compared with it instead. The
# first counts the overhang of a window, unlike PyTorch and its own siblings. The second wants
# log(1 + 1e-8) not to be 0, even where the model spells out the sum and the logarithm.
DISPUTED = re.compile(
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|logsoftmax_small_log_probability"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def is_shape_like(name, x):
    if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in "biuf":
        return False
    return x.ndim == 0 or (x.ndim == 1 and x.dtype == np.int64) or name in ("scales", "roi")


def variants(case):
    """The model as it is, and with its axes, shapes and scalars constant, as in real models."""
    names = [x.name for x in case.model.graph.input]
    feed = dict(zip(names, arrays(case.data_sets[0][0]), strict=False))
    yield case.model, feed
    if fixed := {name: x for name, x in feed.items() if is_shape_like(name, x)}:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x), name) for name, x in fixed.items()
        )
        yield model, {name: x for name, x in feed.items() if name not in fixed}


def expectation(case, model, feed):
    if DISPUTED.search(case.name):
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return arrays(case.data_sets[0][1])


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_case_is_right_or_refused(cases, shard):
    compiled = 0
    for case in cases[shard::SHARDS]:
        for model, feed in variants(case):
            try:
                native = compiler.compile(model, threads=1)
            except ir.UnsupportedError:
                continue
            compiled += 1
            for pair in zip(native.run(feed), expectation(case, model, feed), strict=True):
                np.testing.assert_allclose(
                    *pair, case.rtol, case.atol, err_msg=case.name, strict=True
                )
    assert compiled >= 100


def test_every_converter_takes_some_case(cases):
    """So none passes the test above by refusing everything."""
    unseen = set(CONVERTERS)
    for case in cases:
        used = {node.op_type for node in case.model.graph.node}
        for model, _ in variants(case) if used & unseen else ():
            try:
                compiler.inspect(model, "imported")
            except ir.UnsupportedError:
                continue
            unseen -= used
    assert not unseen
