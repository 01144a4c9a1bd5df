"""Branches, loops, variables and the fused recurrent layers, against LiteRT."""

import re

import numpy as np
import pytest

from tensmith import compiler, ir

RNG = np.random.default_rng(0)
RELU, TANH = 1, 4
ZERO, ONE = np.int32(0), np.int32(1)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def add(g, x, y, gives="float32"):
    return g("ADD", x, y, gives=gives, options=("Add", {}))


def handle(g, name):
    return g("VAR_HANDLE", gives="resource", options=("VarHandle", {"sharedName": name}))


def loop(g, state, types, holds, step):
    """`holds` and `step` are given a subgraph and its inputs."""
    condition, body = g.subgraph(), g.subgraph()
    condition.returns(holds(condition, *(condition.input((), x) for x in types.split())))
    body.returns(*step(body, *(body.input((), x) for x in types.split())))
    options = "While", {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    return g("WHILE", *state, gives=types, options=options)


def test_a_branch_whose_arms_give_different_sizes(g, agree):
    test, x = g.input((), "bool"), g.input([-1])
    then, otherwise = g.subgraph(), g.subgraph()
    then.returns(then("TILE", then.input([-1]), [2]))
    otherwise.returns(otherwise("NEG", otherwise.input([-1])))
    options = "If", {"thenSubgraphIndex": then.index, "elseSubgraphIndex": otherwise.index}
    g.returns(g("IF", test, x, options=options))
    agree(g, [np.array(True), floats(3)], [np.array(False), floats(5)])


@pytest.mark.parametrize("stride", [1, 2])
def test_a_loop_that_counts_and_grows(g, agree, stride):
    def step(b, i, limit, table, rows):
        row = b("GATHER", table, i, options=("Gather", {}))
        rows = b("CONCATENATION", rows, row, options=("Concatenation", {}))
        return add(b, i, np.int32(stride), "int32"), limit, table, rows

    state = [ZERO, g.input((), "int32"), g.input([-1, 3]), floats(1)]
    count, _, _, rows = loop(
        g,
        state,
        "int32 int32 float32 float32",
        lambda b, i, limit, *_: b("LESS", i, limit, gives="bool"),
        step,
    )
    feeds = ([np.array(limit, np.int32), floats(6, 3)] for limit in (0, 1, 5))
    agree(g.returns(count, rows), *feeds)


def test_nested_loops_that_data_ends(g, agree):
    def is_below(limit):
        return lambda b, x, n: b("LESS", x, np.float32(limit), gives="bool")

    def inner(b, x, n):
        return add(b, x, x), add(b, n, ONE, "int32")

    def outer(b, x, n):
        y, n = loop(b, [x, n], "float32 int32", is_below(10), inner)
        return add(b, y, np.float32(30)), n

    g.returns(*loop(g, [g.input(), ZERO], "float32 int32", is_below(100), outer))
    agree(g, *([np.array(x, np.float32)] for x in (0.3, 50, 200)))


def test_weights_that_a_loop_passes_on_stay_constants(g, agree):
    def step(b, i, x, w):
        y = b("FULLY_CONNECTED", x, w, None, options=("FullyConnected", {}))
        return add(b, i, ONE, "int32"), b("TANH", y), w

    def holds(b, i, *_):
        return b("LESS", i, np.int32(3), gives="bool")

    _, y, _ = loop(g, [ZERO, g.input([2, 4]), floats(4, 4)], "int32 float32 float32", holds, step)
    agree(g.returns(y), [floats(2, 4)])
    fused = compiler.inspect(bytes(g), "fused")
    assert "transpose" not in fused
    assert "measure" not in fused


@pytest.mark.parametrize(("first", "is_in_order"), [(0, True), (1, False)])
def test_a_recurrent_loop_as_the_converter_writes_it(g, agree, first, is_in_order):
    def step(b, i, limit, rows, x):
        def join(*parts, gives="float32"):
            return b("CONCATENATION", *parts, gives=gives, options=("Concatenation", {}))

        def corner(index, rest):
            return join(b("RESHAPE", index, [1], gives="int32"), [rest] * 2, gives="int32")

        row, following = b("GATHER", x, i, options=("Gather", {})), add(b, i, ONE, "int32")
        row = b("FULLY_CONNECTED", row, floats(4, 3), None, options=("FullyConnected", {}))
        head = b("SLICE", rows, [0] * 3, corner(i, -1))
        tail = b("SLICE", rows, corner(following, 0), [-1] * 3)
        return following, limit, join(head, b("RESHAPE", row, [1, 2, 4]), tail), x

    state = [np.int32(first), g.input((), "int32"), g.input([5, 2, 4]), g.input([5, 2, 3])]
    types = "int32 int32 float32 float32"
    _, _, rows, _ = loop(g, state, types, lambda b, i, n, *_: b("LESS", i, n, gives="bool"), step)
    feeds = ([np.array(n, np.int32), floats(5, 2, 4), floats(5, 2, 3)] for n in (0, 3, 5))
    agree(g.returns(rows), *feeds)
    [body] = re.findall(r"region.*return '0'", compiler.inspect(bytes(g), "fused"), re.DOTALL)
    assert ("matmul" not in body) == ("concatenate" not in body) == is_in_order


def with_variable(g, name, value):
    start = g.subgraph()
    start("ASSIGN_VARIABLE", handle(start, name), value, gives="")
    g("CALL_ONCE", gives="", options=("CallOnce", {"initSubgraphIndex": start.index}))
    return handle(g, name)


def test_a_variable_is_read_in_a_loop(g, agree):
    def step(b, i, x, variable):
        return add(b, i, ONE, "int32"), add(b, x, b("READ_VARIABLE", variable)), variable

    def holds(b, i, *_):
        return b("LESS", i, np.int32(3), gives="bool")

    state = [ZERO, g.input([4]), with_variable(g, "v", floats(4))]
    _, y, _ = loop(g, state, "int32 float32 resource", holds, step)
    agree(g.returns(y), [floats(4)])


def test_a_variable_that_changes_is_refused(g):
    variable = with_variable(g, "v", floats(4))
    g("ASSIGN_VARIABLE", variable, floats(4), gives="")
    with pytest.raises(ir.UnsupportedError, match="a variable that changes"):
        compiler.compile(bytes(g.returns(g("READ_VARIABLE", variable))))


def test_a_composite_is_its_decomposition(g, agree):
    body = g.subgraph()
    body.returns(body("SQUARE", body.input([3])))
    fields = {"name": "acme.square", "decompositionSubgraphIndex": body.index}
    fields["compositeAttributes"] = [0, 0, 1, 0, 0, 36, 1]  # an empty map
    g.returns(g("STABLEHLO_COMPOSITE", g.input([3]), options=("StableHLOComposite", fields)))
    agree(g, [floats(3)])


def lstm_weights(*, coupled=False, peepholes=False, outputs=5):
    def gates(count, *shape):
        return [None if coupled else floats(*shape), *(floats(*shape) for _ in range(count - 1))]

    return [
        *gates(4, 5, 3),
        *gates(4, 5, outputs),
        *(gates(3, 5) if peepholes else [None] * 3),
        *gates(4, 5),
        *([None, None] if outputs == 5 else [floats(outputs, 5), floats(outputs)]),
    ]


def states(g, *widths):
    return [g.tensor(shape=[2, width], isVariable=True) for width in widths]


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ({}, {"cellClip": 0.5}),
        ({"coupled": True, "peepholes": True}, {"timeMajor": True}),
        ({"peepholes": True, "outputs": 4}, {"projClip": 0.8, "fusedActivationFunction": RELU}),
    ],
)
def test_lstm(g, agree, layout, options):
    shapes = [(n, 2, 3) if options.get("timeMajor") else (2, n, 3) for n in (-1, 1, 6)]
    operands = [*lstm_weights(**layout), *states(g, layout.get("outputs", 5), 5), *[None] * 4]
    table = "UnidirectionalSequenceLSTM", {"fusedActivationFunction": TANH, **options}
    g.returns(g("UNIDIRECTIONAL_SEQUENCE_LSTM", g.input(shapes[0]), *operands, options=table))
    agree(g, *([floats(*shape)] for shape in shapes[1:]))


@pytest.mark.parametrize("gives", ["float32", "float32 float32"])
def test_bidirectional_lstm(g, agree, gives):
    operands = [*lstm_weights(), *lstm_weights(), *states(g, 5, 5, 5, 5), *[None] * 9]
    fields = {"fusedActivationFunction": TANH, "mergeOutputs": gives == "float32"}
    options, x = ("BidirectionalSequenceLSTM", fields), g.input([4, 2, 3])
    y = g("BIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, gives=gives, options=options)
    agree(g.returns(*np.ravel(y).tolist()), [floats(4, 2, 3)])


def rnn(g, x, state):
    options = "SequenceRNN", {"fusedActivationFunction": TANH}
    weights = floats(3, 3), floats(3, 3), floats(3)
    return g("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, state, options=options)


def test_rnn(g, agree):
    agree(g.returns(rnn(g, g.input([2, 4, 3]), *states(g, 3))), [floats(2, 4, 3)])


def test_layers_that_share_their_state_are_refused(g):
    [state] = states(g, 3)
    g.returns(rnn(g, rnn(g, g.input([2, 4, 3]), state), state))
    with pytest.raises(ir.UnsupportedError, match="state that is read again"):
        compiler.compile(bytes(g))
