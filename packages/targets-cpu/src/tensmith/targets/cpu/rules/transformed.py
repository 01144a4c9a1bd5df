"""The rule for results that are assembled from small tiles, each a transform of some products.

The stage reads its producer at `[tile, i % m, j % m, column]`. It is walked tile by tile, in
blocks that are the tasks of the contraction behind it, so that no transformed value leaves the
cache.
"""

from __future__ import annotations

from tensmith.ir import Var
from tensmith.targets.cpu.rules.structure import selectors
from tensmith.targets.cpu.rules.tiling import Tiling
from tensmith.tir import Stage
from tensmith.tir.schedule.structure import real


def periods(stage: Stage, transform: Stage) -> dict[Var, int] | None:
    """The size of the tiles along the axes of `stage`, if it reads `transform` in this way."""
    loads, found = stage.loads(transform.buffer), dict[Var, int]()
    if stage.combiner is not None or len(loads) != 1:
        return None
    for selector in selectors(transform):
        size, index = int(selector.hi) + 1, loads[0].args[transform.axes.index(selector)]
        found |= {axis: size for axis in real(stage.axes)[:-1] if index is axis % size}
    return found or None


def schedule_transformed(stage: Stage, sizes: dict[Var, int], tiling: Tiling) -> list[Var]:
    """Returns the loops at which the producers may be computed."""
    *cells, column = real(stage.axes)
    within = []
    for at, axis in enumerate(cells):
        if axis in sizes:
            cells[at], inner = stage.split(axis, sizes[axis])
            within.append(inner)
    stage.reorder(*cells, *within, column)
    block, tile = stage.split(stage.fuse(*cells), tiling.row_block)
    panel, column = stage.split(column, tiling.columns)
    panels, panel = stage.split(panel, tiling.panel_block)
    vector, lane = stage.split(column, tiling.lanes)
    stage.reorder(block, panels, panel, tile, *within, vector, lane)
    task = stage.fuse(block, panels)
    if tiling.parallel and stage.parent is None:
        stage.parallel(task)
    stage.unroll(vector)
    stage.vectorize(lane)
    return [task, panel, tile]
