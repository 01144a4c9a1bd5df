"""Very deep and very wide graphs compile, with work in proportion to their size."""

import cProfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

from tensmith import compiler

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
ROTATION = np.roll(np.eye(4, dtype=np.float32), 1, axis=1)


def model_of(nodes, rows=4, **constants):
    graph = helper.make_graph(
        nodes,
        "large",
        [helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, [rows, 4])],
        [onnx.ValueInfoProto(name=nodes[-1].output[0])],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def repeated(count, *steps):
    """`count` nodes that each read the last. A step is an operator, then any other operands."""
    cycle = [steps[at % len(steps)].split() for at in range(count)]
    return [
        make_node(op, [f"t{at}", *rest], [f"t{at + 1}"]) for at, (op, *rest) in enumerate(cycle)
    ]


def chain(count):
    return model_of(repeated(count, "Add c", "Neg", "Neg", "Abs"), c=np.float32(2))


def layers(count):
    return model_of(repeated(count, "MatMul w", "Neg"), "n", w=ROTATION)


def views(count):
    return model_of(repeated(count, "Reshape wide", "Transpose"), wide=[2, 8])


def wide_concat(count):
    nodes = [make_node("Add", ["t0", f"c{at}"], [f"a{at}"]) for at in range(count)]
    nodes.append(make_node("Concat", [f"a{at}" for at in range(count)], ["y"], axis=1))
    return model_of(nodes, **{f"c{at}": X + np.float32(at) for at in range(count)})


def joined(count):
    """One Concat, of constants and of a few computed tensors."""
    nodes = repeated(2, "Neg", "Abs")
    names = [f"t{at % 3}" if at % 5 else f"c{at}" for at in range(count)]
    nodes.append(make_node("Concat", names, ["y"], axis=0))
    return model_of(nodes, **{f"c{at}": X + np.float32(at) for at in range(0, count, 5)})


def branches(count):
    def arm(at, op):
        node = make_node(op, [f"t{at}"], [name := f"{op}{at}"])
        return helper.make_graph([node], op, [], [onnx.ValueInfoProto(name=name)])

    nodes = [make_node("Size", ["t0"], ["size"]), make_node("Greater", ["size", "c"], ["many"])]
    for at in range(count // 4):
        arms = {"then_branch": arm(at, "Neg"), "else_branch": arm(at, "Abs")}
        nodes.append(make_node("If", ["many"], [f"t{at + 1}"], **arms))
    return model_of(nodes, "n", c=8)


def insertions(count):
    nodes = [make_node("SequenceEmpty", [], ["s0"])]
    nodes += [make_node("SequenceInsert", [f"s{at}", "t0"], [f"s{at + 1}"]) for at in range(count)]
    return model_of([*nodes, make_node("ConcatFromSequence", [f"s{count}"], ["y"], axis=0)])


def test_a_chain_of_twenty_thousand_nodes():
    np.testing.assert_allclose(compiler.compile(chain(20_000))(X), X + 10_000, rtol=1e-6)


def test_more_than_a_thousand_kernels():
    expected = -X @ np.linalg.matrix_power(ROTATION, 1101)
    np.testing.assert_array_equal(compiler.compile(layers(2 * 1101))(X), expected)


def test_a_long_run_of_views():
    expected = X
    for _ in range(501):
        expected = expected.reshape(2, 8).T
    np.testing.assert_array_equal(compiler.compile(views(2 * 501))(X), expected)


def test_a_very_wide_concat():
    expected = np.hstack([X + (X + np.float32(at)) for at in range(300)])
    np.testing.assert_array_equal(compiler.compile(wide_concat(300))(X), expected)


def test_a_concat_of_six_thousand_inputs():
    computed = X, -X, abs(X)
    parts = [computed[at % 3] if at % 5 else X + np.float32(at) for at in range(6000)]
    np.testing.assert_array_equal(compiler.compile(joined(6000))(X), np.vstack(parts))


def test_a_long_chain_of_arithmetic_on_a_symbolic_size():
    nodes = [make_node("Size", ["t0"], ["size"]), make_node("Cast", ["size"], ["t1"], to=1)]
    model = model_of(nodes + repeated(1501, "Add c")[1:], "n", c=np.float32(2))
    assert compiler.compile(model)(X) == 16 + 3000


def test_slices_of_slices_of_a_symbolic_axis():
    nodes = repeated(30, "Slice one far", "Slice zero back")
    model = compiler.compile(model_of(nodes, "n", zero=[0], one=[1], back=[-1], far=[2**63 - 1]))
    for rows in (4, 30, 36):
        x = np.resize(X, (rows, 4))
        np.testing.assert_array_equal(model(x), x[15:-15])


def test_sizes_that_would_double_in_length_at_each_node():
    nodes = repeated(40, "Slice back far zero")
    nodes += [
        make_node("Split", [f"t{at}"], [f"t{at + 1}", f"rest{at}"], num_outputs=2)
        for at in range(40, 70)
    ]
    model = compiler.compile(model_of(nodes, "n", zero=[0], back=[-3], far=[999]))
    np.testing.assert_array_equal(model(X), X[1:2])


@pytest.mark.parametrize("make", [chain, layers, views, wide_concat, joined, branches, insertions])
def test_work_grows_linearly(make):
    def calls(count):
        model = make(count)
        with cProfile.Profile() as profile:
            compiler.inspect(model, "lowered")
        return sum(entry.callcount for entry in profile.getstats())

    calls(8)
    assert calls(800) < 4.6 * calls(200)
