"""The standard `onnx.backend` interface. The module serves as a backend, and so does its class.

from tensmith import onnx_backend

outputs = onnx_backend.prepare(model, threads=2).run([image])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tensmith import compiler, ir, runtime
from tensmith.frontends.onnx import from_onnx
from tensmith.frontends.onnx.schema import NEWEST_OPSET

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_COMPILER_OPTIONS = ("shapes", "target", "threads", "precision")


class PreparedModel(base.BackendRep):
    def __init__(self, model: runtime.Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [spec.name for spec in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, or in order, or one array. Outputs go by position or by name."""
        if isinstance(inputs, Mapping):
            return self._outputs(*self.model.run(inputs))
        results = self.model(*inputs) if isinstance(inputs, Sequence) else self.model(inputs)
        return self._outputs(*(results if len(self.model.outputs) > 1 else [results]))


class Backend(base.Backend):
    """Of the keyword arguments, it heeds those of `compiler.compile`. Callers may pass others."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model can be imported. No code is generated."""
        try:
            from_onnx(model, kwargs.get("shapes"))
        except ir.CompileError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ir.UnsupportedError(f"the device {device!r} is not supported; use 'CPU'")
        options = {name: kwargs[name] for name in _COMPILER_OPTIONS if name in kwargs}
        return PreparedModel(compiler.compile(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Inputs in order are for those that the node names. `opset_version` is by default the
        newest.
        """
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(given) != len(names):
                raise runtime.InputError(f"got {len(given)} inputs, and the node takes {names}")
            inputs = dict(zip(names, given, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(x)) for name, x in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        opsets = {node.domain: 1, "": kwargs.get("opset_version", newest)}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items() if entry[0] != "ai.onnx"]
        return cls.run_model(
            helper.make_model(graph, opset_imports=imports), inputs, device, **kwargs
        )


def _type_of(value: Any) -> onnx.TypeProto:
    """A list of arrays is a sequence, whose tensors may differ in their sizes."""
    is_sequence = isinstance(value, list) and any(isinstance(x, np.ndarray) for x in value)
    array = np.asarray(value[0] if is_sequence else value)
    shape = [None] * array.ndim if is_sequence else array.shape
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), shape)
    return helper.make_sequence_type_proto(kind) if is_sequence else kind


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
