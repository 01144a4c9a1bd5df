"""The two functions that the runtime calls, as `tensmith.runtime.abi` describes them."""

from __future__ import annotations

import functools
import operator
import time
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from tensmith import ir, runtime, tir
from tensmith.compiler import storage
from tensmith.compiler.interface import Interface
from tensmith.compiler.kernels import Call, ScheduledProgram
from tensmith.compiler.steps import Choose, Define, Launch, Repeat, Step, Transfer, walk
from tensmith.compiler.weights import Constant
from tensmith.graph import LARGEST_SIZE, Merge
from tensmith.ir import HANDLE, INDEX, Dim, Expr, Guard, Symbol
from tensmith.runtime.abi import OUT_OF_MEMORY, PLAN, RUN, Frame

THREADS = Symbol("threads")
_LARGEST_MAGNITUDE = 2.0**60


class Host:
    """Builds `functions`, and the descriptions that a caller needs to use them."""

    def __init__(self, scheduled: ScheduledProgram, weights: Mapping[Constant, int]) -> None:
        self.program, self.weights = scheduled.program, weights
        self.calls = {call.step: call for call in scheduled.calls}
        self.interface = interface = Interface(scheduled)
        outputs = enumerate(zip(self.program.outputs, interface.output_addresses, strict=True))
        self.passed: dict[Hashable, Expr] = dict(
            zip(self.program.inputs, interface.input_addresses, strict=True)
        )
        self.passed |= {
            x.tensor: word for at, (x, word) in outputs if at not in interface.late_outputs
        }
        self.storage = storage.Storage(scheduled, {*self.passed, *weights}, THREADS)
        self.slots = len(set(self.storage.slots.values()))
        self.timed = [x for x in self.program.steps if isinstance(x, Launch | Choose | Repeat)]
        self.failures: dict[str, int] = {}
        self.functions = [_Plan(self).function(), *self._run_functions()]

    def _run_functions(self) -> list[tir.Function]:
        return [Run(self).function(), *([storage.reserve()] if self.slots else [])]

    def status(self, failure: str) -> int:
        return self.failures.setdefault(failure, len(self.failures) + 1)

    @property
    def kernels(self) -> Iterator[runtime.KernelInfo]:
        for step in self.timed:
            if isinstance(step, Launch):
                yield runtime.KernelInfo(step.function.name, tuple(x.name for x in step.spans))
            else:
                name = "loop" if isinstance(step, Repeat) else "branch"
                yield runtime.KernelInfo(name, (step.span.name,))

    def is_planned(self, step: Step) -> bool:
        """Whether a step of the outermost region needs only the shapes of the inputs."""
        if isinstance(step, Guard):
            return self.program.is_early(step.condition)
        return isinstance(step, Define) and self.program.is_early(*step.symbols)


class _Function:
    """What both functions do: name sizes, check them, and fail."""

    def __init__(self, host: Host) -> None:
        self.host, self.b, self.frame = host, tir.Builder(), host.interface.frame
        self._bounded: ChainMap[Expr, None] = ChainMap()
        self.b.emit(tir.Let(THREADS, self.frame[Frame.THREADS]))
        for size, word in host.interface.dimensions.items():
            if isinstance(size, Symbol):
                self.b.emit(tir.Let(size, word))

    def fail_if(self, condition: Expr, message: str) -> None:
        if condition is not ir.FALSE:
            with self.b.when(condition):
                self.b.leave(self.host.status(message))

    def bound(self, *sizes: Dim) -> None:
        """Fails if a sum or product within the sizes gets large in floats, which do not wrap."""

        def magnitude(size: Expr) -> Expr:
            return abs(size.astype(ir.FLOAT64))

        for node in ir.postorder(
            map(ir.as_expr, sizes), lambda x: () if x in self._bounded else x.args
        ):
            if node in self._bounded or node.dtype is not INDEX:
                continue
            self._bounded[node] = None
            if isinstance(node, ir.Sum):
                pairs = zip(node.args, node.coefficients, strict=True)
                total = functools.reduce(operator.add, [magnitude(x) * abs(c) for x, c in pairs])
            elif ir.is_op(node, ir.ops.MUL):
                total = functools.reduce(operator.mul, map(magnitude, node.args))
            else:
                continue
            self.fail_if(total > _LARGEST_MAGNITUDE, "a tensor would be too large to address")

    def define(self, step: Define, values: Sequence[Expr]) -> None:
        self.bound(*step.values)
        for symbol, value in zip(step.symbols, values, strict=True):
            if symbol.lo > -LARGEST_SIZE:
                self.fail_if(value < int(symbol.lo), step.failure)
            self.b.emit(tir.Let(symbol, ir.clamp(value, -LARGEST_SIZE, LARGEST_SIZE)))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Code that may not run, and so proves nothing to what follows."""
        self._bounded = self._bounded.new_child()
        yield
        self._bounded = self._bounded.parents


class _Plan(_Function):
    def function(self) -> tir.Function:
        host, program = self.host, self.host.program
        for size, word in host.interface.dimensions.items():
            if not isinstance(size, Symbol):
                message = f"the dimension {size} does not match the others"
                self.fail_if(~ir.equal(word, size), message)
        for step in filter(host.is_planned, program.steps):
            if isinstance(step, Define):
                self.define(step, step.values)
            elif isinstance(step, Guard):
                self.bound(step.condition)
                self.fail_if(~step.condition, step.message)
        types = [x.type for x in program.outputs if program.is_early(*x.type.shape)]
        symbolic = [n for kind in types for n in kind.shape if isinstance(n, Expr)]
        for size in dict.fromkeys(symbolic):
            self.fail_if(size < 0, f"the output dimension {size} must not be negative")
        self.bound(host.storage.arena.size, *(kind.bytes for kind in types), *symbolic)
        flops = [step.flops if isinstance(step, Launch) else 0 for step in host.timed]
        answers = [
            host.storage.arena.size,
            *symbolic,
            *(n if program.is_early(n) else 0 for n in flops),
        ]
        sizes = tir.Buffer("sizes", (len(answers),), INDEX)
        for at, answer in enumerate(answers):
            self.b.store(sizes[at], answer)
        self.b.leave(0)
        return self.b.function(PLAN, self.frame, sizes, returns=INDEX)


class Run(_Function):
    """The methods that touch a tensor's memory come last, and a device has others for them."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        b, places = self.b, host.storage
        self._pool, weights, self._arena, self._clock = (
            b.let(word.name.lower(), self.frame[word])
            for word in (Frame.POOL, Frame.WEIGHTS, Frame.ARENA, Frame.CLOCK)
        )
        for symbol, word in host.interface.noise.items():
            b.emit(tir.Let(symbol, word))
        self._slots = {x: host.interface.first_slot + 2 * at for x, at in places.slots.items()}
        self._addresses = host.passed | {x: self.frame[at] for x, at in self._slots.items()}
        self._addresses |= {x: weights + offset for x, offset in host.weights.items()}
        self._addresses |= {x: self._arena + offset for x, offset in places.arena.offsets.items()}
        merged = [
            x.symbol for step in walk(host.program.steps) for x in getattr(step, "merges", ())
        ]
        cells = b.allocate("merged", (len(merged),), INDEX)
        self._cells = {symbol: cells[at] for at, symbol in enumerate(merged)}

    def function(self, *params: tir.Buffer) -> tir.Function:
        b, host, interface = self.b, self.host, self.host.interface
        b.store(self.frame[Frame.FAILED], 0)
        self._read_clock(0)
        positions = {step: at for at, step in enumerate(host.timed)}
        for step in filter(host.is_planned, host.program.steps):
            if isinstance(step, Define):  # first, since any offset in the arena may depend on it
                self._step(step)
        for step in host.program.steps:
            if not host.is_planned(step):
                self._step(step)
            if isinstance(step, Launch | Choose | Repeat):
                self._read_clock(positions[step] + 1, step.flops if isinstance(step, Launch) else 0)
        for at in interface.late_outputs:
            address = self._addresses[host.program.outputs[at].tensor]
            b.store(interface.output_addresses[at], address)
        for size, word in interface.late_dimensions:
            b.store(word, size)
        b.leave(0)
        return b.function(RUN, self.frame, *params, returns=INDEX)

    def _read_clock(self, at: int, flops: Dim = 0) -> None:
        count = len(self.host.timed)
        with self.b.when(self._clock > 0):
            record = self.b.bind("record", (3 * count + 2,), INDEX, self._clock.astype(HANDLE))
            self._note_time(record.address(2 * at))
            if not self.host.program.is_early(flops):
                self.b.store(record[2 * count + 1 + at], flops)

    def _address(self, tensor: Hashable, offset: Dim = 0) -> Expr:
        return (self._addresses.get(tensor, self._arena) + offset).astype(HANDLE)

    def _step(self, step: Step) -> None:
        b = self.b
        match step:
            case Launch():
                self._launch(step)
            case Guard():
                self.bound(step.condition)
                self.fail_if(~step.condition, step.message)
            case Define(tensors=[tensor]):
                address = self._readable(tensor, len(step.symbols) * INDEX.bytes)
                sizes = b.bind("sizes", (len(step.symbols),), INDEX, address)
                self.define(step, [sizes[at] for at in range(len(step.symbols))])
            case Define():
                self.define(step, step.values)
            case Transfer():
                self._transfer(step)
            case Choose():
                with b.when(step.condition):
                    self._region(step.then, [(x.symbol, x.first) for x in step.merges])
                with b.otherwise():
                    self._region(step.otherwise, [(x.symbol, x.second) for x in step.merges])
                self._recall(step.merges)
            case Repeat():
                self._region((), [(x.symbol, x.first) for x in step.merges])
                cells = {x.symbol: self._cells[x.symbol] for x in step.merges}
                with b.repeat_while(ir.substitute(step.condition, cells)):
                    self._recall(step.merges)
                    self._region(step.body, [(x.symbol, x.second) for x in step.merges])
                self._recall(step.merges)

    def _region(self, steps: Iterable[Step], merged: Iterable[tuple[Symbol, Dim]]) -> None:
        with self.nested():
            for step in steps:
                self._step(step)
            for symbol, value in merged:
                self.b.store(self._cells[symbol], value)

    def _recall(self, merges: Iterable[Merge]) -> None:
        for merge in merges:
            self.b.emit(tir.Let(merge.symbol, self._cells[merge.symbol]))

    def _launch(self, step: Launch) -> None:
        for written in (step.tensors[-1], step):
            if written in self._slots:
                self._reserve(written, self.host.storage.sizes[written])
        # Data may ask for an empty tensor whose other axes would take for ever to go through.
        is_sized_late = not self.host.program.is_early(size := step.tensors[-1].type.size)
        call = self.host.calls[step]
        with self.b.when(ir.as_expr(size) > 0) if is_sized_late else nullcontext(), self.nested():
            self._compute(call)
        if step.failure and call.kernel.grids is None:
            self.fail_if(self.frame[Frame.FAILED] > 0, step.failure)

    def _transfer(self, step: Transfer) -> None:
        b, frame, kept = self.b, self.frame, 0 if step.kept is None else step.kept
        if step in self.host.storage.moves:
            for word in range(2):
                ours, theirs = (frame[self._slots[x] + word] for x in (step.source, step.target))
                held = b.let("held", theirs)
                b.store(theirs, ours)
                b.store(ours, held)
            return
        self._reserve(step.target, kept + step.size, kept)
        self._copy(self._address(step.target, kept), self._address(step.source), step.size)

    def _call(self, call: Call, workspace: Expr, tensors: Iterable[Expr]) -> None:
        pool = ir.select(call.step.is_brief, 0, self._pool)  # a schedule cannot know of sizes
        context = pool.astype(HANDLE), workspace, self.frame.address(Frame.FAILED)
        self.b.call(call.kernel.scheduled.name, *context, *tensors, *call.sizes)

    def _compute(self, call: Call) -> None:
        self._call(call, self._address(call.step), map(self._address, call.tensors))

    def _readable(self, tensor: Hashable, size: int) -> Expr:
        """An address at which this function can read the first bytes of a tensor."""
        return self._address(tensor)

    def _reserve(self, tensor: Hashable, size: Dim, kept: Dim = 0) -> None:
        self.bound(size)
        slot = self.frame.address(self._slots[tensor])
        with self.b.when(ir.equal(self.b.evaluate(storage.RESERVE, slot, size, kept), 0)):
            self.b.leave(OUT_OF_MEMORY)

    def _copy(self, target: Expr, source: Expr, size: Dim) -> None:
        self.b.call("memcpy", target, source, size)

    def _note_time(self, record: Expr) -> None:
        self.b.call("clock_gettime", ir.const(time.CLOCK_MONOTONIC, ir.INT32), record)
