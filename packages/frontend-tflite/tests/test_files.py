"""Signatures, shapes, storage, and what is refused."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tensmith import compiler, ir

X = np.array([[1, -2, 3]], np.float32)
W = np.arange(6, dtype=np.float32).reshape(2, 3)


def dense(g, weights=W):
    x = g.input([-1, 3], name="x")
    return g.returns(g("FULLY_CONNECTED", x, weights, None, options=("FullyConnected", {})))


def test_a_file_is_read_without_tensorflow(g, tmp_path):
    (path := tmp_path / "DENSE.TFLITE").write_bytes(bytes(dense(g)))
    program = """if True:
        import sys
        from tensmith import compiler
        from tensmith.frontends.tflite import FRONTEND
        assert not FRONTEND.accepts(1) and "ai_edge_litert" not in sys.modules
        print(compiler.compile(sys.argv[1])([[1, -2, 3]]).tolist(), "tensorflow" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed == "[[4.0, 10.0]] False\n"


def test_a_dynamic_size_stays_open_unless_it_is_pinned(g):
    contents = bytes(dense(g))
    assert compiler.compile(contents)(np.tile(X, (5, 1))).shape == (5, 2)
    assert compiler.build(contents, shapes={"x": (4, 3)}).outputs[0].shape == (4, 2)
    with pytest.raises(ir.CompileError, match="does not fit the input 'x'"):
        compiler.build(contents, shapes={"x": (4, 4)})


def test_float16_weights_are_folded(g, agree):
    agree(dense(g, g("DEQUANTIZE", W.astype(np.float16))), [X])
    assert "cast" not in compiler.inspect(bytes(g), "imported")


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights_are_made_dense(g, agree, block):
    def level(**fields):
        return schema.DimensionMetadataT(**fields)

    kinds = schema.SparseIndexVector
    columns = level(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=kinds.Int32Vector,
        arraySegments=schema.Int32VectorT([0, 2, 2, 3]),
        arrayIndicesType=kinds.Uint8Vector,
        arrayIndices=schema.Uint8VectorT([0, 3, 1]),
    )
    levels = [level(denseSize=3), columns, level(denseSize=block)]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    pruned = g.constant(np.arange(1, 3 * block + 1, dtype=np.float32), sparsity=sparsity)
    g.table.tensors[pruned].shape = [3, 4 * block]
    agree(g.returns(g("MUL", g("DENSIFY", pruned), g.input())), [np.array(2, np.float32)])


def test_weights_may_lie_behind_the_flatbuffer(g):
    dense(g).model.buffers[1] = schema.BufferT(offset=4097, size=W.nbytes)
    assert compiler.compile(bytes(g).ljust(4097) + W.tobytes())(X).tolist() == [[4, 10]]


@pytest.fixture
def signed(g):
    for key, part, operator in (("negate", g, "NEG"), ("square", g.subgraph(), "SQUARE")):
        y = part(operator, x := part.input([1, 3]))
        part.returns(y).sign(key, {"numbers": x}, {key: y})
    return g


def test_a_signature_is_chosen_by_name(signed):
    model = compiler.compile(bytes(signed), signature="square")
    assert model.outputs[0].name == "square"
    assert model.run({"numbers": X})[0].tolist() == [[1, 4, 9]]


def test_the_default_signature_needs_no_choosing(signed):
    signed.model.signatureDefs[1].signatureKey = "serving_default"
    assert compiler.compile(bytes(signed))(X).tolist() == [[1, 4, 9]]


@pytest.mark.parametrize("name", [None, "cube"])
def test_the_signatures_are_listed(signed, name):
    with pytest.raises(ir.CompileError, match="choose one of 'negate', 'square'"):
        compiler.compile(bytes(signed), signature=name)


def test_one_message_lists_all_that_is_missing(g):
    scale = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    codes = g.constant(W.astype(np.int8), quantization=scale)
    x, body = g.input([1, 3]), g.subgraph()
    body.returns(body("SVDF", body.input()))
    custom = g("Acme", g("FlexErf", x))
    g.returns(
        g("DEQUANTIZE", codes),
        g("IF", custom, x, options=("If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 1})),
        g("ADD", x, x, options=("Add", {"fusedActivationFunction": 5})),
        g("NEG", x, options=("LeakyRelu", {})),
        g.input((), "string"),
    )
    with pytest.raises(ir.UnsupportedError) as refusal:
        compiler.compile(bytes(g))
    lines = [line.strip().rpartition(" (at")[0] for line in str(refusal.value).splitlines()[1:]]
    assert lines == [
        "the Flex operator Erf; compile the original model",
        "the custom operator Acme",
        "a quantised tensor of int8; convert the model to float32 or float16",
        "the operator SVDF",
        "the option alpha of NEG",
        "a tensor of string",
        "fused_activation_function='SIGN_BIT'",
    ]


@pytest.mark.parametrize(
    ("depth", "message"), [(0, "call themselves"), (30, "more than 2,000,000")]
)
def test_a_boundless_model_is_refused(g, depth, message):
    parts = [g, *(g.subgraph() for _ in range(depth))]
    for part, callee in zip(parts, parts[1:] or parts, strict=False):
        options = "If", {"thenSubgraphIndex": callee.index, "elseSubgraphIndex": callee.index}
        part.returns(part("IF", part.input((), "bool"), options=options))
    with pytest.raises(ir.UnsupportedError, match=message):
        compiler.compile(bytes(g))


@pytest.mark.parametrize("length", [0, 6, 40, -30])
def test_a_truncated_file_is_named(g, tmp_path, length):
    (path := tmp_path / "cut.tflite").write_bytes(bytes(dense(g))[:length])
    with pytest.raises(ir.CompileError, match=r"cut\.tflite cannot be read as a TFLite model"):
        compiler.compile(path)


def test_no_damaged_byte_escapes_as_another_error(g):
    whole, refused = bytes(dense(g)), 0
    for at in range(len(whole)):
        for byte in (1, 0xFF):
            refused += 1
            with contextlib.suppress(ir.CompileError):
                compiler.inspect(whole[:at] + bytes([byte]) + whole[at + 1 :], "imported")
                refused -= 1
    assert refused > len(whole) // 2
