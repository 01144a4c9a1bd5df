"""The default rules, on awkward layers and every shape of machine, against the evaluator.

LLVM splits or widens vectors to suit the CPU at hand, so each machine's schedules run anywhere.
Inputs lie against pages that cannot be read.
"""

import ctypes
import mmap
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensmith import compiler, graph, ir, te, topi

MACHINES = {
    "sse": {"vector_bytes": 16, "vector_registers": 16},
    "avx2": {"vector_bytes": 32, "vector_registers": 16},
    "avx512": {"vector_bytes": 64, "vector_registers": 32, "l2_bytes": 1 << 20, "cores": 16},
    "neon": {"vector_bytes": 16, "vector_registers": 32, "cores": 8},
    "tiny caches": {"vector_registers": 8, "l1_bytes": 1024, "l2_bytes": 8192, "cores": 1},
}
SIZES = [{"n": 1, "m": 1}, {"n": 0, "m": 3}, {"n": 37, "m": 2}, {"n": 5, "m": 67}]
"""The values that the named dimensions take in turn."""


def fenced(array, *, at_end):
    """A copy that begins or ends at a page whose use would crash the process."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, page + room + page), np.uint8)
    for offset in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Layers:
    """Builds a graph and, beside it, the tensor expression that the graph should equal."""

    def __init__(self, dtype="float32"):
        self.dtype, self.builder, self.rng = dtype, graph.Builder(), np.random.default_rng(0)
        self.symbols = {name: ir.Symbol(name) for name in SIZES[0]}
        self.tensors, self.inputs, self.constants = {}, {}, {}

    def random(self, shape, dtype):
        """Integers are small, and serve as indices too."""
        if np.dtype(dtype).kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        return self.rng.integers(-5, 5, shape).astype(dtype)

    def input(self, *shape, dtype=None):
        sizes = [self.symbols.get(size, size) for size in shape]
        name, dtype = f"x{len(self.inputs)}", dtype or self.dtype
        value = self.builder.input(name, sizes, dtype)
        self.tensors[value] = te.placeholder(sizes, dtype, name)
        self.inputs[self.tensors[value]] = shape
        return value

    def constant(self, *shape):
        value = self.builder.constant(self.random(shape, self.dtype))
        self.tensors[value] = te.placeholder(shape, self.dtype)
        self.constants[self.tensors[value]] = value.data
        return value

    def __call__(self, operator, *operands, **attributes):
        value = self.builder.apply(operator, *operands, **attributes)
        self.tensors[value] = operator(*map(self.tensors.get, operands), **attributes)
        return value

    def check(self, result, machine, *, as_one_kernel=False):
        expression = self.tensors[result]
        if as_one_kernel:
            source = te.function(list(self.inputs), [expression])
        else:
            source = self.builder.finish({"y": result})
        threads = 1 + zlib.crc32(f"{machine} {result.type}".encode()) % 4
        model = compiler.compile(source, target=MACHINES[machine], threads=threads)
        is_symbolic = any(ir.symbols(x.shape) for x in self.inputs)
        for sizes in SIZES if is_symbolic else SIZES[:1]:
            arrays = {
                x: self.random([sizes.get(n, n) for n in shape], x.dtype.numpy)
                for x, shape in self.inputs.items()
            }
            expected = te.evaluate(expression, arrays | self.constants)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            tolerance = 100 * np.finfo(expected.dtype).eps if result.dtype.is_float else 0
            for at_end in (False, True):
                actual = model(*[fenced(x, at_end=at_end) for x in arrays.values()])
                assert_allclose(actual, expected, 0, tolerance * scale, strict=True)


def window(*size, stride=1, dilation=1, ceil=False):
    padding = tuple((k // 2 * dilation,) * 2 for k in size)
    return topi.Window(size, (stride,) * len(size), (dilation,) * len(size), padding, ceil)


def dense_with_an_epilogue(f):
    y = f(topi.add, f(topi.matmul, f.input(67, 31), f.constant(31, 101)), f.constant(101))
    return f(topi.add, f(topi.gelu, y), f.input(67, 101))


def fewer_columns_than_a_vector(f):
    return f(topi.matmul, f(topi.relu, f.input("n", 13)), f.constant(13, 3))


def blocked_in_depth(f):
    return f(topi.relu, f(topi.matmul, f.input(19, 9001), f.constant(9001, 37)))


def no_depth(f):
    return f(topi.add, f(topi.matmul, f.input(5, 0), f.input(0, 9)), f.input(9))


def matrix_by_vector(f):
    return f(topi.matmul, f.input("n", "m"), f.input("m"))


def batched_with_a_transposed_operand(f):
    right = f(topi.transpose, f.input(3, 23, "m"), axes=(0, 2, 1))
    return f(topi.matmul, f.input(2, 1, "n", "m"), right)


def attention(f):
    q, k, v = (f.input(2, "n", 3, 10) for _ in range(3))
    q, v = (f(topi.transpose, x, axes=(0, 2, 1, 3)) for x in (q, v))
    scores = f(topi.matmul, q, f(topi.transpose, k, axes=(0, 2, 3, 1)))
    weights = f(topi.softmax, f(topi.add, scores, f.input(2, 1, 1, "n")))
    return f(topi.transpose, f(topi.matmul, weights, v), axes=(0, 2, 1, 3))


def dilated_convolution(f):
    x, weights = f.input("n", "m", 7, 5), f.constant(19, 5, 3, 2)
    return f(topi.convolution, x, weights, window=window(3, 2, stride=2, dilation=2))


def grouped_convolution(f):
    x, weights = f.input(1, 3, 4, 5, 9), f.input(33, 3, 2, 1, 3)
    return f(topi.convolution, x, weights, window=window(2, 1, 3), groups=3)


def depthwise_after_pointwise(f):
    x = f(topi.convolution, f.input(1, 9, 11, 5), f.constant(21, 5, 1, 1), window=window(1, 1))
    return f(topi.convolution, x, f.constant(21, 1, 3, 3), window=window(3, 3), groups=21)


def depthwise_with_run_time_weights(f):
    x, weights = f.input("n", "m", 13), f.input(13, 1, 5)
    return f(topi.convolution, x, weights, window=window(5, stride=2), groups=13)


def depthwise_with_a_multiplier(f):
    return f(topi.convolution, f.input(2, 17, 7), f.constant(21, 1, 3), window=window(3), groups=7)


def convolution_to_one_channel(f):
    x, weights = f.input(1, 6, 7, 19), f.constant(1, 19, 3, 3)
    return f(topi.convolution, x, weights, window=window(3, 3, dilation=2))


def winograd_with_a_residual(f):
    x, weights = f.input("n", "m", 5, 7), f.constant(19, 7, 3, 3)
    y = f(topi.winograd_convolution, x, weights, window=window(3, 3), tile=(2, 2))
    return f(topi.add, y, f.input("n", "m", 5, 19))


def winograd_of_one_row(f):
    x, weights = f.input(2, 1, 14, 6), f.constant(2, 6, 1, 3)
    return f(topi.winograd_convolution, x, weights, window=window(1, 3), tile=(1, 4))


def winograd_among_other_stages(f):
    x, weights = f(topi.relu, f.input(2, 26, 17)), f.input(3, 17, 3)
    y = f(topi.winograd_convolution, x, weights, window=window(3), tile=(4,))
    return f(topi.standardize, y, axes=(1,))


def max_pool(f):
    return f(topi.max_pool, f.input("n", "m", 8, 11), window=window(3, 3, stride=2, ceil=True))


def average_pool(f):
    return f(topi.average_pool, f.input(2, 9, 10, 3), window=window(2, 3, stride=2, ceil=True))


def softmax_across_rows(f):
    return f(topi.log_softmax, f.input(3, "n", "m"), axes=(1,))


def layer_norm(f):
    y = f(topi.standardize, f(topi.add, f.input("n", 131), f.input("n", 131)))
    return f(topi.multiply, y, f.constant(131))


def group_norm(f):
    return f(topi.standardize, f.input(2, 29, 3, 5), axes=(1, 3))


def reductions(f):
    x = f.input("n", 7, "m")
    peaks = f(topi.reduce_max, x, axes=(2,), keepdims=True)
    return f(topi.reduce_sum, f(topi.subtract, x, peaks), axes=(0,))


def reduction_over_nothing(f):
    return f(topi.reduce_sum, f.input(0, "n", 3), axes=(0, 1))


def arg_max(f):
    return f(topi.arg_extremum, f.input("n", 43), axis=1, last=True)


def concatenation_of_transposes(f):
    turned = f(topi.transpose, f.input("m", "n"), axes=(1, 0))
    return f(topi.concatenate, f.input("n", 3), turned, f.input("n", 17), axis=1)


def transpose_in_squares(f):
    return f(topi.transpose, f.input("n", 37, 2, 19), axes=(3, 0, 2, 1))


def transpose_of_symbolic_rows(f):
    return f(topi.transpose, f.input("n", "m", 35), axes=(0, 2, 1))


def reflection_of_a_slice(f):
    part = f(topi.strided_slice, f.input(5, 40), axis=1, start=39, count=14, step=-3)
    return f(topi.pad, part, widths=((1, 2), (3, 20)), mode="reflect")


def gathers(f):
    rows = f(topi.take, f.constant(5, 19), f.input("n", dtype="int64"))
    return f(topi.take_along_axis, rows, f.input("n", "m", dtype="int32"), axis=1)


def long_columns(f):
    return f(topi.reduce_sum, f.input(2, 1031, 70), axes=(1,))


def columns_of_symbolic_length(f):
    return f(topi.reduce_max, f.input("n", "m", 130), axes=(0, 1))


def one_long_reduction(f):
    return f(topi.reduce_min, f.input(3, 30011))


def depthwise_between_transposes(f):
    x = f(topi.transpose, f.input(2, 5, "m", 27), axes=(0, 2, 3, 1))
    y = f(topi.convolution, x, f.constant(5, 1, 3, 3), window=window(3, 3, stride=2), groups=5)
    return f(topi.transpose, f(topi.relu, y), axes=(0, 3, 1, 2))


def square_plus_its_transpose(f):
    x = f.input(37, 37)
    return f(topi.add, x, f(topi.transpose, x, axes=(1, 0)))


def running_totals(f):
    return f(topi.cumulative_sum, f(topi.cumulative_sum, f.input("n", 3, 7, 90), axis=1), axis=3)


def long_log_softmax(f):
    return f(topi.log_softmax, f.input("n", 1001))


ON_ANY_NUMBERS = [
    long_columns,
    columns_of_symbolic_length,
    one_long_reduction,
    depthwise_between_transposes,
    square_plus_its_transpose,
    running_totals,
    fewer_columns_than_a_vector,
    blocked_in_depth,
    no_depth,
    matrix_by_vector,
    batched_with_a_transposed_operand,
    dilated_convolution,
    grouped_convolution,
    depthwise_after_pointwise,
    depthwise_with_run_time_weights,
    depthwise_with_a_multiplier,
    convolution_to_one_channel,
    max_pool,
    reductions,
    reduction_over_nothing,
    arg_max,
    concatenation_of_transposes,
    transpose_in_squares,
    transpose_of_symbolic_rows,
    reflection_of_a_slice,
    gathers,
]
ON_FLOATS = [
    long_log_softmax,
    dense_with_an_epilogue,
    attention,
    winograd_with_a_residual,
    winograd_of_one_row,
    winograd_among_other_stages,
    average_pool,
    softmax_across_rows,
    layer_norm,
    group_norm,
]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("layer", ON_ANY_NUMBERS + ON_FLOATS)
def test_on_each_machine(layer, machine):
    f = Layers()
    f.check(layer(f), machine)


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [(layer, "float64") for layer in ON_FLOATS]
    + [(layer, ("int8", "int32", "int64")[at % 3]) for at, layer in enumerate(ON_ANY_NUMBERS)],
)
def test_in_other_types(layer, dtype):
    f = Layers(dtype)
    f.check(layer(f), "avx2")


@pytest.mark.parametrize("layer", ON_ANY_NUMBERS + ON_FLOATS)
def test_as_one_kernel_whose_weights_come_at_run_time(layer):
    f = Layers()
    f.constant = f.input
    f.check(layer(f), "avx2", as_one_kernel=True)


A, B = (te.placeholder((33, 33), name=name) for name in "AB")
K = te.reduce_axis(33)


@pytest.mark.parametrize(
    "element",
    [
        lambda i, j: te.sum(A[i, K] * A[K, j], K, init=B[j, i]),
        lambda i, j: te.sum(A[i, K] * B[0, j], K) * B[0, j],
        lambda i, j: te.sum(A[i, K] * ir.select(j >= K, B[K, j], 0), K),
        lambda i, j: te.sum(A[j // 5, K] * B[K, j // 2], K),
        lambda i, j: te.sum(abs(A[i, K] - B[j, K]), K),
        lambda i, j: te.min(A[i, K] + B[K, j], K),
    ],
    ids=["square", "factor in the epilogue", "triangular", "uneven groups", "distance", "min-plus"],
)
def test_kernels_that_are_nearly_matrix_products(element):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 33, 33)).astype(np.float32)
    C = te.compute((33, 33), element)
    actual = compiler.compile(te.function([A, B], [C]))(a, b)
    assert_array_equal(actual, te.evaluate(C, {A: a, B: b}))


def test_choices_along_many_axes_are_not_all_unrolled():
    X = te.placeholder((12, 12, 12, 12, 8), name="X")

    def folded(*at):
        value = X[at]
        for axis in at[:-1]:
            value = ir.select(axis < 6, value, value + X[at])
        return value

    scheduled = compiler.inspect(te.function([X], [te.compute(X.shape, folded)]), "scheduled")
    assert scheduled.count("unrolled(12)") == 2


def test_a_product_does_not_divide_in_each_step_to_read_through_a_transpose():
    x, w = te.placeholder((4, 30, 16), name="x"), te.placeholder((64, 96), name="w")
    joined = topi.reshape(topi.transpose(x, axes=(1, 0, 2)), shape=(30, 64))
    function = te.function([x, w], [topi.matmul(joined, w)])
    text = compiler.inspect(function, "scheduled")
    [step] = [line for line in text.splitlines() if "_total[" in line and "] * " in line]
    assert "transpose[" in step
    a, b = (np.random.default_rng(0).random(t.shape, np.float32) for t in (x, w))
    expected = a.transpose(1, 0, 2).reshape(30, 64) @ b
    assert_allclose(compiler.compile(function)(a, b), expected, rtol=1e-5)
