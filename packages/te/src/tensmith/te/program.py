"""From tensors to a loop-IR function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensmith import ir, tir
from tensmith.te.tensor import Tensor, compute


def dependencies(outputs: Iterable[Tensor]) -> list[Tensor]:
    """`outputs` and all tensors that they are computed from, producers first."""
    return ir.postorder(outputs, lambda tensor: tensor.operands)


def copy(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *at: tensor[at], f"{tensor.name}_copy")


def function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], name: str = "main"
) -> tir.Function:
    """The function that takes `inputs`, then `outputs`, and fills the latter. It is unscheduled."""
    results: list[Tensor] = []
    for tensor in outputs:
        results.append(copy(tensor) if tensor.is_placeholder or tensor in results else tensor)
    tensors = dependencies(results)
    for tensor in (*inputs, *tensors):
        if tensor.is_placeholder != (tensor in inputs):
            fault = "is not among the inputs" if tensor.is_placeholder else "is not a placeholder"
            raise ir.TypeCheckError(f"in function {name!r}, `{tensor}` {fault}")
    computed = [tensor for tensor in tensors if not tensor.is_placeholder]
    body = tir.seq(tensor.statement for tensor in computed)
    for tensor in reversed(computed):
        if tensor not in results:
            body = tir.Allocate(tensor, body)
    stated = [guard for tensor in computed for guard in tensor.guards]
    guards = tuple(dict.fromkeys([*stated, *tir.size_guards(body)]))
    return tir.Function(name, (*inputs, *results), body, guards=guards)
