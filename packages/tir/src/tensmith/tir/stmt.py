"""The statements of the loop IR, and its functions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tensmith.ir import Dim, DType, Expr, Guard, Var
from tensmith.tir.buffer import Buffer, Load

LoopKind: TypeAlias = Literal["serial", "parallel", "unrolled", "vector", "block", "thread"]


@dataclass(frozen=True, slots=True)
class Block:
    """Sets every element of `buffer`: a loop nest whose order a `Schedule` is free to choose.

    `value` does not read `buffer`, and holds at most one `Reduce`, outside any select's branches.
    """

    buffer: Buffer
    axes: tuple[Var, ...]
    value: Expr


@dataclass(frozen=True, slots=True)
class Store:
    target: Load
    value: Expr


@dataclass(frozen=True, slots=True)
class For:
    """Runs `body` for `var` in `range(extent)`. `extent` is read once, and is at most `var.extent`.

    The iterations of a parallel or vector loop are independent, with one exception: a vector
    loop may accumulate into a single element with `x = op(x, term)`.

    On a device, each iteration of a nest of block loops has a block of threads, and each iteration
    of a nest of thread loops has one of those. A thread nest within the body of another is
    performed once, by the whole block. Barriers are implied: a nest sees what earlier ones wrote.
    """

    var: Var
    extent: Expr
    body: Stmt
    kind: LoopKind = "serial"


@dataclass(frozen=True, slots=True)
class Seq:
    parts: tuple[Stmt, ...] = ()


NOTHING = Seq()


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    then: Stmt
    otherwise: Stmt = NOTHING


@dataclass(frozen=True, slots=True)
class While:
    condition: Expr
    body: Stmt


@dataclass(frozen=True, slots=True)
class Allocate:
    """Provides `buffer`, with undefined contents, for the duration of `body`."""

    buffer: Buffer
    body: Stmt


@dataclass(frozen=True, slots=True)
class Mark:
    """A way to perform some loops, which does not change what they compute."""


@dataclass(frozen=True, slots=True)
class Pipeline(Mark):
    """The shared buffers that a loop's body starts by filling are filled this many turns early."""

    ahead: int


@dataclass(frozen=True, slots=True)
class Independent(Mark):
    """The serial loop over `var` is as free of order as the parallel or vector loop beside it."""

    var: Var


@dataclass(frozen=True, slots=True)
class Marked:
    """Means `body`. A target that knows the mark performs it that way."""

    mark: Mark
    body: Stmt


@dataclass(frozen=True, slots=True)
class Let:
    """Gives `var` the present value of an expression, for the statements after it."""

    var: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Bind:
    """Places `buffer` at an address, for the statements after it."""

    buffer: Buffer
    address: Expr


@dataclass(frozen=True, slots=True)
class Call:
    """Calls a C function, by name or address, or an intrinsic. `result` is bound as by `Let`.

    The intrinsics are `prefetch(address)`, `pause()` for spin loops, `function_address.NAME()`,
    and the sequentially consistent `atomic_load(address)`, `atomic_add(address, x)` and
    `atomic_swap(address, x)`, which act on an index and return its old value.

    On a device, `all_reduce.OP(address, thread)` combines each element of a private buffer among
    the threads that differ only in the variable of one thread loop.
    """

    callee: str | Expr
    args: tuple[Expr, ...] = ()
    result: Var | None = None


@dataclass(frozen=True, slots=True)
class Return:
    value: Expr | None = None


Stmt: TypeAlias = (
    Block | Store | For | Seq | If | While | Allocate | Marked | Let | Bind | Call | Return
)


def seq(parts: Iterable[Stmt]) -> Stmt:
    """The statements in order, with nested sequences merged into one."""
    kept = [p for part in parts for p in (part.parts if isinstance(part, Seq) else (part,))]
    return kept[0] if len(kept) == 1 else Seq(tuple(kept))


@dataclass(frozen=True, slots=True, repr=False)
class Function:
    """A function over buffers and scalars. Symbols in it are implicit arguments.

    The caller checks `guards`. It also evaluates `precomputed`, in order and at compile time, to
    get the contents of the constant parameters that a schedule has added.
    """

    name: str = field(compare=False)
    params: tuple[Buffer | Var, ...]
    body: Stmt
    returns: DType | None = None
    guards: tuple[Guard, ...] = field(default=(), compare=False)
    precomputed: tuple[Block, ...] = field(default=(), compare=False)

    @property
    def buffers(self) -> list[Buffer]:
        return [param for param in self.params if isinstance(param, Buffer)]

    def __repr__(self) -> str:
        from tensmith.tir.printer import format_function  # which needs these classes

        return format_function(self)


@dataclass(frozen=True, slots=True)
class Grid:
    """One launch on a device: each of the `threads` of each of the `blocks` runs `function`.

    It takes a workspace of bytes, a failure flag of one index, the buffers of the kernel that it
    is part of, and then that kernel's symbols. Each buffer starts on a multiple of 16 bytes.
    """

    function: Function
    blocks: Dim
    threads: int
    shared_bytes: int
