"""TensorFlow with XLA, and LiteRT with XNNPACK."""

from __future__ import annotations

from typing import Any

from tensmith.cli.engines import Engine, Inference, Inputs, Outputs


class Xla(Engine):
    """Runs a SavedModel as one XLA computation."""

    def import_library(self) -> Any:
        import tensorflow

        tensorflow.config.threading.set_intra_op_parallelism_threads(self.threads)
        return tensorflow

    def load(self, library: Any, inputs: Inputs) -> Inference:
        model = library.saved_model.load(str(self.path))
        tensors = [library.constant(x) for x in inputs.values()]
        infer = library.function(lambda *xs: model.serve(*xs), jit_compile=True)
        return lambda: [infer(*tensors).numpy()]


class LiteRt(Engine):
    """Runs a `.tflite` file. XNNPACK is the interpreter's default delegate."""

    def import_library(self) -> Any:
        from ai_edge_litert import interpreter

        return interpreter

    def load(self, library: Any, inputs: Inputs) -> Inference:
        model = library.Interpreter(str(self.path), num_threads=self.threads)
        model.allocate_tensors()
        places = [x["index"] for x in model.get_input_details()]
        results = [x["index"] for x in model.get_output_details()]

        def infer() -> Outputs:
            for place, array in zip(places, inputs.values(), strict=True):
                model.set_tensor(place, array)
            model.invoke()
            return [model.get_tensor(place) for place in results]

        return infer
