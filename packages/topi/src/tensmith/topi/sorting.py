"""Stable sorts and selections. NaN is the largest number, and the two zeros are equal."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith import ir, te, tir
from tensmith.ir import Dim, DType, Expr
from tensmith.te import Tensor
from tensmith.topi.shapes import replaced, resolve_axis

_BLOCK = 16
_DIGIT_BITS = 8
_FEWEST_FOR_DIGITS = 64
_MOST_INSERTED = 48
"""Up to this many of the best are kept in order by insertion, and more by merging."""


def sort_key(x: Expr, *, descending: bool = False) -> Expr:
    """An integer that ascends with the order."""
    if x.dtype.is_float:
        x = x.astype(x.dtype.wide)
        signed = ir.as_dtype(f"int{x.dtype.bits}")
        bits, greatest = ir.bitcast(x, signed), signed.limits[1]
        x = ir.select(ir.equal(x, x), ir.select(bits < 0, -(bits & greatest), bits), greatest)
    elif x.dtype.bits < 32:
        x = x.astype(ir.INT32)
    return ~x if descending else x


class _Lists:
    """Lists that are sorted together by the first. Row 0 of each holds it, and row 1 is spare."""

    def __init__(
        self,
        b: tir.Builder,
        capacity: Dim,
        dtypes: Sequence[DType],
        is_before: Callable[[Expr, Expr], Expr] = lambda x, y: x < y,
    ) -> None:
        self._b, self._is_before = b, is_before
        self.buffers = [b.allocate("list", (2, capacity + 1), dtype) for dtype in dtypes]

    def move(self, source: Sequence[Dim], target: Sequence[Dim]) -> None:
        for buffer in self.buffers:
            self._b.store(buffer[target], buffer[source])

    def merge(self, row: Dim, first: Dim, middle: Dim, stop: Dim, count: Dim) -> None:
        """Writes the start of the merger of two adjacent runs to the other row.

        It looks at the element after them, in order to need no branch.
        """
        b, keys = self._b, self.buffers[0]
        left = b.variable("left", first)
        with b.loop("step", count) as step:
            i = b.let("i", left)
            j = b.let("j", middle + first + step - i)
            is_before = self._is_before(keys[row, j], keys[row, i])
            from_right = b.let("right", ((i >= middle) | (j < stop) & is_before).astype(ir.INDEX))
            self.move((row, i + b.let("gap", j - i) * from_right), (1 - row, first + step))
            b.store(left, i + 1 - from_right)

    def bring_back(self, first: Dim, stop: Dim) -> None:
        with self._b.lanes("i", stop - first, 8) as i:
            self.move((1, first + i), (0, first + i))

    def merge_sort(self, first: Dim, stop: Dim) -> None:
        b = self._b
        for at in (0, 1):
            b.store(self.buffers[0][at, stop], 0)
        side, width = b.variable("side", 0), b.variable("width", 1)
        with b.repeat_while(width < stop - first):
            row, run, start = b.let("row", side), b.let("run", width), b.variable("start", first)
            with b.repeat_while(start < stop):
                begin = b.let("begin", start)
                middle, end = (b.let("end", ir.minimum(begin + n * run, stop)) for n in (1, 2))
                self.merge(row, begin, middle, end, end - begin)
                b.store(start, end)
            b.store(side, 1 - row)
            b.store(width, 2 * run)
        with b.when(side > 0):
            self.bring_back(first, stop)

    def radix_sort(self, first: Dim, stop: Dim) -> None:
        """By the digits of the distance from the least key, for as many digits as that can have."""
        b, keys = self._b, self.buffers[0]
        unsigned = ir.as_dtype(f"uint{keys.dtype.bits}")
        least, greatest = (b.variable("extreme", keys[0, first]) for _ in range(2))
        with b.lanes("i", stop - first) as i:
            b.store(least, ir.minimum(least, keys[0, first + i]))
            b.store(greatest, ir.maximum(greatest, keys[0, first + i]))
        base, span = b.let("base", least), b.let("span", (greatest - least).astype(unsigned))
        places = b.allocate("places", (1 << _DIGIT_BITS,), ir.INDEX)
        side, shift = b.variable("side", 0), b.variable("shift", ir.const(0, unsigned))
        with b.repeat_while(span >> shift > 0):
            row, bits = b.let("row", side), b.let("bits", shift & (unsigned.bits - 1))

            def place(i: Expr) -> tir.Load:
                digit = (keys[row, first + i] - base).astype(unsigned) >> bits
                return places[b.let("digit", (digit & ((1 << _DIGIT_BITS) - 1)).astype(ir.INDEX))]

            with b.lanes("digit", places.shape[0]) as digit:
                b.store(places[digit], 0)
            with b.loop("i", stop - first) as i:
                b.store(tally := place(i), tally + 1)
            total = b.variable("total", first)
            with b.loop("digit", places.shape[0]) as digit:
                count = b.let("count", places[digit])
                b.store(places[digit], total)
                b.store(total, total + count)
            with b.loop("i", stop - first) as i:
                target = b.let("target", cursor := place(i))
                b.store(cursor, target + 1)
                self.move((row, first + i), (1 - row, target))
            b.store(side, 1 - row)
            b.store(shift, bits + _DIGIT_BITS)
        with b.when(side > 0):
            self.bring_back(first, stop)


class Selection:
    """Finds the least keys, in order, in O(size log count) at worst.

    Vectors pass over the blocks that have nothing below the last of those that are kept so far.
    """

    def __init__(self, b: tir.Builder, size: Dim, most: Dim, dtype: DType) -> None:
        self._b, self._size = b, size
        self._lists = _Lists(b, ir.minimum(2 * most + _BLOCK, size), [dtype, ir.INDEX])
        self._keys, self._positions = self._lists.buffers
        self._filled, self._ordered = b.variable("filled", 0), b.variable("ordered", 0)
        self._bound = b.variable("bound", ir.const(0, dtype))

    def position(self, rank: Dim) -> Expr:
        return self._positions[0, rank]

    def run(
        self,
        count: Dim,
        key: Callable[[Expr], Expr],
        admits: Callable[[Expr], Expr] = lambda _: ir.TRUE,
    ) -> Expr:
        """Seeks `count`, from 1 to `most`, among the positions admitted. Gives how many it has."""
        b, size, ordered = self._b, self._size, self._ordered
        keys = b.allocate("keys", (_BLOCK,), self._keys.dtype)
        inserts = ir.as_expr(count) <= _MOST_INSERTED
        b.store(self._filled, 0)
        b.store(ordered, 0)

        def is_wanted(at: Expr, key: Expr) -> Expr:
            return admits(at) & ((ordered < count) | (key < self._bound))

        with b.loop("block", ir.ceildiv(size, _BLOCK)) as block:
            first, hits = block * _BLOCK, b.variable("hits", ir.const(0, ir.INT32))
            length = ir.minimum(size - first, _BLOCK)
            with b.lanes("i", length) as i:
                b.store(keys[i], key(first + i))
                b.store(hits, hits + is_wanted(first + i, key(first + i)).astype(ir.INT32))
            with (
                b.when(inserts & (hits > 0)),
                b.loop("i", length) as i,
                b.when(is_wanted(first + i, keys[i])),
            ):
                self._insert(count, b.let("key", keys[i]), first + i)
            with b.when(~inserts):
                with b.when(hits > 0), b.loop("i", length) as i:
                    at = self._put(self._filled, keys[i], first + i)
                    b.store(self._filled, at + is_wanted(first + i, keys[i]).astype(ir.INDEX))
                with b.when((self._filled >= 2 * count) | (first + _BLOCK >= size)):
                    self._merge_newcomers(count)
        return b.let("found", ordered)

    def _put(self, place: Expr, key: Expr, position: Expr) -> Expr:
        at = self._b.let("at", place)
        self._b.store(self._keys[0, at], key)
        self._b.store(self._positions[0, at], position)
        return at

    def _keep(self, count: Expr) -> None:
        b, kept = self._b, self._b.let("kept", count)
        b.store(self._filled, kept)
        b.store(self._ordered, kept)
        b.store(self._bound, self._keys[0, ir.maximum(kept - 1, 0)])

    def _insert(self, count: Dim, key: Expr, position: Expr) -> None:
        b = self._b
        gap = b.variable("gap", ir.minimum(self._ordered, count - 1))
        with b.repeat_while((gap > 0) & (key < self._keys[0, ir.maximum(gap - 1, 0)])):
            self._lists.move((0, gap - 1), (0, gap))
            b.store(gap, gap - 1)
        self._put(gap, key, position)
        self._keep(ir.minimum(self._ordered + 1, count))

    def _merge_newcomers(self, count: Dim) -> None:
        b, lists = self._b, self._lists
        middle, stop = b.let("middle", self._ordered), b.let("stop", self._filled)
        kept = ir.minimum(stop, count)
        with b.when(stop - middle < _FEWEST_FOR_DIGITS):
            lists.merge_sort(middle, stop)
        with b.otherwise():
            lists.radix_sort(middle, stop)
        with b.when(middle > 0):
            lists.merge(0, 0, middle, stop, kept)
            lists.bring_back(0, kept)
        self._keep(kept)


def selection_guards(x: Tensor, axis: int, count: Dim) -> tuple[ir.Guard, ...]:
    message = f"axis {axis} of {x.type} does not have {count} elements to select"
    return ir.require(count >= 0, message) + ir.require(count <= x.shape[axis], message)


def argsort(
    x: Tensor, *, axis: int = -1, descending: bool = False, count: Dim | None = None
) -> Tensor:
    """The indices along `axis` that put `x` in order, or the first `count` of them."""
    axis = resolve_axis(axis, x.ndim)
    size, others = x.shape[axis], replaced(x.shape, axis)
    wanted = size if count is None else count
    guards = selection_guards(x, axis, wanted)

    def write(b: tir.Builder, result: Tensor) -> None:
        cycles = size + 50 * wanted
        with b.when(ir.as_expr(wanted) > 0), b.tasks("row", ir.product(others), cycles) as row:
            at = ir.unravel(row, others)

            def key(i: Expr) -> Expr:
                return sort_key(x[*at[:axis], i, *at[axis:]], descending=descending)

            selection = Selection(b, size, wanted, key(row).dtype)
            selection.run(wanted, key)
            with b.lanes("i", wanted, 4) as i:
                b.store(result[*at[:axis], i, *at[axis:]], selection.position(i).astype(ir.INT64))

    return te.procedure(replaced(x.shape, axis, wanted), ir.INT64, write, "argsort", guards)


def argsort_rows(x: Tensor) -> Tensor:
    """The indices that put the rows of a matrix in lexicographic order."""
    rows, width = x.shape

    def write(b: tir.Builder, result: Tensor) -> None:
        def is_before(first: Expr, second: Expr) -> Expr:
            pair, column = [b.let("row", row) for row in (first, second)], b.variable("column", 0)
            p, q = (sort_key(x[row, column]) for row in pair)
            with b.repeat_while(ir.select(column < width, ir.equal(p, q), False)):
                b.store(column, column + 1)
            return ir.select(column < width, p < q, False)

        lists = _Lists(b, rows, [ir.INDEX], is_before)
        [order] = lists.buffers
        with b.loop("i", rows) as i:
            b.store(order[0, i], ir.as_dim(i))
        lists.merge_sort(0, rows)
        with b.loop("i", rows) as i:
            b.store(result[i], order[0, i].astype(ir.INT64))

    return te.procedure((rows,), ir.INT64, write, "argsort_rows")


def starts_run(x: Tensor) -> Tensor:
    """Whether each row of a matrix is the first, or differs from the one before it."""
    k = te.reduce_axis(x.shape[1])

    def element(i: Expr) -> Expr:
        differs = ~ir.equal(sort_key(x[i, k]), sort_key(x[ir.maximum(i - 1, 0), k]))
        return te.max(differs, k) | (i < 1)

    return te.compute(x.shape[:1], element, "starts_run")
