"""The two other implementations of ONNX."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from fuzz.tensors import Array

Feed: TypeAlias = dict[str, Array]
Run: TypeAlias = Callable[[Feed], list[Array]]


def _runtime(model: onnx.ModelProto) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    return lambda feed: list(session.run(None, feed))


def _reference(model: onnx.ModelProto) -> Run:
    evaluator = ReferenceEvaluator(model)

    def run(feed: Feed) -> list[Array]:
        with warnings.catch_warnings(action="ignore"):
            # Some of its operators write to their inputs.
            return [
                np.array(y) for y in evaluator.run(None, {k: x.copy() for k, x in feed.items()})
            ]

    return run


RUNTIME, REFERENCE = "ONNX Runtime", "onnx.reference"
ORACLES = {RUNTIME: _runtime, REFERENCE: _reference}


def consult(
    names: Iterable[str], model: onnx.ModelProto, feeds: Sequence[Feed]
) -> dict[str, tuple[Run, list[list[Array]]]]:
    """For each oracle that can run the model on every feed: how to run it, and its outputs."""
    answers = {}
    for name in names:
        with suppress(Exception):
            run = ORACLES[name](model)
            answers[name] = run, [run(feed) for feed in feeds]
    return answers
