"""Rules on shapes and axes that several operators share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tensmith import ir
from tensmith.ir import Dim, Expr, Guard, Shape
from tensmith.te import Tensor


def resolve_axis(axis: int, rank: int) -> int:
    """An axis counted from the front; a negative one counts from the back."""
    if not -rank <= axis < rank:
        raise ir.TypeCheckError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def resolve_axes(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct axes in order; None means all."""
    given = list(range(rank) if axes is None else axes)
    found = sorted({resolve_axis(axis, rank) for axis in given})
    if len(found) != len(given):
        raise ir.TypeCheckError(f"the axes {given} name one axis twice")
    return tuple(found)


def same_size(a: Dim, b: Dim, message: str) -> tuple[Dim, tuple[Guard, ...]]:
    """The simpler of two sizes that must be equal, and the guard that they are."""
    if a == b:
        return a, ()
    simpler = min(a, b, key=lambda x: 0 if isinstance(x, int) else len(ir.walk(x)))
    return simpler, ir.require(ir.equal(a, b), message)


def broadcast_shapes(*shapes: Shape) -> tuple[Shape, tuple[Guard, ...]]:
    """NumPy's broadcasting. Only a size that is known to be 1 stretches; the others must agree."""
    result: list[Dim] = [1] * max(map(len, shapes))
    guards: list[Guard] = []
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            if result[at] == 1:
                result[at] = size
            elif size not in (1, result[at]):
                message = f"the shapes {' and '.join(map(ir.format_shape, shapes))} must broadcast"
                result[at], needed = same_size(result[at], size, message)
                guards += needed
    return tuple(result), tuple(guards)


def broadcast_indices(shape: Shape, indices: Sequence[Expr]) -> list[Expr | int]:
    """Where a tensor of `shape` holds the element of its broadcast at `indices`."""
    trailing = indices[len(indices) - len(shape) :]
    return [0 if size == 1 else i for i, size in zip(trailing, shape, strict=True)]


def broadcast_read(x: Tensor, indices: Sequence[Expr]) -> Expr:
    return x[broadcast_indices(x.shape, indices)]


def replaced(items: Sequence[Dim], at: int, *new: Dim) -> tuple[Dim, ...]:
    """`items` with `new` in the place of one of them."""
    return (*items[:at], *new, *items[at + 1 :])


def regroupings(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """Cuts both shapes into the shortest runs of axes that hold equally many elements."""
    i = j = 0
    for stop in range(1, len(old)):
        size = ir.product(old[i:stop])
        match = next((k for k in range(j + 1, len(new)) if ir.product(new[j:k]) == size), None)
        if match is not None and size != 0:
            yield slice(i, stop), slice(j, match)
            i, j = stop, match
    yield slice(i, None), slice(j, None)
