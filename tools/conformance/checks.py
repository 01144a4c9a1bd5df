"""Running a node case, and judging its results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import conformance
from tensmith import compiler, ir, onnx_backend, runtime

_EXCUSES = conformance.excuse_by_case()


class Outcome(NamedTuple):
    faults: list[str]
    on_host: set[str]
    """For a device, why some kernels ran on the CPU."""


def check(case: TestCase, target: str = "native") -> Outcome:
    """A case is without faults if it is right at its tolerances, or does what its excuse says."""
    outcome, excuse = Outcome([], set()), _EXCUSES.get(case.name)
    refusal = excuse.message if excuse and excuse.kind == "refused" else None
    for model, feed in _variants(case):
        try:
            artifact = compiler.build(model, target=target)
            assert refusal is None, "it was not refused"
            if artifact.device:
                outcome.on_host.update(kernel.reason for kernel in artifact.device.on_host)
            actual = onnx_backend.PreparedModel(runtime.Model(artifact, 1)).run(feed)
            _judge(case, model, feed, actual)
        except Exception as error:
            if not (isinstance(error, ir.UnsupportedError) and refusal and refusal in str(error)):
                outcome.faults.append(f"{case.name}, given {list(feed)}: {error!r}")
    return outcome


def _arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_arrays, value)]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_shape_like(name: str, x: object) -> bool:
    if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in "biuf":
        return False
    return x.ndim == 0 or (x.ndim == 1 and x.dtype == np.int64) or name in ("scales", "roi")


def _variants(case: Any) -> Iterator[tuple[onnx.ModelProto, dict[str, Any]]]:
    """The model as it is, and with its axes, shapes and scalars constant, as in real models."""
    [(inputs, _)] = case.data_sets
    feed = dict(zip((x.name for x in case.model.graph.input), _arrays(inputs), strict=True))
    yield case.model, feed
    tensors = {x.name for x in case.model.graph.input if x.type.HasField("tensor_type")}
    if fixed := {
        name: x for name, x in feed.items() if name in tensors and _is_shape_like(name, x)
    }:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x), name) for name, x in fixed.items()
        )
        yield model, {name: x for name, x in feed.items() if name not in fixed}


def _assert_similar(expected: Any, actual: Any, case: TestCase) -> None:
    """The suite's own comparison, which cannot take None, or a scalar in a sequence, by itself."""
    if isinstance(expected, list):
        for wanted, given in zip(expected, actual, strict=True):
            _assert_similar(wanted, given, case)
    elif expected is None:
        assert actual is None
    else:
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], case.rtol, case.atol)


def _second_opinion(oracle: str, model: onnx.ModelProto, feed: dict[str, Any]) -> Any:
    if oracle == "onnxruntime":
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    wide = {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in feed.items()}
    return [np.asarray(x, np.float32) for x in ReferenceEvaluator(model).run(None, wide)]


def _judge(case: Any, model: onnx.ModelProto, feed: dict[str, Any], actual: Any) -> None:
    expected, excuse = _arrays(case.data_sets[0][1]), _EXCUSES.get(case.name)
    if not excuse:
        _assert_similar(expected, actual, case)
    elif excuse.kind == "random":
        assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    else:
        other = _second_opinion(excuse.oracle, model, feed)
        _assert_similar(other, actual, case)
        try:
            _assert_similar(expected, other, case)
        except AssertionError:
            return
        raise AssertionError(f"{excuse.oracle} agrees with the suite, so it needs no excuse")
