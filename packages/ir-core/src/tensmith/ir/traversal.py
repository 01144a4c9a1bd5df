"""Walking and rewriting expressions. A shared node is visited once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from tensmith.ir import index, ops
from tensmith.ir.dtype import INDEX
from tensmith.ir.expr import Apply, Const, Expr, Operand
from tensmith.ir.scalar import as_expr

_E = TypeVar("_E", bound=Expr)
_T = TypeVar("_T")
_ARGS = attrgetter("args")


def postorder(roots: Iterable[_T], operands: Callable[[_T], Sequence[_T]]) -> list[_T]:
    """Every distinct node of an acyclic graph, operands before their users, without recursion."""
    order: list[_T] = []
    seen: set[_T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(operand, False) for operand in reversed(operands(node))]
    return order


def walk(*roots: Expr) -> list[Expr]:
    """Every distinct node under `roots`, arguments before their users."""
    return postorder(roots, _ARGS)


def find(kind: type[_E], *roots: Expr) -> list[_E]:
    """The distinct nodes of one class under `roots`."""
    return [node for node in walk(*roots) if isinstance(node, kind)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies `rule` to every node, after its arguments."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        args = tuple([done[arg] for arg in node.args])
        done[node] = rule(node if args == node.args else node.rebuild(args))
    return done[root]


class Substitution:
    """Replaces variables, or whole subexpressions, in any number of expressions."""

    def __init__(self, replacements: Mapping[_E, Operand]) -> None:
        self._done: dict[Expr, Expr] = {
            old: as_expr(new, old.dtype) for old, new in replacements.items()
        }
        self._touched: frozenset[Any] = frozenset().union(*[old.free for old in replacements])

    def __call__(self, node: Expr) -> Expr:
        if self._touched.isdisjoint(node.free):
            return node
        result = self._done.get(node)
        if result is None:
            result = self._done[node] = self._rebuild(node)
        return result

    def _rebuild(self, node: Expr) -> Expr:
        if isinstance(node, Apply) and node.op is ops.SELECT:
            condition = self(node.args[0])
            if isinstance(condition, Const):  # the other branch may be large: skip it
                return self(node.args[1 if condition.value else 2])
        args = tuple([self(arg) for arg in node.args])
        result = node if args == node.args else node.rebuild(args)
        if result.dtype is INDEX and result.lo == result.hi:
            return index.constant(int(result.lo))
        return result


def substitute(root: Expr, replacements: Mapping[_E, Operand]) -> Expr:
    return Substitution(replacements)(root)
