"""Turning Switch, Merge, Enter and Exit back into If and While.

TensorFlow 1 wrote control flow with these, and freezing a function still does by default. The
bodies that result are views of the same nodes, since a body holds only what its results need.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable

from tensmith import ir
from tensmith.frontends.tensorflow.nodes import Body, Node, Ref, origin

_Sides = frozenset[tuple[Ref, int]]
"""When a node runs: conditions, and whether each must be true."""


def with_functional_control(nodes: dict[str, Node]) -> dict[str, Node]:
    for name, node in nodes.items():
        if node.op in ("RefEnter", "RefSwitch"):
            nodes[name] = dataclasses.replace(node, op=node.op.removeprefix("Ref"))
    if any(node.op == "Switch" for node in nodes.values()):
        _restore_loops(nodes)
        _restore_branches(nodes)
    return nodes


def _is(nodes: dict[str, Node], ref: Ref, op: str, inputs: int) -> bool:
    return ref.node in nodes and nodes[ref.node].op == op and len(nodes[ref.node].inputs) == inputs


def _opened(switch: Node) -> Node:
    """A Switch whose data leaves by both outputs."""
    return Node(switch.name, "IdentityN", switch.inputs[:1] * 2, switch.controls)


def _restore_loops(nodes: dict[str, Node]) -> None:
    """A part of a loop's state is `Merge(Enter, NextIteration)`, and leaves by `Exit(Switch)`."""
    readers: dict[str, list[Node]] = defaultdict(list)
    frames: dict[bytes, list[Node]] = defaultdict(list)
    for node in nodes.values():
        for ref in node.inputs:
            readers[ref.node].append(node)
        if _is(nodes, Ref(node.name), "Enter", 1) and "frame_name" in node.attributes:
            frames[node.attributes["frame_name"].s].append(node)

    def reading(node: Node, op: str, inputs: int) -> list[Node]:
        return [x for x in readers[node.name] if x.op == op and len(x.inputs) == inputs]

    for entries in frames.values():
        state: list[tuple[Node, Node, Ref]] = []
        switches: list[tuple[int, Node]] = []
        for entry in entries:
            merge, following = entry, Ref(entry.name)
            for reader in reading(entry, "Merge", 2):
                for ref in (ref for ref in reader.inputs if _is(nodes, ref, "NextIteration", 1)):
                    merge, following = reader, ref
            found = [
                x for x in reading(merge, "Switch", 2) if _is(nodes, x.inputs[1], "LoopCond", 1)
            ]
            switches += [(len(state), switch) for switch in found]
            state.append((entry, merge, following))
        if not switches:
            continue
        test = switches[0][1].inputs[1]
        parameters = tuple(Ref(merge.name) for _, merge, _ in state)
        loop = Node(
            f"{test.node}/While",
            "While",
            tuple(entry.inputs[0] for entry, _, _ in state),
            tuple(name for entry in entries for name in entry.controls),
            {
                "cond": Body(nodes, parameters, (test,)),
                "body": Body(nodes, parameters, tuple(ref for _, _, ref in state)),
            },
        )
        nodes[loop.name] = loop
        for at, switch in switches:
            nodes[switch.name] = _opened(switch)
            for leaving in reading(switch, "Exit", 1):
                nodes[leaving.name] = Node(leaving.name, "Identity", (Ref(loop.name, at),))
        for _, merge, _ in state:  # which cuts the cycles
            nodes[merge.name] = Node(merge.name, "NoOp")
    for name, node in nodes.items():
        if node.op in ("LoopCond", "NextIteration"):
            nodes[name] = Node(name, "Identity", node.inputs, node.controls)


def _restore_branches(nodes: dict[str, Node]) -> None:
    """Each Merge becomes an If of its own, on the condition by which its inputs differ."""
    original, conditions = dict(nodes), dict[str, Ref]()
    sides: dict[str, _Sides] = {}

    def sides_of(ref: Ref) -> _Sides:
        own = [(conditions[ref.node], ref.output)] if ref.node in conditions else []
        return sides.get(ref.node, frozenset()).union(own)

    for node in Body(nodes, (), (), tuple(nodes)).order:
        arriving = [sides_of(ref) for ref in node.inputs]
        found = frozenset().union(*arriving, *(sides.get(name, ()) for name in node.controls))
        if node.op == "Switch" and len(node.inputs) == 2:
            conditions[node.name] = origin(original, node.inputs[1])
            nodes[node.name] = _opened(node)
        elif node.op == "Merge" and len(arriving) == 2:
            first, second = arriving
            split = [(test, side) for test, side in first if (test, 1 - side) in second]
            if len(split) == 1:
                [(test, side)] = split
                found -= {(test, 0), (test, 1)}
                arms = node.inputs if side else node.inputs[::-1]
                nodes[node.name] = _branch(nodes, node, test, arms, sides_of)
        sides[node.name] = found


def _branch(
    nodes: dict[str, Node],
    merge: Node,
    test: Ref,
    arms: tuple[Ref, ...],
    sides_of: Callable[[Ref], _Sides],
) -> Node:
    """An If of the nodes before a Merge that depend on its condition. The true arm is first."""

    def is_inside(name: str) -> bool:
        return name in nodes and not sides_of(Ref(name)).isdisjoint([(test, 0), (test, 1)])

    def sources(name: str) -> list[str]:
        node = nodes[name]
        return [*filter(is_inside, [*(ref.node for ref in node.inputs), *node.controls])]

    inside = {name: nodes[name] for name in ir.postorder(sources(merge.name), sources)}
    inputs = {ref: None for x in inside.values() for ref in x.inputs if ref.node not in inside}
    controls = {name: None for x in inside.values() for name in x.controls if name not in inside}
    pairs = zip(("then_branch", "else_branch"), arms, strict=True)
    bodies = {name: Body(inside, tuple(inputs), (ref,)) for name, ref in pairs}
    return Node(merge.name, "If", (test, *inputs), tuple(controls), bodies)
