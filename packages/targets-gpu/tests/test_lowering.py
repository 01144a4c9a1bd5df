"""Barriers, the arrangement of tiles, and the limits of a device."""

import dataclasses

import pytest

from tensmith import ir, tir
from tensmith.targets.gpu import GpuBackend
from tensmith.targets.gpu.lowering.tiles import Tile

DEVICE = ir.Target(
    "toy", "toy", "", "", (), 16, 32, host="baseline", most_threads=64, shared_bytes=1024
)
X, Y = (tir.Buffer(name, (8, 64), ir.FLOAT32) for name in "xy")


def grid_of(write, target=DEVICE):
    b = tir.Builder()
    with b.loop("block", 8, "block") as block:
        write(b, block)
    tir.verify(function := b.function("kernel", X, Y))
    [grid] = GpuBackend().grids(function, target)
    return grid


def outline(grid):
    """The buffers that are stored to, and the barriers, in the order of the code."""
    return [
        x.target.buffer.name if isinstance(x, tir.Store) else x.callee
        for x in tir.statements(grid.function.body)
        if isinstance(x, tir.Store) or getattr(x, "callee", "") == "barrier"
    ]


def reverse(b, block, name="row", size=64, scope="shared"):
    row = b.allocate(name, (size,), ir.FLOAT32, scope)
    with b.loop("t", 64, "thread") as t:
        b.store(row[t], X[block, t])
    with b.loop("t", 64, "thread") as t:
        b.store(Y[block, t], row[63 - t])


def test_threads_wait_before_they_read_what_others_wrote():
    grid = grid_of(reverse)
    assert outline(grid) == ["row", "barrier", "y"]
    assert (grid.blocks, grid.threads, grid.shared_bytes) == (8, 64, 256)


def test_threads_wait_before_the_next_iteration_overwrites_what_others_read():
    def twice(b, block):
        with b.loop("again", 2):
            reverse(b, block)

    assert outline(grid_of(twice)) == ["barrier", "row", "barrier", "y"]


def test_buffers_that_reuse_the_same_bytes_are_kept_apart_by_a_barrier():
    def in_turn(b, block):
        for name in ("first", "second"):
            with b.when(block < 7):
                reverse(b, block, name)

    grid = grid_of(in_turn)
    assert grid.shared_bytes == 256
    assert outline(grid) == ["first", "barrier", "y", "barrier", "second", "barrier", "y"]


def test_threads_that_only_read_the_same_memory_do_not_wait():
    def two_copies(b, block):
        for name in ("first", "second"):
            row = b.allocate(name, (64,), ir.FLOAT32, "shared")
            with b.loop("t", 64, "thread") as t:
                b.store(row[t], X[block, t])

    assert outline(grid_of(two_copies)) == ["first", "second"]


def test_too_many_threads_are_refused_with_both_numbers():
    with pytest.raises(tir.VerifyError, match="a block has 64 threads, and the limit is 32"):
        grid_of(reverse, dataclasses.replace(DEVICE, most_threads=32))


def test_too_much_shared_memory_is_refused_with_each_buffer():
    complaint = r"needs 2,048 bytes of shared memory \(row: 2,048\), and the limit is 1,024"
    with pytest.raises(tir.VerifyError, match=complaint):
        grid_of(lambda b, block: reverse(b, block, size=512))


def test_a_barrier_that_some_threads_would_miss_is_refused():
    def divergent(b, block):
        with b.loop("t", 64, "thread") as t, b.when(t < 5):
            b.call("barrier")

    with pytest.raises(tir.VerifyError, match="must wait for each other under"):
        grid_of(divergent)


def test_a_barrier_in_a_loop_whose_turns_come_to_differ_is_refused():
    def divergent(b, block):
        left = b.variable("left", ir.const(1, ir.FLOAT32))
        with b.repeat_while(left > 0):
            reverse(b, block)
            with b.loop("t", 64, "thread") as t:
                b.store(left, X[block, t])

    with pytest.raises(tir.VerifyError, match="must wait for each other under"):
        grid_of(divergent)


def test_thread_loops_that_are_apart_and_depend_on_each_other_are_refused():
    def apart(b, block):
        with b.loop("i", 8, "thread") as i, b.loop("half", 2) as h, b.loop("j", 4, "thread") as j:
            b.store(Y[block, 8 * i + 4 * h + j], 0)

    with pytest.raises(tir.VerifyError, match=r"`j` is performed once .* `i` around it"):
        grid_of(apart)


def test_a_copy_with_more_threads_than_its_reader_is_refused():
    def crowded(b, block):
        with b.loop("few", 8, "thread"), b.loop("again", 2):
            reverse(b, block)

    with pytest.raises(tir.VerifyError, match="have 64 threads, and those around them only 8"):
        grid_of(crowded)


def test_a_shared_copy_that_every_thread_would_make_is_refused():
    def racing(b, block):
        with b.loop("t", 64, "thread") as t:
            row = b.allocate("row", (64,), ir.FLOAT32, "shared")
            with b.loop("i", 64) as i:
                b.store(row[i], X[block, i])
            b.store(Y[block, t], row[63 - t])

    with pytest.raises(tir.VerifyError, match="store to the same elements of `row`"):
        grid_of(racing)


def test_passing_values_between_threads_in_a_private_buffer_is_refused():
    with pytest.raises(tir.VerifyError, match=r'elements of `row`.*allocate it as "shared"'):
        grid_of(lambda b, block: reverse(b, block, scope="local"))


def test_host_code_cannot_touch_a_devices_memory():
    b = tir.Builder()
    b.call("memcpy", Y.address(), X.address(), 64)
    with pytest.raises(tir.VerifyError, match="`memcpy` runs on the host, and `y` is in device"):
        GpuBackend().grids(b.function("kernel", X, Y), DEVICE)


@pytest.mark.parametrize("element_bytes", [1, 2, 4])
@pytest.mark.parametrize("row_bytes", [16, 32, 48, 64, 96, 128, 256])
def test_a_tile_has_a_place_for_each_element_and_no_bank_twice_in_eight_rows(
    row_bytes, element_bytes
):
    tile = Tile(16, row_bytes // element_bytes, element_bytes)
    places = [
        [ir.as_dim(tile.position(*map(ir.as_expr, (i, j)))) for j in range(tile.columns)]
        for i in range(tile.rows)
    ]
    assert sorted(at for row in places for at in row) == [*range(tile.rows * tile.columns)]
    for j in range(tile.columns):
        assert len({row[j] * element_bytes // 16 % 8 for row in places[:8]}) == 8
