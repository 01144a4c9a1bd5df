"""`torch.compile(backend="tensmith")`. What Tensmith cannot do exactly, PyTorch does."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

import torch
from tensmith import compiler, ir, runtime
from tensmith.frontends.torch import pieces, program, tensors, tracing
from tensmith.frontends.torch.pieces import log
from tensmith.graph import Builder, Context
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

_OPTIONS = ("target", "threads", "precision")
_MOST_REBUILDS = 1
"""With new weights as constants. A weight that changes after that becomes an input."""


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point. `options` may have `compiler.compile`'s target, threads and precision."""
    options = dict(options or {})
    if mode not in (None, "default") or options.keys() - {*_OPTIONS}:
        raise ir.CompileError(f"the backend has no modes, and the options {', '.join(_OPTIONS)}")
    runtime.thread_count(options.get("threads"))
    if compiler.resolve_target(options.get("target", "native")).host:
        raise ir.CompileError("the backend takes a CPU's target; for a GPU, use compiler.compile")
    if options.get("precision", "float32") not in ("float32", "bfloat16"):
        raise ir.CompileError("the backend's precision is float32 or bfloat16")
    if reason := _reason_to_leave(module, example_inputs):
        log.info("a graph stays with PyTorch, because %s", reason)
        return functools.partial(module.forward)
    return _Compiled(module, example_inputs, options).run


def _traced(nodes: Any) -> list[Any]:
    return [x.meta.get("example_value") for x in pytree.tree_leaves(nodes) if x is not None]


def _reason_to_leave(module: Any, inputs: Sequence[Any]) -> str | None:
    graph = module.graph
    taken, given = _traced(graph.find_nodes(op="placeholder")), _traced(graph.output_node().args)
    inner = [x for x in pytree.tree_leaves(_traced([*graph.nodes])) if isinstance(x, torch.Tensor)]
    results = [x for x in given if isinstance(x, torch.Tensor)]
    if not results:
        return "it gives no tensor"
    if any(x.requires_grad for x in results):
        return "it needs gradients; run it under torch.no_grad()"
    if any(x.device.type != "cpu" or x.layout is not torch.strided or x.is_nested for x in inner):
        return "it has tensors that are not dense, or not on the CPU"
    kinds = (torch.Tensor, torch.nn.Parameter, int, torch.SymInt)
    if any(type(x) not in kinds for x in inputs) or module.state_dict():
        return "it reads something other than plain tensors and integers"
    if torch.is_autocast_enabled("cpu") or any(map(_is_opaque, graph.nodes)):
        return "it uses autocast, reads memory by its strides, or changes PyTorch's state"
    blocks = [StorageWeakRef(x.untyped_storage()) for x in results]
    held = {StorageWeakRef(x.untyped_storage()) for x in taken if isinstance(x, torch.Tensor)}
    if len({*blocks} - held) < len(blocks):
        return "a result shares its memory with an input or another result"
    return None


def _is_opaque(node: Any) -> bool:
    """Whether a node does what tracing again would lose."""
    name = str(getattr(node.target, "__name__", node.target))
    if node.op not in ("call_function", "call_method"):
        return False
    if name == "_set_grad_enabled":  # it matters if the graph leaves it changed
        *_, last = node.graph.find_nodes(op=node.op, target=node.target)
        return bool(last.args != (torch.is_grad_enabled(),))
    return "as_strided" in name or "autocast" in name or "inference_mode" in name


def _fingerprint(weight: Any) -> bytes:
    """Nothing cheaper will do: a change through `.data` or NumPy leaves no other trace."""
    array = tensors.to_array(weight)
    return xxhash.xxh3_128_digest(np.ravel(array, order="K").view(np.uint8).data)


class _LeftError(Exception):
    """A graph cannot be compiled."""


class _Build(NamedTuple):
    fingerprints: Mapping[int, bytes]
    """Of the arguments that were compiled in as constants, by their positions."""
    pieces: Sequence[pieces.Piece]


class _Compiled:
    """It compiles at its first call, when Dynamo has finished."""

    def __init__(self, module: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._module, self._options, self._lock = module, options, threading.Lock()
        nodes = module.graph.find_nodes(op="placeholder")
        self._sizes = [program.formulas_of(x) for x in _traced(nodes)]
        self._owners = {
            size: (at, axis)
            for at, shape in enumerate(self._sizes)
            for axis, size in enumerate(() if isinstance(shape, str) else shape)
            if isinstance(size, str)
        }
        # Dynamo passes a dimension as an integer too, which is not traced as another input.
        self._passed = [at for at, sizes in enumerate(self._sizes) if sizes not in self._owners]
        self._weights = [
            at
            for at, (node, x) in enumerate(zip(nodes, inputs, strict=True))
            if isinstance(x, torch.nn.Parameter)
            or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
            if all(isinstance(size, int) for size in self._sizes[at])
        ]
        self._program: Any = None
        self._build: _Build | None = None
        self._rebuilds, self._is_left = 0, False

    def run(self, *args: Any) -> Any:
        if not self._is_left:
            try:
                return self._run(args)
            except runtime.InputError as error:  # PyTorch has its own error, or a result
                log.info("a call goes to PyTorch, because %s", error)
            except _LeftError as error:
                log.info("a graph stays with PyTorch, because %s", error.__cause__)
                self._is_left = True
        return self._module.forward(*args)

    def _run(self, args: Sequence[Any]) -> Any:
        build, given = self._build, [args[at] for at in self._passed]
        if build is None or _changed(build, args):
            try:
                with self._lock:
                    build = self._rebuilt(args)
            except Exception as error:  # whatever the cause, PyTorch can still run the graph
                raise _LeftError from error
        self._check_sizes(tuple(getattr(x, "shape", x) for x in given))
        values = dict(zip(self._inputs.values(), given, strict=True)) | self._constants
        with torch.no_grad():
            for piece in build.pieces:
                piece.run(values)
        results = torch.fx.node.map_arg(self._results, values.__getitem__)
        return pytree.tree_unflatten(results, self._program.call_spec.out_spec)

    def _rebuilt(self, args: Sequence[Any]) -> _Build:
        if self._program is None:
            self._trace(args)
        elif self._build:
            if not (changed := _changed(self._build, args)):  # another thread has done it
                return self._build
            self._rebuilds += 1
            if self._rebuilds > _MOST_REBUILDS:
                self._weights = [at for at in self._weights if at not in changed]
        fingerprints = {at: _fingerprint(args[at]) for at in self._weights}
        constants = self._constants | {self._inputs[at]: args[at] for at in self._weights}
        self._build = _Build(
            fingerprints, pieces.cut(self._program.graph, constants, self._options)
        )
        return self._build

    def _trace(self, args: Sequence[Any]) -> None:
        def call(*given: Any) -> Any:
            known = dict(zip(self._passed, given, strict=True))
            owners = [self._owners.get(sizes) for sizes in self._sizes]  # type: ignore[arg-type]
            return self._module.forward(
                *(known[x[0]].shape[x[1]] if x else known[at] for at, x in enumerate(owners))
            )

        examples = [_blank(args[at]) for at in self._passed]
        exported = tracing.export(
            tracing.Function(call), (*examples,), {}, [self._sizes[at] for at in self._passed]
        )
        traced = tracing.decomposed(exported)
        self._results = traced.graph.output_node().args[0]
        if len(self._results) > traced.call_spec.out_spec.num_leaves:
            raise ir.UnsupportedError("it changes an input or a buffer in place")
        nodes = traced.graph.find_nodes(op="placeholder")[-len(examples) :] if examples else []
        self._inputs = dict(zip(self._passed, nodes, strict=True))
        self._constants = program.weights(traced)
        interface, varying = program.interface_of(traced, ()), program.user_inputs(traced)

        @functools.lru_cache(256)
        def check_sizes(shapes: tuple[Any, ...]) -> None:
            """Tracing and decomposing may have assumed more than Dynamo checks."""
            b = Builder()
            sizes = [x for node, x in zip(nodes, shapes, strict=True) if node in varying]
            try:
                interface.enforce(
                    Context(b), [x if isinstance(x, int) else b.input("", x) for x in sizes]
                )
            except ir.TypeCheckError as error:
                raise runtime.InputError(str(error)) from None

        self._check_sizes, self._program = check_sizes, traced


def _changed(build: _Build, args: Sequence[Any]) -> list[int]:
    return [at for at, known in build.fingerprints.items() if _fingerprint(args[at]) != known]


def _blank(x: Any) -> Any:
    """A tensor that is laid out as `x` is, and shares nothing with any other."""
    if not isinstance(x, torch.Tensor):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
