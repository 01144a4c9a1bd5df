"""Operations on sequences. `containers` says which tensors stand for one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tensmith import ir, topi
from tensmith.graph.builder import Builder
from tensmith.graph.containers import (
    MOST_AXES,
    SIZES,
    START,
    Listed,
    Operand,
    Ragged,
    form_of,
    ragged,
)
from tensmith.graph.control import Iteration, append, loop
from tensmith.graph.core import Value
from tensmith.graph.sizes import measure, truth
from tensmith.ir import Dim, Expr

Tensors: TypeAlias = Listed | Ragged

_MOST_LISTED = 1024


def length(x: Tensors) -> Dim:
    return len(x.items) if isinstance(x, Listed) else x.table.shape[0]


def _position(b: Builder, x: Tensors, at: Dim, last: Dim) -> Dim:
    """`at` counted from the front."""
    inside = (ir.as_expr(at) >= -length(x)) & (at <= last)
    b.require(ir.require(inside, "the position must lie within the sequence"))
    return ir.as_dim(ir.select(ir.as_expr(at) < 0, at + length(x), at))


def _part(b: Builder, x: Value, start: Dim, count: Dim, axis: int = 0) -> Value:
    return b.apply(topi.strided_slice, x, axis=axis, start=ir.as_dim(start), count=ir.as_dim(count))


def _reshaped(b: Builder, x: Value, *shape: Dim) -> Value:
    return b.apply(topi.reshape, x, shape=ir.as_shape(shape))


def element(b: Builder, x: Tensors, at: Dim) -> Value:
    at = _position(b, x, at, length(x) - 1)
    if isinstance(x, Listed) and isinstance(at, int):
        return x.items[at]
    x = ragged(b, x)
    if len(x.shapes) > 1:
        raise ir.UnsupportedError(
            "an element of a sequence whose tensors have no one known rank; for an input, "
            "give their shape in `shapes`"
        )
    b.require(ir.require(len(x.shapes) > 0, "the sequence must not be empty"))
    row, [pattern] = measure(b, _part(b, x.table, at, 1), "a size", 0), x.shapes
    shape = [row[SIZES + axis] if size is None else size for axis, size in enumerate(pattern)]
    return _reshaped(b, _part(b, x.contents, row[START], ir.product(shape)), *shape)


def check_shapes(b: Builder, x: Ragged) -> None:
    """Fails a run in which an element of a caller's sequence is not as `x.shapes` says."""
    if len(x.shapes) != 1:
        return
    cells = [None, len(x.shapes[0]), *x.shapes[0]]
    columns = b.constant([at for at, cell in enumerate(cells) if cell is not None], ir.INT64)
    wanted = [ir.as_expr(cell) for cell in cells if cell is not None]
    found = b.apply(topi.take, x.table, columns, axis=1)
    agree = b.apply(topi.equal, found, b.literal(wanted, columns.shape, ir.INT64))
    fits = truth(b, b.apply(topi.reduce_min, agree, axes=(0, 1)))
    b.require(ir.require(fits, "an element of the sequence does not have its declared shape"))


def _shifted(b: Builder, rows: Value, distance: Dim) -> Value:
    """Rows of a table, for elements that have moved within the contents."""
    cells = [ir.as_expr(distance if at == START else 0) for at in range(SIZES + MOST_AXES)]
    return b.apply(topi.add, rows, b.literal(cells, (len(cells),), ir.INT64))


def _join(b: Builder, head: Ragged, tail: Ragged) -> Ragged:
    table = append(b, head.table, _shifted(b, tail.table, head.contents.shape[0]))
    table = _reshaped(b, table, length(head) + length(tail), SIZES + MOST_AXES)
    shapes = form_of(head).join(form_of(tail)).shapes
    return Ragged(append(b, head.contents, tail.contents), table, shapes)


def _cut(b: Builder, x: Ragged, at: Dim) -> tuple[Ragged, Ragged]:
    """The elements before a position, and the others."""
    [total] = x.contents.shape
    starts = _reshaped(b, _part(b, x.table, START, 1, axis=1), length(x))
    starts = b.apply(
        topi.concatenate, starts, b.literal([ir.as_expr(total)], (1,), ir.INT64), axis=0
    )
    [start] = measure(b, _part(b, starts, at, 1), "a size", 0)
    rest = _shifted(b, _part(b, x.table, at, length(x) - at), -start)
    return (
        Ragged(_part(b, x.contents, 0, start), _part(b, x.table, 0, at), x.shapes),
        Ragged(_part(b, x.contents, start, total - start), rest, x.shapes),
    )


def insert(b: Builder, x: Tensors, item: Value, at: Dim | None = None) -> Tensors:
    """With `item` before a position, or by default at the end."""
    b.require(ir.require(item.dtype is x.dtype, f"a sequence of {x.dtype} cannot hold {item.type}"))
    at = length(x) if at is None else _position(b, x, at, length(x))
    if isinstance(x, Listed) and isinstance(at, int):
        return Listed((*x.items[:at], item, *x.items[at:]), x.dtype)
    x, new = ragged(b, x), ragged(b, Listed((item,), item.dtype))
    if at == length(x):
        return _join(b, x, new)
    head, tail = _cut(b, x, at)
    return _join(b, _join(b, head, new), tail)


def erase(b: Builder, x: Tensors, at: Dim) -> Tensors:
    at = _position(b, x, at, length(x) - 1)
    if isinstance(x, Listed) and isinstance(at, int):
        return Listed((*x.items[:at], *x.items[at + 1 :]), x.dtype)
    head, tail = _cut(b, ragged(b, x), at)
    return _join(b, head, _cut(b, tail, 1)[1])


def split(b: Builder, x: Value, axis: int, sizes: Value | Dim, *, squeeze: bool = False) -> Tensors:
    """Parts along an axis: of the sizes in a vector, or all of one size but for the last.

    `squeeze` drops the axis from parts of size 1.
    """
    total = x.shape[axis]
    count = sizes.type.size if isinstance(sizes, Value) else ir.ceildiv(total, sizes)

    def part(b: Builder, at: Dim, start: Dim) -> tuple[Value, Dim]:
        if isinstance(sizes, Value):
            [size] = measure(b, _part(b, sizes, at, 1), "the size of a part", 0)
        else:
            start, size = at * sizes, 1 if sizes == 1 else ir.minimum(total - at * sizes, sizes)
        item = _part(b, x, start, size, axis)
        shape = [n for other, n in enumerate(item.shape) if other != axis or not squeeze]
        return _reshaped(b, item, *shape), start + size

    def iterate(b: Builder, at: Expr, state: Sequence[Operand]) -> Iteration:
        parts, reached = state
        assert isinstance(parts, Ragged) and isinstance(reached, Value)  # noqa: PT018
        item, stop = part(b, at, measure(b, reached, least=0)[0] if isinstance(sizes, Value) else 0)
        return Iteration([insert(b, parts, item), b.literal([ir.as_expr(stop)], (), ir.INT64)])

    items: list[Value] = []
    stop: Dim = 0
    result: Operand
    if isinstance(count, int) and count <= _MOST_LISTED:
        for at in range(count):
            item, stop = part(b, at, stop)
            items.append(item)
        result = Listed(tuple(items), x.dtype)
    else:
        [result, reached], _ = loop(
            b, [Listed((), x.dtype), b.constant(0, ir.INT64)], iterate, count
        )
        assert isinstance(reached, Value)
        stop = measure(b, reached, least=0)[0] if isinstance(sizes, Value) else total
    if isinstance(sizes, Value):
        b.require(ir.require(ir.equal(stop, total), f"the sizes must add up to {total}"))
    assert isinstance(result, Listed | Ragged)
    return result


def concatenate(b: Builder, x: Tensors, axis: int, *, stack: bool = False) -> Value:
    """The elements joined along an axis, which is a new one if they are to `stack`."""
    b.require(ir.require(length(x) > 0, "the sequence must not be empty"))

    def extended(b: Builder, item: Value) -> Value:
        at = topi.resolve_axis(axis, item.ndim + stack)
        return _reshaped(b, item, *item.shape[:at], 1, *item.shape[at:]) if stack else item

    if isinstance(x, Listed):
        return b.apply(topi.concatenate, *[extended(b, item) for item in x.items], axis=axis)
    first = extended(b, element(b, x, 0))
    at = topi.resolve_axis(axis, first.ndim)
    order = (at, *(other for other in range(first.ndim) if other != at))
    others = [first.shape[other] for other in order[1:]]

    def iterate(b: Builder, position: Expr, state: Sequence[Operand]) -> Iteration:
        joined, size = state
        assert isinstance(joined, Value) and isinstance(size, Value)  # noqa: PT018
        item = b.apply(topi.transpose, extended(b, element(b, x, position)), axes=order)
        fits = ir.all_of(map(ir.equal, item.shape[1:], others))
        b.require(ir.require(fits, f"the elements may differ only along axis {at} to be joined"))
        more = b.literal([ir.as_expr(item.shape[0])], (), ir.INT64)
        return Iteration([append(b, joined, item), b.apply(topi.add, size, more)])

    if None in x.shapes[0]:
        start = [b.constant([], x.dtype), b.constant(0, ir.INT64)]
        [joined, size], _ = loop(b, start, iterate, length(x))
        assert isinstance(joined, Value) and isinstance(size, Value)  # noqa: PT018
        joined = _reshaped(b, joined, *measure(b, size, least=0), *others)
    else:
        joined = _reshaped(b, x.contents, length(x), *first.shape)
        joined = b.apply(topi.transpose, joined, axes=(0, *(1 + other for other in order)))
        joined = _reshaped(b, joined, length(x) * first.shape[at], *others)
    return b.apply(topi.transpose, joined, axes=tuple(map(order.index, range(first.ndim))))
