"""Small models of kinds that other compilers have got wrong, both computed and folded."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensmith import compiler, ir

LINES = Path(__file__).with_name("edge_cases.jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}
REFUSED = {
    ("int8_dot_does_not_saturate", False): "the operator MatMulInteger",
    ("int8_dot_does_not_saturate", True): "the operator MatMulInteger",
    ("slice_negative_start_at_run_time", False): "a Slice's start computed from",
}


def array(description):
    dtype, words = np.dtype(description["dtype"]), description["values"].split()
    parse = {"f": float, "b": lambda word: word in ("1", "True", "true")}.get(dtype.kind, int)
    return np.array([*map(parse, words)], dtype).reshape(description["shape"])


@pytest.mark.parametrize("constant", [False, True], ids=["at_run_time", "constant"])
@pytest.mark.parametrize("name", CASES)
def test_an_edge_case_is_right_or_refused_by_name(name, constant):
    model = onnx.parser.parse_model(CASES[name]["model"])
    feed = {key: array(x) for key, x in CASES[name]["inputs"].items()}
    if constant:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(feed[key], key) for key in feed)
        feed = {}
    if reason := REFUSED.get((name, constant)):
        with pytest.raises(ir.UnsupportedError, match=reason):
            compiler.compile(model)
        return
    [actual], expected = compiler.compile(model).run(feed), array(CASES[name]["expected"])
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
