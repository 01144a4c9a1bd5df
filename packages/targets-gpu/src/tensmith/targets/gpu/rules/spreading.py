"""The rule for all stages but contractions: elementwise work, stencils and reductions.

Neighbouring threads take neighbouring vectors of memory, whether those lie along the results or
along the reduction. Threads that the results leave idle share the reduction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensmith import ir, tir
from tensmith.ir import Expr, Target, Var
from tensmith.targets.gpu.lowering.vectors import is_whole_vector
from tensmith.tir import Schedule, Stage
from tensmith.tir.schedule.structure import LARGE, real, reduces_along_memory, transposed, trips

_THREADS, _MOST_THREADS = 128, 512
_THREADS_TO_FILL_A_CORE = 512
_LINE_THREADS = 8
"""Their vectors fill a cache line."""
_MOST_UNROLLED = 16
_FEWEST_TERMS_PER_THREAD = 8
_MOST_TERMS_PER_BLOCK = 1 << 14
MOST_LANES = 8
_SQUARE, _FEWEST_TRANSPOSED = 32, 1 << 16


def scratch_bytes(threads: int) -> int:
    """Of shared memory, to combine the threads' totals."""
    return threads * MOST_LANES * ir.INT64.bytes


def part_length(stage: Stage, target: Target) -> int | None:
    """How many terms each block should add up, if a block cannot have them all."""
    terms, results = trips(stage.reduce_axes, LARGE), trips(stage.axes)
    side_by_side = 1 if reduces_along_memory(stage) else min(results, 32)
    blocks, work = max(results // side_by_side, 1), terms * side_by_side
    if blocks >= target.cores or work <= _MOST_TERMS_PER_BLOCK:
        return None
    if ir.symbols(map(tir.extent, stage.reduce_axes)):  # a short one still takes a whole part
        return _power_above(_MOST_TERMS_PER_BLOCK // side_by_side)
    parts = min(-(-4 * target.cores // blocks), 4 * work // _MOST_TERMS_PER_BLOCK)
    return _power_above(-(-terms // parts))


def is_work_for_a_block(stage: Stage, results: int, blocks: int, target: Target) -> bool:
    """Whether so many results of a stage can be left to each of so many blocks."""
    return 2 * blocks >= target.cores or results * trips(stage.reduce_axes) <= _MOST_TERMS_PER_BLOCK


def schedule_launch(
    schedule: Schedule, stage: Stage, sources: Sequence[Stage], target: Target
) -> int:
    """Gives each block whole rows, if `sources` are totals of those. Returns a block's threads."""
    loads = [load for x in sources if x.combiner for load in stage.loads(x.buffer)]
    kept = [var for var in stage.axes if all(var in x.args or var.hi == 0 for x in loads)]
    inner = [var for var in stage.axes if var not in kept]
    length = max([trips(inner, LARGE), *(trips(x.reduce_axes, LARGE) for x in sources)])
    is_busy = length <= _MOST_TERMS_PER_BLOCK or 2 * trips(kept) >= target.cores
    if not loads or not kept or not is_busy or not (real(inner) or stage.combiner):
        threads = _launch_threads(stage, target)
        if not _schedule_transpose(schedule, stage, threads, target):
            spread(stage, stage.axes, threads, target, with_blocks=True)
        return threads

    most = min(_MOST_THREADS, target.most_threads)
    per_row = -(-length // 4)
    per_row = _power_above(per_row) if per_row <= 32 else min(-(-per_row // 32) * 32, most)
    rows = max(min(_THREADS, most) // per_row, 1)
    last = (real(kept) or kept)[-1]
    if real(inner) and last is real(stage.axes)[-1]:  # its rows lie side by side
        rows = min(32, most)
        per_row = min(_power_above(per_row), max(most // 2 // rows, 1))
    order = [*stage.axes]
    block, order[order.index(last)] = stage.split(stage.round_up(last, rows), rows)
    blocks = [*(var for var in kept if var is not last), block]
    within = [var for var in order if var not in blocks]
    stage.reorder(*blocks, *within)
    stage.bind("block", *blocks)
    spread(stage, within, rows * per_row, target)
    return rows * per_row


def _schedule_transpose(schedule: Schedule, stage: Stage, threads: int, target: Target) -> bool:
    """If a large operand is read across its rows, each block turns a square in shared memory."""
    if stage.combiner or trips(stage.axes, LARGE) < _FEWEST_TRANSPOSED:
        return False
    *rows, column = real(stage.axes)
    if (found := transposed(stage, rows, column, _SQUARE // 2)) is None:
        return False
    load, along = found
    if load not in tir.unconditional(stage.value) or trips([along]) < _SQUARE // 2:
        return False
    others = [var for var in stage.axes if var in load.free and var not in (along, column)]
    square = schedule.cache_read(stage, load, tir.Layout([*others, column, along]))
    blocks = [var for var in stage.axes if var not in (along, column)]
    (down, i), (across, j) = (
        stage.split(stage.round_up(x, _SQUARE), _SQUARE) for x in (along, column)
    )
    stage.reorder(*blocks, down, across, i, j)
    stage.bind("block", *blocks, down, across)
    spread(stage, [i, j], threads, target)
    schedule.compute_at(square, stage, across)
    # Rows of an odd number of words put a column in all the banks.
    *outer, length = square.buffer.shape
    schedule.pad(square, (*outer, length + max(4 // load.dtype.bytes, 1)))
    spread(square, square.axes, threads, target)
    return True


def _launch_threads(stage: Stage, target: Target) -> int:
    """A reduction with few results is spread over more threads."""
    is_long = trips(stage.reduce_axes, LARGE) >= 2048 and trips(stage.axes) < 32 * target.cores
    return min(_MOST_THREADS if is_long else _THREADS, target.most_threads)


def spread(
    stage: Stage, axes: Sequence[Var], threads: int, target: Target, *, with_blocks: bool = False
) -> None:
    """Shares out adjacent `axes` and the reduction among a block's threads, or those of many."""
    along_memory = stage.combiner is not None and reduces_along_memory(stage)
    room = max(target.cores * _THREADS_TO_FILL_A_CORE, threads) if with_blocks else threads
    results, terms = trips(axes), trips(stage.reduce_axes, LARGE)
    spatial = stage.fuse(*axes) if axes else None
    lanes: list[Var] = []
    if terms > 1 and (along_memory or spatial is None):
        taps = [stage.fuse(*stage.reduce_axes)]
        taps[0], *lanes = _split_lanes(
            stage, taps[0], min(MOST_LANES, terms // _LINE_THREADS), target
        )
        wanted = min(_power_above(trips(taps, LARGE)), max(room // results, _LINE_THREADS))
    else:
        taps, wanted = stage.reduce_axes, 1
        if spatial is not None:
            most = MOST_LANES if terms < _MOST_UNROLLED else max(results // room, 1)
            spatial, *lanes = _split_lanes(stage, spatial, min(most, MOST_LANES), target)
            side_by_side = min(_power_above(trips([spatial])), 2 * _LINE_THREADS)
            wanted = min(
                terms // _FEWEST_TERMS_PER_THREAD, room // trips([spatial]), threads // side_by_side
            )
    sharers = max(n for n in range(1, max(min(wanted, threads), 1) + 1) if threads % n == 0)
    if spatial is None and terms > 1:
        sharers = threads

    outer, bound = [], []
    if spatial is not None:
        count = threads // sharers
        run, thread = stage.split(stage.round_up(spatial, count), count)
        outer, bound = [run], [thread]
    if sharers > 1:
        run, thread = stage.split(stage.round_up(stage.fuse(*taps), sharers), sharers)
        taps = [run]
        bound.insert(len(bound) if along_memory else 0, thread)
    # A thread that makes its own results can have the loads of several under way.
    before, after = (outer, []) if with_blocks or sharers > 1 else ([], outer)
    stage.reorder(*before, *bound, *after, *taps, *lanes)
    if with_blocks:
        stage.bind("block", *before)
    stage.bind("thread", *bound)
    for lane in lanes:
        stage.vectorize(lane)
    stage.unroll(*_unrollable([*after, *taps]))


def _unrollable(loops: list[Var]) -> list[Var]:
    while loops and (ir.symbols(map(tir.extent, loops)) or trips(loops) > _MOST_UNROLLED):
        loops = loops[1:]
    return loops


def vectors(loop: Var, widest: int) -> Iterator[tuple[int, Var, Expr]]:
    """Each width above 1 that divides a loop, widest first, with a lane and the loop's value."""
    for width in (widest >> halved for halved in range(widest.bit_length() - 1)):
        if ir.as_dim(tir.extent(loop) % width) == 0:
            lane, run = (
                Var("lane", extent=width),
                Var("run", extent=ir.as_dim(tir.extent(loop) // width)),
            )
            yield width, lane, run * width + lane


def _split_lanes(stage: Stage, loop: Var, most: int, target: Target) -> list[Var]:
    """Splits off as many lanes as one aligned access moves, if that is more than one."""
    accesses = [stage.target] if loop not in stage.reducing else ir.find(tir.Load, stage.term)
    streamed = [x for x in stage.loads() if loop in x.free and x.dtype.is_float]
    widest = target.lanes(max((x.dtype.bytes for x in (*accesses, *streamed)), default=8))
    for width, lane, at in () if stage.has_tail(loop) else vectors(loop, widest):
        moved = ir.find(tir.Load, *(ir.substitute(x, {loop: at}) for x in accesses))
        if width <= most and any(is_whole_vector(x, lane) for x in moved):
            return list(stage.split(loop, width))
    return [loop]


def _power_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
