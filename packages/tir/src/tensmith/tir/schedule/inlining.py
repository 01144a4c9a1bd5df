"""Inlining, as the rules of every target do it."""

from __future__ import annotations

from collections.abc import Callable

from tensmith.tir.schedule.schedule import Schedule
from tensmith.tir.schedule.stage import Stage
from tensmith.tir.schedule.structure import trips


def inline_stages(schedule: Schedule, is_worth: Callable[[Schedule, Stage], bool]) -> None:
    """Results first, so that a diamond has closed by the time that its source is looked at.

    `is_worth` judges the stages that are not reductions.
    """
    for stage in reversed(schedule.stages):
        judge = is_worth if stage.combiner is None else _can_take_its_reader_as_epilogue
        if schedule.is_private(stage) and judge(schedule, stage):
            schedule.inline(stage)


def _can_take_its_reader_as_epilogue(schedule: Schedule, stage: Stage) -> bool:
    if schedule.obstacle_to_absorbing(stage) is not None:
        return False
    return trips(schedule.consumers(stage)[0].axes) == trips(stage.axes)
