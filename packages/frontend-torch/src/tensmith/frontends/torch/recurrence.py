"""One operator for PyTorch's recurrent layers, which tracing would unroll to a fixed length."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_SCHEMA = (
    "(str kind, Tensor x, Tensor[] state, Tensor[] weights, bool has_biases, int layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]"
)


def _run(kind: str, x: Any, state: Sequence[Any], *rest: Any) -> list[Any]:
    results = getattr(torch, kind)(x, state if kind == "lstm" else state[0], *rest)
    return [y.contiguous() for y in results]


def _types(kind: str, x: Any, state: Sequence[Any], *rest: Any) -> list[Any]:
    *_, bidirectional, _ = rest
    shapes = [(*x.shape[:2], state[0].shape[2] * (1 + bidirectional)), *(h.shape for h in state)]
    return [x.new_empty(shape) for shape in shapes]


_recurrent = torch.library.custom_op("tensmith::recurrent", _run, mutates_args=(), schema=_SCHEMA)
_recurrent.register_fake(_types)


def _whole(kind: str, x: Any, state: Any, *rest: Any) -> tuple[Any, ...]:
    return tuple(_recurrent(kind, x, state if kind == "lstm" else [state], *rest))


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    getattr(torch.ops.aten, kind).input: functools.partial(_whole, kind) for kind in _KINDS
}


class KeepingWhole(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, the layers of `torch.nn` call that operator."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for kind in _KINDS:
            # With packed sequences, the fourth argument is the weights.
            if function is getattr(torch, kind) and not kwargs and isinstance(args[3], bool):
                return _whole(kind, *args)
        return function(*args, **(kwargs or {}))
