"""Passes and their observers."""

import pytest

from tensmith import ir

CONTEXT = ir.PassContext(ir.Target("small", "cpu", "aarch64", "generic", (), 16, 32))


class Recorder(ir.Observer):
    def __init__(self):
        self.heard = []

    def after_pass(self, name, result, seconds):
        self.heard.append((name, result))

    def progress(self, label, done, total):
        self.heard.append((label, done, total))


def double(value, context):
    return value * 2


def add_lanes(value, context):
    return value + context.target.lanes(4)


def test_passes_run_in_order_and_every_observer_hears_them():
    outer, inner = Recorder(), Recorder()
    with ir.observing(outer):
        with ir.observing(inner):
            assert ir.run_passes([double, add_lanes], 3, CONTEXT) == 10
        ir.timed("last", lambda: "done")
    assert inner.heard == [("double", 6), ("add_lanes", 10)]
    assert outer.heard == [*inner.heard, ("last", "done")]


def test_an_error_ends_the_observing():
    recorder = Recorder()
    with pytest.raises(ZeroDivisionError), ir.observing(recorder):
        ir.timed("fails", lambda: 1 // 0)
    ir.run_passes([double], 1, CONTEXT)
    assert recorder.heard == []


def test_progress_runs_from_none_to_all():
    recorder = Recorder()
    with ir.observing(recorder):
        assert list(ir.tracked("work", "ab")) == ["a", "b"]
    assert recorder.heard == [("work", 0, 2), ("work", 1, 2), ("work", 2, 2)]
