"""Tracing with `torch.export`, down to operators that have converters."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from tensmith import ir
from tensmith.frontends.torch import operators, recurrence  # noqa: F401 (registers the converters)
from tensmith.frontends.torch.context import converter_for
from tensmith.frontends.torch.interface import Formulas
from torch.utils import _pytree as pytree

_ALSO_DECOMPOSED = """
    addmv aminmax bucketize dist log_sigmoid_forward logaddexp logaddexp2
    max_unpool2d max_unpool3d nll_loss_forward nll_loss2d_forward norm renorm std std_mean trace
    ldexp tril_indices triu_indices vdot
"""
"""Those beyond Core ATen's table whose decompositions lead to operators that have converters."""

_tracing = threading.RLock()  # PyTorch keeps the state of a trace in globals


@contextlib.contextmanager
def _exporting(step: str) -> Iterator[None]:
    try:
        with _tracing, torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec|The tensor attributes? .*_flat_weights")
            yield
    except (ir.CompileError, RecursionError):
        raise
    except Exception as error:  # PyTorch passes on whatever the module raises
        cause = "\n".join(str(error).strip().splitlines()[:8])
        raise ir.CompileError(
            f"torch.export cannot {step} the model; change the model so that it can, or use "
            f"torch.compile(backend='tensmith'). {type(error).__name__}: {cause}"
        ) from error


def decomposed(program: Any) -> Any:
    """The program without changes in place, and with what has no converter taken apart."""
    further = [getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()]
    table = torch._decomp.get_decompositions(further)
    table |= torch.export.default_decompositions().materialize() | recurrence.REPLACEMENTS
    with _exporting("decompose"):
        return program.run_decompositions(
            {op: f for op, f in table.items() if not converter_for(op)}
        )


def export(
    module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], sizes: Iterable[Formulas]
) -> Any:
    """`sizes` are those of each leaf. One that is not a number may vary."""
    marks, auto = torch.export.ShapesCollection(), torch.export.Dim.AUTO
    leaves, spec = pytree.tree_flatten((args, dict(kwargs)))
    for at, shape in enumerate(sizes):
        if not isinstance(shape, str):
            if axes := [axis for axis, size in enumerate(shape) if isinstance(size, str)]:
                marks[leaves[at]] = dict.fromkeys(axes, auto)
        elif not shape.isdecimal():
            leaves[at] = torch.export.dynamic_shapes._IntWrapper(leaves[at])
            marks[leaves[at]] = auto
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    with (
        _exporting("trace"),
        recurrence.KeepingWhole() if is_recurrent else contextlib.nullcontext(),
    ):
        program = torch.export.export(module, args, kwargs, dynamic_shapes=marks, strict=False)
    program._guards_code = []  # a fresh trace has them in its symbols too, which always resolve
    return program


class Function(torch.nn.Module):  # type: ignore[misc]
    """A module, which `export` needs, for a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._call = functools.partial(function)  # which is not taken for a part of this one

    def forward(self, *inputs: Any) -> Any:
        return self._call(*inputs)
