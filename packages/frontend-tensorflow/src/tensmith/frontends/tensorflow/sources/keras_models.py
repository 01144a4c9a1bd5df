"""Keras 3 models and `.keras` files, which are traced as they would be for `predict`."""

from __future__ import annotations

import dataclasses
import random
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
from keras.src.saving.serialization_lib import SafeModeScope

import tensorflow as tf
from tensmith import ir
from tensmith.frontends.tensorflow.importer import Program
from tensmith.frontends.tensorflow.sources import functions
from tensmith.frontends.tensorflow.sources.files import REMEDY, linked
from tensmith.graph.importing import Shapes


def read(source: Any, shapes: Shapes, example_inputs: functions.Examples | None = None) -> Program:
    if (backend := keras.config.backend()) != "tensorflow":
        raise ir.UnsupportedError(
            f"Keras runs on {backend} here; set KERAS_BACKEND=tensorflow, or compile the "
            "SavedModel that model.export() writes"
        )
    model = _loaded(source) if isinstance(source, Path) else source
    if not model.built:
        raise ir.CompileError(
            f"the model {model.name!r} has no weights yet; build or call it first"
        )
    declared = _declared_inputs(model)
    if example_inputs is not None:
        return _traced(model, example_inputs, declared, shapes)
    if declared is None:
        raise ir.CompileError(
            f"the model {model.name!r} does not declare its inputs; give `example_inputs`"
        )
    program = _traced(model, (declared,), declared, shapes)
    # Keras feeds every input with the same number of samples.
    inputs = {
        name: x._replace(sizes=("batch", *x.sizes[1:]))
        if x.sizes and isinstance(x.sizes[0], str)
        else x
        for name, x in program.inputs.items()
    }
    return dataclasses.replace(program, inputs=inputs)


def _declared_inputs(model: Any) -> Any:
    """The symbolic tensors that it takes, nested as it takes them."""
    if not getattr(model, "inputs", None):
        return None
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def _traced(model: Any, examples: functions.Examples, declared: Any, shapes: Shapes) -> Program:
    if isinstance(examples, Mapping) and isinstance(declared, list | tuple):
        own = [getattr(x, "name", None) for x in declared]
        if {*own} == examples.keys():  # the inputs keep the model's order
            examples = tuple(examples[name] for name in own if name)
    is_keyed = isinstance(examples, Mapping)
    if declared is not None and (is_keyed or len(examples) > 1):  # its inputs, one by one
        examples, is_keyed = (examples,), False
    leaves = keras.tree.flatten(examples)
    places = [
        at
        for at, x in enumerate(leaves)
        if isinstance(x, keras.KerasTensor) or isinstance(functions.spec_of(x), tf.TensorSpec)
    ]
    names = _input_names(examples, declared)
    specs = []
    for at in places:
        x, sizes = leaves[at], shapes.get(names[at])
        if getattr(x, "sparse", False) or getattr(x, "ragged", False):
            raise ir.UnsupportedError(f"{names[at]!r} is sparse or ragged; make it a dense tensor")
        # `Inputs` says what is wrong with a shape that does not fit the model's own.
        fits = sizes is not None and tf.TensorShape(x.shape).is_compatible_with(
            functions.spec_for("x", x.dtype, sizes).shape
        )
        if sizes is None or (isinstance(x, keras.KerasTensor) and not fits):
            sizes = tuple(x.shape)
        elif isinstance(x, keras.KerasTensor):
            sizes = tuple(
                new if old is None else old for old, new in zip(x.shape, sizes, strict=True)
            )
        specs.append(functions.spec_for(names[at], x.dtype, sizes))

    def infer(*tensors: Any) -> Any:
        fed = dict(zip(places, tensors, strict=True))
        given = keras.tree.pack_sequence_as(
            examples, [fed.get(at, x) for at, x in enumerate(leaves)]
        )
        return model(**{"training": False, **given}) if is_keyed else model(*given, training=False)

    with functions.tracing(), _left_as_it_is(model):
        concrete = tf.function(infer).get_concrete_function(*specs)
    return functions.program(concrete)


@contextmanager
def _left_as_it_is(model: Any) -> Iterator[None]:
    """A trace would leave symbolic tensors in the layers' losses, and wherever they keep any."""
    before = [
        (vars(x), dict(vars(x)), [*x._losses], {*x._loss_ids}) for x in model._flatten_layers()
    ]
    try:
        yield
    finally:
        for now, old, losses, ids in before:
            for name, value in [*now.items()]:
                is_new = value is not old.get(name)
                if is_new and any(map(tf.is_symbolic_tensor, keras.tree.flatten(value))):
                    del now[name]
                    now.update({name: old[name]} if name in old else {})
            now["_losses"][:] = losses
            now["_loss_ids"].clear()
            now["_loss_ids"].update(ids)


def _input_names(examples: functions.Examples, declared: Any) -> list[str]:
    """A dict's keys, or else the names of the model's `Input`s, or else `input_0` and so on."""
    paths = [path for path, _ in keras.tree.flatten_with_path(examples)]
    keys = [".".join(x for x in path if isinstance(x, str)) for path in paths]
    own = [] if declared is None else [x.name for x in keras.tree.flatten(declared)]
    if all(keys) and len(set(keys)) == len(keys):
        return keys
    return own if len(own) == len(keys) else [f"input_{at}" for at in range(len(keys))]


def _loaded(path: Path) -> Any:
    if not path.is_dir() and not zipfile.is_zipfile(path):
        raise ir.CompileError(f"{path} is not a Keras model. {REMEDY}")
    state = random.getstate()  # from which the layers' initializers draw their seeds
    try:
        # Keras knows its files by a suffix in lower case. Only the scope, and not `safe_mode`,
        # overrides an earlier call of `enable_unsafe_deserialization`.
        with linked(path, "model.keras") as link, SafeModeScope(True):
            return keras.saving.load_model(link, compile=False, safe_mode=True)
    except Exception as error:  # from any layer's constructor, and from h5py
        cause = str(error).strip().partition("\n")[0][:300]
        raise ir.CompileError(
            f"Keras cannot load {path} safely ({cause}). If it has custom layers and you trust "
            "it, load it yourself and compile the model; if it is damaged, save it again"
        ) from None
    finally:
        random.setstate(state)
