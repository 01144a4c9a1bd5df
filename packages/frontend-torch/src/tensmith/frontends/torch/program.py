"""From an ExportedProgram to a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tensmith import ir
from tensmith.frontends.torch import tracing
from tensmith.frontends.torch.context import example
from tensmith.frontends.torch.importer import Importer, dtype_of
from tensmith.frontends.torch.interface import (
    TENSOR,
    Formulas,
    Interface,
    Limit,
    arguments_of,
    tree_of,
)
from tensmith.graph import LARGEST_SIZE, Builder, Context, Graph
from tensmith.graph.importing import Inputs, Shapes, Sizes
from tensmith.runtime.nesting import Tree
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind


def translate(
    exported: Any, original: Interface | None, shapes: Shapes, limits: Sequence[Limit] = ()
) -> Graph:
    """The graph of a program. If it was traced from a saved one, the `original` interface holds."""
    program = tracing.decomposed(exported)
    traced = interface_of(program, exported._guards_code)
    interface, b = original or traced, Builder()
    importer, nodes = Importer(b, may_draw=True), user_inputs(program)
    names = interface.input_names
    if len(set(names)) < len(names):
        raise ir.CompileError(f"two of the inputs {names} have the same name; rename a key")
    inputs = Inputs(b, dict(zip(names, _declared(names, interface.sizes), strict=True)), shapes)
    for node, name in zip(nodes, names, strict=True):
        try:
            importer.input(node, inputs.input(name, dtype_of(example(node))))
        except ir.UnsupportedError as error:
            importer.missing.note(str(error), name)
    importer.missing.check()
    b.span = ir.Span("inputs")
    given = [importer.values[node] for node in nodes]
    for each in (original, traced) if original else (traced,):
        each.enforce(Context(b), given)
    for limit in limits:
        limit.enforce(Context(b), dict(zip(names, given, strict=True)))

    for node, tensor in weights(program).items():
        importer.weight(node, tensor)
    for node, spec in _placeholders(program):
        if isinstance(spec.arg, ConstantArgument):
            importer.values[node] = spec.arg.value
    for spec in program.graph_signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            importer.missing.note(describe_change(spec.kind.name), str(spec.target))
    importer.translate(ir.tracked("Importing", list(program.graph.nodes)))
    importer.missing.check()
    if not (results := [*map(importer.output, user_outputs(program))]):
        raise ir.CompileError("the model gives no tensor")
    graph = b.finish(zip(interface.output_names, results, strict=True))
    return dataclasses.replace(graph, nesting=interface.nesting)


def describe_change(kind: str) -> str:
    if kind.upper().startswith("USER_INPUT"):
        return "a change to an input in place; clone the input first"
    return "a change to the module's own tensors; if it is training, call .eval()"


def _placeholders(program: Any) -> list[tuple[Any, Any]]:
    nodes = program.graph.find_nodes(op="placeholder")
    return list(zip(nodes, program.graph_signature.input_specs, strict=True))


def _is_variable(spec: Any) -> bool:
    is_users = spec.kind in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT)
    return is_users and not isinstance(spec.arg, ConstantArgument)


def user_inputs(program: Any) -> list[Any]:
    return [node for node, spec in _placeholders(program) if _is_variable(spec)]


def user_outputs(program: Any) -> list[Any]:
    pairs = zip(
        program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True
    )
    return [node for node, spec in pairs if _is_variable(spec)]


def weights(program: Any) -> dict[Any, Any]:
    """The tensor for each input that is the program's own, and that something reads."""
    stored, found = {**program.constants, **program.state_dict}, {}
    for node, spec in _placeholders(program):
        if spec.kind is not InputKind.USER_INPUT and node.users:
            if not isinstance(stored.get(spec.target), torch.Tensor):
                raise ir.UnsupportedError(f"the model holds {node.name!r}, which is not a tensor")
            found[node] = stored[spec.target]
    return found


def interface_of(program: Any, conditions: Sequence[str]) -> Interface:
    def leaves(specs: Sequence[Any]) -> Iterator[Tree]:
        for spec in specs:
            if spec.kind in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT):
                yield TENSOR if _is_variable(spec) else ["constant", spec.arg.value]

    def bound(number: Any) -> int | None:
        return int(number) if number.is_Integer and abs(number) < LARGEST_SIZE else None

    signature, call = program.graph_signature, program.module_call_graph[0].signature
    traced = [example(node) for node in user_inputs(program)]
    sizes = [n for x in traced for n in getattr(x, "shape", [x]) if isinstance(n, torch.SymInt)]
    environments = {n.node.shape_env for n in sizes[:1]}
    # Decomposing may assume more of the sizes than tracing did.
    later = [str(env.replace(guard.expr)) for env in environments for guard in env.guards]
    return Interface(
        arguments_of(tree_of(call.in_spec, leaves(signature.input_specs)), call.forward_arg_names),
        tree_of(call.out_spec, leaves(signature.output_specs)),
        [*map(formulas_of, traced)],
        {str(x): (bound(r.lower), bound(r.upper)) for x, r in program.range_constraints.items()},
        [*conditions, *later],
    )


def formulas_of(traced: Any) -> Formulas:
    if not isinstance(traced, torch.Tensor):
        return str(traced)
    return tuple(int(text) if text.isdecimal() else text for text in map(str, traced.shape))


def _declared(names: Sequence[str], sizes: Sequence[Formulas]) -> Iterator[Sizes]:
    """A dimension is named after the first input and axis that have it."""
    labels: dict[str, str] = {}
    for name, shape in zip(names, sizes, strict=True):
        yield tuple(
            n if isinstance(n, int) else labels.setdefault(n, f"{name}.{axis}")
            for axis, n in enumerate(() if isinstance(shape, str) else shape)
        )
