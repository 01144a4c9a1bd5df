"""Grouping nodes into kernels, by the fusion classes of their operators.

Nothing here knows an operator's name, so layer norm, GELU or attention end up in one kernel however
an exporter spelled them, and keep exactly the meaning that they were spelled with. Fusion only says
what is compiled together; a target's rules decide how the stages of a kernel interleave.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass

from tensmith import ir, tir
from tensmith.graph.core import Graph, Value, postorder
from tensmith.graph.definition import Kind, definition_of, kind_of, permutation, permutes_rows
from tensmith.graph.kernel import FusedGraph, Kernel, storage

MOST_NODES = 48
"""In a kernel, by `_weight`, and without views. It bounds expressions' depth, and compile time."""
_MOST_VIEWS_IN_A_ROW = 8


@dataclass(slots=True, eq=False)
class _Group:
    """Nodes that are computed together. Only `root` is read from outside."""

    root: Value
    members: list[Value]
    kind: Kind


def _weight(node: Value) -> int:
    """An elementwise operator with a long formula counts as several, and so does a wide join."""
    definition = definition_of(node)
    return 1 + (definition.depth if definition.kind is Kind.ELEMENTWISE else len(node.inputs)) // 4


def _fit(*groups: _Group) -> bool:
    return sum(_weight(node) for group in groups for node in group.members) <= MOST_NODES


def _restores_layout(view: Value, anchor: Value) -> bool:
    """Whether a view undoes the transpose before an operator that treats each channel alone.

    Such an operator works as well in the layout that it was given.
    """
    source = anchor.inputs[0]
    before, after = permutation(source) if source.inputs else None, permutation(view)
    undoes = (
        before
        and after
        and len(before) == len(after)
        and [before[at] for at in after] == sorted(after)
    )
    channels = definition_of(anchor).operand_axes(anchor.ndim - 1)
    return bool(undoes and channels and channels[0] == source.ndim - 1)


def _is_cast(node: Value) -> bool:
    body = definition_of(node).result.body
    is_plain = (
        body is not None and ir.is_op(body, ir.ops.CAST) and isinstance(body.args[0], tir.Load)
    )
    return is_plain and kind_of(node) is Kind.ELEMENTWISE and len(node.inputs) == 1


def _reduces_rows(node: Value) -> bool:
    bodies = [stage.body for stage in definition_of(node).stages if stage.body is not None]
    return all(
        load.args[-1:] == tuple(total.axes)
        for body in bodies
        for total in ir.find(tir.Reduce, body)
        for load in ir.find(tir.Load, total.term)
    )


def fuse(graph: Graph, target: ir.Target | None = None) -> FusedGraph:
    """On a device, where every kernel costs a launch, more is fused than on a CPU."""
    on_device = bool(target and target.host)
    fusion = _Fusion(graph, copies_casts=on_device)
    fusion.grow_epilogues()
    fusion.merge_light_groups()
    fusion.merge_attention()
    fusion.merge_prologues()
    if on_device:
        fusion.merge_norms()
    regions = {x: fuse(x, target) for statement in graph.statements for x in statement.regions}
    return FusedGraph(graph, fusion.kernels(), regions)


class _Fusion:
    """Every node starts in a group of its own, but for views: each reader gets a copy of those."""

    def __init__(self, graph: Graph, *, copies_casts: bool) -> None:
        self.graph = graph
        self.kinds = {node: kind_of(node) for node in graph.nodes}
        self.order = {node: at for at, node in enumerate(graph.nodes)}
        self.stored = {storage(value) for value in graph.roots}
        self.groups: dict[Value, _Group] = {}
        run: dict[Value, int] = {}
        for node, kind in self.kinds.items():
            length = 1 + max((run.get(x, 0) for x in node.inputs), default=0)
            is_copied = kind <= Kind.VIEW or (copies_casts and self._converts_on_loading(node))
            if is_copied and length <= _MOST_VIEWS_IN_A_ROW and node not in self.stored:
                run[node] = length
            else:
                self.groups[node] = _Group(node, [node], kind)

    def _converts_on_loading(self, node: Value) -> bool:
        """Whether a node is a cast that would save no memory by being part of its producer."""
        if not _is_cast(node):
            return False
        [x] = node.inputs
        is_written_anyway = (
            x not in self.groups or self.kinds[x] is Kind.SEQUENTIAL or len(self.graph.users[x]) > 1
        )
        return is_written_anyway or node.dtype.bytes > x.dtype.bytes

    def grow_epilogues(self) -> None:
        """Gives each contraction and stencil the elementwise work that follows it."""
        for anchor, kind in self.kinds.items():
            if kind >= Kind.STENCIL:
                group = self.groups[anchor]
                group.members = self._epilogue(anchor)
                group.root = group.members[-1]
                self.groups.update(dict.fromkeys(group.members, group))

    def _epilogue(self, anchor: Value) -> list[Value]:
        """The longest run of nodes from `anchor` whose last alone is needed by others."""
        taken, best = [anchor], 1
        frontier: list[int] = []
        while sum(map(_weight, taken)) < MOST_NODES and None not in (
            users := self.graph.users[taken[-1]]
        ):
            for at in {self.order[user] for user in users if user is not None}.difference(frontier):
                heapq.heappush(frontier, at)
            node = self.graph.nodes[heapq.heappop(frontier)]
            if not self._keeps_the_tiles(node, taken):
                break
            taken.append(node)
            if not frontier and self.kinds[node] is not Kind.RESHAPE:
                best = len(taken)
        return taken[:best]

    def _keeps_the_tiles(self, node: Value, taken: list[Value]) -> bool:
        """Whether `node` can be computed from a tile of the anchor's results, while at hand."""
        kind = self.kinds[node]
        if node in self.groups and self.groups[node].kind > Kind.ELEMENTWISE:
            return False
        sources = [x for x in node.inputs if x in taken]
        if kind is Kind.ELEMENTWISE:
            return all(x.shape == node.shape for x in sources)
        if kind is Kind.RESHAPE:
            kept = 1 if sources[0].ndim <= 2 else 2
            return sources[0].shape[-kept:] == node.shape[-kept:]
        return kind is Kind.VIEW and (permutes_rows(node) or _restores_layout(node, taken[0]))

    def _readers(self, group: _Group) -> set[_Group | None]:
        """The groups that read this one, directly or through views. None is the caller."""
        found: set[_Group | None] = {None} if group.root in self.stored else set()
        pending = [group.root]
        while pending:
            for user in self.graph.users[pending.pop()]:
                if user is None or user in self.groups:
                    found.add(None if user is None else self.groups[user])
                else:
                    pending.append(user)
        return found

    def _only_reader(self, group: _Group) -> _Group | None:
        readers = self._readers(group)
        reader = readers.pop() if len(readers) == 1 else None
        return reader if reader and _fit(group, reader) else None

    def _last_first(self) -> list[_Group]:
        return sorted(set(self.groups.values()), key=lambda group: -self.order[group.root])

    def _merge(self, group: _Group, reader: _Group) -> None:
        reader.members += group.members
        reader.kind = max(reader.kind, group.kind)
        self.groups.update(dict.fromkeys(group.members, reader))

    def merge_light_groups(self) -> None:
        for group in self._last_first():
            if Kind.VIEW < group.kind <= Kind.REDUCTION:
                reader = self._only_reader(group)
                if reader and reader.kind <= Kind.REDUCTION:
                    self._merge(group, reader)

    def merge_attention(self) -> None:
        """Joins two products of activations with the normalisation of rows between them."""

        def multiplies_activations(group: _Group) -> bool:
            operands = group.members[0].inputs
            return group.kind is Kind.CONTRACTION and all(x.data is None for x in operands)

        for scores in self._last_first():
            weights = self._only_reader(scores) if multiplies_activations(scores) else None
            if weights and weights.kind is Kind.REDUCTION:
                output = self._only_reader(weights)
                if output and multiplies_activations(output) and _fit(scores, weights, output):
                    self._merge(weights, output)
                    self._merge(scores, output)

    def merge_prologues(self) -> None:
        for group in self._last_first():
            if Kind.VIEW < group.kind <= Kind.INJECTIVE and (reader := self._only_reader(group)):
                self._merge(group, reader)

    def merge_norms(self) -> None:
        """Joins a product with the normalisation of its rows, which can add up its partial sums."""
        for group in self._last_first():
            heavy = [self.kinds[x] for x in group.members if self.kinds[x] >= Kind.REDUCTION]
            norm = self._only_reader(group) if heavy == [Kind.CONTRACTION] else None
            if norm and norm.kind is Kind.REDUCTION and all(map(_reduces_rows, norm.members)):
                read = {x for node in norm.members for x in node.inputs}
                row = group.root.shape[-1:]
                if any(storage(x, self.groups) is group.root and x.shape[-1:] == row for x in read):
                    self._merge(group, norm)

    def kernels(self) -> tuple[Kernel, ...]:
        def kernel(group: _Group) -> Kernel:
            def is_inside(value: Value) -> bool:
                if value is not group.root:  # a reshape of what is in memory is in memory too
                    value = storage(value, self.groups)
                return value.op is not None and self.groups.get(value, group) is group

            values = postorder([group.root], is_inside)
            nodes = tuple(filter(is_inside, values))
            return Kernel(nodes, tuple(value for value in values if not is_inside(value)))

        return tuple(map(kernel, reversed(self._last_first())))
