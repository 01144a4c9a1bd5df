"""Writes TFLite models with the flatbuffer object API, and compares Tensmith with LiteRT."""

from importlib.util import find_spec

import numpy as np
import pytest

from tensmith import compiler

if find_spec("ai_edge_litert"):
    import flatbuffers
    from ai_edge_litert import interpreter
    from ai_edge_litert import schema_py_generated as schema
else:
    collect_ignore_glob = ["test_*.py"]


class Subgraph:
    """Tensors are their indices. An operand may also be an array, or a list of int32."""

    def __init__(self, model):
        self.model, self.index = model, len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.table)

    def subgraph(self):
        return Subgraph(self.model)

    def tensor(self, dtype="float32", shape=(), name=None, **fields):
        tensors = self.table.tensors
        tensor = schema.TensorT(
            name=name or f"t{len(tensors)}",
            type=getattr(schema.TensorType, str(dtype).upper()),
            shape=[1 if size < 0 else size for size in shape],
            shapeSignature=list(shape) if -1 in shape else None,
            **fields,
        )
        tensors.append(tensor)
        return len(tensors) - 1

    def input(self, shape=(), dtype="float32", **fields):
        self.table.inputs.append(at := self.tensor(dtype, shape, **fields))
        return at

    def constant(self, data, **fields):
        array = data if isinstance(data, np.ndarray | np.generic) else np.array(data, np.int32)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(array.dtype, array.shape, buffer=len(self.model.buffers) - 1, **fields)

    def __call__(self, operator, *inputs, gives="float32", options=None):
        """Adds an operation. `gives` has the results' types, and `options` a table's name first."""
        code = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(
                deprecatedBuiltinCode=min(code, 127),
                builtinCode=code,
                customCode=operator,
                version=2 if operator == "BROADCAST_TO" else 1,
            )
        )
        operation = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[-1 if x is None else x if type(x) is int else self.constant(x) for x in inputs],
            outputs=[self.tensor(dtype) for dtype in gives.split()],
        )
        if options:
            name, fields = f"{options[0]}Options", options[1]
            union = "builtinOptions" if hasattr(schema.BuiltinOptions, name) else "builtinOptions2"
            setattr(operation, union, getattr(schema, f"{name}T")(**fields))
            setattr(operation, f"{union}Type", getattr(getattr(schema, f"B{union[1:]}"), name))
        self.table.operators.append(operation)
        return operation.outputs[0] if len(operation.outputs) == 1 else operation.outputs

    def returns(self, *outputs):
        self.table.outputs = list(outputs)
        return self

    def sign(self, key, inputs, outputs):
        ports = [
            [schema.TensorMapT(name=name, tensorIndex=at) for name, at in named.items()]
            for named in (inputs, outputs)
        ]
        self.model.signatureDefs.append(
            schema.SignatureDefT(*ports, signatureKey=key, subgraphIndex=self.index)
        )

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


@pytest.fixture
def g():
    """The first subgraph of an empty model."""
    lists = {"operatorCodes": [], "subgraphs": [], "signatureDefs": []}
    return Subgraph(schema.ModelT(version=3, buffers=[schema.BufferT()], **lists))


def _litert(contents, inputs):
    # XNNPACK would need the shapes of all results to be declared.
    resolver = interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    peer = interpreter.Interpreter(model_content=contents, experimental_op_resolver_type=resolver)
    places = [details["index"] for details in peer.get_input_details()]
    for at, x in zip(places, inputs, strict=True):
        peer.resize_tensor_input(at, x.shape)
    peer.allocate_tensors()
    for at, x in zip(places, inputs, strict=True):
        peer.set_tensor(at, x)
    peer.invoke()
    return [peer.get_tensor(details["index"]) for details in peer.get_output_details()]


@pytest.fixture
def agree():
    """Compiles a model once, and asserts that it gives what LiteRT does for each list of inputs."""

    def check(source, *feeds):
        model = compiler.compile(contents := bytes(source), threads=1)
        for inputs in feeds:
            results = model.run({x.name: y for x, y in zip(model.inputs, inputs, strict=True)})
            for ours, theirs in zip(results, _litert(contents, inputs), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
        return model

    return check
