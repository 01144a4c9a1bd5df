"""`tf.function`s, and the modules and loaded SavedModels that have them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

import tensorflow as tf
from tensmith import ir
from tensmith.frontends.tensorflow import schema
from tensmith.frontends.tensorflow.importer import Input, Program, named
from tensmith.frontends.tensorflow.nodes import Ref
from tensmith.frontends.tensorflow.operands import Opaque, Operand, Table, Variable
from tensmith.frontends.tensorflow.sources import trees
from tensmith.frontends.tensorflow.sources.saved import chosen_signature
from tensmith.graph.importing import Shapes

_COMPOSITES = tf.RaggedTensorSpec, tf.SparseTensorSpec, tf.RaggedTensor, tf.SparseTensor

Examples = tuple[Any, ...] | Mapping[str, Any]


def read(
    source: Any,
    shapes: Shapes,
    example_inputs: Examples | None = None,
    signature: str | None = None,
) -> Program:
    function = _function(source, signature)
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        if example_inputs is not None:
            raise ir.CompileError("the function is traced already; leave `example_inputs` out")
        return program(function)
    if example_inputs is not None:
        return traced(function, example_inputs, shapes)
    try:
        with tracing():
            concrete = function.get_concrete_function()
    except ir.CompileError as error:
        if function.input_signature is not None:
            raise
        raise ir.CompileError(
            f"the function has no input_signature; give `example_inputs`. Without them, {error}"
        ) from error.__cause__
    return program(concrete)


def _function(source: Any, signature: str | None) -> Any:
    is_function = isinstance(source, tf.types.experimental.Callable)
    if not is_function and (signatures := getattr(source, "signatures", None)):
        return signatures[chosen_signature(signatures, signature)]
    if signature is not None:
        raise ir.CompileError("only a SavedModel has signatures; leave `signature` out")
    if not callable(source):
        raise ir.CompileError(
            f"a {type(source).__name__} cannot be called; compile one of its tf.functions"
        )
    if is_function:
        return source
    call = source.__call__
    return call if isinstance(call, tf.types.experimental.Callable) else tf.function(call)


@contextmanager
def tracing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's own code runs
        raise ir.CompileError(f"TensorFlow cannot trace the model: {error}") from error


def spec_of(example: Any) -> Any:
    """An array's type. Anything else is an argument whose value is fixed."""
    is_array = isinstance(example, np.ndarray | np.generic | tf.Tensor | tf.Variable)
    return tf.TensorSpec(example.shape, example.dtype) if is_array else example


def traced(function: Any, examples: Examples, shapes: Shapes) -> Program:
    """In the examples' shapes, but for the inputs that `shapes` names."""

    def trace(specs: Any) -> Any:
        with tracing():
            if isinstance(specs, Mapping):
                return function.get_concrete_function(**specs)
            return function.get_concrete_function(*specs)

    with tracing():
        specs = tf.nest.map_structure(spec_of, examples)
    concrete = trace(specs)
    if not shapes or function.input_signature is not None:
        return program(concrete)
    # Only a trace tells what the inputs are called.
    names = iter(program(concrete).inputs)

    def loosened(x: Any) -> Any:
        if not isinstance(x, tf.TensorSpec):
            return x
        return spec_for(name := next(names), x.dtype, shapes.get(name, x.shape))

    arguments, keywords = tf.nest.map_structure(loosened, concrete.structured_input_signature)
    with tracing():
        return program(function.get_concrete_function(*arguments, **keywords))


def spec_for(name: str, dtype: Any, sizes: Iterable[int | str | None]) -> Any:
    return tf.TensorSpec([None if isinstance(n, str) else n for n in sizes], dtype, name)


def program(concrete: Any) -> Program:
    graph, captured = concrete.graph, concrete.captured_inputs
    count = len(concrete.inputs) - len(captured)
    specs = [
        x
        for x in tf.nest.flatten(concrete.structured_input_signature)
        if isinstance(x, tf.TypeSpec)
    ]
    results = [x for x in tf.nest.flatten(concrete.structured_outputs) if x is not None]
    if any(isinstance(x, _COMPOSITES) for x in (*specs, *results)):
        raise ir.UnsupportedError("sparse and ragged inputs and outputs; make them dense tensors")
    names = [getattr(x, "name", None) for x in specs]
    if not len({*names} - {None}) == len(names) == count:
        names = [x.op.name for x in concrete.inputs[:count]]
    inputs, captures = {}, {}
    for name, x in zip(map(str, names), concrete.inputs, strict=False):
        sizes = None if x.shape.rank is None else x.shape.as_list()
        inputs[name] = Input(Ref.parse(x.name), x.dtype.as_datatype_enum, named(name, sizes))
    for x, outer in zip(concrete.inputs[count:], captured, strict=True):
        captures[Ref.parse(x.name)] = _captured(x, outer)
    pairs = zip(trees.output_names(concrete.structured_outputs), concrete.outputs, strict=False)
    return Program(
        graph.as_graph_def(),
        inputs,
        {name: Ref.parse(x.name) for name, x in pairs},
        tuple(op.name for op in graph.control_outputs),
        captures,
        nesting=trees.nesting(concrete, list(inputs)),
    )


def _captured(inner: Any, outer: Any) -> Operand:
    """A variable is read through its handle, since a loaded signature outlives the object."""
    code = outer.dtype.as_datatype_enum
    if is_resource := outer.dtype == tf.resource:
        contents = tf.__internal__.ops.get_resource_handle_data(inner).shape_and_type
        if len(contents) != 1:
            return Table(functools.partial(_export, outer))
        code = contents[0].dtype
    if schema.numeric_type(code) is None:
        return Opaque(schema.kind_of(code))

    def load() -> ir.Array:
        with _reading():
            x = tf.raw_ops.ReadVariableOp(resource=outer, dtype=code) if is_resource else outer
        return np.asarray(x.numpy())

    return Variable(getattr(outer, "_name", None) or inner.op.name, load)


def _export(handle: Any, keys: int, values: int) -> tuple[ir.Array, ir.Array]:
    with _reading():
        found = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    return found[0].numpy(), found[1].numpy()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with tf.init_scope():
            yield
    except tf.errors.OpError as error:
        raise ir.CompileError(
            "what the function captured cannot be read; keep the object that owns its variables "
            f"and tables alive ({error.message})"
        ) from None
