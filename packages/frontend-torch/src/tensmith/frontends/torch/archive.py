"""Reading a `.pt2` file as data. `torch.export.load` would unpickle and evaluate parts of it."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from tensmith import ir
from tensmith.frontends.torch.interface import TENSOR, Formulas, Interface, arguments_of, container
from tensmith.graph import LARGEST_SIZE
from tensmith.runtime.nesting import Tree
from torch._export.serde import schema, serialize

Json = Any

_MODEL = "models/model.json"
_REMEDY = "load it with the PyTorch that wrote it, if you trust it, and compile the program"
ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}


def variant(union: Json) -> tuple[str, Json]:
    """Which of its forms a value has, and its content."""
    [(kind, content)] = union.items()
    return kind, content


def read(path: Path) -> tuple[Json, dict[str, Any]]:
    """The description of the program, and its tensors by name."""
    with zipfile.ZipFile(path) as file:
        members = {name.partition("/")[2]: name for name in file.namelist()}
        if _MODEL not in members:
            raise ir.UnsupportedError(f"{path} holds no exported program called 'model'; {_REMEDY}")
        program = json.loads(file.read(members[_MODEL]))
        if (major := program["schema_version"]["major"]) != schema.SCHEMA_VERSION[0]:
            raise ir.UnsupportedError(f"{path} has version {major} of PyTorch's schema; {_REMEDY}")
        if "byteorder" in members and file.read(members["byteorder"]) != b"little":
            raise ir.UnsupportedError(f"{path} is from a big-endian machine; {_REMEDY}")
        blocks: dict[str, Any] = {}
        found = {}
        for kind in ("weights", "constants"):
            table = members.get(f"data/{kind}/model_{kind}_config.json")
            entries = json.loads(file.read(table))["config"] if table else None
            if entries is None or any(entry["use_pickle"] for entry in entries.values()):
                raise ir.UnsupportedError(
                    f"{path} has pickled {kind}, which Tensmith never opens; {_REMEDY}"
                )
            for name, entry in entries.items():
                if (member := members[f"data/{kind}/{entry['path_name']}"]) not in blocks:
                    blocks[member] = bytearray(file.read(member))
                found[name] = _tensor(blocks[member], entry["tensor_meta"])
    return program, found


def _tensor(block: bytearray, meta: Json) -> Any:
    dtype = ENUMS["as_scalar_type"][meta["dtype"]]
    shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    flat = torch.frombuffer(block, dtype=dtype)
    return flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])


def user_inputs(module: Json) -> list[tuple[str, Json]]:
    """The name of each input that may vary, with a tensor's description or an integer's."""
    graph, found = module["graph"], []
    for kind, spec in map(variant, module["signature"]["input_specs"]):
        if kind == "user_input":
            form, content = variant(spec["arg"])
            name = content["name" if form == "as_tensor" else "as_name"]
            found.append(
                (name, graph["tensor_values" if form == "as_tensor" else "sym_int_values"][name])
            )
    return found


def is_variable(argument: Json) -> bool:
    form, content = variant(argument)
    return form == "as_tensor" or (form.startswith("as_sym") and "as_name" in content)


def interface_of(program: Json) -> Interface:
    def leaves(specs: Json) -> Iterator[Tree]:
        for kind, spec in map(variant, specs):
            if kind in ("user_input", "user_output", "constant_input"):
                argument = spec.get("arg") or spec["value"]
                yield TENSOR if is_variable(argument) else ["constant", _constant(argument)]

    def bound(number: int | None) -> int | None:
        return number if number is not None and abs(number) < LARGEST_SIZE else None

    module = program["graph_module"]
    call = module["module_call_graph"][0]["signature"]
    taken, given = (
        _tree(json.loads(call[tree])[1], leaves(module["signature"][specs]))
        for tree, specs in (("in_spec", "input_specs"), ("out_spec", "output_specs"))
    )
    return Interface(
        arguments_of(taken, [*map(str, call.get("forward_arg_names") or ())]),
        given,
        [_formulas(meta) for _, meta in user_inputs(module)],
        {
            x: (bound(r["min_val"]), bound(r["max_val"]))
            for x, r in program["range_constraints"].items()
        },
        [*map(str, program.get("guards_code", ()))],
    )


def _constant(argument: Json) -> Any:
    form, content = variant(argument)
    return None if form == "as_none" else float(content) if form == "as_float" else content


def _formulas(meta: Mapping[str, Json]) -> Formulas:
    if "sizes" not in meta:
        return str(meta["as_expr"]["expr_str"])
    return tuple(int(n["as_int"]) if "as_int" in n else str(_formulas(n)) for n in meta["sizes"])


def _tree(spec: Json, leaves: Iterator[Tree]) -> Tree:
    if spec["type"] is None:
        return next(leaves)
    kind, context = spec["type"].rpartition(".")[2], spec["context"]
    if kind == "defaultdict":
        context = [context["dict_context"]]
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    return container(kind, context, [_tree(child, leaves) for child in spec["children_spec"]])
