"""Calls, branches, loops and lists, both as functions and as Switch and Merge."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import control_flow_util

from tensmith import compiler, runtime


def lowered(concrete):
    frozen = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    assert "Switch" in {node.op for node in frozen.node}
    return frozen


@pytest.fixture(params=[lambda concrete: concrete, lowered], ids=["functional", "lowered"])
def through(request):
    return request.param


def test_nested_branches_and_calls(check, sample, through):
    weights = tf.Variable(sample(3, 3))
    project = tf.function(lambda x: tf.function(tf.tanh)(x @ weights))

    def function(x, k):
        def inner():
            return tf.cond(k > 1, lambda: (project(x), k), lambda: (x[:1], tf.constant(7)))

        y, n = tf.cond(k > 0, inner, lambda: (tf.concat([x, x], 0), -k))
        return tf.cond(k > 0, lambda: y + 1, lambda: y * 2), n

    check(function, *[(sample(k + 2, 3), np.int32(k)) for k in range(3)], through=through)


def test_nested_loops_with_a_branch(check, sample, through):
    def function(x, n):
        def halve(y):
            return tf.while_loop(lambda y: tf.reduce_max(y) > 1, lambda y: [y / 2], [y])[0]

        def step(i, y):
            return i + 1, tf.cond(i % 2 == 0, lambda: halve(y * 5), lambda: y + x)

        return tuple(tf.while_loop(lambda i, _: i < n, step, (0, x)))

    check(function, *[(sample(4), np.int32(n)) for n in (0, 1, 5)], through=through)


def test_scans_and_maps(check, sample, through):
    weights = sample(3, 3)

    def function(x):
        states = tf.scan(lambda h, row: tf.tanh(h + row @ weights), x, tf.zeros_like(x[0]))
        backwards = tf.scan(tf.add, x, reverse=True)
        return states, backwards, tf.map_fn(lambda row: tf.map_fn(tf.cumsum, row), x)

    check(function, (sample(1, 2, 3),), (sample(5, 2, 3),), through=through)


def test_the_loops_and_arrays_of_tensorflow_1(sample, agree, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    x, weights = sample(4, 2, 3), sample(3, 3)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        steps = tf.compat.v1.placeholder(tf.float32, [None, 2, 3], "steps")

        def step(h, row):
            return tf.cond(row[0, 0] > 0, lambda: tf.tanh(h @ weights + row), lambda: h)

        y = tf.scan(step, steps, tf.ones([2, 3]))
        expected = session.run(y, {steps: x})
    assert "TensorArrayV3" in {op.type for op in graph.get_operations()}
    agree(compiler.compile(graph, signature=y.name)(x), expected)


def test_a_case_takes_its_last_branch_by_default(check, sample):
    def function(x, k):
        return tf.switch_case(k, [lambda: x + 1, lambda: x * x, lambda: -x])

    check(function, *[(sample(3), np.int32(k)) for k in (-1, 0, 1, 2, 9)])


def test_lists_outside_loops(check, sample):
    def function(x, i):
        rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(2, x[0]).write(i, x[1])
        spread = tf.TensorArray(tf.float32, 5, element_shape=[2]).scatter([4, 0, 1], x)
        whole = tf.TensorArray(tf.float32, 3).unstack(x)
        return rows.stack(), rows.read(i), spread.gather([0, 2]), whole.concat(), whole.size()

    check(function, (sample(3, 2), np.int32(0)), (sample(3, 2), np.int32(2)))


def test_lists_that_a_loop_reads_back_or_sometimes_extends(check, sample):
    def function(x, n):
        def step(i, sums, positives, doubles):
            sums = sums.write(i + 1, sums.read(i) + x[i])
            positives = tf.cond(
                x[i, 0] > 0, lambda: positives.write(positives.size(), x[i]), lambda: positives
            )
            return i + 1, sums, positives, doubles.write(i, x[i] * 2)

        sums = tf.TensorArray(tf.float32, n + 1, clear_after_read=False).write(0, x[0])
        growing = [tf.TensorArray(tf.float32, 0, True, element_shape=[2]) for _ in range(2)]
        _, *lists = tf.while_loop(lambda i, *_: i < n, step, (0, sums, *growing))
        return [rows.stack() for rows in lists]

    check(function, *[(sample(6, 2), np.int32(n)) for n in (0, 1, 6)])


def test_a_loop_may_stop_early_and_grow_a_tensor(check, sample):
    def function(x):
        def step(i, seen, rows):
            return i + 1, tf.concat([seen, x[i : i + 1]], 0), rows.write(i, tf.reduce_sum(seen))

        state = 0, x[:0], tf.TensorArray(tf.float32, 6, element_shape=[])
        shapes = tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None)
        count, seen, rows = tf.while_loop(lambda i, *_: x[i] < 1, step, state, shapes)
        return count, seen, rows.stack()

    check(function, (np.float32([0.5, -2, 0, 3, 0, 0]),), (np.ones(6, np.float32),))


def test_a_write_beyond_a_list_fails_the_run(check, sample):
    model = check(
        lambda x, i: tf.TensorArray(tf.float32, 2).write(i, x).stack(), (sample(2), np.int32(1))
    )
    with pytest.raises(runtime.ModelError, match="within its list"):
        model(sample(2), np.int32(2))


def test_a_loop_that_counts_to_a_size_measures_nothing_and_copies_no_list():
    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def function(x):
        return tf.scan(tf.add, x, tf.zeros(4))

    text = compiler.inspect(function, "imported").lower()
    assert "append" in text
    assert not [word for word in ("measure", "concatenate", "pad") if word in text]
