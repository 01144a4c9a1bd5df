from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from tensmith.cli.app import main


@dataclass
class Command:
    """Runs `tensmith` in this process."""

    capture: pytest.CaptureFixture

    def __call__(self, *arguments):
        """What a successful command prints."""
        status, printed = self._run(arguments)
        assert status == 0, printed.err
        return printed.out

    def error(self, *arguments):
        """The message of a command that fails cleanly."""
        status, printed = self._run(arguments)
        assert status != 0
        assert not printed.out
        assert "Traceback" not in printed.err
        return printed.err

    def _run(self, arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, self.capture.readouterr()


@pytest.fixture
def tensmith(tmp_path, monkeypatch, capfd):
    """The command, in a folder that holds the model dense.onnx and its input x.npy."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        dense (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
            [project] product = MatMul(x, w)
            [rectify] y = Relu(product)
        }
    """)
    onnx.save(model, "dense.onnx")
    np.save("x.npy", np.array([[1, 1, 2], [2, 1, 0]], np.float32))
    return Command(capfd)
