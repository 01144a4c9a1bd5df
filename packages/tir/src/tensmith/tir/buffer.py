"""Buffers, and the expressions that the loop IR adds to the scalar ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, Self, TypeAlias

from tensmith import ir
from tensmith.ir import Dim, DType, Expr, Operand, Shape, Var, ops

Scope: TypeAlias = Literal["global", "constant", "shared", "local", "register"]
"""Where a buffer lives.

global: seen by all threads. constant: global, and known at compile time. shared: seen by the
threads of one block on a device. local: private to the thread that allocates it. register: local,
and held as whole vectors, so that a store to part of a vector leaves its other lanes undefined.
"""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Buffer:
    """A dense row-major array, equal only to itself. Distinct buffers never overlap."""

    name: str = field(compare=False)
    shape: Shape
    dtype: DType
    scope: Scope = "global"

    @property
    def type(self) -> ir.TensorType:
        return ir.TensorType(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_private(self) -> bool:
        return self.scope in ("local", "register")

    def __getitem__(self, indices: Operand | Sequence[Operand]) -> Load:
        return Load.of(self, indices if isinstance(indices, Sequence) else (indices,))

    def __iter__(self) -> NoReturn:
        # Python would otherwise iterate through `__getitem__`, for ever.
        raise ir.TypeCheckError(f"`{self}` is not a sequence; index it, or put it in a list")

    def address(self, *indices: Operand) -> Address:
        """The address of an element; without indices, that of the first."""
        return Address.of(self, indices or (0,) * self.ndim)

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"


class Access(Expr):
    """An element of a buffer. Its `args` are the indices."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        super().__init__(buffer.dtype if isinstance(self, Load) else ir.HANDLE, indices)
        self.buffer = buffer
        self.free = self.free | {buffer}

    @classmethod
    def of(cls, buffer: Buffer, indices: Sequence[Operand]) -> Self:
        args = tuple([ir.as_expr(ir.as_dim(i) if isinstance(i, Var) else i) for i in indices])
        if len(args) != len(buffer.shape):
            raise ir.TypeCheckError(f"`{buffer}` takes {buffer.ndim} indices, not {len(args)}")
        for arg in args:
            if arg.dtype is not ir.INDEX:
                raise ir.TypeCheckError(
                    f"`{buffer}` is indexed by a {arg.dtype}; use .astype('index')"
                )
        return cls.intern((buffer, args), buffer, args)

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.buffer,)

    @property
    def position(self) -> Expr:
        """The element's row-major position in its buffer."""
        return ir.ravel(self.args, self.buffer.shape)

    @property
    def in_bounds(self) -> Expr:
        pairs = zip(self.args, self.buffer.shape, strict=True)
        return ir.all_of((i >= 0) & (i < size) for i, size in pairs)

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        return self.of(self.buffer, args)

    def describe(self, names: ir.Printer) -> str:
        indices = ", ".join(map(names.expression, self.args)) or "()"
        element = f"{names.name(self.buffer, self.buffer.name)}[{indices}]"
        return element if isinstance(self, Load) else f"address({element})"


class Load(Access):
    """The value of an element, which must lie within the buffer."""

    __slots__ = ()


class Address(Access):
    """The address of an element, which need not lie within the buffer."""

    __slots__ = ()


class Reduce(Expr):
    """`init`, combined by `op` with `term` at every point of `axes`, in any order."""

    __slots__ = ("axes", "op")

    def __init__(self, op: ir.Op, term: Expr, init: Expr, axes: tuple[Var, ...]) -> None:
        super().__init__(term.dtype, (term, init))
        self.op, self.axes = op, axes
        self.free = self.free.difference(axes)

    @staticmethod
    def of(op: ir.Op, term: Expr, init: Expr, axes: tuple[Var, ...]) -> Reduce:
        return Reduce.intern((op, term, init, axes), op, term, init, axes)

    @property
    def term(self) -> Expr:
        return self.args[0]

    @property
    def init(self) -> Expr:
        return self.args[1]

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.op, self.axes)

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        return Reduce.of(self.op, args[0], args[1], self.axes)

    def describe(self, names: ir.Printer) -> str:
        show = names.expression
        loops = " ".join(f"for {show(k)} in range({show(extent(k))})" for k in self.axes)
        return f"reduce_{self.op}({show(self.init)}, {show(self.term)} {loops})"


def identity(op: ir.Op, dtype: DType) -> Expr:
    """The value that a reduction by `op` starts from."""
    lo, hi = dtype.limits
    return ir.const({ops.ADD: 0, ops.MUL: 1, ops.MAX: lo, ops.MIN: hi}[op], dtype)


def extent(axis: Var) -> Dim:
    """How many values a loop variable can take at most."""
    if axis.extent is None:
        raise ir.TypeCheckError(f"{axis.name} has no extent, so it cannot be an axis")
    return axis.extent


def lane_count(axis: Var) -> int:
    """The width of the vectors that a vectorised loop over `axis` uses: a power of two."""
    return 1 << int(axis.hi).bit_length()


def buffers(expr: Expr) -> list[Buffer]:
    """The buffers that `expr` accesses, in no particular order."""
    return [thing for thing in expr.free if isinstance(thing, Buffer)]


def replace_loads(expr: Expr, buffer: Buffer, replacement: Callable[[Access], Expr]) -> Expr:
    """`expr` with every access to `buffer` replaced."""
    if buffer not in expr.free:
        return expr
    return ir.rewrite(
        expr,
        lambda node: (
            replacement(node) if isinstance(node, Access) and node.buffer is buffer else node
        ),
    )


def unconditional(expr: Expr) -> set[Expr]:
    """The nodes of `expr` that are evaluated whichever way its conditions go."""
    reached: set[Expr] = set()
    pending = [expr]
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            lazy = ir.is_op(node, ops.SELECT) or ir.is_op(node, ops.CHECK)
            pending += node.args[:1] if lazy else node.args
    return reached
