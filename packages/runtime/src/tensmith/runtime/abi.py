"""How the runtime calls a compiled model.

A model's code exports two functions, which return 0 or the number, from 1, of a failure message.

    int64 tensmith_plan(int64 *frame, int64 *sizes)
    int64 tensmith_run(int64 *frame)

The frame holds the words of `Frame`, then the value of each named input dimension in order of
first appearance, then the address of each input and each output.

`plan` checks the dimensions. It writes to `sizes` the bytes that the arena must have, each
symbolic output dimension in order, and each kernel's count of arithmetic operations. Its answer
depends only on the dimensions and the thread count, so a caller may keep it.

The support code that comes with a model exports `tensmith_pool_create(threads)`, which gives the
frame's pool, and `tensmith_parallel_for`, which the model's code imports.
"""

import enum

PLAN = "tensmith_plan"
RUN = "tensmith_run"
POOL_CREATE = "tensmith_pool_create"
PARALLEL_FOR = "tensmith_parallel_for"

MOST_THREADS = 1024


class Frame(enum.IntEnum):
    POOL = 0
    THREADS = 1
    WEIGHTS = 2
    ARENA = 3
    CLOCK = 4
    """0, or room for a `timespec` before the first kernel and after each."""
    FAILED = 5
    """Scratch, in which kernels report a failed check."""
