import itertools

import pytest

from tensmith import ir
from tensmith.targets.cpu import machines
from tensmith.targets.cpu.rules.structure import balanced
from tensmith.targets.cpu.rules.tiling import Problem, choose_tiling

PRESETS = machines.presets()


def problem(rows, columns, depth, element_bytes=4):
    return Problem(1, 1, rows, columns, depth, element_bytes, constant=True)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("element_bytes", [1, 4, 8])
def test_any_problem_gets_a_tile_that_fits_the_registers(name, element_bytes):
    target, sizes = PRESETS[name], [0, 1, 13, 768, 100_003, ir.Symbol("n")]
    for sides in itertools.product(sizes, repeat=3):
        tiling = choose_tiling(problem(*sides, element_bytes), target, fed=False)
        assert 1 <= tiling.rows * tiling.vectors < target.vector_registers
        assert tiling.lanes * element_bytes == target.vector_bytes
        assert min(tiling.row_block, tiling.panel_block, tiling.depth_block) >= 1
        assert tiling.row_block % tiling.rows == 0


def test_only_a_panel_too_deep_for_the_cache_is_cut():
    target = PRESETS["x86-64-v3"]
    shallow, deep = (choose_tiling(problem(64, 64, k), target, fed=False) for k in (768, 50_000))
    assert shallow.depth_block >= 768
    assert deep.depth_block * deep.columns * 4 <= target.l2_bytes // 2


def test_a_small_product_stays_on_one_thread():
    small, large = (problem(n, n, n) for n in (8, 256))
    assert not choose_tiling(small, PRESETS["aarch64"], fed=False).parallel
    assert choose_tiling(large, PRESETS["aarch64"], fed=False).parallel


def test_blocks_are_nearly_equal():
    assert balanced(100, 64) == 50
    assert balanced(100, 64, multiple=6) == 54
    assert balanced(0, 64) == balanced(100, 0) == 1
    assert balanced(ir.Symbol("n"), 64, multiple=6) == 60
