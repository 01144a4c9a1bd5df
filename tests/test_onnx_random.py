"""Random operators. All but the tests of fresh noise have seeds, and so always give one verdict."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from tensmith import compiler, ir, te
from tensmith.topi import random

COUNT = 1 << 17
SIGMAS = 6 / math.sqrt(COUNT)


def compiled(inputs, outputs, nodes, threads=1):
    text = f'<ir_version: 10, opset_import: ["" : 22]> g ({inputs}) => ({outputs}) {{{nodes}}}'
    return compiler.compile(onnx.parser.parse_model(text), threads=threads)


def assert_uniform(x):
    """By the test of Kolmogorov and Smirnov, and the correlations of neighbours."""
    x = np.ravel(x).astype(np.float64)
    assert np.abs(np.sort(x) - (np.arange(x.size) + 0.5) / x.size).max() < 2 / math.sqrt(x.size)
    for lag in (1, 2, 8, 256):
        assert_unrelated(x[lag:], x[:-lag])


def assert_unrelated(*samples):
    matrix = np.corrcoef([np.ravel(x) for x in samples]) - np.eye(len(samples))
    assert np.abs(matrix).max() < 6 / math.sqrt(samples[0].size)


def test_threefry_gives_the_published_answer():
    zero = ir.const(0, ir.UINT32)
    assert [x.value for x in random.threefry((zero, zero), (zero, zero))] == [
        0x9D1C5EC6,
        0x8BD50731,
    ]


def test_generated_code_agrees_with_the_evaluator(cpu):
    x = random.uniform(shape=(37, 53), draw=(5, 6), dtype=ir.FLOAT32)
    np.testing.assert_array_equal(
        compiler.compile(te.function([], [x]), target=cpu)(), te.evaluate(x, {})
    )


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (11, np.float64)])
def test_distributions(code, dtype):
    options = f"shape = [512, 256], dtype = {code}"
    uniform, normal = compiled(
        "",
        "u, n",
        f"u = RandomUniform<{options}, low = -1.0, high = 3.0, seed = 1.0>()"
        f"n = RandomNormal<{options}, mean = 2.0, scale = 0.5, seed = 1.5>()",
    )()
    assert uniform.dtype == normal.dtype == dtype
    assert_uniform((uniform + 1) / 4)
    assert_uniform(0.5 + 0.5 * np.vectorize(math.erf)((normal - 2) / 0.5 / math.sqrt(2)))
    assert 3.5 < np.abs(normal - 2).max() / 0.5 < 6


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_rounding_reaches_neither_the_upper_end_nor_infinity(code, dtype):
    uniform, normal = compiled(
        "int32[n] x",
        "u, v",
        f"u = RandomUniformLike<dtype = {code}, seed = 2.0>(x)"
        f"v = RandomNormalLike<dtype = {code}, scale = 3e38, seed = 2.0>(x)",
    )(np.zeros(COUNT, np.int32))
    assert uniform.dtype == normal.dtype == dtype
    assert 0 <= uniform.min() < 0.99 < uniform.max() < 1
    assert np.isfinite(normal).all()


def test_runs_nodes_and_iterations_are_independent():
    model = compiled(
        "float[n] x",
        "a, b, stack",
        """a = RandomNormalLike(x) b = RandomNormalLike(x) trips = Constant<value_int = 3>()
        stack = Loop<body = g (int64 i, bool c) => (c, z) {z = RandomNormalLike(x)}>(trips, "")""",
    )
    runs = [model(np.zeros(COUNT, np.float32)) for _ in range(2)]
    assert_unrelated(*(x for a, b, stack in runs for x in (a, b, *stack)))


def test_a_seed_repeats_the_sequence_of_runs_on_any_number_of_threads():
    def runs(seed, threads):
        model = compiled("", "y", f"y = RandomNormal<shape = [{COUNT}], seed = {seed}>()", threads)
        return [model(), model()]

    first = runs(0.25, 1)
    np.testing.assert_array_equal(first, runs(0.25, 2))
    assert_unrelated(*first, *runs(0.5, 1))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_scalars_and_empty_tensors(shape):
    kind = f"float{list(shape) or ''}"
    model = compiled(f"{kind} x", "y", "y = RandomUniformLike<seed = 3.0>(x)")
    first, second = (model(np.zeros(shape, np.float32)) for _ in range(2))
    assert first.shape == shape
    assert (first != second).all()


def test_multinomial():
    model = compiled("float[n, k] x", "y", f"y = Multinomial<sample_size = {COUNT}, seed = 1.0>(x)")
    chances = np.array([[0.1, 0, 0.2, 0.7, 0], [0, 0.25, 0.25, 0.25, 0.25], [0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + np.array([[1000], [-1000], [0]])
    samples = model(logits.astype(np.float32))
    found = np.array([np.bincount(row, minlength=5) / COUNT for row in samples])
    assert samples.dtype == np.int32
    np.testing.assert_allclose(found, chances, atol=SIGMAS / 2)
    assert not found[chances == 0].any()
    odd = model(np.array([[0, np.inf], [np.nan, 0], [-np.inf, -np.inf]], np.float32))
    assert (odd[0] == 1).all()
    assert np.isin(odd, [0, 1]).all()


def test_bernoulli():
    chances = np.array([0, 0.001, 0.3, 1], np.float16)
    model = compiled("float16[n, 4] x", "y", "y = Bernoulli<seed = 1.0, dtype = 9>(x)")
    found = model(np.tile(chances, (COUNT, 1))).mean(0)
    assert (np.abs(found - chances) <= SIGMAS * np.sqrt(chances * (1 - chances))).all()


def test_dropout_chooses_its_mode_at_run_time():
    model = compiled(
        "float[n] x, float r, bool t", "y, mask", "y, mask = Dropout<seed = 7>(x, r, t)"
    )
    x, ratio = np.arange(COUNT, dtype=np.float32), np.float32(0.75)
    y, mask = model(x, ratio, np.True_)
    np.testing.assert_array_equal(y, 4 * x * mask)
    assert abs(mask.mean() - 0.25) < SIGMAS / 2
    for y, mask in (model(x, ratio, np.False_), model(x, np.float32(0), np.True_)):
        np.testing.assert_array_equal(y, x)
        assert mask.all()


def test_an_integer_result_is_refused():
    with pytest.raises(ir.TypeCheckError, match="cannot be int32"):
        compiled("int32[3] x", "y", "y = RandomNormalLike(x)")
