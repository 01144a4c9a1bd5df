"""The thread pool, written in the loop IR and compiled with each model.

The caller of `tensmith_parallel_for` opens a job and works on it too. Each thread owns a run of
consecutive tasks, so from one kernel to the next it meets the same rows in its own cache. It takes
them from the front, and when they are gone it takes other threads' from the back. The caller waits
only for workers that have joined the job, so one that is asleep or descheduled delays nobody.
Idle workers spin for about a millisecond, and then sleep. A null pool has no workers.
"""

from __future__ import annotations

from tensmith import ir, tir
from tensmith.codegen import Module
from tensmith.ir import HANDLE, INDEX, INT32, Expr, Var

PARALLEL_FOR = "tensmith_parallel_for"

# The pool is an array of words. What different threads write is kept on different cache lines.
_LINE = 16
_EPOCH, _TASK, _CLOSURE, _COUNT, _THREADS = range(5)  # the epoch is odd while a job is open
_ACTIVE, _BUSY, _SLEEPERS, _STARTED, _MUTEX, _WAKE, _CLAIMS = range(_LINE, 8 * _LINE, _LINE)
_FROM_THE_BACK = 1 << 32  # a claim word counts tasks from the front in its low half

_MOST_THREADS = 1024
_SPINS_BEFORE_YIELD = 128
_SPINS_BEFORE_SLEEP = 40_000
_NULL = ir.const(0, HANDLE)


def _state() -> tir.Buffer:
    return tir.Buffer("pool", (_CLAIMS + _MOST_THREADS * _LINE,), INDEX)


def _relax(b: tir.Builder, spins: tir.Load) -> None:
    """One turn of a spin loop, which now and then offers the core to another thread."""
    b.call("pause")
    b.store(spins, spins + 1)
    with b.when(ir.equal(spins % _SPINS_BEFORE_YIELD, 0)):
        b.call("sched_yield")


def _drain() -> tir.Function:
    b, pool, me = tir.Builder(), _state(), Var("me")
    task, closure = (b.let("address", pool[at].astype(HANDLE)) for at in (_TASK, _CLOSURE))
    count, threads = b.let("count", pool[_COUNT]), b.let("threads", pool[_THREADS])
    with b.loop("distance", threads) as distance:
        owner = b.let("owner", (me + distance) % threads)
        begin, end = (
            (count * owner + threads - 1) // threads,
            (count * (owner + 1) + threads - 1) // threads,
        )
        own, working = ir.equal(distance, 0), b.variable("working", True)
        with b.repeat_while(working):
            step = ir.select(own, 1, _FROM_THE_BACK)
            claims = b.evaluate("atomic_add", pool.address(_CLAIMS + owner * _LINE), step)
            first, last = begin + claims % _FROM_THE_BACK, end - 1 - claims // _FROM_THE_BACK
            b.store(working, first <= last)
            with b.when(first <= last):
                b.call(task, closure, ir.select(own, first, last), me)
    return b.function("drain", pool, me)


def _parallel_for() -> tir.Function:
    b, pool = tir.Builder(), _state()
    task, closure, count = Var("task", HANDLE), Var("closure", HANDLE), Var("count")
    alone = b.variable("alone", (count < 2) | ir.equal(pool.address().astype(INDEX), 0))
    with b.when(~alone):
        b.store(alone, pool[_THREADS] < 2)
    with b.when(~alone):  # if another caller has the workers, this one runs by itself
        b.store(alone, b.evaluate("atomic_swap", pool.address(_BUSY), 1) > 0)
    with b.when(alone):
        with b.loop("i", count) as i:
            b.call(task, closure, i, 0)
        b.leave()

    for at, word in ((_TASK, task), (_CLOSURE, closure), (_COUNT, count)):
        b.store(pool[at], word.astype(INDEX))
    with b.loop("thread", b.let("threads", pool[_THREADS])) as thread:
        b.store(pool[_CLAIMS + thread * _LINE], 0)
    b.evaluate("atomic_add", pool.address(_EPOCH), 1)
    with b.when(b.evaluate("atomic_load", pool.address(_SLEEPERS)) > 0):
        b.call("pthread_mutex_lock", pool.address(_MUTEX))
        b.call("pthread_cond_broadcast", pool.address(_WAKE))
        b.call("pthread_mutex_unlock", pool.address(_MUTEX))
    b.call("drain", pool.address(), 0)
    b.evaluate("atomic_add", pool.address(_EPOCH), 1)
    spins = b.variable("spins", 0)
    with b.repeat_while(ir.TRUE):
        with b.when(ir.equal(b.evaluate("atomic_load", pool.address(_ACTIVE)), 0)):
            b.evaluate("atomic_swap", pool.address(_BUSY), 0)
            b.leave()
        _relax(b, spins)
    return b.function(PARALLEL_FOR, pool, task, closure, count)


def _sleep(b: tir.Builder, pool: tir.Buffer, epoch: Expr) -> None:
    """Waits for the epoch to move on. The caller sees the sleeper, or the sleeper the new epoch."""
    b.call("pthread_mutex_lock", pool.address(_MUTEX))
    b.evaluate("atomic_add", pool.address(_SLEEPERS), 1)
    with b.when(ir.equal(b.evaluate("atomic_load", pool.address(_EPOCH)), epoch)):
        b.call("pthread_cond_wait", pool.address(_WAKE), pool.address(_MUTEX))
    b.evaluate("atomic_add", pool.address(_SLEEPERS), -1)
    b.call("pthread_mutex_unlock", pool.address(_MUTEX))


def _worker() -> tir.Function:
    b, pool = tir.Builder(), _state()
    me = b.evaluate("atomic_add", pool.address(_STARTED), 1) + 1
    seen, spins = b.variable("seen", 0), b.variable("spins", 0)
    with b.repeat_while(ir.TRUE):
        epoch = b.evaluate("atomic_load", pool.address(_EPOCH))
        with b.when(ir.equal(epoch, seen)):
            _relax(b, spins)
            with b.when(spins > _SPINS_BEFORE_SLEEP):
                _sleep(b, pool, epoch)
        with b.otherwise():
            b.store(seen, epoch)
            b.store(spins, 0)
            with b.when(ir.equal(epoch % 2, 1)):
                b.evaluate("atomic_add", pool.address(_ACTIVE), 1)
                with b.when(ir.equal(b.evaluate("atomic_load", pool.address(_EPOCH)), epoch)):
                    b.call("drain", pool.address(), me)
                b.evaluate("atomic_add", pool.address(_ACTIVE), -1)
    return b.function("worker", pool, returns=HANDLE)


def _create() -> tir.Function:
    """Makes a pool that lasts as long as the process. Gives null if there is no memory for it."""
    b, threads = tir.Builder(), Var("threads")
    memory = b.evaluate("calloc", _CLAIMS + (threads + 1) * _LINE, INDEX.bytes, returns=HANDLE)
    with b.when(ir.equal(memory.astype(INDEX), 0)):
        b.leave(_NULL)
    line = _LINE * INDEX.bytes
    aligned = ((memory.astype(INDEX) + line - 1) // line * line).astype(HANDLE)
    pool = b.bind("pool", _state().shape, INDEX, aligned)
    b.store(pool[_THREADS], threads)
    b.call("pthread_mutex_init", pool.address(_MUTEX), _NULL)
    b.call("pthread_cond_init", pool.address(_WAKE), _NULL)
    worker = b.evaluate("function_address.worker", returns=HANDLE)
    handle = b.allocate("handle", (1,), INDEX)
    with b.loop("i", threads - 1):  # if a thread cannot start, the others take its tasks
        b.evaluate("pthread_create", handle.address(), _NULL, worker, pool.address(), returns=INT32)
    b.leave(pool.address())
    return b.function("tensmith_pool_create", threads, returns=HANDLE)


def thread_pool() -> Module:
    exported, private = (_create(), _parallel_for()), (_drain(), _worker())
    return Module([tir.lower(f) for f in exported], [tir.lower(f) for f in private])
