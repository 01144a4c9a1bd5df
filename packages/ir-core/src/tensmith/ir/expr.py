"""Scalar expressions.

Expressions are immutable and interned: two that are built alike are one object, so `is` and `==`
compare structure, and a repeated subexpression is shared. Build them with Python's operators and
the functions of `scalar`, which simplify as they go.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable, Sequence
from math import inf
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from tensmith.ir import ops
from tensmith.ir.dtype import INDEX, DType
from tensmith.ir.errors import TypeCheckError
from tensmith.ir.ops import Op

Operand: TypeAlias = "Expr | int | float | bool"
Dim: TypeAlias = "int | Expr"
"""A size: an int if it is known, and otherwise an index expression over symbols."""

_E = TypeVar("_E", bound="Expr")
_serials = itertools.count()
_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_NOTHING: frozenset[Any] = frozenset()


class Expr:
    """A pure scalar expression.

    `free` holds the variables and buffers that it depends on. An index expression lies in
    `lo..hi`, either of which may be infinite. `serial` orders expressions by age.
    """

    __slots__ = ("__weakref__", "args", "dtype", "free", "hi", "lo", "serial")
    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    def __init__(
        self, dtype: DType, args: tuple[Expr, ...] = (), lo: float = -inf, hi: float = inf
    ) -> None:
        self.dtype, self.args, self.lo, self.hi = dtype, args, lo, hi
        self.free: frozenset[Any] = _NOTHING.union(*[arg.free for arg in args])
        self.serial = next(_serials)

    @classmethod
    def intern(cls: type[_E], key: Hashable, *fields: Any) -> _E:
        """The one node of this class for `key`, made from `fields` if there is none yet."""
        entry: Any = (cls, key)
        found = _interned.get(entry)
        return cast(_E, _interned.setdefault(entry, cls(*fields)) if found is None else found)

    @property
    def head(self) -> tuple[Any, ...]:
        """What identifies the node apart from its class, type and arguments."""
        return ()

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        """The same kind of node over other arguments, simplified."""
        return self

    def describe(self, names: printer.Printer) -> str:
        """The text of a kind of node that another package adds."""
        return names.call(type(self).__name__, *self.args)

    def astype(self, dtype: DType | str) -> Expr:
        return scalar.cast(self, dtype)

    def __repr__(self) -> str:
        return printer.Printer().expression(self)

    def __bool__(self) -> bool:
        raise TypeCheckError(
            f"`{self}` has no truth value at compile time; use select(), `&` and `|` "
            "in place of Python's `if`, `and` and `or`"
        )

    def __add__(self, other: Operand) -> Expr:
        return scalar.apply(ops.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return scalar.apply(ops.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return scalar.apply(ops.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return scalar.apply(ops.SUB, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return scalar.apply(ops.MUL, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return scalar.apply(ops.MUL, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return scalar.apply(ops.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return scalar.apply(ops.DIV, other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return scalar.apply(ops.FLOORDIV, self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return scalar.apply(ops.FLOORDIV, other, self)

    def __mod__(self, other: Operand) -> Expr:
        return scalar.apply(ops.MOD, self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return scalar.apply(ops.MOD, other, self)

    def __neg__(self) -> Expr:
        return scalar.apply(ops.NEG, self)

    def __abs__(self) -> Expr:
        return scalar.apply(ops.ABS, self)

    def __lt__(self, other: Operand) -> Expr:
        return scalar.apply(ops.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return scalar.apply(ops.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return scalar.apply(ops.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return scalar.apply(ops.LE, other, self)

    def __and__(self, other: Operand) -> Expr:
        return scalar.apply(ops.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return scalar.apply(ops.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return scalar.apply(ops.XOR, self, other)

    def __invert__(self) -> Expr:
        return scalar.apply(ops.NOT, self)

    def __lshift__(self, other: Operand) -> Expr:
        return scalar.apply(ops.SHL, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return scalar.apply(ops.SHR, self, other)


class Const(Expr):
    """A literal, already rounded or wrapped to its type."""

    __slots__ = ("value",)

    def __init__(self, value: Any, dtype: DType) -> None:
        super().__init__(dtype, (), *((value, value) if dtype is INDEX else (-inf, inf)))
        self.value = value

    @staticmethod
    def of(value: Any, dtype: DType) -> Const:
        return Const.intern((Const._key(value, dtype), dtype), value, dtype)

    @staticmethod
    def _key(value: Any, dtype: DType) -> Hashable:
        # Floats are keyed by their bits, which tells the zeros apart and makes NaN equal itself.
        return struct.pack("d", value) if dtype.is_float else value

    @property
    def head(self) -> tuple[Any, ...]:
        return (self._key(self.value, self.dtype),)


class Var(Expr):
    """A variable, equal only to itself. One with an `extent` lies in `0 <= var < extent`."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, dtype: DType = INDEX, *, extent: Dim | None = None) -> None:
        if extent is None:
            super().__init__(dtype)
        else:
            largest = extent if isinstance(extent, int) else extent.hi
            super().__init__(dtype, (), 0, max(largest - 1, 0))
        self.name, self.extent = name, extent
        self.free = frozenset({self})

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.extent,)


class Symbol(Var):
    """An integer that is known only at run time, and that no kernel changes.

    It is a size, and so at least 0, unless `least` says otherwise.
    """

    __slots__ = ()

    def __init__(self, name: str, *, least: float = 0) -> None:
        super().__init__(name)
        self.lo = least

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.lo,)


class Sum(Expr):
    """An index polynomial in canonical form: `sum(coefficients * args) + offset`."""

    __slots__ = ("coefficients", "offset")

    def __init__(self, args: tuple[Expr, ...], coefficients: tuple[int, ...], offset: int) -> None:
        lo: float = offset
        hi: float = offset
        for term, c in zip(args, coefficients, strict=True):
            lo += c * (term.lo if c > 0 else term.hi)
            hi += c * (term.hi if c > 0 else term.lo)
        super().__init__(INDEX, args, lo, hi)
        self.coefficients, self.offset = coefficients, offset

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.coefficients, self.offset)

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        return index.linear(zip(args, self.coefficients, strict=True), self.offset)


class Apply(Expr):
    """An operator of `ops` on its operands."""

    __slots__ = ("op",)

    def __init__(
        self, op: Op, args: tuple[Expr, ...], dtype: DType, lo: float = -inf, hi: float = inf
    ) -> None:
        super().__init__(dtype, args, lo, hi)
        self.op = op

    @staticmethod
    def of(
        op: Op, args: tuple[Expr, ...], dtype: DType, lo: float = -inf, hi: float = inf
    ) -> Apply:
        return Apply.intern((op, args, dtype), op, args, dtype, lo, hi)

    @property
    def head(self) -> tuple[Any, ...]:
        return (self.op.name,)

    def rebuild(self, args: Sequence[Expr]) -> Expr:
        if self.op is ops.CAST:
            return scalar.cast(args[0], self.dtype)
        if self.op is ops.BITCAST:
            return scalar.bitcast(args[0], self.dtype)
        return scalar.apply(self.op, *args)


def is_op(expr: Expr, op: Op) -> bool:
    return isinstance(expr, Apply) and expr.op is op


# The nodes and the constructors that simplify them need each other.
from tensmith.ir import index, printer, scalar  # noqa: E402
