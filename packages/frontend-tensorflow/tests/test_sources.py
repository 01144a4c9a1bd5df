"""Each kind of source, and what is said of one that cannot be compiled."""

import gc
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tensmith import compiler, ir, runtime

v1 = tf.compat.v1
ROWS = tf.TensorSpec([None, 2], name="rows")


class Scorer(tf.Module):
    def __init__(self):
        self.weights = tf.Variable([[1.0, 2], [3, 4]])
        self.offset = tf.constant([0.5, -0.5])
        pairs = tf.lookup.KeyValueTensorInitializer(np.int64([7, -3]), [1.5, 2.5])
        self.table = tf.lookup.StaticHashTable(pairs, 0.25)

    @tf.function(input_signature=[ROWS])
    def __call__(self, rows):
        return {"scores": rows @ self.weights + self.offset, "count": tf.shape(rows)[0]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def find(self, keys):
        return self.table.lookup(keys)


@pytest.fixture(scope="module")
def scorer():
    module = Scorer()
    module.weights.assign_add(tf.ones([2, 2]))
    return module


@pytest.fixture(scope="module")
def saved(scorer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "scorer"
    signatures = {"serving_default": scorer.__call__, "find": scorer.find}
    tf.saved_model.save(scorer, str(folder), signatures)
    return folder.rename(folder.with_name("scorer [v1]"))


def test_a_saved_model_has_named_inputs_and_outputs(saved, scorer, sample, agree):
    model, x = compiler.compile(saved), sample(3, 2)
    assert [port.name for port in model.outputs] == ["count", "scores"]
    agree(model.run({"rows": x}), [scorer(x)["count"], scorer(x)["scores"]])
    pinned = compiler.compile(saved / "saved_model.pb", shapes={"rows": (3, 2)})
    with pytest.raises(runtime.ModelError, match="rows"):
        pinned(sample(4, 2))


def test_a_table_is_saved_or_captured(saved, scorer, agree):
    keys = np.int64([-3, 0, 7])
    agree(compiler.compile(saved, signature="find")(keys), scorer.find(keys))
    agree(compiler.compile(scorer.find)(keys), scorer.find(keys))
    with pytest.raises(ir.CompileError, match="choose from find, serving_default"):
        compiler.compile(saved, signature="lose")


def test_a_module_and_a_loaded_model(scorer, sample, agree, tmp_path):
    tf.saved_model.save(scorer, str(tmp_path), scorer.__call__)
    loaded, x = tf.saved_model.load(str(tmp_path)), sample(3, 2)
    for source in (scorer, loaded, loaded.signatures["serving_default"], loaded.__call__):
        agree(compiler.compile(source)(x), scorer(x))
    orphan = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    gc.collect()
    agree(compiler.compile(orphan)(x), scorer(x))


def test_weights_are_those_at_the_time_of_compiling(sample, agree):
    weights, x = tf.Variable(sample(2000)), sample(2000)
    expected = x * weights
    model = compiler.compile(tf.function(lambda x: x * weights), example_inputs=(x,))
    weights.assign_add(x)
    agree(model(x), expected)


def test_examples_may_be_nested_and_their_sizes_opened(sample, agree):
    @tf.function
    def mix(x, parts, gain=1.0):
        return {"sum": x + parts["b"] * gain, "pair": [parts["a"], None, -x]}

    parts = {"b": sample(2), "a": sample(1)}
    model = compiler.compile(mix, example_inputs=(sample(3, 2), parts, 2.0), shapes={"x": ("n", 2)})
    x = sample(5, 2)
    actual, expected = model(x, parts), mix(x, parts, 2.0)
    assert actual["pair"].pop(1) is expected["pair"].pop(1) is None
    agree(actual, expected)
    with pytest.raises(ir.CompileError, match="give `example_inputs`"):
        compiler.compile(tf.function(mix.python_function))


def test_a_saved_model_of_tensorflow_1(sample, agree, tmp_path):
    x = sample(3, 4)
    with tf.Graph().as_default(), v1.Session() as session:
        rows = v1.placeholder(tf.float32, [None, 4])
        halves = v1.fixed_size_partitioner(2)
        weights = v1.get_variable("w", [4, 2], use_resource=False, partitioner=halves)
        y = tf.matmul(rows, weights) * v1.placeholder_with_default(2.0, [])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"x": rows}, {"y": y})
        expected = session.run(y, {rows: x})
    agree(compiler.compile(tmp_path / "old")(x), expected)


@pytest.mark.parametrize("name", ["graph.pb", "GRAPH.PB", "graph.pbtxt"])
def test_a_frozen_graph(sample, agree, tmp_path, name):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.nn.relu(v1.placeholder(tf.float32, None, "x"), "hidden"), "y")
    tf.io.write_graph(graph, str(tmp_path), name, as_text=name.endswith("txt"))
    x, shapes = sample(2, 3), {"x": ("n", 3)}
    agree(compiler.compile(tmp_path / name, shapes=shapes).run({"x": x}), -np.maximum(x, 0))
    agree(compiler.compile(graph, shapes=shapes, signature="hidden:0")(x), np.maximum(x, 0))
    with pytest.raises(ir.CompileError, match="pass one in `shapes`"):
        compiler.compile(graph)
    with pytest.raises(ir.CompileError, match="no tensor 'z'; its last ones are y"):
        compiler.compile(graph, signature="z")


def test_one_message_lists_all_that_is_missing():
    calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([2, 2]), tf.TensorSpec([], tf.string)])
    def function(x, text):
        calls.assign_add(1)
        y = tf.cond(tf.math.lgamma(x[0, 0]) > 0, lambda: tf.linalg.cholesky(x), lambda: x)
        return y, tf.raw_ops.Cast(x=x, DstT=tf.half, Truncate=True), text

    with pytest.raises(ir.UnsupportedError) as refusal:
        compiler.compile(function)
    for what in ("Lgamma", "Cholesky", "Truncate of Cast", "strings", "a change to a variable"):
        assert what in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        ("saved_model.pb", "cannot be read as a SavedModel"),
        ("variables/variables.index", "cannot read the weights"),
        ("variables/variables.data-00000-of-00001", "cannot read the weights"),
    ],
)
def test_a_truncated_saved_model(saved, tmp_path, file, complaint):
    folder = shutil.copytree(saved, tmp_path / "copy")
    (folder / file).write_bytes((saved / file).read_bytes()[:9])
    with pytest.raises(ir.CompileError, match=complaint):
        compiler.compile(folder)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "holds no TensorFlow graph"),
        ("node {", "cannot be read as a frozen GraphDef"),
        ('node { name: "y" op: "Neg" input: "x" }', "nothing defines x"),
        ('node { name: "y" op: "Neg" }', "has 0 inputs, not 1"),
        ('node { name: "y" op: "Acme" }', "the operator Acme"),
        (
            'node { name: "x" op: "Neg" input: "x" } node { name: "y" op: "Neg" input: "x" }',
            "nothing defines x",
        ),
        (
            'node { name: "y" op: "f" } library { function { signature { name: "f" } '
            'node_def { name: "n" op: "f" } control_ret { key: "n" value: "n" } } }',
            "call themselves",
        ),
    ],
)
def test_a_damaged_graph(tmp_path, text, complaint):
    (path := tmp_path / "graph.pbtxt").write_text(text)
    with pytest.raises(ir.CompileError, match=complaint):
        compiler.compile(path)


def test_looking_at_a_source_imports_no_framework():
    script = """
import pathlib, sys
from tensmith.frontends.tensorflow import FRONTEND
assert FRONTEND.accepts(pathlib.Path("m.Keras")) and not FRONTEND.accepts(object())
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
