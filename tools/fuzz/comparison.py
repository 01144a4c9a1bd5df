"""Runs one case in Tensmith, and compares."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fuzz.graphs import Case
from fuzz.tensors import Array
from tensmith import compiler


def difference(
    case: Case, answers: Mapping[str, list[list[Array]]], threads: int, target: str = "native"
) -> str | None:
    """The first output that is neither oracle's. An error or a refusal is a difference too."""
    try:
        model = compiler.compile(case.model, target=target, threads=threads)
        runs = [model.run(feed) for feed in case.feeds]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    for at, results in enumerate(runs):
        for place, (y, result) in enumerate(zip(case.outputs, results, strict=True)):
            actual = np.asarray(result)
            expected = {name: answer[at][place] for name, answer in answers.items()}
            if not any(y.admits(actual, value) for value in expected.values()):
                lines = [f"{y.name} differs by more than {y.error:.2g} in run {at}"]
                for name, value in expected.items():
                    lines.append(f"  {name}: {_contrast(actual, value)}")
                return "\n".join(lines)
    return None


def _contrast(actual: Array, expected: Array) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{expected.dtype}{list(expected.shape)}, not {actual.dtype}{list(actual.shape)}"
    a, b = actual.ravel(), expected.ravel()
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(a.astype(float) - b), nan=np.inf) + (a != b)
    gaps[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    gaps[(a == b) & (np.signbit(a) != np.signbit(b))] = 0.5
    worst = np.argsort(-gaps, kind="stable")[: min(4, np.count_nonzero(gaps))]
    return f"{b[worst].tolist()}, not {a[worst].tolist()}, at {worst.tolist()} of {a.size}"
