"""Building branches and loops from functions that build their regions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensmith import ir, te, topi
from tensmith.graph.builder import Builder
from tensmith.graph.containers import Form, Operand, Optional, assemble, flatten, form_of
from tensmith.graph.core import Append, Branch, Loop, Merge, Value
from tensmith.graph.kernel import storage
from tensmith.graph.regions import Region
from tensmith.graph.sizes import truth
from tensmith.ir import Dim, Expr, Symbol, TensorType

Arm = Callable[[Builder], Sequence[Operand]]

_MOST_NESTED_LOOPS = 8
"""A body is built anew until its shapes settle, so the time is exponential in the nesting."""


def _flattened(b: Builder, operands: Sequence[Operand], forms: Sequence[Form]) -> list[Value]:
    return [part for pair in zip(operands, forms, strict=True) for part in flatten(b, *pair)]


def _assembled(parts: Iterable[Value], forms: Sequence[Form]) -> list[Operand]:
    remaining = iter(parts)
    return [assemble(remaining, form) for form in forms]


def _types(b: Builder, forms: Sequence[Form]) -> tuple[list[TensorType], list[Symbol]]:
    """The types of the tensors for these forms, with a new symbol for each size that varies."""
    symbols: list[Symbol] = []

    def size(known: Dim | None) -> Dim:
        if known is None:
            symbols.append(known := Symbol(f"{b.span.name}.size"))
        return known

    parts = [part for form in forms for part in form.parts]
    return [TensorType(tuple(map(size, shape)), dtype) for shape, dtype in parts], symbols


def _merges(
    types: Sequence[TensorType], symbols: Sequence[Symbol], *sides: Sequence[Value]
) -> list[Merge]:
    sizes = [[n for kind in types for n in kind.shape]]
    sizes += [[n for x in side for n in x.shape] for side in sides]
    rows = {size: values for size, *values in zip(*sizes, strict=True)}
    return [Merge(symbol, *rows[symbol]) for symbol in symbols]


def _joined(first: Sequence[Form], second: Sequence[Form]) -> list[Form]:
    if len(first) != len(second):
        raise ir.TypeCheckError(f"its two ways give {len(first)} and {len(second)} values")
    return list(map(Form.join, first, second))


def branch(b: Builder, condition: Expr, then: Arm, otherwise: Arm) -> Sequence[Operand]:
    """What one arm gives if the condition holds, and the other if not."""
    if (verdict := ir.prove(condition)) is not None:
        return (then if verdict else otherwise)(b)
    regions, arms = (Region(b), Region(b)), []
    for region, arm, other, avoided in zip(
        regions, (then, otherwise), (otherwise, then), (~condition, condition), strict=True
    ):
        try:
            arms.append(arm(region))
        except (ir.TypeCheckError, te.EvaluationError) as error:  # a run this way would fail
            b.require(ir.require(avoided, str(error)))
            return other(b)
    arms = [_without_placeholders(b, *pair) for pair in (arms, arms[::-1])]
    if any(map(_clash, *arms)) and (usual := _usual(condition)) is not None:
        message = (
            f"the rank of its result changes when {~condition if usual else condition}; "
            "for such sizes, pin the shapes when you compile, with `shapes` or --shape"
        )
        b.require(ir.require(condition if usual else ~condition, message))
        return (then if usual else otherwise)(b)
    first, second = (
        [form_of(x).keeping(region.is_known_outside) for x in arm]
        for region, arm in zip(regions, arms, strict=True)
    )
    forms = _joined(first, second)
    sides = [
        [*map(region.local, _flattened(region, arm, forms))]
        for region, arm in zip(regions, arms, strict=True)
    ]
    types, symbols = _types(b, forms)
    inputs = tuple(regions[0].captured | regions[1].captured)
    statement = Branch(
        span=b.span,
        inputs=inputs,
        results=tuple(Value(kind, b.span) for kind in types),
        symbols=tuple(symbols),
        regions=tuple(
            region.graph(map(region.local, inputs), side)
            for region, side in zip(regions, sides, strict=True)
        ),
        condition=condition,
        merges=tuple(_merges(types, symbols, *sides)),
    )
    b.perform(statement)
    return _assembled(statement.results, forms)


def _clash(x: Operand, y: Operand) -> bool:
    return form_of(x).clashes(form_of(y))


def _without_placeholders(
    b: Builder, arm: Sequence[Operand], other: Sequence[Operand]
) -> Sequence[Operand]:
    """An arm's results, of which a constant scalar that stands for a larger tensor is absent.

    Exporters write one where a `break`, `continue` or `return` leaves a variable without a value.
    """
    results = list(arm)
    for at, (x, y) in enumerate(zip(arm, other, strict=False)):
        if isinstance(x, Value) and x.data is not None and not x.ndim and _clash(x, y):
            results[at] = Optional(b.constant(False), Form(x.dtype, ()), is_tentative=True)
    return results


def confirmed(b: Builder, x: Operand) -> Operand:
    """A branch's result, for a reader. A run fails if it reads a placeholder."""
    if not isinstance(x, Optional) or not x.is_tentative:
        return x
    assert not isinstance(x.content, Form)
    message = "a branch gave a scalar where the other gives more axes; a rank cannot depend on data"
    b.require(ir.require(truth(b, x.present), message))
    return x.content


def _usual(condition: Expr) -> bool | None:
    """What a condition is for ordinary sizes, if it singles out small ones, as a squeeze does."""
    symbols = ir.symbols([condition])
    verdicts = [ir.prove(ir.substitute(condition, dict.fromkeys(symbols, 2**n))) for n in range(21)]
    return verdicts[-1] if {*verdicts} == {True, False} else None


def switch(b: Builder, key: Dim, arms: Mapping[int, Arm]) -> Sequence[Operand]:
    """What the arm for `key` gives. The caller sees to it that there is one."""

    def among(keys: Sequence[int], b: Builder) -> Sequence[Operand]:
        if len(keys) == 1:
            return arms[keys[0]](b)
        low, high = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        is_low = ir.as_expr(key) < high[0]
        return branch(b, is_low, lambda b: among(low, b), lambda b: among(high, b))

    return among(sorted(arms), b)


def append(b: Builder, head: Value, tail: Value) -> Value:
    """`tail`'s elements after `head`'s, as a vector. Growing one this way takes linear time."""
    result = Value(TensorType(ir.as_shape([head.type.size + tail.type.size]), head.dtype), b.span)
    b.perform(Append(span=b.span, inputs=(head, tail), results=(result,)))
    return result


def is_growing(b: Builder, head: Value, axis: int) -> bool:
    """Whether a loop may be adding to the end of `head`'s memory by joining along this axis."""
    return (
        isinstance(b, Region)
        and b.varies(head.shape[axis])
        and all(size == 1 for size in head.shape[:axis])
        and storage(head).op is None
    )


def grow(b: Builder, head: Value, tails: Sequence[Value], axis: int) -> Value:
    """The concatenation of a `head` that `is_growing`, which is not copied."""
    shape = b.apply(topi.concatenate, head, *tails, axis=axis).shape
    for tail in tails:
        head = append(b, head, tail)
    return b.apply(topi.reshape, head, shape=shape)


class Iteration(NamedTuple):
    """What a loop's body gives: the next state, tensors to stack, and whether to go on."""

    state: Sequence[Operand]
    emitted: Sequence[Value] = ()
    again: Expr = ir.TRUE


Body = Callable[[Builder, Symbol, Sequence[Operand]], Iteration]


def loop(
    b: Builder, state: Sequence[Operand], body: Body, trips: Dim | None, start: Expr = ir.TRUE
) -> tuple[Sequence[Operand], Sequence[Value]]:
    """The last state, and what each iteration emitted, stacked along a new first axis.

    If `start` holds, `body(builder, iteration, state)` runs until it asks to stop, and at most
    `trips` times.
    """
    forms = [form_of(x) for x in state]
    while True:
        region = Region(b, iteration := Symbol(f"{b.span.name}.iteration"))
        if region.depth > _MOST_NESTED_LOOPS:
            raise ir.UnsupportedError(f"loops nested more than {_MOST_NESTED_LOOPS} deep")
        types, symbols = _types(b, forms)
        region.symbols.update([iteration, *symbols])
        carried = [region.parameter(kind, b.span) for kind in types]
        step = body(region, iteration, _assembled(carried, forms))
        wider = _joined(forms, [form_of(x).keeping(region.is_known_outside) for x in step.state])
        if wider == forms:
            break
        forms = wider

    first, following = _flattened(b, state, forms), _flattened(region, step.state, forms)
    merges = [Merge(iteration, 0, iteration + 1), *_merges(types, symbols, first, following)]
    condition = start if trips is None else start & (iteration < trips)
    if step.again is not ir.TRUE:
        merges.append(Merge(going := Symbol("going"), 1, ir.select(step.again, 1, 0)))
        condition &= going > 0
    runs_through = trips is not None and start is ir.TRUE and step.again is ir.TRUE
    count = ir.maximum(trips, 0) if trips is not None and runs_through else iteration

    shapes = []
    for x in step.emitted:
        shapes.append((count, *(_lasting(region, iteration, size, merges) for size in x.shape)))
        merges.append(Merge(length := Symbol("length"), 0, length + x.type.size))
        first.append(b.constant([], x.dtype))
        carried.append(region.parameter(TensorType((length,), x.dtype), b.span))
        following.append(append(region, carried[-1], x))
    following = [*map(region.local, following)]
    statement = Loop(
        span=b.span,
        inputs=(*first, *region.captured),
        results=tuple(Value(x.type, b.span) for x in carried),
        symbols=tuple(merge.symbol for merge in merges),
        regions=(region.graph([*carried, *region.captured.values()], following),),
        condition=condition,
        merges=tuple(merges),
    )
    b.perform(statement)
    stacks = zip(statement.results[len(types) :], shapes, strict=True)
    stacked = [b.apply(topi.reshape, x, shape=ir.as_shape(shape)) for x, shape in stacks]
    return _assembled(statement.results, forms), stacked


def _lasting(region: Region, iteration: Symbol, size: Dim, merges: list[Merge]) -> Dim:
    """A size of a tensor that is stacked, as it is known after the loop."""
    if region.is_known_outside(size):
        return size
    merges.append(Merge(before := Symbol(f"{region.span.name}.size"), 0, size))
    message = "what the iterations of a loop emit must have one shape"
    region.require(ir.require(ir.equal(iteration, 0) | ir.equal(before, size), message))
    return before


def scan(
    b: Builder,
    state: Sequence[Operand],
    inputs: Sequence[Value],
    body: Callable[[Builder, Sequence[Operand], Sequence[Value]], Iteration],
) -> tuple[Sequence[Operand], Sequence[Value]]:
    """A `loop` whose body is given the state and one slice of each input along its first axis."""
    b.require(ir.require(all(x.ndim for x in inputs), "a scalar has no axis to scan"))
    length = inputs[0].shape[0]
    for x in inputs:
        b.require(ir.require(ir.equal(x.shape[0], length), "its inputs must be equally long"))

    def slice_of(b: Builder, x: Value, at: Symbol) -> Value:
        if x.shape[0] == 0:  # the body never runs, but the types of its results are needed
            return b.apply(topi.full, shape=x.shape[1:], value=ir.const(0, x.dtype))
        row = b.apply(topi.strided_slice, x, axis=0, start=at, count=1)
        return b.apply(topi.reshape, row, shape=x.shape[1:])

    return loop(
        b, state, lambda b, at, now: body(b, now, [slice_of(b, x, at) for x in inputs]), length
    )
