"""GraphDefs whose weights are constants."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensmith import ir
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.frames import with_functional_control
from tensmith.frontends.tensorflow.importer import Input, Program, named
from tensmith.frontends.tensorflow.nodes import Body, Node, Ref, graph_nodes
from tensmith.frontends.tensorflow.sources.files import REMEDY, parsed

_LEFTOVERS = ("Const", "Placeholder", "Switch", "Merge", "Enter", "Exit")


def read(source: Any, signature: str | None = None) -> Program:
    """`signature` lists the output tensors. By default they are those that nothing reads."""
    if isinstance(source, Path):
        graph_def = parsed(source, tf.compat.v1.GraphDef(), "a frozen GraphDef")
        if not graph_def.node:
            raise ir.CompileError(f"{source} holds no TensorFlow graph. {REMEDY}")
    else:
        graph_def = source.as_graph_def() if isinstance(source, tf.Graph) else source
    nodes = graph_nodes(graph_def)
    names = [x.strip() for x in signature.split(",")] if signature else _ends(nodes)
    outputs = {name: Ref.parse(name) for name in names}
    if unknown := [name for name, ref in outputs.items() if ref.node not in nodes]:
        raise ir.CompileError(
            f"the graph has no tensor {unknown[0]!r}; its last ones are {', '.join(_ends(nodes))}"
        )
    nodes = with_functional_control(nodes)
    needed = set(Body(nodes, (), tuple(outputs.values())).order)
    placeholders = [x for x in nodes.values() if x.op == "Placeholder" and x in needed]
    return Program(graph_def, {x.name: _input(x) for x in placeholders}, outputs)


def _input(node: Node) -> Input:
    given = {**schema.defaults(node.op), **node.attributes}
    code = given["dtype"].type if "dtype" in given else 0
    return Input(Ref(node.name), code, named(node.name, schema.sizes(given["shape"].shape)))


def _ends(nodes: dict[str, Node]) -> list[str]:
    used = {x for node in nodes.values() for x in (*(r.node for r in node.inputs), *node.controls)}
    names: list[str] = []
    for node in nodes.values():
        if node.name in used or node.op in _LEFTOVERS or _is_leftover(nodes, node):
            continue
        described = schema.find(node.op)
        count = len(schema.slots(described.output_arg, node.attributes)) if described else 1
        names += [node.name] if count == 1 else [f"{node.name}:{at}" for at in range(count)]
    return names


def _is_leftover(nodes: dict[str, Node], node: Node) -> bool:
    """Whether it only copies a weight, or marks a side of a branch."""
    sources = [nodes[ref.node].op for ref in node.inputs if ref.node in nodes]
    return node.op == "Identity" and sources in (["Const"], ["Switch"])
