"""The onnx package's own cases. Each is right at its tolerances, or is on the list of excuses."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import conformance
from conformance import page
from tensmith import ir, onnx_backend

SHARDS = 32
EXCUSES = conformance.excuse_by_case()


def arrays(value):
    if isinstance(value, list | tuple):
        return [*map(arrays, value)]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_shape_like(name, x):
    if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in "biuf":
        return False
    return x.ndim == 0 or (x.ndim == 1 and x.dtype == np.int64) or name in ("scales", "roi")


def variants(case):
    """The model as it is, and with its axes, shapes and scalars constant, as in real models."""
    [(inputs, _)] = case.data_sets
    feed = dict(zip((x.name for x in case.model.graph.input), arrays(inputs), strict=True))
    yield case.model, feed
    tensors = {x.name for x in case.model.graph.input if x.type.HasField("tensor_type")}
    if fixed := {name: x for name, x in feed.items() if name in tensors and is_shape_like(name, x)}:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x), name) for name, x in fixed.items()
        )
        yield model, {name: x for name, x in feed.items() if name not in fixed}


def assert_similar(expected, actual, case):
    """The suite's own comparison, which cannot take None, or a scalar in a sequence, by itself."""
    if isinstance(expected, list):
        for pair in zip(expected, actual, strict=True):
            assert_similar(*pair, case)
    elif expected is None:
        assert actual is None
    else:
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], case.rtol, case.atol)


def second_opinion(oracle, model, feed):
    if oracle == "onnxruntime":
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in feed.items()}
    return [x.astype(np.float32) for x in ReferenceEvaluator(model).run(None, wide)]


def check(case, model, feed):
    expected, excuse = arrays(case.data_sets[0][1]), EXCUSES.get(case.name)
    if excuse and excuse.kind == "refused":
        with pytest.raises(ir.UnsupportedError, match=excuse.message):
            onnx_backend.prepare(model)
        return
    actual = onnx_backend.prepare(model, threads=1).run(feed)
    if not excuse:
        assert_similar(expected, actual, case)
    elif excuse.kind == "random":
        assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    else:
        other = second_opinion(excuse.oracle, model, feed)
        assert_similar(other, actual, case)
        with pytest.raises(AssertionError):
            assert_similar(expected, other, case)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_case_is_right_or_excused(shard):
    failures = []
    for case in conformance.cases()[shard::SHARDS]:
        for model, feed in variants(case):
            try:
                check(case, model, feed)
            except (Exception, pytest.fail.Exception) as error:
                failures.append(f"{case.name}, given {list(feed)}: {error!r}")
    assert not failures, "\n".join(failures)


def test_the_excuses_name_cases_and_are_few():
    names = {case.name for case in conformance.cases()}
    assert EXCUSES.keys() <= names
    assert len(EXCUSES) < 0.05 * len(names)


def test_the_manual_shows_the_present_coverage():
    assert page.PATH.read_text() == page.text(), "run `python -m conformance.page` in tools/"
