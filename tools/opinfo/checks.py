"""Judging samples. Many are traced and compiled as one model, which costs far less."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from opinfo.samples import Sample, dense_copy
from tensmith import compiler, ir, runtime
from tensmith.frontends.torch import pieces, program, tensors, tracing

_SAMPLES_PER_MODEL = 32
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""Relative and absolute. PyTorch rounds to these types after each step, and Tensmith once."""
_TOLERANCE = 1e-4


class Verdict(NamedTuple):
    sample: Sample
    kind: Literal["right", "refused", "wrong"]
    reason: str = ""


def judge(samples: Iterable[Sample]) -> Iterator[Verdict]:
    pack: list[Sample] = []
    for sample in samples:
        if reason := _reason_not_to_trace(sample):
            yield Verdict(sample, "refused", reason)
            continue
        pack.append(sample)
        if len(pack) == _SAMPLES_PER_MODEL:
            yield from _bisecting(pack)
            pack = []
    yield from _bisecting(pack) if pack else ()


def _reason_not_to_trace(sample: Sample) -> str:
    """A quick trial, so that one such sample does not spoil a whole model."""
    try:
        for x in (*sample.tensors, *sample.expected):
            tensors.type_of(x)
        with warnings.catch_warnings(action="ignore"), FakeTensorMode(shape_env=ShapeEnv()):
            sample(torch.empty(x.shape, dtype=x.dtype) for x in sample.tensors)
    except Exception as error:  # each operator fails in a way of its own
        return f"{type(error).__name__}: {error}"
    return ""


def _bisecting(pack: Sequence[Sample]) -> Iterator[Verdict]:
    try:
        with warnings.catch_warnings(action="ignore"):
            verdicts = _together(pack)
    except Exception as error:
        if len(pack) > 1:
            yield from _bisecting(pack[: len(pack) // 2])
            yield from _bisecting(pack[len(pack) // 2 :])
        else:  # a crash is no refusal
            is_clear = isinstance(error, ir.CompileError | runtime.InputError)
            yield Verdict(
                pack[0], "refused" if is_clear else "wrong", f"{type(error).__name__}: {error}"
            )
    else:
        yield from verdicts


def _together(pack: Sequence[Sample]) -> list[Verdict]:
    def call(*given: Any) -> list[Any]:
        remaining = (x.clone() for x in given)
        return [y for sample in pack for y in sample(remaining)]

    given = tuple(dense_copy(x) for sample in pack for x in sample.tensors)
    traced = tracing.decomposed(tracing.export(tracing.Function(call), given, {}, ()))
    inputs, outputs = program.user_inputs(traced), iter(program.user_outputs(traced))
    nodes = [node for node in traced.graph.nodes if node.op == "call_function"]
    importer = pieces.imported(nodes, inputs, program.weights(traced))
    causes = {node: str(node.target) for node in importer.failed}
    for node in nodes:
        if earlier := [causes[x] for x in node.all_input_nodes if x in causes]:
            causes[node] = earlier[0]
    verdicts, kept = [], []
    for sample in pack:
        own = list(itertools.islice(outputs, len(sample.expected)))
        if reasons := [causes[node] for node in own if node in causes]:
            verdicts.append(Verdict(sample, "refused", reasons[0]))
        else:
            kept.append((sample, own))
    if causes and kept:  # without the statements and guards that stand for what failed
        importer = pieces.imported(
            [x for x in nodes if x not in causes], inputs, program.weights(traced)
        )
    if kept:
        graph = importer.b.finish((x.name, importer.output(x)) for _, own in kept for x in own)
        model = compiler.compile(graph, threads=1)
        results = iter(model.run({x.name: y for x, y in zip(inputs, given, strict=True)}))
        for sample, own in kept:
            verdicts.append(_compare(sample, [tensors.from_array(next(results)) for _ in own]))
    return verdicts


def _compare(sample: Sample, results: Sequence[Any]) -> Verdict:
    for actual, expected in zip(results, sample.expected, strict=True):
        close = _TOLERANCES.get(expected.dtype, _TOLERANCE) * expected.is_floating_point()
        try:
            torch.testing.assert_close(actual, expected, rtol=close, atol=close, equal_nan=True)
        except AssertionError as error:
            return Verdict(sample, "wrong", " ".join(str(error).split()))
    return Verdict(sample, "right")
