import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

from tensmith import codegen, ir, tir
from tensmith.targets.cpu import BACKEND, pool

WORD = ctypes.c_int64
TASK = ctypes.CFUNCTYPE(None, WORD, WORD, WORD)
PATIENCE = 120
"""Seconds, after which a test fails instead of hanging."""


def tally():
    """A task that counts its calls, and notes the thread that made the last."""
    b, records = tir.Builder(), tir.Buffer("records", (1 << 20, 2), ir.INDEX)
    i, thread = ir.Var("i"), ir.Var("thread")
    b.evaluate("atomic_add", records.address(i, 0), 1)
    b.store(records[i, 1], thread)
    return codegen.Module([tir.lower(b.function("tally", records, i, thread))])


@pytest.fixture(scope="module")
def library():
    builder = llvm.JITLibraryBuilder().add_current_process()
    for module in (pool.thread_pool(), tally()):
        builder.add_object_img(BACKEND.emit_object(module, BACKEND.targets()["native"]))
    for name in ("tensmith_pool_create", pool.PARALLEL_FOR, "tally"):
        builder.export_symbol(name)
    jit = llvm.create_lljit_compiler()
    linked = builder.link(jit, "pool")
    linked.detach()  # the workers outlive the tests
    jit.detach()
    return linked


class Pool:
    def __init__(self, library, threads):
        self.threads, self.tally = threads, library["tally"]
        self.address = ctypes.CFUNCTYPE(WORD, WORD)(library["tensmith_pool_create"])(threads)
        self.parallel_for = ctypes.CFUNCTYPE(None, *[WORD] * 4)(library[pool.PARALLEL_FOR])

    def check_a_job(self, count):
        records = np.zeros((count + 1, 2), np.int64)
        self.parallel_for(self.address, self.tally, records.ctypes.data, count)
        assert records[:, 0].tolist() == [1] * count + [0]
        assert 0 <= records[:, 1].min() <= records[:, 1].max() < self.threads

    def run(self, task, count):
        callback = TASK(lambda _, i, thread: task(i, thread))
        self.parallel_for(self.address, ctypes.cast(callback, ctypes.c_void_p).value, 0, count)

    def wait_until_all_sleep(self):
        sleepers = WORD.from_address(self.address + pool._SLEEPERS * ctypes.sizeof(WORD))
        deadline = time.monotonic() + PATIENCE
        while sleepers.value != self.threads - 1:
            assert time.monotonic() < deadline, "idle workers never went to sleep"
            time.sleep(0.005)


@pytest.mark.parametrize("threads", [1, 2, 3, 17])
def test_each_task_runs_once_and_is_done_on_return(library, threads):
    workers = Pool(library, threads)
    for count in [*range(40), 1000, 100_003] * 3:
        workers.check_a_job(count)


def test_several_threads_may_call_at_once(library):
    workers = Pool(library, 5)
    with ThreadPoolExecutor(4) as callers:
        assert len(list(callers.map(workers.check_a_job, [2, 7, 300, 5000] * 100))) == 400


def test_idle_workers_sleep_and_all_wake_for_the_next_job(library):
    workers = Pool(library, 4)
    for _ in range(3):
        workers.wait_until_all_sleep()
        everyone, met = threading.Barrier(4, timeout=PATIENCE), []
        workers.run(lambda i, thread: met.append((thread, everyone.wait())), 4)  # noqa: B023
        assert sorted(thread for thread, _ in met) == [0, 1, 2, 3]


def test_the_others_take_the_tasks_of_a_thread_that_is_held_up(library):
    workers, done, others_finished = Pool(library, 2), [], threading.Event()

    def task(i, thread):
        if i == 0:
            others_finished.wait(PATIENCE)
        done.append(i)
        if len(done) == 9:
            others_finished.set()

    workers.run(task, 10)
    assert (sorted(done), done[-1]) == (list(range(10)), 0)


def test_a_job_begun_while_the_workers_are_taken_runs_on_its_caller(library):
    workers, inner = Pool(library, 3), []
    workers.run(lambda *_: workers.run(lambda i, thread: inner.append(thread), 5), 2)
    assert inner == [0] * 10
