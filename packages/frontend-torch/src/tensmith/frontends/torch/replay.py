"""Tracing a saved program again, by calling its operators on tensors that have no elements.

Only ATen's operators, control flow and arithmetic on sizes can be called. No text of the file
reaches the Python source that PyTorch generates for a graph, except as a literal.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from tensmith import ir
from tensmith.frontends.torch import archive, recurrence, tracing
from tensmith.frontends.torch.archive import Json, variant
from tensmith.frontends.torch.interface import Interface
from tensmith.frontends.torch.program import describe_change
from tensmith.frontends.torch.sizes import FUNCTIONS
from tensmith.graph.importing import Missing
from torch._export.serde.schema import ArgumentKind
from torch.utils import _pytree as pytree

_LIBRARIES = {"_operator": operator, "math": math, "torch": torch, "builtins": builtins}
_WITH_EFFECTS = ("from_file", "_print")


def _without_autocast(device: str, dtype: Any, enabled: bool, _: Any, body: Any, *args: Any) -> Any:
    if enabled:
        raise ir.UnsupportedError("a saved program with autocast; save it without, or decomposed")
    return body(*args)


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    **{x: getattr(torch.ops.higher_order, x) for x in ("cond", "while_loop", "scan", "map_impl")},
    "wrap_with_set_grad_enabled": lambda enabled, body, *args: body(*args),
    "wrap_with_autocast": _without_autocast,
}


def retrace(path: Path) -> tuple[Any, Interface]:
    """A program that takes and gives the file's tensors in order, and the file's interface."""
    remedy = "It may be truncated, or another kind of file; save it again with torch.export.save"
    try:
        program, stored = archive.read(path)
        interface, module = archive.interface_of(program), program["graph_module"]
        _check(module)
        examples = [_example(meta) for _, meta in archive.user_inputs(module)]
        replayed = _Replayed(module, stored)
    except ir.CompileError:
        raise
    except OSError as error:
        raise ir.CompileError(f"cannot read {path}: {error.strerror or error}. {remedy}") from None
    except Exception as error:  # any member may be absent or of another type
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ir.CompileError(f"{path} cannot be read as a .pt2 file ({cause}). {remedy}") from None
    return tracing.export(replayed, tuple(examples), {}, interface.sizes), interface


def _example(meta: Json) -> Any:
    def size(number: Json) -> int:
        return int(number["as_int"] if "as_int" in number else number["as_expr"]["hint"]["as_int"])

    if "sizes" not in meta:
        return size(meta)
    dtype = archive.ENUMS["as_scalar_type"][meta["dtype"]]
    return torch.empty([*map(size, meta["sizes"])], dtype=dtype)


def _nodes(graph: Json) -> Iterator[Json]:
    for node in graph["nodes"]:
        yield node
        for argument in node["inputs"]:
            if "as_graph" in argument["arg"]:
                yield from _nodes(argument["arg"]["as_graph"]["graph"])


def _check(module: Json) -> None:
    missing = Missing()
    for kind, spec in map(variant, module["signature"]["output_specs"]):
        if kind != "user_output":
            missing.note(describe_change(kind), spec["arg"]["name"])
    for node in _nodes(module["graph"]):
        if _function(node["target"]) is None:
            missing.note(f"the operator {node['target']}", str(node.get("name")))
    missing.check()


def _function(target: str) -> Callable[..., Any] | None:
    match target.split("."):
        case ["torch", "ops", "aten", "_assert_scalar", "default"]:
            return lambda condition, message: torch._check(condition)  # which tracing learns from
        case ["torch", "ops", "aten" | "prims" as space, name, overload]:
            full = f"{space}::{name}" + f".{overload}" * (overload != "default")
            is_operator = full.replace("::", "_").replace(".", "_").isidentifier()
            if is_operator and torch._C._dispatch_has_kernel(full) and name not in _WITH_EFFECTS:
                op = getattr(getattr(getattr(torch.ops, space), name), overload)
                return recurrence.REPLACEMENTS.get(op, op)
        case ["torch", "ops", "higher_order", name]:
            return _HIGHER_ORDER.get(name)
        case [library, name] if library in _LIBRARIES and name in FUNCTIONS:
            return getattr(_LIBRARIES[library], name, None)
    return None


class _Replayed(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Json, stored: Mapping[str, Any]) -> None:
        super().__init__()
        names = [name for name, _ in archive.user_inputs(module)]
        self._weights: list[str] = []
        for kind, spec in map(variant, module["signature"]["input_specs"]):
            if kind not in ("user_input", "constant_input"):
                self._weights.append(f"weight_{len(self._weights)}")
                self.register_buffer(self._weights[-1], stored[spec[f"{kind}_name"]])
                names.append(spec["arg"]["name"])
        outputs = [*filter(archive.is_variable, module["graph"]["outputs"])]

        def run(*inputs: Any) -> tuple[Any, ...]:
            return _run(module["graph"]["nodes"], dict(zip(names, inputs, strict=True)), outputs)

        self._run = run

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return self._run(*inputs, *(getattr(self, name) for name in self._weights))


def _run(nodes: Json, values: dict[str, Any], outputs: Json) -> tuple[Any, ...]:
    for node in nodes:
        args, kwargs = [], {}
        for argument in node["inputs"]:
            if argument.get("kind") == ArgumentKind.KEYWORD:
                ir.require(argument["name"].isidentifier(), "a keyword in the file is not a name")
                kwargs[argument["name"]] = _argument(argument["arg"], values)
            else:
                args.append(_argument(argument["arg"], values))
        function = _function(node["target"])
        assert function is not None
        results = pytree.tree_leaves(function(*args, **kwargs))
        values.update(zip(_names(node["outputs"]), results, strict=False))
    return tuple(_argument(x, values) for x in outputs)


def _names(arguments: Json) -> Iterator[str]:
    """One for each value. It is empty for a constant."""
    for _, content in map(variant, arguments):
        for item in content if isinstance(content, list) else [content]:
            yield item.get("name") or item.get("as_name", "") if isinstance(item, dict) else ""


def _argument(argument: Json, values: Mapping[str, Any]) -> Any:
    kind, content = variant(argument)
    match kind:
        case "as_none":
            return None
        case "as_name":
            return values[content]
        case "as_tensor":
            return values[content["name"]]
        case "as_tensors":
            return [values[x["name"]] for x in content]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _argument(content, values)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_argument(x, values) for x in content]
        case "as_float":  # an infinity is spelled out
            return float(content)
        case "as_floats":
            return [*map(float, content)]
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_strings":
            return content
        case "as_device":
            return torch.device("cpu")
        case "as_graph":
            return _subgraph(content["graph"])
        case _ if kind in archive.ENUMS:
            return archive.ENUMS[kind][content]
    raise ir.UnsupportedError(f"a saved program with an argument {kind.replace('_', ' ')}")


def _subgraph(graph: Json) -> Callable[..., Any]:
    def run(*operands: Sequence[Any]) -> Any:
        values = dict(zip(_names(graph["inputs"]), operands, strict=True))
        results = _run(graph["nodes"], values, graph["outputs"])
        return results[0] if graph.get("is_single_tensor_return") else results

    return run
