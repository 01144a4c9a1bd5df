"""Tensors, each defined by an expression for its elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tensmith import ir, tir
from tensmith.ir import Dim, DTypeLike, Expr, Guard, Operand, Var, ops

_AXIS_NAMES = "ijklmn"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tensor(tir.Buffer):
    """A buffer that holds `body` at each point of `axes`. A placeholder has no body."""

    axes: tuple[Var, ...] = field(default=(), compare=False)
    body: Expr | None = field(default=None, compare=False)
    guards: tuple[Guard, ...] = field(default=(), compare=False)

    @property
    def is_placeholder(self) -> bool:
        return self.body is None

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that the body reads, in order of first use."""
        loads = [] if self.body is None else ir.find(tir.Load, self.body)
        return list(dict.fromkeys(x.buffer for x in loads if isinstance(x.buffer, Tensor)))

    @property
    def statement(self) -> tir.Stmt:
        """The loop IR that fills the buffer."""
        assert self.body is not None
        return tir.Block(self, self.axes, self.body)


def checked_shape(shape: Iterable[Dim], name: str) -> ir.Shape:
    sizes = ir.as_shape(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ir.TypeCheckError(f"{name} would have the negative shape {ir.format_shape(sizes)}")
    if any(not isinstance(x, ir.Symbol) for size in sizes for x in ir.as_expr(size).free):
        shown = ir.format_shape(sizes)
        raise ir.TypeCheckError(f"the shape {shown} of {name} may depend only on symbols")
    return sizes


def placeholder(
    shape: Iterable[Dim],
    dtype: DTypeLike = "float32",
    name: str = "input",
    *,
    constant: bool = False,
) -> Tensor:
    """A tensor whose contents are given later: at run time, or if `constant`, at compile time."""
    scope: tir.Scope = "constant" if constant else "global"
    return Tensor(name, checked_shape(shape, name), ir.as_dtype(dtype), scope)


def reduce_axis(extent: Dim, name: str = "k") -> Var:
    return Var(name, extent=checked_shape([extent], name)[0])


def compute(
    shape: Iterable[Dim],
    element: Callable[..., Operand],
    name: str = "compute",
    guards: Iterable[Guard] = (),
) -> Tensor:
    """The tensor with `element(i, j, ...)` at each index. `guards` are its conditions on sizes."""
    sizes = checked_shape(shape, name)
    axes = tuple(
        Var(_AXIS_NAMES[at] if len(sizes) <= len(_AXIS_NAMES) else f"i{at}", extent=size)
        for at, size in enumerate(sizes)
    )
    body = ir.as_expr(element(*axes))
    if body.dtype is ir.INDEX:
        body = body.astype(ir.INT64)
    for thing in body.free:
        if isinstance(thing, Var) and not isinstance(thing, ir.Symbol) and thing not in axes:
            raise ir.TypeCheckError(f"{name} uses the axis {thing.name} without reducing over it")
    reductions = ir.find(tir.Reduce, body)
    if any(axis in axes for reduction in reductions for axis in reduction.axes):
        raise ir.TypeCheckError(f"{name} reduces over one of its own axes; use reduce_axis()")
    if not tir.unconditional(body).issuperset(reductions):
        raise ir.TypeCheckError(
            f"{name} has a reduction in a branch of a select; move the select into the reduction, "
            "or give the reduction a compute() of its own"
        )
    if len(reductions) > 1:
        body = ir.rewrite(body, lambda x: _own_tensor(x, name) if isinstance(x, tir.Reduce) else x)
    return Tensor(name, sizes, body.dtype, "global", axes, body, tuple(guards))


def _own_tensor(reduction: tir.Reduce, name: str) -> Expr:
    free = [v for v in ir.find(Var, reduction) if v in reduction.free and v.extent is not None]
    return compute(
        map(tir.extent, free),
        lambda *at: ir.substitute(reduction, dict(zip(free, at, strict=True))),
        f"{name}_{reduction.op}",
    )[free]


def reduce(
    op: ir.Op, term: Operand, axis: Var | Sequence[Var], init: Operand | None = None
) -> Expr:
    """`init` combined with `term` over the axes, by ADD, MUL, MIN or MAX.

    Narrow values are combined in their wide type, and only the result is rounded.
    """
    term, axes = ir.as_expr(term), (axis,) if isinstance(axis, Var) else tuple(axis)
    if op not in (ops.ADD, ops.MUL, ops.MIN, ops.MAX) or term.dtype.kind not in op.kinds:
        raise ir.TypeCheckError(f"cannot reduce {term.dtype} values by {op}")
    if term.dtype is ir.INDEX:
        term = term.astype(ir.INT64)
    start = tir.identity(op, term.dtype) if init is None else ir.as_expr(init, term.dtype)
    if start.dtype is not term.dtype:
        raise ir.TypeCheckError(f"a reduction of {term.dtype} cannot start from a {start.dtype}")
    if term.dtype.is_narrow:
        wide = term.dtype.wide
        # A product is fused with the addition that follows it, as in any other type.
        is_product = op is ops.ADD and ir.is_op(term, ops.CAST) and ir.is_op(term.args[0], ops.MUL)
        unrounded = term.args[0] if is_product and term.args[0].dtype is wide else term.astype(wide)
        is_identity = init is None and op in (ops.ADD, ops.MUL)  # which the narrow type may lack
        start = tir.identity(op, wide) if is_identity else start.astype(wide)
        return reduce(op, unrounded, axes, start).astype(term.dtype)
    if len(set(axes)) < len(axes) or not start.free.isdisjoint(axes):
        raise ir.TypeCheckError("a reduction's axes must differ, and its init must not use them")
    if not all(isinstance(k, Var) and k.extent is not None for k in axes):
        raise ir.TypeCheckError("a reduction's axes must come from reduce_axis()")
    if not axes:
        return term if init is None else ir.apply(op, start, term)
    return tir.Reduce.of(op, term, start, axes)


def sum(term: Operand, axis: Var | Sequence[Var], init: Operand | None = None) -> Expr:
    return reduce(ops.ADD, term, axis, init)


def prod(term: Operand, axis: Var | Sequence[Var], init: Operand | None = None) -> Expr:
    return reduce(ops.MUL, term, axis, init)


def max(term: Operand, axis: Var | Sequence[Var], init: Operand | None = None) -> Expr:
    return reduce(ops.MAX, term, axis, init)


def min(term: Operand, axis: Var | Sequence[Var], init: Operand | None = None) -> Expr:
    return reduce(ops.MIN, term, axis, init)
