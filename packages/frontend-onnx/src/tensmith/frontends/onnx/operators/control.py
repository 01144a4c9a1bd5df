"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import graph, ir, topi
from tensmith.frontends.onnx.converter import Context, Subgraph, converts
from tensmith.graph import Builder, Iteration, Operand, Value

Ints = tuple[int, ...]


def _tensors(operands: Sequence[Operand | None], role: str) -> list[Value]:
    found = [x for x in operands if isinstance(x, Value)]
    if len(found) < len(operands):
        raise ir.TypeCheckError(f"{role} must be tensors")
    return found


def _state(operands: Sequence[Operand | None]) -> list[Operand]:
    if None in operands:
        raise ir.CompileError("the node is not valid ONNX: a part of its state is left out")
    return [x for x in operands if x is not None]


@converts("If", exact=True)
def if_(
    c: Context, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> Sequence[Operand]:
    test = graph.truth(c.builder, condition)
    return graph.branch(c.builder, test, lambda b: then_branch(b, []), lambda b: else_branch(b, []))


@converts("Loop", exact=True)
def loop(
    c: Context, trips: Value | None, start: Value | None, *state: Operand | None, body: Subgraph
) -> list[Operand]:
    c.require(len(body.proto.output) > len(state), "its body must give a condition, and the state")

    def iterate(b: Builder, at: ir.Symbol, now: Sequence[Operand]) -> Iteration:
        given = [c.within(b).scalar(at, ir.INT64), b.constant(True), *now]
        again, *results = (graph.confirmed(b, x) for x in body(b, given))
        [again] = _tensors([again], "conditions")
        emitted = _tensors(results[len(state) :], "what a loop stacks")
        # ONNX ignores the body's condition if the loop has none. Runtimes heed it all the same.
        return Iteration(results[: len(state)], emitted, graph.truth(b, again))

    last, stacked = graph.loop(
        c.builder,
        _state(state),
        iterate,
        None if trips is None else c.size(trips, "its trip count"),
        ir.TRUE if start is None else graph.truth(c.builder, start),
    )
    return [*last, *stacked]


@converts("Scan", exact=True)
def scan(
    c: Context,
    *operands: Operand | None,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Operand]:
    """In opset 8, every operand starts with a batch axis, and the lengths come first."""
    tensors = _tensors(operands[c.opset < 9 :], "its inputs")
    carried = len(tensors) - num_scan_inputs
    c.require(0 <= carried < len(tensors), f"it cannot scan {num_scan_inputs} of its inputs")

    def each(values: Ints, count: int) -> Ints:
        c.require(len(values) in (0, count), f"{list(values)} must have {count} elements")
        return values or (0,) * count

    def iterate(b: Builder, now: Sequence[Operand], slices: Sequence[Value]) -> Iteration:
        results = [graph.confirmed(b, x) for x in body(b, [*now, *slices])]
        return Iteration(results[:carried], _tensors(results[carried:], "what a scan stacks"))

    def run(c: Context, tensors: Sequence[Value]) -> list[Operand]:
        inputs, backwards = tensors[carried:], directions or scan_input_directions
        inputs = [*map(c.move_axis, inputs, each(scan_input_axes, len(inputs)), [0] * len(inputs))]
        pairs = zip(inputs, each(backwards, len(inputs)), strict=True)
        inputs = [c.flip(x, 0) if is_reversed else x for x, is_reversed in pairs]
        last, stacked = graph.scan(c.builder, tensors[:carried], inputs, iterate)
        settings = (each(x, len(stacked)) for x in (scan_output_axes, scan_output_directions))
        return [
            *last,
            *(
                c.move_axis(c.flip(x, 0) if is_reversed else x, 0, axis)
                for x, axis, is_reversed in zip(stacked, *settings, strict=True)
            ),
        ]

    def run_item(b: Builder, _: Sequence[Operand], item: Sequence[Value]) -> Iteration:
        return Iteration([], _tensors(run(c.within(b), item), "its results"))

    def run_prefix(b: Builder, _: Sequence[Operand], item: Sequence[Value]) -> Iteration:
        """Scans as far as the item's length says, and fills up what it stacks with zeros."""
        inner, state, (*inputs, given) = c.within(b), item[:carried], item[carried:]
        length = inner.size(given, "a length", 0)
        prefixes = [inner.slice(x, 0, 0, length) for x in inputs]
        results = _tensors(run(inner, [*state, *prefixes]), "its results")
        rest = ir.as_dim(inputs[0].shape[0] - length)
        filled = [
            inner(topi.pad, x, widths=((0, rest), *[(0, 0)] * (x.ndim - 1)))
            for x in results[carried:]
        ]
        return Iteration([], [*results[:carried], *filled])

    if c.opset >= 9:
        return run(c, tensors)
    if operands[0] is None:
        return [*graph.scan(c.builder, [], tensors, run_item)[1]]
    c.require(all(x.ndim > 1 for x in tensors[carried:]), "its inputs have no axis to scan")
    lengths = _tensors(operands[:1], "its lengths")
    return [*graph.scan(c.builder, [], [*tensors, *lengths], run_prefix)[1]]
