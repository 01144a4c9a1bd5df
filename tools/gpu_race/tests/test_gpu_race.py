import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from gpu_race import rows
from gpu_race.workers import Worker, WorkerError
from tensmith.cli.errors import CommandError

TOOLS = Path(__file__).parents[2]


def test_rows_are_chosen_by_parts_of_their_names():
    chosen = rows.select(["int8", "bert"], tiny=False)
    names = ["bert-float16", "bert-float32", "gemm-int8-4096x4096x4096-t"]
    assert [row.name for row in chosen] == names
    with pytest.raises(CommandError, match="no row's name holds 'typo'"):
        rows.select(["typo"], tiny=False)


def test_a_worker_survives_an_exception_and_reports_its_death():
    with closing(Worker()) as worker:
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            worker.call(60, divmod, 1, 0)
        assert worker.call(60, divmod, 7, 2) == (3, 1)
        with pytest.raises(WorkerError, match="ended with status 3"):
            worker.call(60, os._exit, 3)


def test_a_worker_that_hangs_is_ended():
    with closing(Worker()) as worker:
        with pytest.raises(WorkerError, match="sleep took more than"):
            worker.call(0.01, time.sleep, 600)
        with pytest.raises(WorkerError, match="ended with status"):
            worker.call(60, divmod, 7, 2)


def test_a_checkout_has_its_entry_points_without_site_packages():
    show = "from importlib.metadata import *; print(*entry_points(group='tensmith.targets').names)"
    command = [sys.executable, TOOLS / "checkout.py", "-S", "-c", show]
    assert {"cpu", "opencl"} <= set(subprocess.check_output(command, text=True).split())
