"""The two functions that the runtime calls, as `tensmith.runtime.abi` describes them."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping

from tensmith import graph, ir, runtime, tir
from tensmith.compiler.kernels import ScheduledProgram
from tensmith.compiler.program import unique_names
from tensmith.compiler.weights import Constant
from tensmith.ir import HANDLE, INDEX, Expr, Guard, Symbol
from tensmith.runtime.abi import PLAN, RUN, Frame

_LARGEST_SIZE = 2.0**60


def _magnitudes(sizes: Iterable[ir.Dim]) -> Iterator[Expr]:
    """How large each sum and product within `sizes` gets, in floats, which do not wrap."""
    for node in ir.walk(*map(ir.as_expr, sizes)):
        if isinstance(node, ir.Sum):
            pairs = zip(node.args, node.coefficients, strict=True)
            yield functools.reduce(operator.add, [_magnitude(x) * abs(c) for x, c in pairs])
        elif ir.is_op(node, ir.ops.MUL):
            yield functools.reduce(operator.mul, map(_magnitude, node.args))


def _magnitude(size: Expr) -> Expr:
    return abs(size.astype(ir.FLOAT64))


class Host:
    """Builds `functions`, and the descriptions that a caller needs to use them."""

    def __init__(self, scheduled: ScheduledProgram, weights: Mapping[Constant, int]) -> None:
        self._program, self._calls, self._weights = scheduled.program, scheduled.calls, weights
        self._guards = list(self._program.guards)
        self._threads = Symbol("threads")
        self._symbolic_outputs = [
            n for _, kind, _ in self._program.outputs for n in kind.shape if isinstance(n, Expr)
        ]
        self._names = self._name_dimensions()
        names = unique_names(x.span.name for x in self._program.inputs)
        self.inputs = tuple(map(self._spec, names, (x.type for x in self._program.inputs)))
        self.outputs = tuple(self._spec(name, kind) for name, kind, _ in self._program.outputs)
        self.failures: dict[str, int] = {}

        self._passed = [*self._program.inputs, *(tensor for *_, tensor in self._program.outputs)]
        self._frame = tir.Buffer(
            "frame", (len(Frame) + len(self._names) + len(self._passed),), INDEX
        )
        self._arena = self._plan_arena()
        self.functions = [self._plan(), self._run()]

    def _name_dimensions(self) -> dict[Expr, str]:
        """Each distinct input dimension that is not a number. The caller passes them all."""
        sizes = dict.fromkeys(
            n for x in self._program.inputs for n in x.shape if isinstance(n, Expr)
        )
        used = [n for call in self._calls for n in call.sizes] + self._symbolic_outputs
        for symbol in ir.symbols([*sizes, *used, *(guard.condition for guard in self._guards)]):
            if symbol not in sizes:
                raise ir.UnsupportedError(f"the size {symbol.name} is not a dimension of any input")
        names = unique_names(n.name if isinstance(n, Symbol) else str(n) for n in sizes)
        return dict(zip(sizes, names, strict=True))

    def _spec(self, name: str, kind: ir.TensorType) -> runtime.TensorSpec:
        shape = tuple(n if isinstance(n, int) else self._names.get(n) or str(n) for n in kind.shape)
        return runtime.TensorSpec(name, kind.dtype.numpy, shape)

    def _plan_arena(self) -> graph.MemoryPlan[Hashable]:
        """A call's workspace is a tensor that only this call uses. Its key is the call's number."""
        outside = {*self._passed, *self._weights}
        sizes: dict[Hashable, ir.Dim] = {
            x: x.type.bytes for call in self._calls for x in call.tensors if x not in outside
        }
        for at, call in enumerate(self._calls):
            shared, private = call.workspace
            if (size := ir.as_dim(shared + private * self._threads)) != 0:
                sizes[at] = size
        return graph.plan_memory(
            [[*call.tensors, at] for at, call in enumerate(self._calls)], sizes
        )

    def _begin(self) -> tir.Builder:
        b = tir.Builder()
        b.emit(tir.Let(self._threads, self._frame[Frame.THREADS]))
        for at, size in enumerate(self._names, len(Frame)):
            if isinstance(size, Symbol):
                b.emit(tir.Let(size, self._frame[at]))
        return b

    def _fail_if(self, b: tir.Builder, condition: Expr, message: str) -> None:
        with b.when(condition):
            b.leave(self.failures.setdefault(message, len(self.failures) + 1))

    def _plan(self) -> tir.Function:
        b = self._begin()
        derived = [
            Guard(
                ir.equal(self._frame[at], size), f"the dimension {size} does not match the others"
            )
            for at, size in enumerate(self._names, len(Frame))
            if not isinstance(size, Symbol)
        ]
        for guard in (*derived, *self._guards):
            self._fail_if(b, ~guard.condition, guard.message)
        symbolic = self._symbolic_outputs
        for size in dict.fromkeys(symbolic):
            self._fail_if(b, size < 0, f"the output dimension {size} must not be negative")
        needs = [self._arena.size, *(kind.bytes for _, kind, _ in self._program.outputs)]
        for magnitude in _magnitudes([*needs, *symbolic]):
            self._fail_if(b, magnitude > _LARGEST_SIZE, "a tensor would be too large to address")
        answers = [self._arena.size, *symbolic, *(call.step.flops for call in self._calls)]
        sizes = tir.Buffer("sizes", (len(answers),), INDEX)
        for at, answer in enumerate(answers):
            b.store(sizes[at], answer)
        b.leave(0)
        return b.function(PLAN, self._frame, sizes, returns=INDEX)

    def _run(self) -> tir.Function:
        b, frame = self._begin(), self._frame
        pool, weights, arena, clock = (
            b.let(word.name.lower(), frame[word])
            for word in (Frame.POOL, Frame.WEIGHTS, Frame.ARENA, Frame.CLOCK)
        )
        first = len(Frame) + len(self._names)
        addresses: dict[Hashable, Expr] = {x: frame[at] for at, x in enumerate(self._passed, first)}
        addresses |= {x: weights + offset for x, offset in self._weights.items()}
        addresses |= {x: arena + offset for x, offset in self._arena.offsets.items()}

        def read_clock(at: int) -> None:
            with b.when(clock > 0):
                b.call(
                    "clock_gettime",
                    ir.const(time.CLOCK_MONOTONIC, ir.INT32),
                    (clock + 16 * at).astype(HANDLE),
                )

        b.store(frame[Frame.FAILED], 0)
        read_clock(0)
        for at, call in enumerate(self._calls):
            tensors = [addresses[x].astype(HANDLE) for x in call.tensors]
            context = (
                pool.astype(HANDLE),
                addresses.get(at, arena).astype(HANDLE),
                frame.address(Frame.FAILED),
            )
            b.call(call.kernel.scheduled.name, *context, *tensors, *call.sizes)
            if call.step.failure:
                self._fail_if(b, frame[Frame.FAILED] > 0, call.step.failure)
            read_clock(at + 1)
        b.leave(0)
        return b.function(RUN, frame, returns=INDEX)
