"""What a traced program computes, in a form that is equal for two traces that compute the same."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from tensmith.frontends.torch.context import example, name_of
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_IDLE_IF_THE_SHAPE_STAYS = {
    f"aten.{name}" for name in ("alias", "contiguous", "expand", "reshape", "slice", "view")
}
"""Whether a trace has these depends on its sizes and strides."""


def outline(program: Any, sizes: Mapping[Any, Any]) -> list[Any]:
    """`sizes` has what to put in the place of the program's symbols."""
    known = {}
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        known[node] = spec.target or node.name
        if spec.kind is InputKind.CONSTANT_TENSOR:  # it may have been made by `forward`
            known[node] = _content(program.constants[spec.target])
    return [program.call_spec.out_spec, *_steps(program.graph, known, sizes)]


def _content(tensor: Any) -> Any:
    if tensor.is_meta or tensor.layout is not torch.strided:  # refused later, with the reason
        return None
    block = tensor.detach().cpu().resolve_conj().resolve_neg()
    block = block.clone(memory_format=torch.contiguous_format).as_strided([block.numel()], [1])
    return tensor.dtype, tensor.shape, hash(block.view(torch.uint8).numpy().tobytes())


def _steps(graph: Any, known: dict[Any, Any], sizes: Mapping[Any, Any]) -> Iterator[Any]:
    def spelled(x: Any) -> Any:
        if isinstance(x, torch.fx.Node):
            return known[x] if x in known else spelled(example(x))
        if isinstance(x, list | tuple):
            return [*map(spelled, x)]
        if isinstance(x, torch.Tensor):
            return x.dtype, spelled(x.shape)
        if isinstance(x, _SIZES):
            formula = x.node.expr.xreplace(sizes)
            formula = formula.expand() if isinstance(x, torch.SymInt) else formula
            return repr(float(formula)) if formula.is_Float else str(formula)
        return repr(x)

    count = 0
    for node in graph.nodes:
        operator, result = name_of(node.target).rpartition(".")[0], example(node)
        if node.op == "get_attr":
            member = getattr(graph.owning_module, node.target)
            is_tensor = isinstance(member, torch.Tensor)
            known[node] = _content(member) if is_tensor else [*_steps(member.graph, {}, sizes)]
        elif node in known or _is_on_sizes(node):
            continue
        elif operator in _IDLE_IF_THE_SHAPE_STAYS and (
            spelled(result) == spelled(example(node.args[0]))
        ):
            known[node] = known[node.args[0]]
        else:
            args, keywords = [*node.args], dict(node.kwargs)
            if operator == "higher_order":  # a size is passed to a subgraph only if it varies
                args = [
                    [x for x in group if not _is_on_sizes(x)]
                    if isinstance(group, list | tuple)
                    else group
                    for group in args
                ]
            elif operator == "aten.scaled_dot_product_attention":
                args += [None, 0.0, False][len(args) - 3 :]
                if spelled(example(args[1]).shape[-2]) == "1":  # causality cannot hide one key
                    args[5] = False
            name = name_of(node.target) if node.op == "call_function" else node.op
            yield name, spelled(args), spelled([*keywords.items()]), spelled(result)
            if not isinstance(result, _SIZES):
                known[node] = count
            count += 1


def _is_on_sizes(node: Any) -> bool:
    """Whether it only finds a number from the shapes, or checks one."""
    if not isinstance(node, torch.fx.Node) or node.op == "output":
        return False
    name = name_of(node.target)
    if name.startswith(("aten.sym_", "aten._assert_scalar", "aten._assert_tensor_metadata")):
        return True
    taken = pytree.tree_leaves([*map(example, node.all_input_nodes)])
    is_number = isinstance(example(node), (*_SIZES, int, float))
    return is_number and not any(isinstance(x, torch.Tensor) for x in taken)
