import subprocess
import sys

import numpy as np
import pytest

from tensmith.cli.engines import OnnxRuntime
from tensmith.cli.errors import CommandError
from tensmith.cli.race import race, relative_error


@pytest.mark.usefixtures("tensmith")
def test_each_engine_gets_every_round(tmp_path):
    engines = {f"on {n}": OnnxRuntime(tmp_path / "dense.onnx", threads=n) for n in (1, 2)}
    results = race(engines, {"x": np.float32([[1, 1, 2]])}, rounds=2)
    assert list(results) == ["on 1", "on 2"]
    for result in results.values():
        assert len(result.rounds) == 2
        assert result.outputs[0].tolist() == [[14, 0]]


def test_a_peer_is_not_charged_for_the_memory_of_tensmith():
    code = "import sys, tensmith.cli.race; print('llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_engine_that_fails_is_named(tmp_path):
    with pytest.raises(CommandError, match=r"peer failed: .*absent\.onnx"):
        race({"peer": OnnxRuntime(tmp_path / "absent.onnx", threads=1)}, {}, rounds=1)


@pytest.mark.parametrize(
    ("outputs", "reference", "error"),
    [
        ([[3, 5]], [[3, 4]], 0.2),
        ([[100], [2]], [[100], [1]], 1),
        ([[0, 0]], [[0, 0]], 0),
        ([[np.nan, -np.inf, 3]], [[np.nan, -np.inf, 2]], 0.5),
        ([[np.nan, 1]], [[1, 1]], np.inf),
        ([[1, 1]], [[1]], np.inf),
        ([[1]], [[1], [1]], np.inf),
    ],
)
def test_relative_error(outputs, reference, error):
    outputs, reference = ([np.array(x) for x in arrays] for arrays in (outputs, reference))
    assert relative_error(outputs, reference) == pytest.approx(error)
