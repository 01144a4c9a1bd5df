"""Scans, sorts and the other hand-written loops on a device, against NumPy."""

import numpy as np
import pytest

from tensmith import compiler, graph, ir, runtime, te, tir, topi
from tensmith.topi import reduction, scatter, sorting

N = ir.Symbol("n")
ON_THE_CPU = "# On the CPU"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def model_of(op, *types, **attributes):
    b = graph.Builder()
    inputs = [b.input(f"x{at}", shape, dtype) for at, (shape, dtype) in enumerate(types)]
    return b.finish({"y": b.apply(op, *inputs, **attributes)})


def on_device(source, device):
    assert ON_THE_CPU not in compiler.inspect(source, "scheduled", target=device)
    return compiler.compile(source, target=device)


@pytest.mark.parametrize(("shape", "axis"), [((300, 7), 1), ((2, 4500, 3), 1), ((129, 40), 0)])
def test_running_sums_and_products_of_integers(device, rng, shape, axis):
    x = (2 * rng.integers(-50, 50, shape) + 1).astype(np.int32)
    for op, oracle in [
        (topi.cumulative_sum, np.cumsum),
        (reduction.cumulative_product, np.cumprod),
    ]:
        model = on_device(model_of(op, (shape, "int32"), axis=axis), device)
        np.testing.assert_array_equal(model(x), oracle(x, axis, np.int32), strict=True)


def test_one_build_scans_a_row_of_any_length(device, rng):
    model = on_device(model_of(topi.cumulative_sum, ((N,), "float32"), axis=0), device)
    for length in (0, 1, 33, 70_001):
        x = rng.random(length, np.float32)
        np.testing.assert_allclose(model(x), np.cumsum(x, dtype=np.float64), rtol=1e-6)
    x[40_000] = np.nan
    np.testing.assert_array_equal(np.isnan(model(x)), np.arange(length) >= 40_000)
    assert np.signbit(model(np.full(100, -0.0, np.float32))).all()


def with_ties(rng, shape):
    special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    return np.where(rng.random(shape) < 0.1, special, rng.integers(-99, 99, shape)).astype("f4")


@pytest.mark.parametrize(
    ("shape", "axis", "count"), [((200, 9), 1, None), ((3, 1100, 2), 1, None), ((2, 9000), 1, 150)]
)
def test_a_sort_is_stable_with_nan_last(device, rng, shape, axis, count):
    x = with_ties(rng, shape)
    model = on_device(model_of(sorting.argsort, (shape, "float32"), axis=axis, count=count), device)
    np.testing.assert_array_equal(model(x), np.argsort(x, axis, kind="stable")[:, :count])


def test_one_build_selects_from_a_row_of_any_length(device, rng):
    source = model_of(sorting.argsort, ((2, N), "int64"), descending=True, count=5)
    model = on_device(source, device)
    for length in (5, 128, 129, 70_001):
        x = rng.integers(-300, 300, (2, length))
        np.testing.assert_array_equal(model(x), np.argsort(-x, kind="stable")[:, :5])


@pytest.mark.parametrize("width", [3, 300])
def test_updates_of_one_element_take_effect_in_order(device, rng, width):
    x, updates = (rng.standard_normal((n, width), np.float32) for n in (6, 20))
    rows = rng.integers(-6, 6, (20, 1))
    source = model_of(scatter.scatter_nd, *[(y.shape, y.dtype) for y in (x, rows, updates)])
    model, expected = on_device(source, device), x.copy()
    for [row], update in zip(rows, updates, strict=True):
        expected[row] = update
    np.testing.assert_array_equal(model(x, rows, updates), expected)
    rows[7] = 6
    with pytest.raises(runtime.InputError, match="out of range"):
        model(x, rows, updates)


@pytest.mark.parametrize("is_vector", [False, True])
def test_each_iteration_has_a_temporary_of_its_own(device, rng, is_vector):
    """There are more of them than workers, whether those are threads or blocks."""
    rows, width = 700 if is_vector else 70_000, ir.Symbol("width")
    X = te.placeholder((rows, width), "int32")

    def write(b, result):
        along = b.lanes if is_vector else b.loop
        with b.tasks("row", rows, 100) as row:
            copy, total = b.allocate("copy", (width,), ir.INT32), b.variable("total", X[row, 0])
            with along("i", width) as i:
                b.store(copy[i], X[row, i])
            with b.lanes("i", 3) as i:
                b.store(total, total + copy[i % width])
            with along("i", width) as i:
                b.store(result[row, i], copy[width - 1 - i] + total)

    model = on_device(te.function([X], [te.procedure(X.shape, "int32", write)]), device)
    x = rng.integers(0, 99, (rows, 150 if is_vector else 5), np.int32)
    np.testing.assert_array_equal(model(x), x[:, ::-1] + x[:, [0, 0, 1, 2]].sum(1, keepdims=True))


def test_a_long_serial_loop_stays_on_the_cpu(device):
    X, Y, b = tir.Buffer("X", (5000,), ir.INT32), tir.Buffer("Y", (5000,), ir.INT32), tir.Builder()
    with b.loop("i", 5000) as i:
        b.store(Y[i], ir.select(i > 0, Y[i - 1], 0) + X[i])
    function = b.function("totals", X, Y)
    assert "too little of its work" in compiler.inspect(function, "scheduled", target=device)
    x = np.arange(5000, dtype=np.int32)
    np.testing.assert_array_equal(compiler.compile(function, target=device)(x), np.cumsum(x))


@pytest.mark.parametrize("shape", [(0, 200), (3, 0)])
def test_nothing_to_scan_or_sort(device, shape):
    for op in (topi.cumulative_sum, sorting.argsort):
        model = compiler.compile(model_of(op, (shape, "float32"), axis=1), target=device)
        assert model(np.zeros(shape, np.float32)).shape == shape
