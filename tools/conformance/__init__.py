"""The onnx package's node cases, and the list of those that Tensmith does not pass."""

from __future__ import annotations

import functools
import tomllib
import warnings
from pathlib import Path
from typing import Literal, NamedTuple

from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests


class Excuse(NamedTuple):
    """Why some cases are not expected to give the suite's results."""

    kind: Literal["refused", "random", "disputed"]
    reason: str
    cases: list[str]
    message: str = ""
    """For refused cases, a part of the error."""
    oracle: Literal["", "onnxruntime", "float64 reference"] = ""
    """For disputed cases, what they are compared with instead."""


@functools.cache
def cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def excuses() -> list[Excuse]:
    text = Path(__file__).with_name("excuses.toml").read_text()
    return [Excuse(**entry) for entry in tomllib.loads(text)["excuse"]]


def excuse_by_case() -> dict[str, Excuse]:
    return {f"test_{name}": excuse for excuse in excuses() for name in excuse.cases}
