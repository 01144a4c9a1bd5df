"""Tracing with `torch.export`, down to operators that have converters."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import torch
from tensmith import ir
from tensmith.frontends.torch import operators, recurrence  # noqa: F401 (registers the converters)
from tensmith.frontends.torch.context import converter_for, example
from tensmith.frontends.torch.interface import TENSOR, Formulas, arguments_of, tensor_names, tree_of
from tensmith.graph import Builder
from tensmith.graph.importing import Inputs, Shapes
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


def trace(module: Any, given: tuple[Any, ...] | Mapping[str, Any] | None, shapes: Shapes) -> Any:
    """A module's program, for the examples in the `shapes` given. A named dimension may vary."""
    if given is None:
        raise ir.CompileError(
            "a torch module must be traced; pass example_inputs=(x,), or a dict for keywords"
        )
    module = module._orig_mod if isinstance(module, torch._dynamo.OptimizedModule) else module
    args, kwargs, positional = _bound(module, given)
    leaves, spec = pytree.tree_flatten((args, kwargs))
    kinds = [isinstance(x, torch.Tensor | np.ndarray) for x in leaves]
    tree = tree_of(spec, (TENSOR if is_tensor else ["constant", None] for is_tensor in kinds))
    names = tensor_names(["dict", arguments_of(tree, positional)])
    places = dict(zip(names, (at for at, is_tensor in enumerate(kinds) if is_tensor), strict=True))
    ranks = {name: tuple(map(str, leaves[at].shape)) for name, at in places.items()}
    Inputs(Builder(), ranks, shapes)  # refuses unknown names and wrong ranks

    sizes: dict[str, int] = {}
    wanted: list[Formulas] = [() for _ in leaves]
    for name, at in places.items():
        x = leaves[at]
        x = torch.from_numpy(np.empty(x.shape, x.dtype)) if isinstance(x, np.ndarray) else x
        wanted[at] = shapes.get(name, tuple(x.shape))
        shape = list(wanted[at])
        for axis, size in enumerate(shape):
            if isinstance(size, str):  # PyTorch would fix a size of 0 or 1
                shape[axis] = sizes.setdefault(size, max(x.shape[axis], 2))
        # Values play no part. One tensor that is given twice would be traced as one input.
        leaves[at] = torch.empty(shape, dtype=x.dtype, device=x.device)
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    program = export(module, args, kwargs, wanted)
    traced = program.graph.find_nodes(op="placeholder")[-len(leaves) :]
    for name, at in places.items():
        for axis, size in enumerate(map(str, example(traced[at]).shape)):
            if isinstance(wanted[at][axis], str) and size.isdecimal():
                raise ir.CompileError(
                    f"axis {axis} of {name!r} cannot vary: the module, or another input, fixes it "
                    f"at {size}. Name that dimension in `shapes` for each input that has it"
                )
    return program


def _bound(
    module: Any, given: tuple[Any, ...] | Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], Sequence[str]]:
    """The arguments, the keywords in the order of `forward`, and the names of the former."""
    args, kwargs = (given, {}) if isinstance(given, tuple) else ((), dict(given))
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ir.CompileError(f"example_inputs do not fit the module's forward: {error}") from None
    names = []
    for name, formal in signature.parameters.items():
        is_starred = formal.kind is formal.VAR_POSITIONAL
        names += [f"{name}_{at}" for at in range(len(args))] if is_starred else [name]
    return args, {name: kwargs[name] for name in names if name in kwargs} | kwargs, names
