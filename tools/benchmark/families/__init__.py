"""Models of one operator. Each module here has `families()`, which gives cases by family."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

Array = np.ndarray
Families = Mapping[str, list["Case"]]

_RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    """`nodes` is in ONNX's text format. It reads inputs and constants, and defines `outputs`."""

    name: str
    nodes: str
    inputs: Mapping[str, Array]
    constants: Mapping[str, Any] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("y",)
    opset: int = 23
    tolerance: float = 1e-4
    """Of the relative L2 distance from ONNX Runtime's outputs."""

    def model(self) -> onnx.ModelProto:
        header = f'<ir_version: 10, opset_import: ["" : {self.opset}, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(
            f"{header} g () => ({', '.join(self.outputs)}) {{{self.nodes}}}"
        )
        for name, x in self.inputs.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
        for name, x in self.constants.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
        return model


def normal(*shape: int) -> Array:
    return np.asarray(_RANDOM.standard_normal(shape, np.float32))


def integers(stop: int, *shape: int) -> Array:
    return np.asarray(_RANDOM.integers(0, stop, shape))


def cases() -> Iterator[tuple[str, Case]]:
    for module in pkgutil.iter_modules(__path__):
        for family, found in (
            importlib.import_module(f"{__name__}.{module.name}").families().items()
        ):
            yield from ((family, case) for case in found)
