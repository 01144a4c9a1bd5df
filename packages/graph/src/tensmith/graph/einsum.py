"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.core import Value
from tensmith.graph.sizes import broadcast, stretched
from tensmith.ir import Dim
from tensmith.topi.matrices import diagonal

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """A tensor with a label for each axis. Those of an ellipsis are numbered from its end."""

    value: Value
    labels: Sequence[str]

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, self.value.shape, strict=True))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the result."""

    def demand(holds: object, complaint: str) -> None:
        ir.require(bool(holds), f"the equation {equation!r} {complaint}")

    def labels(text: str, rank: int | None, hidden: int = 0) -> list[str]:
        demand(match := _TERM.fullmatch(text), f"has the malformed term {text!r}")
        assert match
        before, ellipsis, after = match.groups()
        hidden = hidden if rank is None else rank - len(before + after)
        found = [*before, *map(str, reversed(range(hidden if ellipsis else 0))), *after]
        demand(rank in (None, len(found)), f"has the term {text!r} for a tensor of rank {rank}")
        return found

    left, arrow, right = equation.replace(" ", "").partition("->")
    demand(len(texts := left.split(",")) == len(ranks), f"does not have {len(ranks)} operands")
    inputs = list(map(labels, texts, ranks))
    uses = Counter(itertools.chain(*inputs))
    once = sorted(label for label, count in uses.items() if count == 1 and label.isalpha())
    output = labels(right if arrow else "".join(["...", *once]), None, sum(map(str.isdigit, uses)))
    demand(len(set(output)) == len(output), "repeats a label in its result")
    demand(uses.keys() >= set(output), "has a label in its result that no operand has")
    return inputs, output


def _reshaped(b: Builder, x: Value, shape: Iterable[Dim]) -> Value:
    sizes = ir.as_shape(shape)
    return x if sizes == x.shape else b.apply(topi.reshape, x, shape=sizes)


def _grouped(b: Builder, term: _Term, groups: Sequence[Sequence[str]]) -> Value:
    """The tensor with an axis for each group of labels. One that it lacks counts as size 1."""
    x, sizes = term.value, term.sizes
    order = [term.labels.index(label) for group in groups for label in group if label in sizes]
    x = x if order == sorted(order) else b.apply(topi.transpose, x, axes=tuple(order))
    return _reshaped(b, x, [ir.product(sizes.get(at, 1) for at in group) for group in groups])


def _aligned(b: Builder, term: _Term, labels: Iterable[str]) -> Value:
    return _grouped(b, term, [[label] for label in labels])


def _without_repeats(b: Builder, x: Value, labels: Sequence[str]) -> _Term:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < len(labels):
        x = b.apply(diagonal, x, axes=tuple(map(distinct.index, labels)))
    return _Term(x, distinct)


def _broadcast(b: Builder, terms: Sequence[_Term]) -> list[_Term]:
    """The terms with no axis that is known to be 1, and with one size for each label."""
    sizes: dict[str, Dim] = {}
    for label in dict.fromkeys(itertools.chain(*(term.labels for term in terms))):
        lengths = dict.fromkeys(term.sizes.get(label, 1) for term in terms)
        lines = broadcast(b, [b.apply(topi.full, shape=(n,), value=ir.TRUE) for n in lengths])
        (sizes[label],), guards = topi.broadcast_shapes(*(line.shape for line in lines))
        b.require(guards)
    found = []
    for term in terms:
        x = stretched(b, term.value, [sizes[label] for label in term.labels])
        labels = [label for label, size in term.sizes.items() if size != 1]
        found.append(_Term(_reshaped(b, x, [sizes[label] for label in labels]), labels))
    return found


def _summed(b: Builder, term: _Term, needed: Collection[str]) -> _Term:
    axes = tuple(at for at, label in enumerate(term.labels) if label not in needed)
    x = b.apply(topi.reduce_sum, term.value, axes=axes) if axes else term.value
    return _Term(x, [label for label in term.labels if label in needed])


def _contracted(b: Builder, p: _Term, q: _Term, needed: Sequence[str]) -> _Term:
    """The product of two terms, summed over the labels that are not needed, which both have."""
    # Columns are vectorised and packed, so they best come from weights, or end the result.
    ends = [label for label in needed if (label in p.labels) != (label in q.labels)][-1:]
    preferences = [(x.value.data is not None, any(at in x.labels for at in ends)) for x in (p, q)]
    p, q = (q, p) if preferences[0] > preferences[1] else (p, q)
    sizes = p.sizes | q.sizes
    batch = [label for label in needed if label in p.labels and label in q.labels]
    depth = [label for label in p.labels if label not in needed]
    rows = [label for label in p.labels if label not in q.labels]
    columns = [label for label in q.labels if label not in p.labels]
    if not depth or not (rows or columns):
        labels = [label for label in (*needed, *depth) if label in sizes]
        y = b.apply(topi.multiply, _aligned(b, p, labels), _aligned(b, q, labels))
        return _summed(b, _Term(y, labels), needed)
    outer = [[label] for label in batch]
    left, right = _grouped(b, p, [*outer, rows, depth]), _grouped(b, q, [*outer, depth, columns])
    labels = [*batch, *rows, *columns]
    return _Term(
        _reshaped(b, b.apply(topi.matmul, left, right), map(sizes.__getitem__, labels)), labels
    )


def _needed(output: Sequence[str], others: Iterable[_Term]) -> list[str]:
    return list(dict.fromkeys(itertools.chain(output, *(term.labels for term in others))))


def _cheapest_pair(terms: Sequence[_Term], output: Sequence[str]) -> tuple[int, int]:
    """Of those that share a label, if any do, the one whose product frees the most memory."""
    uses = Counter(itertools.chain(output, *(term.labels for term in terms)))

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        p, q = (terms[at] for at in pair)
        sizes, shared = p.sizes | q.sizes, set(p.labels) & set(q.labels)
        kept = ir.product(n for label, n in sizes.items() if label not in shared or uses[label] > 2)
        growth = ir.estimate(kept) - sum(ir.estimate(x.value.type.size) for x in (p, q))
        return not shared, growth, ir.estimate(ir.product(sizes.values()))

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def einsum(b: Builder, equation: str, *operands: Value) -> Value:
    """NumPy's einsum. An ellipsis that the result lacks is summed over."""
    inputs, output = _parse(equation, [x.ndim for x in operands])
    terms = [_without_repeats(b, x, labels) for x, labels in zip(operands, inputs, strict=True)]
    terms = _broadcast(b, terms)
    for at, term in enumerate(terms):
        terms[at] = _summed(b, term, _needed(output, terms[:at] + terms[at + 1 :]))
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output)
        q, p = terms.pop(second), terms.pop(first)
        terms.append(_contracted(b, p, q, _needed(output, terms)))
    return _aligned(b, terms[0], output)
