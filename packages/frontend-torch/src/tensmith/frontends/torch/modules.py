"""Tracing a user's module, and finding the small sizes for which its trace holds.

PyTorch takes a dimension that varies to be at least 2, and records no condition when code tests it
for 0 or 1. So the module is traced again with dimensions of 1, and the traces are compared.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import logging
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

import torch
from tensmith import ir
from tensmith.frontends.torch import tracing
from tensmith.frontends.torch.context import example
from tensmith.frontends.torch.interface import (
    TENSOR,
    Formulas,
    Limit,
    arguments_of,
    tensor_names,
    tree_of,
)
from tensmith.frontends.torch.outline import outline
from tensmith.graph import Builder
from tensmith.graph.importing import Inputs, Shapes
from torch.utils import _pytree as pytree

_MOST_TRACES = 15
"""With dimensions of 1, which is enough for every choice among four."""


def trace(
    module: Any, given: tuple[Any, ...] | Mapping[str, Any] | None, shapes: Shapes
) -> tuple[Any, list[Limit]]:
    """A module's program, for the examples in the `shapes` given. A named dimension may vary."""
    if given is None:
        raise ir.CompileError(
            "a torch module must be traced; pass example_inputs=(x,), or a dict for keywords"
        )
    module = module._orig_mod if isinstance(module, torch._dynamo.OptimizedModule) else module
    call = _Call(module, given, shapes)
    program = call.export()
    for name, axis, _, size in call.dimensions(program):
        if str(size).isdecimal():
            raise ir.CompileError(
                f"axis {axis} of {name!r} cannot vary: the module, or another input, fixes it "
                f"at {size}. Name that dimension in `shapes` for each input that has it, or "
                "try a larger example"
            )
    return program, [*_limits(call, program)]


class _Call:
    def __init__(
        self, module: Any, given: tuple[Any, ...] | Mapping[str, Any], shapes: Shapes
    ) -> None:
        args, kwargs, positional = _bound(module, given)
        self._module, (self._leaves, self._spec) = module, pytree.tree_flatten((args, kwargs))
        kinds = [isinstance(x, torch.Tensor | np.ndarray) for x in self._leaves]
        tree = tree_of(self._spec, (TENSOR if is_one else ["constant", None] for is_one in kinds))
        names = tensor_names(["dict", arguments_of(tree, positional)])
        self._places = dict(zip(itertools.compress(itertools.count(), kinds), names, strict=True))
        own = {name: tuple(self._leaves[at].shape) for at, name in self._places.items()}
        # This refuses unknown names and wrong ranks.
        Inputs(Builder(), {name: tuple(map(str, shape)) for name, shape in own.items()}, shapes)
        self._shapes = {**own, **shapes}

    def export(self, ones: Collection[str] = ()) -> Any:
        """`ones` are the named dimensions to fix at 1."""
        leaves, sizes = [*self._leaves], dict[str, int]()
        wanted: list[Formulas] = [() for _ in leaves]
        for at, name in self._places.items():
            x = leaves[at]
            x = torch.from_numpy(np.empty(x.shape, x.dtype)) if isinstance(x, np.ndarray) else x
            wanted[at] = tuple(1 if size in ones else size for size in self._shapes[name])
            shape = [  # PyTorch would fix a size of 0 or 1
                sizes.setdefault(size, max(own, 2)) if isinstance(size, str) else size
                for size, own in zip(wanted[at], x.shape, strict=True)
            ]
            # Values play no part. One tensor that is given twice would be traced as one input.
            leaves[at] = torch.empty(shape, dtype=x.dtype, device=x.device)
        args, kwargs = pytree.tree_unflatten(leaves, self._spec)
        with _restoring(self._module):
            return tracing.export(self._module, args, kwargs, wanted)

    def dimensions(self, program: Any) -> Iterator[tuple[str, int, str, Any]]:
        """The input, axis, name and traced size of each dimension that has a name."""
        nodes = program.graph.find_nodes(op="placeholder")[-len(self._leaves) :]
        for at, name in self._places.items():
            for axis, label in enumerate(self._shapes[name]):
                if isinstance(label, str):
                    yield name, axis, label, example(nodes[at]).shape[axis]


@contextlib.contextmanager
def _restoring(module: Any) -> Iterator[None]:
    """Tracing makes real changes in place to tensors that are not parameters or buffers."""
    registered = {id(x) for x in (*module.parameters(), *module.buffers())}
    saved = [
        (x, x._version, x.detach().clone())
        for x in pytree.tree_leaves([[*vars(part).values()] for part in module.modules()])
        if type(x) is torch.Tensor and id(x) not in registered and not x.is_inference()
    ]
    try:
        yield
    finally:
        for x, version, values in saved:
            if x._version != version:
                x.detach().copy_(values)


def _limits(call: _Call, program: Any) -> Iterator[Limit]:
    places = {label: (name, axis) for name, axis, label, _ in call.dimensions(program)}
    symbols = {
        label: sympy.Symbol(f"d{at}", integer=True, positive=True)
        for at, label in enumerate(places)
    }
    names = {str(symbols[label]): place for label, place in places.items()}
    for label, symbol in symbols.items():
        message = f"{label} must not be 0, since PyTorch cannot trace a size that may be; pin it"
        yield Limit(f"{symbol} != 0", names, message)
    traces = 0
    for count in range(1, len(symbols) + 1):
        if traces + len(choices := [*itertools.combinations(symbols, count)]) > _MOST_TRACES:
            total = " + ".join(f"({symbol} == 1)" for symbol in symbols.values())
            message = f"at most {count - 1} of {', '.join(symbols)} may be 1 at once; pin some"
            yield Limit(f"{total} < {count}", names, message)
            return
        traces += len(choices)
        for ones in choices:
            sizes = symbols | dict.fromkeys(ones, sympy.Integer(1))
            other_case = " or ".join(
                f"{symbol} {'!=' if label in ones else '=='} 1" for label, symbol in symbols.items()
            )
            message = (
                f"the module takes another path if {' and '.join(f'{x} is 1' for x in ones)}; "
                "compile it again with that size pinned in `shapes`"
            )
            for condition in _conditions(call, program, ones, sizes):
                yield Limit(f"{other_case} or ({condition})", names, message)


def _conditions(
    call: _Call, program: Any, ones: Collection[str], sizes: Mapping[str, Any]
) -> list[str]:
    """Under which the program does what the module does, when the `ones` are 1."""
    logger, thread = logging.getLogger("torch._subclasses.fake_tensor"), threading.get_ident()
    logger.addFilter(quiet := lambda record: record.thread != thread)  # it logs what it raises
    try:
        small = call.export(ones)
    except ir.CompileError:
        return ["False"]
    finally:
        logger.removeFilter(quiet)
    (general, assumed), (special, needed) = (_meaning(call, x, sizes) for x in (program, small))
    return sorted(needed - assumed - {"True"}) if general == special else ["False"]


def _meaning(call: _Call, program: Any, sizes: Mapping[str, Any]) -> tuple[list[Any], set[str]]:
    """What a program computes at these sizes, and what its tracing assumed of them."""
    traced = [(label, size) for _, _, label, size in call.dimensions(program)]
    nodes = [(label, size.node) for label, size in traced if isinstance(size, torch.SymInt)]
    values = {node.expr: sizes[label] for label, node in nodes if node.expr.is_Symbol}
    # A guard that made two symbols one says nothing once it is rewritten, but the inputs show it.
    shapes = [node.expr.xreplace(values) for _, node in nodes]
    assumed = {str(sympy.Eq(sizes[x], n)) for (x, _), n in zip(nodes, shapes, strict=True)}
    assumed |= {str(sympy.Eq(sizes[x], n)) for x, n in traced if isinstance(n, int)}
    for env in {node.shape_env for _, node in nodes}:
        assumed |= {str(env.replace(guard.expr).xreplace(values)) for guard in env.guards}
    return outline(program, values), assumed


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
