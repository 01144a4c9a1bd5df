"""Builds a model one node at a time, and runs each node to learn its values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from fuzz import accuracy, oracles
from fuzz.tensors import Array, RejectedError, Tensor, need

MOST_ELEMENTS = 20_000


def element_type(dtype: npt.DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(x: Tensor, *, sized: bool = True) -> onnx.ValueInfoProto:
    """Sizes that vary alike get the same name."""
    dims = [n if isinstance(n, int) else "n" + "_".join(map(str, n)) for n in x.dims]
    return helper.make_tensor_value_info(
        x.name, element_type(x.dtype), dims if sized else [None] * x.ndim
    )


def reads(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    """The names that some nodes and their subgraphs take from outside."""
    found, made = [], {""}
    for node in nodes:
        names = list(node.input)
        for graph in (a.g for a in node.attribute if a.HasField("g")):
            names += [n for n in reads(graph.node) if all(n != x.name for x in graph.input)]
        found += [name for name in names if name not in made]
        made.update(node.output)
    return list(dict.fromkeys(found))


class Builder:
    def __init__(self, opset: int, runs: int) -> None:
        self.opset, self.runs = opset, runs
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, Tensor] = {}
        self.inputs: set[str] = set()
        self.constants: set[str] = set()
        self.oracles = list(oracles.ORACLES)
        """Those that can run every node so far."""
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"t{next(self._numbers)}"

    def tensor(self, values: Iterable[Array]) -> Tensor:
        x = Tensor(self.name(), list(values))
        self.tensors[x.name] = x
        return x

    def input(self, values: Iterable[Array]) -> Tensor:
        x = self.tensor(values)
        self.inputs.add(x.name)
        return x

    def constant(self, data: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
        x = self.tensor([np.asarray(data, dtype)] * self.runs)
        self.constants.add(x.name)
        return x

    def schema(self, op: str) -> onnx.defs.OpSchema:
        need(onnx.defs.has(op, self.opset))
        schema = onnx.defs.get_schema(op, self.opset)
        need(not schema.deprecated)
        return schema

    def model(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> onnx.ModelProto:
        made = {name for node in nodes for name in node.output}
        names = dict.fromkeys([*reads(nodes), *(name for name in outputs if name not in made)])
        used = [self.tensors[name] for name in names]
        graph = helper.make_graph(
            nodes,
            "random",
            [declare(x) for x in used if x.name not in self.constants],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [
                numpy_helper.from_array(x.values[0], x.name)
                for x in used
                if x.name in self.constants
            ],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feeds(self, model: onnx.ModelProto) -> list[oracles.Feed]:
        inputs = [self.tensors[info.name] for info in model.graph.input]
        return [{x.name: x.values[at] for x in inputs} for at in range(self.runs)]

    def add(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], ops: Sequence[str] = ()
    ) -> list[Tensor]:
        """Adds nodes. `ops` are the operators that their subgraphs run."""
        operands = [self.tensors[name] for name in reads(nodes)]
        need(not any(x.disputed for x in operands))
        model = self.model(nodes, outputs)
        types = _output_types(model)
        answers = oracles.consult(oracles.ORACLES, model, self.feeds(model))
        answers = {
            name: (run, runs)
            for name, (run, runs) in answers.items()
            if all(all(map(_conforms, ys, types)) for ys in runs)
        }
        need(able := [name for name in self.oracles if name in answers])
        answers = {name: answers[name] for name in (*able, *answers)}
        (run, runs), *others = answers.values()
        results = [Tensor(name, [ys[at] for ys in runs]) for at, name in enumerate(outputs)]
        for y in results:
            need(all(v.size < MOST_ELEMENTS and v.ndim == y.ndim < 7 for v in y.values))
        accuracy.assess(
            [*(node.op_type for node in nodes), *ops],
            operands,
            results,
            lambda feed: run({k: x for k, x in feed.items() if k not in self.constants}),
        )
        for _, runs in others:
            for at, y in enumerate(results):
                y.disputed |= not all(map(y.admits, [ys[at] for ys in runs], y.values))
        self.tensors |= {y.name: y for y in results}
        self.nodes += nodes
        self._keep(able)
        return results

    def distrust(self, oracle: str, when: object) -> None:
        """Leaves the graph to the other oracle, since this one is known to get a node wrong."""
        self._keep([name for name in self.oracles if not when or name != oracle])

    def _keep(self, able: list[str]) -> None:
        made = (self.tensors.get(name) for node in self.nodes for name in node.output)
        need(len(able) >= 1 + any(y and y.disputed for y in made))
        self.oracles = able

    @contextmanager
    def region(self) -> Iterator[list[onnx.NodeProto]]:
        """Collects the nodes of a subgraph."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes what is added, if any of it is rejected."""
        count, able = len(self.nodes), self.oracles
        try:
            yield
        except RejectedError:
            del self.nodes[count:]
            self.oracles = able


def _output_types(model: onnx.ModelProto) -> list[Any]:
    """The oracles run much that ONNX does not allow, so ONNX's own checks come first."""
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise RejectedError from error
    types = {info.name: info.type for info in (*inferred.graph.output, *inferred.graph.value_info)}
    return [types[info.name].tensor_type for info in model.graph.output]


def _conforms(y: Array, kind: Any) -> bool:
    if not isinstance(y, np.ndarray) or kind.elem_type not in (0, element_type(y.dtype)):
        return False
    dims = [d.dim_value if d.HasField("dim_value") else None for d in kind.shape.dim]
    return not kind.HasField("shape") or (
        len(dims) == y.ndim and all(d in (None, n) for d, n in zip(dims, y.shape, strict=True))
    )
