"""What TensorFlow's own converter writes, where that is installed."""

import numpy as np
import pytest

from tensmith import compiler

tf = pytest.importorskip("tensorflow")

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def test_a_network_with_float16_weights_and_a_dynamic_size(agree):
    kernel, dense = floats(3, 3, 3, 8), floats(8, 4)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 6, 3])], autograph=False)
    def network(x):
        y = tf.nn.relu6(tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2) + 1)
        return tf.nn.softmax(tf.tensordot(tf.reduce_mean(y, 2), dense, 1))

    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    agree(converter.convert(), [floats(1, 5, 6, 3)], [floats(2, 8, 6, 3)])


def test_signatures_with_a_variable_and_a_tensor_list(tmp_path):
    class Module(tf.Module):
        def __init__(self):
            self.matrix = tf.Variable(floats(3, 3))

        @tf.function(input_signature=[tf.TensorSpec([5, 1, 3])], autograph=False)
        def recur(self, steps):
            return {"all": tf.scan(lambda h, x: tf.tanh(h @ self.matrix + x), steps)}

        @tf.function(input_signature=[tf.TensorSpec([3, 3])], autograph=False)
        def reset(self, matrix):
            return {"new": self.matrix.assign(matrix)}

    module, steps = Module(), floats(5, 1, 3)
    tf.saved_model.save(module, tmp_path, {"recur": module.recur, "reset": module.reset})
    contents = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    [result] = compiler.compile(contents, signature="recur").run({"steps": steps})
    np.testing.assert_allclose(result, module.recur(steps)["all"], rtol=1e-5, atol=1e-5)
