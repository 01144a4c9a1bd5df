"""Looking through the reshapes, transposes and slices that lie between two operators."""

from __future__ import annotations

from typing import NamedTuple

from tensmith.graph.builder import Rewriter
from tensmith.graph.core import Value
from tensmith.graph.definition import Kind, definition_of, kind_of


def is_view(node: Value) -> bool:
    """Whether every element of a node is one of its only operand's."""
    if len(node.inputs) != 1 or kind_of(node) > Kind.VIEW:
        return False
    return all(stage.operands for stage in definition_of(node).stages)


class Viewed(NamedTuple):
    """A value as a source, and the views that are applied to that in turn."""

    source: Value
    views: list[Value]

    @staticmethod
    def of(x: Value) -> Viewed:
        views = []
        while is_view(x):
            views.append(x)
            x = x.inputs[0]
        return Viewed(x, views[::-1])

    def over(self, b: Rewriter, source: Value) -> Value:
        """The same views of another source."""
        for view in self.views:
            source = b.again(view, source)
        return source
