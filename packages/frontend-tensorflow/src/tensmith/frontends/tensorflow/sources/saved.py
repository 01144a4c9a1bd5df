"""SavedModels. TensorFlow reads their checkpoints, but neither loads nor runs their graphs."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import tensorflow as tf
from tensmith import ir
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.importer import Input, Program, named
from tensmith.frontends.tensorflow.nodes import Ref
from tensmith.frontends.tensorflow.operands import Checkpoint
from tensmith.frontends.tensorflow.sources.files import REMEDY, linked, parsed
from tensorflow.core.protobuf import saved_model_pb2

_INITIALIZER = "__saved_model_init_op"
_DEFAULT = "serving_default"


def _meta_graph(path: Path) -> Any:
    graphs = parsed(path, saved_model_pb2.SavedModel(), "a SavedModel").meta_graphs
    if not graphs:
        raise ir.CompileError(f"{path} holds no TensorFlow graph. {REMEDY}")
    return next((x for x in graphs if list(x.meta_info_def.tags) == ["serve"]), graphs[0])


def checkpoint_files(path: Path) -> list[str]:
    names = ["variables/variables.index", "variables/variables.data-00000-of-00001"]
    return names if _meta_graph(path).HasField("saver_def") else []


def in_natural_order(names: Iterable[str]) -> list[str]:
    """A signature keeps no order, and `output_2` is meant to come before `output_10`."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def chosen_signature(names: Iterable[str], wanted: str | None) -> str:
    if not (known := sorted(set(names) - {_INITIALIZER})):
        raise ir.CompileError(
            "the SavedModel has no signature; save it with `signatures`, or load it with "
            "tf.saved_model.load() and compile one of its functions"
        )
    name = (known[0] if len(known) == 1 else _DEFAULT) if wanted is None else wanted
    if name not in known:
        raise ir.CompileError(
            f"the SavedModel has no signature {name!r}; choose from {', '.join(known)} "
            "with `signature` or --signature"
        )
    return name


@contextmanager
def read(path: Path, signature: str | None = None) -> Iterator[Program]:
    meta = _meta_graph(path)
    chosen = meta.signature_def[chosen_signature(meta.signature_def, signature)]
    ports = (*chosen.inputs.items(), *chosen.outputs.items())
    if composite := [name for name, x in ports if not x.name]:
        raise ir.UnsupportedError(f"{composite[0]!r} is sparse or ragged; make it a dense tensor")
    inputs = {}
    for name in in_natural_order(chosen.inputs):
        x = chosen.inputs[name]
        inputs[name] = Input(Ref.parse(x.name), x.dtype, named(name, schema.sizes(x.tensor_shape)))
    outputs = {x: Ref.parse(chosen.outputs[x].name) for x in in_natural_order(chosen.outputs)}
    # TensorFlow would take a bracket or a star in the folder's name for a pattern.
    with linked(path.parent / "variables", "variables") as folder:
        reader = functools.cache(lambda: tf.train.load_checkpoint(str(folder / "variables")))

        def restore(key: str) -> ir.Array:
            try:
                return np.asarray(reader().get_tensor(key))
            except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
                cause = str(error).replace(str(folder), "variables").strip().partition("\n")[0]
                raise ir.CompileError(
                    f"cannot read the weights in {path.parent / 'variables'} ({cause}); "
                    "download or save the whole folder again"
                ) from None

        captures = {Ref.parse(meta.saver_def.filename_tensor_name): Checkpoint(restore)}
        yield Program(meta.graph_def, inputs, outputs, captures=captures, setup=_setup(meta))


def _setup(meta: Any) -> tuple[str, ...]:
    names = [meta.saver_def.restore_op_name]
    if _INITIALIZER in meta.signature_def:
        names += [x.name for x in meta.signature_def[_INITIALIZER].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        names += meta.collection_def[key].node_list.value
    return tuple(Ref.parse(name).node for name in names)
