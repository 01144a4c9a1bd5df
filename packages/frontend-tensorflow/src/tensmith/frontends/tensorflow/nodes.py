"""GraphDefs and their functions, in one form."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensmith import ir
from tensmith.frontends.tensorflow import schema
from tensmith.graph.importing import MOST_NESTING, MOST_NODES

_ARGUMENT = -1
DAMAGED = "the model may be damaged, so save it again"


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, text: str) -> Ref:
        node, _, output = text.rpartition(":")
        return cls(node, int(output)) if node and output.isdecimal() else cls(text)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()
    """Nodes that must run first, such as assertions."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Each is an `AttrValue`, or a `Body`."""


@dataclass(frozen=True, eq=False)
class Body:
    """What lies between some tensors and others, and what must run for its effects."""

    nodes: Mapping[str, Node]
    parameters: tuple[Ref, ...]
    results: tuple[Ref, ...]
    effects: tuple[str, ...] = ()

    @functools.cached_property
    def order(self) -> list[Node]:
        """The nodes that are needed, each after its inputs."""
        given, fed = set(self.parameters), {ref.node for ref in self.parameters}

        def sources(refs: Iterable[Ref], controls: Iterable[str]) -> list[Node]:
            names = [ref.node for ref in refs if ref not in given]
            names += [name for name in controls if name not in fed]
            return [self.nodes[name] for name in names if name in self.nodes]

        roots = sources(self.results, self.effects)
        return ir.postorder(roots, lambda node: sources(node.inputs, node.controls))

    def hands_on(self, at: int) -> bool:
        """Whether a result is the parameter in the same place, untouched."""
        return origin(self.nodes, self.results[at], self.parameters) == self.parameters[at]


def origin(nodes: Mapping[str, Node], ref: Ref, limits: Iterable[Ref] = ()) -> Ref:
    """The tensor that `ref` is a copy of."""
    seen = set(limits)
    while ref not in seen and (node := nodes.get(ref.node)) and len(node.inputs) > ref.output >= 0:
        if node.op not in ("Identity", "IdentityN"):
            break
        seen.add(ref)
        ref = node.inputs[ref.output]
    return ref


def _node(proto: Any, resolve: Any) -> Node:
    inputs = tuple(resolve(name) for name in proto.input if not name.startswith("^"))
    controls = tuple(name[1:] for name in proto.input if name.startswith("^"))
    return Node(proto.name, proto.op, inputs, controls, proto.attr)


def graph_nodes(graph_def: Any) -> dict[str, Node]:
    return {proto.name: _node(proto, Ref.parse) for proto in graph_def.node}


class Library:
    """A GraphDef's functions."""

    def __init__(self, graph_def: Any) -> None:
        self.functions = {x.signature.name: x for x in graph_def.library.function}
        self._bodies: dict[str, Body] = {}

    def body(self, name: str) -> Body:
        if name not in self.functions:
            raise ir.CompileError(f"the function {name!r} is not defined; {DAMAGED}")
        if name not in self._bodies:
            self._bodies[name] = self._parsed(self.functions[name])
        return self._bodies[name]

    def _parsed(self, function: Any) -> Body:
        protos = {proto.name: proto for proto in function.node_def}

        def resolve(text: str) -> Ref:
            """In a function, an output is named `node:argument:position`."""
            name, *rest = text.split(":")
            if name not in protos or len(rest) != 2 or not rest[1].isdecimal():
                return Ref(text, _ARGUMENT)
            proto = protos[name]
            callee = self.functions.get(proto.op)
            described = callee.signature if callee else schema.find(proto.op)
            names = (
                [x for x, _ in schema.slots(described.output_arg, proto.attr)] if described else []
            )
            return Ref(name, (names.index(rest[0]) if rest[0] in names else 0) + int(rest[1]))

        signature = function.signature
        return Body(
            {name: _node(proto, resolve) for name, proto in protos.items()},
            tuple(Ref(x.name, _ARGUMENT) for x in signature.input_arg),
            tuple(resolve(function.ret.get(x.name, "")) for x in signature.output_arg),
            tuple(sorted(function.control_ret.values())),
        )

    def callees(self, node: Node) -> Iterator[Body]:
        if node.op in self.functions:
            yield self.body(node.op)
        for name, value in node.attributes.items():
            if isinstance(value, Body):
                yield value
            elif not name.startswith("_"):
                called = [value.func] if value.HasField("func") else value.list.func
                yield from (self.body(x.name) for x in called)

    def reached(self, root: Body) -> list[Body]:
        """All that `root` runs. A model that is boundless once they are expanded is refused."""
        sizes: dict[tuple[Body, int], int] = {}

        def size(body: Body, depth: int) -> int:
            if depth > MOST_NESTING:
                raise ir.UnsupportedError(
                    f"the model's functions call themselves, or nest more than {MOST_NESTING} deep"
                )
            if (body, depth) not in sizes:
                inner = [size(x, depth + 1) for node in body.order for x in self.callees(node)]
                sizes[body, depth] = len(body.order) + sum(inner)
            return sizes[body, depth]

        if size(root, 0) > MOST_NODES:
            raise ir.UnsupportedError(f"the model has more than {MOST_NODES:,} nodes")
        return list(dict.fromkeys(body for body, _ in sizes))
