"""What every device's runtime must do with NumPy arrays. The CPU is the oracle for messages."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

from tensmith import compiler, ir, runtime, te, tir
from tensmith.compiler import plugins

TABLE = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
LOOKUP = """
    (int64[n] ids, float[m, 2] x) => (float[?, 2] y, float[m, 2] negated)
    <float[3, 2] table = {1, 2, 3, 4, 5, 6}>
    {
        [lookup] rows = Gather(table, ids)
        [add] sum = Add(rows, x)
        [normalize] y = Softmax<axis = 0>(sum)
        [negate] negated = Neg(x)
    }
"""


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> model {text}')


def example(length):
    random = np.random.default_rng(length)
    ids, x = random.integers(0, 3, length), random.standard_normal((length, 2), np.float32)
    weights = np.exp(TABLE[ids].astype(float) + x)
    return ids, x, weights / weights.sum(axis=0)


def check(model, length):
    ids, x, expected = example(length)
    y, negated = model(ids, x)
    np.testing.assert_allclose(y, expected, rtol=1e-4)
    np.testing.assert_array_equal(negated, -x)


@pytest.fixture(params=["opencl", "cuda", "fake"])
def target(request):
    if request.param != "fake":
        yield request.getfixturevalue(request.param)
        return
    from . import fake_cuda

    with fake_cuda.installed():
        yield "cuda"


@pytest.fixture
def refuse(target, monkeypatch):
    """Makes the back end refuse the kernels whose text holds a word."""
    backend = type(plugins.Machine(compiler.resolve_target(target)).device)
    schedule = backend.schedule

    def install(word):
        def refusing(self, function, target):
            if word in str(function):
                raise ir.UnsupportedError(f"it has {word}")
            return schedule(self, function, target)

        monkeypatch.setattr(backend, "schedule", refusing)

    return install


def test_one_model_serves_every_size_and_its_results_stay_valid(target):
    model = compiler.compile(parse(LOOKUP), target=target)
    assert isinstance(model, runtime.Model)
    assert model.artifact.device.is_replayable
    ids, x, expected = example(3)
    first, _ = model.run({"x": np.asfortranarray(x), "ids": ids.tolist()})
    for length in (3, 3000, 0, 1, 3, 3000):
        check(model, length)
    del model
    assert type(first) is np.ndarray
    np.testing.assert_allclose(first, expected, rtol=1e-5)


def test_a_model_without_kernels_runs(target):
    model = compiler.compile(parse("(float[0] x) => (float[0] y) { y = Neg(x) }"), target=target)
    assert not model.artifact.device.grids
    assert model([]).shape == (0,)


def test_a_saved_model_runs(target, tmp_path):
    compiler.build(parse(LOOKUP), target=target).save(tmp_path / "m.tsm")
    check(runtime.load(tmp_path / "m.tsm"), 7)


def test_many_threads_call_one_model(target):
    model = compiler.compile(parse(LOOKUP), target=target)
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(lambda length: check(model, length), [1, 2000, 17, 500] * 15))


@pytest.mark.parametrize("on_host", [False, True])
def test_bad_inputs_fail_as_on_the_cpu_and_leave_the_model_sound(target, refuse, on_host):
    if on_host:
        refuse("int64")
    ids, x, _ = example(4)
    models = [compiler.compile(parse(LOOKUP), target=name) for name in ("native", target)]
    for inputs in ([0, 1, 3, 0], x), (ids, x[:3]), (ids, x.T), (ids, x.astype(float)):
        messages = []
        for model in models:
            with pytest.raises(runtime.InputError) as caught:
                model(*inputs)
            messages.append(str(caught.value))
        assert messages[0] == messages[1]
        check(models[1], 4)


def test_the_first_failure_is_reported_before_the_host_acts_on_its_result(target):
    source = """
        (int64[3] sizes, int64[1] i, int64[1] j) => (float[?] zeros, int64[1] picked) {
            [first] size = Gather(sizes, i)
            zeros = ConstantOfShape(size)
            [second] picked = Gather(sizes, j)
        }
    """
    model = compiler.compile(parse(source), target=target)
    for i, j, culprit in (9, 9, "first"), (0, 9, "second"), (9, 0, "first"):
        with pytest.raises(runtime.InputError, match=f"out of range in node '{culprit}'"):
            model([2, 5, 7], [i], [j])
    with pytest.raises(MemoryError, match="cannot allocate"):
        model([2**44, 5, 7], [0], [0])
    assert [x.tolist() for x in model([2, 5, 7], [1], [2])] == [[0] * 5, [7]]


def test_a_kernel_without_a_device_schedule_runs_on_the_cpu(target, refuse):
    source = parse("""
        (float[n, 2] x) => (float[n, 3] y)
        <float[2, 3] w = {1, 2, 3, 4, 5, 6}>
        { p = Softmax<axis = 0>(x)  [product] q = MatMul(p, w)  y = Softmax<axis = 0>(q) }
    """)
    refuse("[2, 3]")
    model = compiler.compile(source, target=target, threads=2)
    [kernel] = model.artifact.device.on_host
    assert "product" in kernel.nodes
    assert kernel.reason == "it has [2, 3]"
    assert model.artifact.device.grids
    assert "# On the CPU: it has [2, 3]" in compiler.inspect(source, "scheduled", target=target)
    for length in (5, 0, 20_000):
        x = np.random.default_rng(0).standard_normal((length, 2), np.float32)
        q = np.exp(np.exp(x.astype(float)) / np.exp(x).sum(0) @ TABLE.reshape(2, 3))
        np.testing.assert_allclose(model(x), q / q.sum(0), rtol=1e-4)


def test_loops_written_by_hand_find_their_output_zeroed_on_the_cpu(target, refuse):
    b, n = tir.Builder(), ir.Symbol("n")
    keys, counts = tir.Buffer("keys", (n,), ir.INDEX), tir.Buffer("counts", (4,), ir.INT32)
    with b.loop("i", n) as i:
        b.store(counts[keys[i]], counts[keys[i]] + 1)
    refuse("keys")
    model = compiler.compile(b.function("histogram", keys, counts), target=target)
    for _ in range(2):
        assert model([3, 0, 3]).tolist() == [1, 0, 0, 2]
    with pytest.raises(runtime.InputError, match="out of range in function 'histogram'"):
        model([4])


@pytest.mark.parametrize("on_host", [False, True])
def test_a_loop_with_a_branch_grows_its_state_and_its_output(target, refuse, on_host):
    source = """
        (int64 count, float[n] x) => (float[?] state, float[?] totals) {
            state, totals = Loop(count, "", x) <
                body = turn (int64 i, bool going, float[?] s) => (bool on, float[?] t, float sum) {
                    on = Identity(going)
                    sum = ReduceSum<keepdims = 0>(s)
                    limit = Constant<value = float {20}>()
                    small = Less(sum, limit)
                    t = If(small) <
                        then_branch = grow () => (float[?] a) { a = Concat<axis = 0>(s, s) },
                        else_branch = flip () => (float[?] b) { b = Neg(s) }>
                }>
        }
    """
    if on_host:
        refuse("reduce_add")
    model = compiler.compile(parse(source), target=target)
    assert not model.artifact.device.is_replayable
    assert bool(model.artifact.device.on_host) == on_host
    for count in (12, 0, 3):
        state, totals = np.array([1, 2], np.float32), []
        results = model(count, state)
        for _ in range(count):
            totals.append(state.sum())
            state = np.tile(state, 2) if totals[-1] < 20 else -state
        assert [x.tolist() for x in results] == [state.tolist(), totals]


def test_sequences_optionals_and_random_numbers(target):
    source = """
        (int64[1] count, optional(seq(float[?])) past) => (float[?] noise, seq(float[?]) all) {
            zeros = ConstantOfShape(count)
            noise = RandomUniformLike(zeros)
            given = OptionalHasElement(past)
            earlier = If(given) <
                then_branch = some () => (seq(float[?]) s) { s = OptionalGetElement(past) },
                else_branch = none () => (seq(float[?]) e) { e = SequenceEmpty() }>
            all = SequenceInsert(earlier, noise)
        }
    """
    model, past, draws = compiler.compile(parse(source), target=target), None, []
    for count in (3, 5000, 0, 3):
        noise, past = model([count], past)
        assert noise.shape == (count,)
        assert ((noise >= 0) & (noise < 1)).all()
        draws.append(noise.tolist())
        assert [item.tolist() for item in past] == draws
    assert draws[0] != draws[-1]


def test_a_tensor_larger_than_the_stage_goes_both_ways(target):
    X = te.placeholder((ir.Symbol("n"),), "bfloat16", name="X")
    copy = te.function([X], [te.compute(X.shape, lambda i: X[i])])
    model = compiler.compile(copy, target=target)
    bits = np.random.default_rng(0).integers(0, 0x7F00, 9_000_001, np.uint16)
    for length in (len(bits), 70_000, len(bits)):
        result = model(bits[:length].view(ml_dtypes.bfloat16))
        assert np.array_equal(result.view(np.uint16), bits[:length])


@pytest.mark.parametrize("on_host", [False, True])
def test_profile_has_a_row_for_each_kernel(target, refuse, on_host):
    if on_host:
        refuse("int64")
    model = compiler.compile(parse(LOOKUP), target=target)
    ids, x, _ = example(2)
    rows = model.profile({"ids": ids, "x": x}, repeat=2)
    assert [(x.name, x.nodes) for x in rows] == [(x.name, x.nodes) for x in model.artifact.kernels]
    assert all(row.seconds > 0 for row in rows)
    assert [row.flops for row in rows if row.nodes == ("negate",)] == [4]
    check(model, 2)
