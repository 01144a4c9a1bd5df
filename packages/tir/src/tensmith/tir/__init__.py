"""The loop IR: buffers and statements, the schedules that shape them, and their lowering."""

from tensmith.tir.buffer import (
    Access,
    Address,
    Buffer,
    Load,
    Reduce,
    Scope,
    buffers,
    extent,
    identity,
    lane_count,
    replace_loads,
    unconditional,
)
from tensmith.tir.builder import Builder
from tensmith.tir.checks import can_fail, check_bounds, check_loads, size_guards, without_checks
from tensmith.tir.lowering import lower
from tensmith.tir.schedule.layout import Layout
from tensmith.tir.schedule.region import Range
from tensmith.tir.schedule.schedule import Schedule
from tensmith.tir.schedule.stage import ScheduleError, Stage
from tensmith.tir.stmt import (
    NOTHING,
    Allocate,
    Bind,
    Block,
    Call,
    For,
    Function,
    If,
    Let,
    LoopKind,
    Return,
    Seq,
    Stmt,
    Store,
    While,
    seq,
)
from tensmith.tir.traversal import captured, rebuild, statements, substitute, symbols, written
from tensmith.tir.verify import VerifyError, verify

__all__ = [
    "NOTHING",
    "Access",
    "Address",
    "Allocate",
    "Bind",
    "Block",
    "Buffer",
    "Builder",
    "Call",
    "For",
    "Function",
    "If",
    "Layout",
    "Let",
    "Load",
    "LoopKind",
    "Range",
    "Reduce",
    "Return",
    "Schedule",
    "ScheduleError",
    "Scope",
    "Seq",
    "Stage",
    "Stmt",
    "Store",
    "VerifyError",
    "While",
    "buffers",
    "can_fail",
    "captured",
    "check_bounds",
    "check_loads",
    "extent",
    "identity",
    "lane_count",
    "lower",
    "rebuild",
    "replace_loads",
    "seq",
    "size_guards",
    "statements",
    "substitute",
    "symbols",
    "unconditional",
    "verify",
    "without_checks",
    "written",
]
