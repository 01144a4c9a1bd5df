"""Cutting a graph into runs of nodes that Tensmith compiles, and runs that PyTorch keeps."""

from __future__ import annotations

import itertools
import logging
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from tensmith import compiler, ir
from tensmith.frontends.torch import tensors
from tensmith.frontends.torch.context import example, touches_complex
from tensmith.frontends.torch.importer import Importer, dtype_of
from tensmith.frontends.torch.program import formulas_of
from tensmith.graph import Builder

log = logging.getLogger("tensmith.torch")


def imported(nodes: Sequence[Any], inputs: Sequence[Any], constants: Mapping[Any, Any]) -> Importer:
    """An importer that has been through the nodes. `constants` has tensors for some operands."""
    importer, symbols = Importer(Builder(), may_draw=False), dict[str, ir.Dim]()
    for node in sorted(inputs, key=lambda node: not isinstance(example(node), torch.Tensor)):
        formulas = formulas_of(traced := example(node))
        shape = [
            n if isinstance(n, int) else symbols.setdefault(n, ir.Symbol(n))
            for n in (() if isinstance(formulas, str) else formulas)
        ]
        x = importer.b.input(node.name, shape, dtype_of(traced))
        if isinstance(formulas, str) and formulas in symbols:
            importer.values[node] = symbols[formulas]
        else:
            importer.input(node, x)
    for source in dict.fromkeys(x for node in nodes for x in node.all_input_nodes):
        if source in constants:
            importer.weight(source, constants[source])
        elif source.op == "get_attr":
            importer.translate([source])
    importer.translate(nodes)
    return importer


def _inputs(nodes: Sequence[Any], constants: Collection[Any]) -> list[Any]:
    own = {*nodes, *constants}
    sources = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
    return [x for x in sources if x not in own and x.op != "get_attr"]


class Piece:
    """A run of nodes, which PyTorch runs one by one."""

    def __init__(self, nodes: Sequence[Any], constants: Collection[Any]) -> None:
        self.nodes, self.inputs = nodes, _inputs(nodes, constants)
        own = set(nodes)
        self.outputs = [node for node in nodes if not own.issuperset(node.users)]

    def run(self, values: dict[Any, Any]) -> None:
        def value(node: Any) -> Any:
            if node.op == "get_attr":
                return operator.attrgetter(node.target)(node.graph.owning_module)
            return values[node]

        for node in self.nodes:
            args, keywords = torch.fx.node.map_arg((node.args, node.kwargs), value)
            values[node] = node.target(*args, **keywords)


class NativePiece(Piece):
    def __init__(
        self, nodes: Sequence[Any], constants: Mapping[Any, Any], options: Mapping[str, Any]
    ) -> None:
        super().__init__(nodes, constants)
        importer = imported(nodes, self.inputs, constants)
        importer.missing.check()
        graph = importer.b.finish((node.name, importer.output(node)) for node in self.outputs)
        self._model = compiler.compile(graph, **options)
        self._orders = [_layout(example(node)) for node in self.outputs]

    def run(self, values: dict[Any, Any]) -> None:
        results = self._model.run({node.name: values[node] for node in self.inputs})
        for node, order, array in zip(self.outputs, self._orders, results, strict=True):
            if order is None:
                values[node] = array.item()
                continue
            y = tensors.from_array(array)
            if order != sorted(order):  # a view that follows may rely on the strides
                y = torch.empty_permuted(y.shape, order, dtype=y.dtype, device="cpu").copy_(y)
            values[node] = y


def _layout(traced: Any) -> list[int] | None:
    """The order of a tensor's axes in memory. A number has none."""
    if not isinstance(traced, torch.Tensor):
        return None
    order = tensors.memory_order(traced) or []
    long = [axis for axis in order if str(traced.shape[axis]) != "1"]
    return [] if long == sorted(long) else order


def cut(graph: Any, constants: Mapping[Any, Any], options: Mapping[str, Any]) -> list[Piece]:
    """Pieces that run the graph in its order. `options` go to `compiler.compile`."""
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    trial = imported(nodes, _inputs(nodes, constants), constants)
    try:
        trial.missing.check()
    except ir.UnsupportedError as error:
        log.info("some nodes stay with PyTorch, because %s", error)
    if any("as_strided" in str(node.target) for node in trial.failed):
        raise ir.UnsupportedError("as_strided needs the memory that PyTorch would have")
    # A complex tensor cannot cross over.
    kept = trial.failed | {node for node in nodes if trial.failed and touches_complex(node)}
    # An item stays with the node that makes the list, which cannot cross over.
    places = {node: at for at, node in enumerate(nodes)}
    for node in nodes:
        if node.target is operator.getitem:
            places[node] = places[node.args[0]]
    pieces = []
    for is_kept, group in itertools.groupby(
        sorted(nodes, key=places.__getitem__),
        lambda node: nodes[places[node]] in kept,
    ):
        pieces.append(piece := Piece(list(group), constants))
        if not is_kept and any(isinstance(example(x), torch.Tensor) for x in piece.outputs):
            pieces[-1] = NativePiece(piece.nodes, constants, options)
    return pieces
