"""The peers that only the benchmark races."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from tensmith.cli.engines import Engine, Inference, Inputs


@dataclass(frozen=True)
class OpenVino(Engine):
    """Runs an ONNX file on OpenVINO at its best: tuned for latency, with static shapes."""

    precision: str

    def import_library(self) -> Any:
        # OpenVINO reports its use if it can import this package, and does without it otherwise.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        return openvino

    def load(self, library: Any, inputs: Inputs) -> Inference:
        core = library.Core()
        model = core.read_model(self.path)
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.threads,
            # Left to itself, it picks bfloat16 wherever the CPU has it.
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[self.precision],
        }
        request = core.compile_model(model, "CPU", options).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True).to_tuple()
