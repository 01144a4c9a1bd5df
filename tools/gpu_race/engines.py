"""Tensmith and PyTorch, each behind a call that gives a tensor.

An engine is prepared while others are, so that step keeps off the GPU where it can. It is started
and timed alone, which also keeps the timings by which cuDNN chooses its kernels true.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
import torch

from benchmark import zoo
from gpu_race.rows import Gemm, Network, Row
from tensmith import compiler

Call: TypeAlias = Callable[[], Any]

_WARM_UP_CALLS = 4


@dataclass(frozen=True)
class Setting:
    target: str
    device: str
    """PyTorch's name for where the tensors are."""
    folder: Path


def export(case: str, folder: Path) -> None:
    """Writes a network's ONNX file, and last its result in float64."""
    zoo.export(case, folder / f"{case}.onnx")
    module, inputs = zoo.torch_module(case)
    with torch.inference_mode():
        result = module.double()(*[x.double() if x.is_floating_point() else x for x in inputs])
    np.save(folder / f"{case}.npy", result.numpy())


@functools.cache
def inputs_of(row: Row, device: str) -> tuple[Any, ...]:
    if isinstance(row, Network):
        return tuple(torch.from_numpy(x).to(device) for x in zoo.CASES[row.case].inputs().values())
    torch.manual_seed(0)
    if row.dtype == "int8":
        return tuple(
            torch.randint(-128, 128, n, device=device).to(torch.int8) for n in _shapes(row)
        )
    return tuple(torch.randn(n, device=device).to(getattr(torch, row.dtype)) for n in _shapes(row))


def _shapes(row: Gemm) -> list[tuple[int, int]]:
    return [(row.m, row.k), (row.n, row.k) if row.transposed else (row.k, row.n)]


def _factors(row: Gemm, device: str) -> tuple[Any, Any]:
    a, b = inputs_of(row, device)
    return a, b.T if row.transposed else b


def reference(row: Row, setting: Setting) -> Any:
    if isinstance(row, Network):
        return torch.from_numpy(np.load(setting.folder / f"{row.case}.npy")).to(setting.device)
    a, b = _factors(row, setting.device)
    return a.double() @ b.double()


def _gemm_model(row: Gemm) -> onnx.ModelProto:
    make = onnx.helper
    element = make.np_dtype_to_tensor_dtype(np.dtype(row.dtype))
    is_integer = row.dtype == "int8"
    nodes = [
        make.make_node("Transpose" if row.transposed else "Identity", ["b"], ["factor"]),
        make.make_node("MatMulInteger" if is_integer else "MatMul", ["a", "factor"], ["c"]),
    ]
    inputs = [
        make.make_tensor_value_info(x, element, n) for x, n in zip("ab", _shapes(row), strict=True)
    ]
    output = make.make_tensor_value_info(
        "c", onnx.TensorProto.INT32 if is_integer else element, (row.m, row.n)
    )
    graph = make.make_graph(nodes, row.name, inputs, [output])
    return make.make_model(graph, opset_imports=[make.make_opsetid("", 21)])


class Engine(ABC):
    """Constructing one prepares it."""

    def __init__(self, row: Row, setting: Setting) -> None:
        self.row, self.setting = row, setting

    @abstractmethod
    def start(self) -> Call: ...


class Tensmith(Engine):
    def __init__(self, row: Row, setting: Setting) -> None:
        super().__init__(row, setting)
        source = _gemm_model(row) if isinstance(row, Gemm) else setting.folder / f"{row.case}.onnx"
        self.model = compiler.compile(source, target=setting.target, precision=row.precision)

    @functools.cached_property
    def inputs(self) -> tuple[Any, ...]:
        tensors = inputs_of(self.row, self.setting.device)
        return tensors if self.setting.device == "cuda" else tuple(map(_to_numpy, tensors))

    def start(self) -> Call:
        model, inputs = self.model, self.inputs
        to_torch = torch.from_dlpack if self.setting.device == "cuda" else _from_numpy
        return lambda: to_torch(model(*inputs))


def _to_numpy(x: Any) -> Any:
    """NumPy's own exchange has no bfloat16."""
    is_plain = x.dtype != torch.bfloat16
    return x.numpy() if is_plain else x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def _from_numpy(x: Any) -> Any:
    is_plain = x.dtype != ml_dtypes.bfloat16
    return torch.from_numpy(x) if is_plain else torch.from_numpy(x.view("i2")).view(torch.bfloat16)


class Cublas(Engine):
    def start(self) -> Call:
        assert isinstance(self.row, Gemm)
        torch.set_float32_matmul_precision("high" if self.row.kind == "tf32" else "highest")
        multiply = torch._int_mm if self.row.dtype == "int8" else torch.matmul
        return functools.partial(multiply, *_factors(self.row, self.setting.device))


class Eager(Engine):
    """With float16 weights and inputs, and images channels-last."""

    def __init__(self, row: Row, setting: Setting) -> None:
        super().__init__(row, setting)
        assert isinstance(row, Network)
        layout = torch.channels_last
        module = zoo.torch_module(row.case)[0]
        self.module = module.to(setting.device, torch.float16, memory_format=layout)
        self.inputs = [
            x.to(torch.float16, memory_format=layout) if x.ndim == 4 else x
            for x in inputs_of(row, setting.device)
        ]

    def start(self) -> Call:
        return functools.partial(self.module, *self.inputs)


class Compiled(Eager):
    def __init__(self, row: Row, setting: Setting) -> None:
        super().__init__(row, setting)
        self.module = torch.compile(self.module, mode="reduce-overhead")
        with torch.inference_mode():
            for _ in range(_WARM_UP_CALLS):  # it compiles, and then records its CUDA graph
                self.module(*self.inputs)


class Replayed(Eager):
    """The eager kernels as one CUDA graph, whose inputs and output stay where they are."""

    def start(self) -> Call:
        call, stream, graph = super().start(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                call()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            output = call()

        def replay() -> Any:
            graph.replay()
            return output

        return replay


ENGINES: dict[str, type[Engine]] = {
    "tensmith": Tensmith,
    "cublas": Cublas,
    "eager": Eager,
    "compile": Compiled,
    "graph": Replayed,
}
