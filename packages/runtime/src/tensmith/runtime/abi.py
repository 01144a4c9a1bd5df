"""How the runtime calls a compiled model.

A model's code exports two functions. They return 0, `OUT_OF_MEMORY`, or the number, from 1, of a
failure message.

    int64 tensmith_plan(int64 *frame, int64 *sizes)
    int64 tensmith_run(int64 *frame)

The frame holds, in this order:

- the words of `Frame`;
- the value of each named input dimension, in order of first appearance;
- the address of each input and each output;
- if the model draws random numbers, how often it has run before, and 47 random bits;
- all dimensions of each late output, which is one whose shape depends on data;
- the address and the capacity of each slot.

`plan` checks the dimensions. It writes to `sizes` the bytes that the arena must have, each symbolic
dimension of the outputs that are not late, and each kernel's count of arithmetic operations. Its
answer depends only on the dimensions and the thread count, so a caller may keep it.

`run` writes the address and the dimensions of each late output. It stays valid until the next run.
Slots hold the tensors whose sizes `plan` cannot know. They start as zeros, `run` allocates them,
and the caller passes each address to the C library's `free` when it is done with the frame.
Between runs it may take a slot's block, and leave zeros or another block from that library.

An optional is a bool, and then its content, which is arbitrary if the bool is false. A sequence is
a vector of all its elements' contents, and then an int64 table with a row for each element: where
it starts in the vector, its rank, and its sizes, followed by ones.

The support code that comes with a model exports `tensmith_pool_create(threads)`, which gives the
frame's pool, and `tensmith_parallel_for`, which the model's code imports.

For a model on a device, `run` takes a second argument, the words of `Table`. The addresses of the
weights, the arena, the inputs, the outputs and the slots are then the device's, and the caller
allocates the slots. A function of the table takes the address of a request: a word for its answer,
the number of arguments, and those. If it leaves the answer 0, `run` returns `INTERRUPTED`.
"""

import enum

PLAN = "tensmith_plan"
RUN = "tensmith_run"
POOL_CREATE = "tensmith_pool_create"
PARALLEL_FOR = "tensmith_parallel_for"

MOST_THREADS = 1024
OUT_OF_MEMORY = -1
INTERRUPTED = -2


class Frame(enum.IntEnum):
    POOL = 0
    THREADS = 1
    WEIGHTS = 2
    ARENA = 3
    CLOCK = 4
    """0, or room for a `timespec` before the first kernel and after each. After those comes a word
    for each kernel, in which `run` puts the count of operations if `plan` could not."""
    FAILED = 5
    """Scratch, in which kernels report a failed check."""


class Table(enum.IntEnum):
    """What the functions ask of the device is done in order, but perhaps later."""

    LAUNCH = 0
    """(grid, blocks, *arguments)"""
    COPY = 1
    """(target, source, size)"""
    FETCH = 2
    """(size, *parts) answers with the address of that many bytes of host memory, when all earlier
    work has ended and no flag is set. A part (offset, source, size) is copied into them."""
    SEND = 3
    """(target, offset, size) copies from the memory of the last `FETCH`."""
    RESERVE = 4
    """(word, size, kept) gives a larger block to the slot at that word of the frame."""
    MARK = 5
    """() notes the device's time, in place of a `timespec` in `Frame.CLOCK`."""
    FLAGS = 6
    """The device's address of a spare word, and then one for each failure message. A grid reports
    a failed check there, and the caller looks when the run has ended."""
    HOST_WEIGHTS = 7
    """For the kernels that run on the CPU."""
