"""Random ONNX graphs, compared with ONNX Runtime, and with onnx.reference where it disagrees.

The generator proposes one node at a time, and runs it to learn its values. Each graph has three
runs, in which its symbolic dimensions take different sizes.
"""

import math
import os
import random
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tensmith import compiler

RUNS = 3
SYMBOLS = {"n": (2, 1, 5), "m": (3, 7, 1)}
SEEDS = range(int(os.environ.get("TENSMITH_RANDOM_GRAPHS", "70")))
INT64_MAX = 2**63 - 1


def model_of(nodes, inputs, outputs, constants=()):
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "random", inputs, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def declare(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference(model, feed):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, feed)]


def agree(actual, expected, scale=1.0):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)


class RejectedError(Exception):
    """The proposal is not valid, or the oracles are not sure what it means."""


def need(condition):
    if not condition:
        raise RejectedError


@dataclass
class Tensor:
    name: str
    values: list
    exact: bool
    """No rounding has touched it, so it can be compared, floored or divided by."""

    @property
    def dims(self):
        """An int for each size that is the same in all runs, and otherwise a tuple."""
        sizes = zip(*[x.shape for x in self.values], strict=True)
        return [n[0] if len(set(n)) == 1 else n for n in sizes]

    @property
    def ndim(self):
        return self.values[0].ndim


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.choice, self.randint = self.random.choice, self.random.randint
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], [{}, {}, {}]
        self.symbolic, self.non_finite = self.chance(0.4), self.chance(0.25)
        self.sizes = [1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 17] + [0] * self.chance(0.15)
        self.made = 0
        self.scale = 1.0

        dims = [self.size() for _ in range(self.choice([0, 1, 2, 2, 3, 3, 4, 4, 4]))]
        for sizes in SYMBOLS.values() if self.symbolic and dims else ():
            dims[self.choice([0, self.randint(0, len(dims) - 1)])] = sizes
        pool = [self.input(dims)]
        for _ in range(self.randint(3, 16)):
            x = self.choice(pool[-2:] if self.chance(0.8) else pool)
            try:
                pool.append(self.choice(STEPS)(self, x, pool))
            except RejectedError:
                continue
        outputs = [pool[-1], *self.random.choices(pool, k=self.randint(0, 2))]
        if self.chance(0.1):
            outputs += [self.weights([2]), self.node("Identity", outputs[0])]
        self.outputs = list({x.name: x for x in outputs}.values())
        self.model = model_of(
            self.nodes, self.inputs, [x.name for x in self.outputs], self.constants
        )

    def chance(self, p):
        return self.random.random() < p

    def size(self):
        return self.choice(self.sizes)

    def axis(self, x):
        need(x.ndim > 0)
        return self.randint(-x.ndim, x.ndim - 1)

    def name(self):
        self.made += 1
        return f"t{self.made}"

    def quarters(self, shape):
        return np.asarray(self.numbers.integers(-8, 9, shape) / 4, np.float32)

    def input(self, dims):
        names = {sizes: name for name, sizes in SYMBOLS.items()}
        need(all(isinstance(n, int) or n in names for n in dims))
        x = Tensor(self.name(), [], True)
        for at, feed in enumerate(self.feeds):
            data = self.quarters([n if isinstance(n, int) else n[at] for n in dims])
            if self.non_finite and data.size:
                data.flat[self.randint(0, data.size - 1)] = self.choice([np.nan, np.inf, -np.inf])
            feed[x.name] = data
            x.values.append(data)
        self.inputs.append(declare(x.name, data.dtype, [names.get(n, n) for n in dims]))
        return x

    def constant(self, data, dtype=np.int64):
        x = Tensor(self.name(), [np.asarray(data, dtype)] * RUNS, True)
        self.constants.append(numpy_helper.from_array(x.values[0], x.name))
        return x

    def weights(self, dims):
        need(all(isinstance(n, int) for n in dims))
        return self.constant(self.quarters(dims), np.float32)

    def operand(self, dims):
        is_static = all(isinstance(n, int) for n in dims)
        return self.weights(dims) if is_static and self.chance(0.75) else self.input(dims)

    def partner(self, x, pool):
        """Something that broadcasts with `x`."""

        def fits(y):
            pairs = zip(reversed(x.dims), reversed(y.dims), strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        if self.chance(0.5):
            return self.choice([y for y in pool if fits(y)] or [x])
        dims = [1 if self.chance(0.4) else self.size() if n == 1 else n for n in x.dims]
        return self.operand(dims[self.randint(0, x.ndim) :])

    def node(self, op, *inputs, rounds=False, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **attributes)
        given = {x.name: x.values for x in inputs if x}
        model = model_of([node], [declare(k, v[0].dtype) for k, v in given.items()], names)
        feeds = [{k: v[at] for k, v in given.items()} for at in range(RUNS)]
        try:
            session = peer(model)
            runs = [session.run(None, feed) for feed in feeds]
            for feed, run in zip(feeds, runs, strict=True):
                if not all(x.size and np.isfinite(x).all() for x in feed.values()):
                    need(all(map(agree, run, reference(model, feed))))
        except Exception as error:
            raise RejectedError from error
        arrays = [y for run in runs for y in run]
        largest = max(np.abs(y[np.isfinite(y)].astype(float)).max(initial=0) for y in arrays)
        need(largest < 200 and all(y.size < 20_000 and y.ndim < 7 for y in arrays))
        self.scale = max(self.scale, largest)
        self.nodes.append(node)
        exact = not rounds and all(x.exact for x in inputs if x)
        results = [Tensor(name, [run[at] for run in runs], exact) for at, name in enumerate(names)]
        return results[0] if outputs == 1 else results

    def shape(self, x, dims):
        """A shape input, computed from that of `x` as exporters do. `(axis,)` is a size of `x`."""
        if all(isinstance(n, int) for n in dims):
            return self.constant(dims)
        sizes = self.node("Shape", x)
        parts = [
            self.constant([n])
            if isinstance(n, int)
            else self.node("Gather", sizes, self.constant(n))
            for n in dims
        ]
        return self.node("Concat", *parts, axis=0)


STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)

    return register


@step(3)
def unary(g, x, pool):
    sharp = ["Floor", "Ceil", "Round", "Sign"] * x.exact
    if g.chance(0.5):
        return g.node(g.choice(["Relu", "Neg", "Abs", "Identity", *sharp]), x)
    smooth = ["Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu"]
    return g.node(g.choice(smooth + ["Exp", "Sqrt", "Log", "Sin"] * x.exact), x, rounds=True)


@step(6)
def binary(g, x, pool):
    pair = g.random.sample([x, g.partner(x, pool)], 2)
    op = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Div"])
    need(op != "Div" or (pair[1].exact and all(np.all(y != 0) for y in pair[1].values)))
    return g.node(op, *pair, rounds=op in ("Mul", "Div"))


@step(1)
def choose(g, x, pool):
    y = g.partner(x, pool)
    need(x.exact and y.exact)
    test = g.node(g.choice(["Less", "Equal", "GreaterOrEqual"]), x, y)
    if g.chance(0.3):
        return g.node("Cast", g.node("Or", test, g.node("IsNaN", x)), to=onnx.TensorProto.FLOAT)
    return g.node("Where", test, *g.random.sample([x, y, g.weights([])], 2))


@step(1)
def integers(g, x, pool):
    need(x.exact and all(np.isfinite(y).all() for y in x.values))
    dtype = np.dtype(g.choice(["int32", "int64"]))
    y = g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
    y = g.node(g.choice(["Add", "Mul", "Div", "Mod"]), y, g.constant(g.choice([-3, 2]), dtype))
    return g.node("Cast", y, to=onnx.TensorProto.FLOAT)


@step(4)
def transpose(g, x, pool):
    need(x.ndim > 1)
    return g.node("Transpose", x, perm=g.random.sample(range(x.ndim), x.ndim))


@step(3)
def reshape(g, x, pool):
    dims = [n if isinstance(n, int) else (axis,) for axis, n in enumerate(x.dims)]
    at = g.randint(0, x.ndim)
    if g.chance(0.5):
        dims[at : at + 2] = [-1]
    elif at < x.ndim and isinstance(n := dims[at], int) and n:
        factor = g.choice([k for k in range(1, n + 1) if n % k == 0])
        dims[at : at + 1] = [factor, n // factor]
    else:
        g.random.shuffle(dims)
    need(all(y.size for y in x.values) or not (g.symbolic or -1 in dims))
    return g.node("Reshape", x, g.shape(x, dims), allowzero=int(0 in dims))


@step(2)
def unit_axes(g, x, pool):
    if 1 in x.dims and g.chance(0.5):
        return g.node("Squeeze", x, g.constant([x.dims.index(1)]))
    if g.chance(0.3):
        return g.node("Flatten", x, axis=g.randint(0, x.ndim))
    return g.node("Unsqueeze", x, g.constant([g.randint(-x.ndim - 1, x.ndim)]))


@step(1)
def repeat(g, x, pool):
    if g.chance(0.5):
        return g.node("Tile", x, g.constant([g.randint(1, 2) for _ in x.dims]))
    dims = [g.size() if n == 1 else g.choice([1, (axis,)]) for axis, n in enumerate(x.dims)]
    return g.node("Expand", x, g.shape(x, [2] * g.randint(0, 1) + dims))


def keeps_symbols(x, y):
    """A size that only happens to be the same in all runs must not be taken for a static one."""
    need(
        all(
            isinstance(a, int) or not isinstance(b, int)
            for a, b in zip(x.dims, y.dims, strict=True)
        )
    )
    return y


@step(4)
def take_slice(g, x, pool):
    axis, stride = g.axis(x), g.choice([1, 1, 1, 2, 3, -1, -2])
    ends = g.choice([0, 0, 1, -2]), g.choice([INT64_MAX, INT64_MAX, -1, 1, 2, 3])
    if stride < 0:
        ends = g.choice([-1, -2, 9]), g.choice([-INT64_MAX, 0])
    y = g.node("Slice", x, *[g.constant([n]) for n in (*ends, axis, stride)])
    need(0 in g.sizes or all(value.size for value in y.values))
    return keeps_symbols(x, y)


@step(1)
def split(g, x, pool):
    axis = g.axis(x)
    need(isinstance(size := x.dims[axis], int))
    first = g.randint(0, size)
    parts = g.node("Split", x, g.constant([first, size - first]), axis=axis, outputs=2)
    if 2 * first == size:
        return g.node("Sub", *parts)
    return g.node("Concat", parts[1], g.node("Neg", parts[0]), axis=axis)


@step(2)
def concat(g, x, pool):
    axis, dims = g.axis(x), x.dims
    dims[axis] = g.size()
    parts = [x, g.choice([y for y in pool if y.dims == x.dims]), g.operand(dims)]
    return g.node("Concat", *g.random.sample(parts, g.randint(1, 3)), axis=axis)


@step(2)
def pad(g, x, pool):
    need(x.ndim > 0 and all(y.size for y in x.values))
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    widths = g.random.choices([0, 0, 0, 1, 2] + [-1] * (mode == "constant"), k=2 * x.ndim)
    y = g.node("Pad", x, g.constant(widths), g.weights([]), mode=mode)
    need(all(value.size for value in y.values))
    return y


@step(3)
def gather(g, x, pool):
    axis = g.axis(x)
    need((size := min(y.shape[axis] for y in x.values)) > 0)
    if g.chance(0.7):
        op, shape = "Gather", g.choice([(), (), (1,), (3,), (2, 2)])
    else:
        op, shape = "GatherElements", [min(np.atleast_1d(n)) for n in x.dims]
        shape[axis] = g.randint(1, 3)
    return g.node(op, x, g.constant(g.numbers.integers(-size, size, shape)), axis=axis)


@step(3)
def reduce(g, x, pool):
    axes, keep = {g.axis(x) % x.ndim, g.axis(x) % x.ndim}, int(g.chance(0.6))
    if x.exact and g.chance(0.15):
        y = g.node(g.choice(["ArgMax", "ArgMin"]), x, axis=min(axes), keepdims=keep)
        return g.node("Cast", y, to=onnx.TensorProto.FLOAT)
    op = g.choice(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2"])
    rounds = op in ("ReduceMean", "ReduceL2")
    return g.node(op, x, g.constant(sorted(axes)), keepdims=keep, rounds=rounds)


@step(3)
def normalise(g, x, pool):
    axis, op = g.axis(x), g.choice(["Softmax", "LogSoftmax", "Layer", "Instance", "Batch", "Batch"])
    if "Softmax" in op:
        return g.node(op, x, axis=axis, rounds=True)
    dims = x.dims[axis:] if op == "Layer" else x.dims[1:2]
    inputs = [x, g.weights(dims), g.weights(dims)]
    if op == "Batch":
        inputs += [g.weights(dims), g.node("Abs", g.weights(dims))]
    attributes = {"axis": axis} if op == "Layer" else {}
    return g.node(f"{op}Normalization", *inputs, epsilon=0.5, rounds=True, **attributes)


def scaled_and_shifted(g, y, dims):
    for op in g.random.choices(["Add", "Mul"], k=g.randint(0, 3)):
        y = g.node(op, y, g.weights(dims), rounds=True)
    return y


@step(4)
def dense(g, x, pool):
    need(x.ndim > 0)
    width = g.size()
    if x.ndim == 2 and g.chance(0.4):
        weights, bias = g.operand([width, x.dims[1]]), g.weights([width])
        return g.node("Gemm", x, weights, bias, transB=1, alpha=0.5, beta=2.0, rounds=True)
    batch = x.dims[:-2] if g.chance(0.2) else []
    y = g.node("MatMul", x, g.operand([*batch, x.dims[-1], width]), rounds=True)
    return scaled_and_shifted(g, y, [width])


@step(2)
def attention(g, x, pool):
    need(x.ndim > 1)
    width, swap = g.size(), [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    q, k, v = (g.node("MatMul", x, g.weights([x.dims[-1], width]), rounds=True) for _ in range(3))
    q = g.node("Mul", q, g.constant(1 / 16, np.float32))
    scores = g.node("MatMul", q, g.node("Transpose", k, perm=swap))
    return g.node("MatMul", g.node("Softmax", scores), g.node("Identity", v))


def window(g, x):
    """One that fits in every run."""
    need(3 <= x.ndim <= 5 and all(y.size for y in x.values))
    rank = x.ndim - 2
    size = [g.randint(1, 3) for _ in range(rank)]
    attributes = {
        "kernel_shape": size,
        "strides": g.random.choices([1, 1, 2, 3], k=rank),
        "dilations": g.random.choices([1, 1, 1, 2], k=rank),
        "pads": [g.randint(0, n - 1) for n in size * 2],
    }
    for at, n in enumerate(size):
        room = min(y.shape[2 + at] for y in x.values) + sum(attributes["pads"][at::rank])
        need(room > (n - 1) * attributes["dilations"][at])
    return attributes


@step(6)
def convolve(g, x, pool):
    attributes = window(g, x)
    need(isinstance(channels := x.dims[1], int))
    groups, each = g.choice([1, 1, channels, math.gcd(channels, 2)]), g.choice([1, 1, 2, 5])
    op = g.choice(["Conv", "Conv", "ConvTranspose"])
    dims = [groups * each, channels // groups] if op == "Conv" else [channels, each]
    weights = g.operand(dims + attributes["kernel_shape"])
    need(all(np.isfinite(w).all() for w in weights.values))
    bias = g.weights([groups * each]) if g.chance(0.5) else None
    y = g.node(op, x, weights, bias, group=groups, rounds=True, **attributes)
    return scaled_and_shifted(g, y, [groups * each] + [1] * (x.ndim - 2))


@step(3)
def pool(g, x, pool):
    attributes = window(g, x) | {"ceil_mode": g.randint(0, 1)}
    attributes["dilations"] = None  # or a window might hold nothing but padding
    if g.chance(0.5):
        need(all(np.isfinite(y).all() for y in x.values))  # both oracles skip over NaN
        return keeps_symbols(x, g.node("MaxPool", x, **attributes))
    y = g.node("AveragePool", x, count_include_pad=g.randint(0, 1), rounds=True, **attributes)
    return keeps_symbols(x, y)


@step(1)
def resize(g, x, pool):
    need(x.ndim == 4 and all(y.size for y in x.values))
    scales = [1, 1] + [g.choice([1.5, 2]) if isinstance(n, int) else 1 for n in x.dims[2:]]
    mode = g.choice(["nearest"] + ["linear"] * (not g.non_finite))
    return g.node("Resize", x, None, g.constant(scales, np.float32), mode=mode, rounds=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_gives_what_the_oracles_give(seed):
    g = Generator(seed)
    model = compiler.compile(g.model, threads=1 + seed % 2)
    for at, feed in enumerate(g.feeds):
        for output, (x, actual) in enumerate(zip(g.outputs, model.run(feed), strict=True)):
            assert agree(actual, x.values[at], g.scale) or agree(
                actual, reference(g.model, feed)[output], g.scale
            ), f"{x.name} is {actual}, not {x.values[at]}, in\n{onnx.printer.to_text(g.model)}"
