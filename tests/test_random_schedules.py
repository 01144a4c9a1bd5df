"""Random legal schedules of random programs compute what NumPy does."""

import contextlib
import random

import numpy as np
import pytest

from tensmith import compiler, ir, te, tir

SIZES = (0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 19)


def elementwise(rng, x, a):
    return te.compute(x.shape, lambda i, j: te.maximum(x[i, j], -1) * 2 + 1), np.maximum(
        a, -1
    ) * 2 + 1


def transpose(rng, x, a):
    return te.compute(x.shape[::-1], lambda i, j: x[j, i]), a.T


def flip(rng, x, a):
    return te.compute(x.shape, lambda i, j: x[i, x.shape[1] - 1 - j]), a[:, ::-1]


def stride(rng, x, a):
    step = rng.choice((2, 3))
    shape = x.shape[0], ir.ceildiv(x.shape[1], step)
    return te.compute(shape, lambda i, j: x[i, j * step]), a[:, ::step]


def repeat(rng, x, a):
    shape = x.shape[0], x.shape[1] * 2
    return te.compute(shape, lambda i, j: x[i, j // 2]), a.repeat(2, axis=1)


def reshape(rng, x, a):
    rows, columns = x.shape
    y = te.compute((columns, rows), lambda i, j: x[ir.unravel(i * rows + j, x.shape)])
    return y, a.reshape(a.shape[::-1])


def pad(rng, x, a):
    top, bottom, left, right = (rng.choice((0, 1, 2, 7)) for _ in range(4))

    def element(i, j):
        load = x[i - top, j - left]
        return te.select(load.in_bounds, load, 3)

    shape = x.shape[0] + top + bottom, x.shape[1] + left + right
    return te.compute(shape, element), np.pad(a, ((top, bottom), (left, right)), constant_values=3)


def concatenate(rng, x, a):
    rows, n = x.shape
    y = te.compute((rows, 2 * n), lambda i, j: te.select(j < n, x[i, j], -x[i, j - n]))
    return y, np.hstack([a, -a])


def stencil(rng, x, a):
    rows, columns = x.shape

    def element(i, j):
        load = x[i - 1, j - 1]
        return te.select(load.in_bounds, load, 0)

    padded = te.compute((rows + 2, columns + 2), element)
    r, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "c")
    y = te.compute(x.shape, lambda i, j: te.sum(padded[i + r, j + c], (r, c), init=x[i, j]))
    wide = np.pad(a, 1)
    return y, a + sum(wide[i : i + len(a), j : j + a.shape[1]] for i, j in np.ndindex(3, 3))


def gram(rng, x, a):
    k = te.reduce_axis(x.shape[1])
    y = te.compute((x.shape[0],) * 2, lambda i, j: te.sum(x[i, k] * x[j, k], k, init=2) % 5)
    return y, (a @ a.T + 2) % 5


def below_row_maximum(rng, x, a):
    k = te.reduce_axis(x.shape[1])
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], k, init=-2))
    y = te.compute(x.shape, lambda i, j: x[i, j] - top[i])
    return y, a - a.max(axis=1, keepdims=True, initial=-2)


def running_sum(rng, x, a):
    k = te.reduce_axis(x.shape[1])
    y = te.compute(x.shape, lambda i, j: te.sum(te.select(k <= j, x[i, k], 0), k))
    return y, a.cumsum(axis=1)


STEPS = (
    *(elementwise, transpose, flip, stride, repeat, reshape, pad, concatenate),
    *(stencil, gram, below_row_maximum, running_sum),
)


def random_program(rng):
    """Integer arithmetic, so that every order of summation gives exactly the same result."""
    shape = rng.choice(SIZES), rng.choice(SIZES)
    declared = [
        te.Symbol(name) if rng.random() < 0.4 else n for name, n in zip("nm", shape, strict=True)
    ]
    given = np.random.default_rng(rng.getrandbits(32)).integers(-4, 5, shape, dtype=np.int32)
    x = source = te.placeholder(declared, "int32", "x")
    expected = given
    for _ in range(rng.randint(1, 3)):
        x, expected = rng.choice(STEPS)(rng, x, expected)
    return source, x, given, expected


def attempt():
    """Steps are drawn blindly; those that are not refused must be right."""
    return contextlib.suppress(tir.ScheduleError)


def cache_a_read(rng, schedule, stage):
    if loads := stage.loads():
        load = rng.choice(loads)
        layout = tir.Layout(var for var in stage.loops if var in load.free)
        if layout.dimensions:
            layout.split(rng.choice(layout.dimensions), rng.choice((2, 3, 4)))
            layout.reorder(*rng.sample(layout.dimensions, len(layout.dimensions)))
        schedule.cache_read(stage, load, layout)


def shape_loops(rng, stage):
    for _ in range(rng.randint(0, 4)):
        at = rng.randrange(len(stage.loops))
        with attempt():
            match rng.choice(("split", "split", "fuse", "reorder", "reorder")):
                case "split":
                    factor = rng.choice((1, 2, 3, 4, 5, 8))
                    stage.split(stage.loops[at], factor, even=rng.random() < 0.3)
                case "fuse":
                    stage.fuse(*stage.loops[at : at + 2])
                case "reorder":
                    stage.reorder(*rng.sample(stage.loops, len(stage.loops)))
    if rng.random() < 0.7:
        with attempt():
            lanes = rng.choice(stage.loops)
            if lanes.hi >= 16 or rng.random() < 0.5:
                _, lanes = stage.split(lanes, rng.choice((3, 4, 8)))
            stage.reorder(*[var for var in stage.loops if var is not lanes], lanes)
            stage.vectorize(lanes)


def mark_loops(rng, stage):
    copies = 1
    for var in reversed(stage.loops):
        with attempt():
            if rng.random() < 0.5 and copies * (var.hi + 1) <= 8:
                stage.unroll(var)
                copies *= var.hi + 1
                if rng.random() < 0.3:
                    stage.roll_epilogue(var)
            elif rng.random() < 0.15:
                stage.parallel(var)
    at = rng.randrange(len(stage.loops))
    inner = [var for var in stage.loops[at + 1 :] if var in stage.axes]
    with attempt():
        if rng.random() < 0.3:
            stage.cache_write(stage.loops[at], rng.sample(inner, len(inner)))
        elif rng.random() < 0.2 and (loads := stage.loads()):
            buffer = loads[0].buffer
            stage.prefetch(buffer, [stage.loops[at] + 9] * buffer.ndim, stage.loops[at])


def random_schedule(rng, function):
    schedule = tir.Schedule(function)
    for stage in schedule.stages:
        with attempt():
            if rng.random() < 0.25:
                schedule.inline(stage)
            elif rng.random() < 0.2:
                cache_a_read(rng, schedule, stage)
            elif stage.reduce_axes and rng.random() < 0.5:
                place = rng.randint(0, len(stage.axes))
                schedule.factor(stage, rng.choice(stage.reduce_axes), rng.randint(1, 5), place)
    for stage in reversed(schedule.stages):
        readers = schedule.consumers(stage)
        if readers and rng.random() < 0.7:
            places = readers[-1].enclosing() + [(readers[-1], var) for var in readers[-1].loops]
            with attempt():
                if places:
                    schedule.compute_at(stage, *rng.choice(places))
        if rng.random() < 0.2:
            with attempt():
                schedule.pad(stage, tuple(n + rng.randint(0, 2) for n in stage.buffer.shape))
        if stage.loops:
            shape_loops(rng, stage)
            mark_loops(rng, stage)
    return schedule


@pytest.mark.parametrize("seed", range(100))
def test_a_random_schedule_keeps_the_result(seed):
    rng = random.Random(seed)
    source, result, given, expected = random_program(rng)
    np.testing.assert_array_equal(te.evaluate(result, {source: given}), expected)

    scheduled = random_schedule(rng, te.function([source], [result])).apply()
    actual = compiler.compile(scheduled, threads=2)(given)
    np.testing.assert_array_equal(actual, expected, err_msg=str(scheduled))


def bind_loops(rng, stage):
    """Blocks and threads for the results, and perhaps threads for the reduction as well."""
    results = stage.fuse(*stage.axes)
    rows, sharers = rng.choice((1, 2, 3, 4)), rng.choice((1, 2, 3, 4)) if stage.reduce_axes else 1
    outer, thread = stage.split(stage.round_up(results, rows), rows)
    threads = [thread]
    if sharers > 1:
        taps = stage.round_up(stage.fuse(*stage.reduce_axes), sharers)
        threads.insert(rng.randint(0, 1), stage.split(taps, sharers)[1])
    stage.reorder(outer, *threads, *[var for var in stage.reduce_axes if var not in threads])
    if stage.parent is None:
        stage.bind("block", outer)
    stage.bind("thread", *threads)
    return outer


@pytest.mark.parametrize("seed", range(16))
def test_a_random_binding_keeps_the_result(device, seed):
    rng = random.Random(seed)
    source, result, given, expected = random_program(rng)
    function = te.function([source], [result])
    schedule, blocks = tir.Schedule(function), {}
    for stage in reversed(schedule.stages):
        readers = schedule.consumers(stage)
        if readers and readers[-1] in blocks and not ir.symbols(stage.buffer.shape):
            with attempt():
                schedule.compute_at(stage, readers[-1], blocks[readers[-1]])
        with attempt():
            outer = bind_loops(rng, stage)
            blocks |= {} if stage.parent else {stage: outer}
    try:
        model = compiler.compile(schedule.apply(), target=device)
    except tir.VerifyError as error:  # a guest may have fewer threads than its host
        assert "must wait for each other" in str(error)  # noqa: PT017
        model = compiler.compile(function, target=device)
    np.testing.assert_array_equal(model(given), expected, err_msg=str(schedule.apply()))
