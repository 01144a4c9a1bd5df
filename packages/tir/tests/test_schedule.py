"""What each schedule primitive does to the loops, and when it refuses."""

import textwrap
from types import SimpleNamespace

import pytest

from tensmith import ir, tir
from tensmith.ir import FLOAT32, Var, ops


def block(name, shape, element):
    axes = tuple(Var(letter, extent=size) for letter, size in zip("ij", shape, strict=False))
    return tir.Block(tir.Buffer(name, shape, FLOAT32), axes, element(*axes))


def schedule_of(inputs, *blocks):
    """The last block is the result, and the others are temporaries."""
    body = tir.seq(blocks)
    for temporary in blocks[:-1]:
        body = tir.Allocate(temporary.buffer, body)
    return tir.Schedule(tir.Function("f", (*inputs, blocks[-1].buffer), body))


def assert_loops(schedule, expected):
    function = schedule.apply()
    tir.verify(function)
    body = str(function).partition("\n")[2]
    assert textwrap.dedent(body) == textwrap.dedent(expected).strip("\n ")


@pytest.fixture
def blur():
    """C[i] = B[i] + B[i + 1], where B = 2 A."""
    A = tir.Buffer("A", (11,), FLOAT32)
    B = block("B", (11,), lambda i: A[i] * 2)
    C = block("C", (10,), lambda i: B.buffer[i] + B.buffer[i + 1])
    s = schedule_of([A], B, C)
    return SimpleNamespace(s=s, A=A, B=s["B"], C=s["C"], i=C.axes[0])


@pytest.fixture
def dense():
    """D = max(C, 0), where C = A W and W is a constant."""
    A, W = tir.Buffer("A", (4, 6), FLOAT32), tir.Buffer("W", (6, 2000), FLOAT32, "constant")
    k, zero = Var("k", extent=6), ir.as_expr(0.0)
    C = block("C", (4, 2000), lambda i, j: tir.Reduce.of(ops.ADD, A[i, k] * W[k, j], zero, (k,)))
    D = block("D", (4, 2000), lambda i, j: ir.maximum(C.buffer[i, j], 0))
    s, (i, j) = schedule_of([A, W], C, D), C.axes
    return SimpleNamespace(s=s, A=A, W=W, C=s["C"], D=s["D"], i=i, j=j, k=k)


def test_inline_split_and_mark(blur):
    blur.s.inline(blur.B)
    outer, inner = blur.C.split(blur.i, 4)
    blur.C.parallel(outer)
    blur.C.vectorize(inner)
    blur.C.prefetch(blur.A, [outer * 4 + 64], outer)
    assert_loops(
        blur.s,
        """
        for io in parallel(3):
            prefetch(address(A[io * 4 + 64]))
            for ii in vector(min(10 - io * 4, 4)):
                C[io * 4 + ii] = A[io * 4 + ii] * 2.0 + A[io * 4 + ii + 1] * 2.0
        """,
    )


def test_fusing_a_split_restores_the_loop(blur):
    blur.s.inline(blur.B)
    fused = blur.C.fuse(*blur.C.split(blur.i, 5))
    assert blur.C.target is blur.C.buffer[fused]


def test_compute_at_shrinks_the_buffer_and_pad_grows_it(blur):
    outer, _ = blur.C.split(blur.i, 4)
    blur.s.compute_at(blur.B, blur.C, outer)
    assert blur.B.buffer.shape == (5,)
    blur.s.pad(blur.B, (8,))
    assert_loops(
        blur.s,
        """
        for io in range(3):
            B: float32[8] @ local
            for i in range(min(11 - io * 4, 5)):
                B[i] = A[io * 4 + i] * 2.0
            for ii in range(min(10 - io * 4, 4)):
                C[io * 4 + ii] = B[ii] + B[ii + 1]
        """,
    )


def test_cache_write(blur):
    blur.s.inline(blur.B)
    outer, _ = blur.C.split(blur.i, 5)
    blur.C.cache_write(outer)
    assert_loops(
        blur.s,
        """
        for io in range(2):
            C_cache: float32[5] @ local
            for ii in range(5):
                C_cache[ii] = A[io * 5 + ii] * 2.0 + A[io * 5 + ii + 1] * 2.0
            for ii in range(5):
                C[io * 5 + ii] = C_cache[ii]
        """,
    )


def test_a_packed_register_tile_with_a_rolled_epilogue(dense):
    s, D = dense.s, dense.D
    s.inline(dense.C)
    i, j, k = D.loops
    layout = tir.Layout([k, j])
    panel, column = layout.split(j, 8)
    layout.reorder(panel, k, column)
    packed = s.precompute(s.cache_read(D, dense.W[k, j], layout))
    jo, ji = D.split(j, 8)
    D.reorder(jo, k, i, ji)
    D.unroll(i)
    D.vectorize(ji)
    D.roll_epilogue(i)
    assert s.apply().params == (dense.A, D.buffer, packed)
    assert_loops(
        s,
        """
        with compile_time():
            for jo, k, ji in grid(250, 6, 8):
                W_cache[jo, k, ji] = W[k, jo * 8 + ji]
        for jo.1 in range(250):
            D_total: float32[4, 8] @ register
            for i in unrolled(4):
                for ji.1 in vector(8):
                    D_total[i, ji.1] = 0.0
            for k.1 in range(6):
                for i in unrolled(4):
                    for ji.1 in vector(8):
                        D_total[i, ji.1] = D_total[i, ji.1] + A[i, k.1] * W_cache[jo.1, k.1, ji.1]
            D_sums: float32[4, 8] @ local
            for i in unrolled(4):
                for ji.1 in vector(8):
                    D_sums[i, ji.1] = D_total[i, ji.1]
            for i in range(4):
                for ji.1 in vector(8):
                    D[i, jo.1 * 8 + ji.1] = max(D_sums[i, ji.1], 0.0)
        """,
    )


def test_a_write_cache_inside_a_reduction_holds_partial_sums_in_registers(dense):
    C = dense.C
    (jo, ji), (ko, ki) = C.split(dense.j, 8), C.split(dense.k, 3)
    C.reorder(ko, jo, ki, dense.i, ji)
    C.unroll(dense.i)
    C.vectorize(ji)
    C.cache_write(jo, [dense.i, ji])
    text = str(dense.s.apply())
    assert "C_total: float32[250, 4, 8] @ local" in text
    assert "C_total.1: float32[4, 8] @ register" in text


def test_a_layout_pads_its_tail_with_zeros(dense):
    layout = tir.Layout([dense.i, dense.k])
    layout.split(dense.k, 4)
    copy = dense.s.cache_read(dense.C, dense.A[dense.i, dense.k], layout)
    assert copy.buffer.shape == (4, 2, 4)
    assert str(copy.value) == "select(0 <= 5 - ki - ko * 4, A[i, ko * 4 + ki], 0.0)"


def test_an_empty_result_is_still_a_result():
    empty = block("E", (0, 3), lambda i, j: ir.as_expr(1.0))
    assert tir.written(schedule_of([], empty).apply().body) == {empty.buffer}


# Each is a few steps, of which the last is illegal.
ILLEGAL = {
    "not a positive integer": lambda t: t.C.split(t.i, 0),
    "its loops are now io, ii, j, k": lambda t: (t.C.split(t.i, 2), t.C.unroll(t.i)),
    "it is already unrolled": lambda t: (t.C.unroll(t.i), t.C.split(t.i, 2)),
    "it needs a reduced loop": lambda t: t.s.factor(t.C, t.i, 2, 0),
    "no loops were given": lambda t: t.C.fuse(),
    "not adjacent": lambda t: t.C.fuse(t.j, t.i),
    "some are reduced over and some are not": lambda t: t.C.fuse(t.j, t.k),
    "the extent of one depends on another": lambda t: t.C.fuse(*t.C.split(t.i, 3)),
    "named twice": lambda t: t.C.reorder(t.i, t.i),
    "the length of ii's tail depends on io": lambda t: t.C.reorder(*t.C.split(t.i, 3)[::-1]),
    "vector loop i must be the innermost": lambda t: t.C.vectorize(t.i),
    "vector loop k must be the innermost": lambda t: (t.C.vectorize(t.k), t.C.reorder(t.k, t.j)),
    "may exceed 256": lambda t: t.D.vectorize(t.D.loops[1]),
    "may exceed 1024": lambda t: t.C.unroll(t.j),
    "threads would race: k": lambda t: t.C.parallel(t.k),
    "threads would race: j": lambda t: (t.C.parallel(t.j), t.C.reorder(t.k, t.j)),
    "parallel loops do not nest": lambda t: (t.C.parallel(t.i), t.C.parallel(t.j)),
    "already has a write cache": lambda t: (t.C.cache_write(t.i), t.C.cache_write(t.j)),
    "must order exactly these loops: j": lambda t: t.C.cache_write(t.i, [t.j, t.k]),
    "that loop is vectorised": lambda t: (t.C.vectorize(t.k), t.C.cache_write(t.k)),
    "shape the loops first": lambda t: (t.C.cache_write(t.i), t.C.split(t.j, 2)),
    "other steps are placed inside it": lambda t: (t.C.cache_write(t.k), t.C.vectorize(t.k)),
    "unrolled spatial loop inside a reduction": lambda t: t.C.roll_epilogue(t.i),
    "the indices use a loop inside it": lambda t: t.C.prefetch(t.A, [t.i, t.k], t.i),
    "it must read A": lambda t: t.D.prefetch(t.A, [0, 0], t.D.loops[0]),
    "does not name one stage": lambda t: t.s["E"],
    "inline: its buffer is a result": lambda t: t.s.inline(t.D),
    "do this step first": lambda t: (t.C.unroll(t.i), t.s.inline(t.C)),
    "or is already scheduled": lambda t: (t.D.unroll(t.D.loops[0]), t.s.inline(t.C)),
    "it has been inlined": lambda t: (t.s.inline(t.C), t.s.cache_read(t.C, t.A[t.i, t.k])),
    "does not come after it": lambda t: t.s.compute_at(t.C, t.C, t.i),
    "it is also read outside that loop": lambda t: t.s.compute_at(
        t.s.cache_read(t.C, t.A[t.i, t.k]), t.D, t.D.loops[0]
    ),
    "it is prefetched outside that loop": lambda t: (
        t.D.prefetch(t.C.buffer, [0, 0], t.D.loops[0]),
        t.s.compute_at(t.C, t.D, t.D.loops[1]),
    ),
    "'C' is computed inside it": lambda t: (
        t.s.compute_at(t.C, t.D, t.D.loops[1]),
        t.D.prefetch(t.C.buffer, [0, 0], t.D.loops[0]),
    ),
    "not a value that the stage always reads": lambda t: t.s.cache_read(t.C, t.A[0, 0]),
    "the layout must be made from": lambda t: t.s.cache_read(t.C, t.A[t.i, t.k], tir.Layout([t.i])),
    "cache before splitting": lambda t: (t.C.split(t.i, 3), t.s.cache_read(t.C, t.C.loads(t.A)[0])),
    "cannot split k by 2 in this layout": lambda t: tir.Layout([t.i]).split(t.k, 2),
    "must name each of i, k once": lambda t: tir.Layout([t.i, t.k]).reorder(t.k),
    "pad it: its buffer is a result": lambda t: t.s.pad(t.D, (5, 2000)),
    "does not hold": lambda t: t.s.pad(t.C, (3, 2001)),
    "depends on run-time values": lambda t: t.s.precompute(t.C),
}


@pytest.mark.parametrize("reason", ILLEGAL)
def test_an_illegal_step_is_refused_and_leaves_the_schedule_whole(dense, reason):
    with pytest.raises(tir.ScheduleError, match=reason):
        ILLEGAL[reason](dense)
    tir.verify(dense.s.apply())
