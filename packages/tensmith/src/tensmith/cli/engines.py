"""Inference engines behind one interface, so that they can be timed alike."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Inputs = dict[str, Any]
Outputs = Sequence[Any]
"""Each is an array, a list of them, or None."""
Inference = Callable[[], Outputs]


@dataclass(frozen=True)
class Engine(ABC):
    """A model file and a way to run it. It holds nothing loaded, so it can go to any process."""

    path: Path
    threads: int

    @abstractmethod
    def import_library(self) -> Any:
        """The engine's module. Importing is apart from loading, since only loading is timed."""

    @abstractmethod
    def load(self, library: Any, inputs: Inputs) -> Inference:
        """Loads the model, and returns a call that runs it on `inputs`."""


class Tensmith(Engine):
    """Runs a `.tsm` file."""

    def import_library(self) -> Any:
        from tensmith import runtime

        return runtime

    def load(self, library: Any, inputs: Inputs) -> Inference:
        model = library.load(self.path, threads=self.threads)
        return lambda: model.run(inputs)


class OnnxRuntime(Engine):
    """Runs an ONNX file on ONNX Runtime's CPU provider, with all of its graph optimisations."""

    def import_library(self) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        return onnxruntime

    def load(self, library: Any, inputs: Inputs) -> Inference:
        options = library.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # Whatever it would log as an error, it also raises.
        session = library.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)
