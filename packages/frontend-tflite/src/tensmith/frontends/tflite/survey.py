"""What can be told of a model before any work is done on it: what is missing, and its size."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensmith import ir
from tensmith.frontends.tflite.model import Model, Operation
from tensmith.frontends.tflite.operators import CONVERTERS
from tensmith.graph.importing import MOST_NESTING, MOST_NODES, Missing


def lacks(operation: Operation) -> Iterator[str]:
    """All that keeps an operation from being translated, whatever its inputs turn out to be."""
    yield from (x.obstacle for x in (*operation.inputs, *operation.outputs) if x and x.obstacle)
    operator, _, custom = operation.operator.partition(" ")
    if custom.startswith("Flex"):
        yield f"the Flex operator {custom.removeprefix('Flex')}; compile the original model"
    elif operator not in CONVERTERS:
        yield f"the custom operator {custom}" if custom else f"the operator {operator}"
    elif unknown := CONVERTERS[operator].unknown({**operation.options, **operation.callees}):
        yield f"the option {', '.join(unknown)} of {operator}"


def survey(model: Model, root: int) -> Missing:
    """Looks at a subgraph and all that it calls."""
    missing = Missing()

    @functools.cache
    def size(subgraph: int, depth: int) -> int:
        if depth > MOST_NESTING:
            raise ir.UnsupportedError(
                f"the model's subgraphs call themselves, or nest more than {MOST_NESTING} deep"
            )
        total = 0
        for operation in model.subgraphs[subgraph].operations:
            for what in lacks(operation):
                missing.note(what, operation.span.name)
            total += 1 + sum(size(callee, depth + 1) for callee in operation.callees.values())
        return total

    if size(root, 0) > MOST_NODES:
        raise ir.UnsupportedError(f"the model has more than {MOST_NODES:,} operations")
    return missing
