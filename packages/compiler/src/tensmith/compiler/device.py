"""The host function of a model on a device, which asks the runtime for all that it does there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from tensmith import ir, runtime, tir
from tensmith.compiler.host import THREADS, Host, Run
from tensmith.compiler.kernels import Call, ScheduledProgram
from tensmith.compiler.program import filled_before_use
from tensmith.compiler.steps import Define, walk
from tensmith.compiler.weights import Constant
from tensmith.ir import HANDLE, INDEX, Dim, Expr
from tensmith.runtime.abi import INTERRUPTED, Table


class DeviceHost(Host):
    def __init__(self, scheduled: ScheduledProgram, weights: Mapping[Constant, int]) -> None:
        self.grids = scheduled.grids
        super().__init__(scheduled, weights)

    def _run_functions(self) -> list[tir.Function]:
        run = _DeviceRun(self)
        return [run.function(run.table)]

    def describe(self, target: ir.Target, texts: Sequence[bytes]) -> runtime.DeviceCode:
        """`texts` has the code of each grid."""
        on_host = tuple(
            runtime.HostKernel(step.function.name, tuple(x.name for x in step.spans), reason)
            for step, call in self.calls.items()
            if (reason := call.kernel.refusal)
        )
        pointers = {  # the workspace and the flag come first
            grid.function.name: 2 + len(call.tensors)
            for call in self.calls.values()
            for grid in call.kernel.grids or ()
        }
        grids = tuple(
            runtime.GridCode(
                name := x.function.name, x.threads, x.shared_bytes, pointers[name], text
            )
            for x, text in zip(self.grids, texts, strict=True)
        )
        measures = any(isinstance(x, Define) and x.tensors for x in walk(self.program.steps))
        varies = measures or self.slots or self.interface.draws or self.interface.late_outputs
        return runtime.DeviceCode(
            target.kind, target.cpu, target.features, not (on_host or varies), on_host, grids
        )


class _DeviceRun(Run):
    def __init__(self, host: DeviceHost) -> None:
        super().__init__(host)
        self.table = tir.Buffer("table", (len(Table),), INDEX)
        self._numbers = {grid.function.name: at for at, grid in enumerate(host.grids)}
        most = max((3 * len(x.tensors) + len(x.sizes) for x in host.calls.values()), default=0)
        self._request = self.b.allocate("request", (6 + most,), INDEX)

    def _ask(self, function: Table, *arguments: Dim) -> Expr:
        """Gives the answer, which lasts until the next request."""
        for at, word in enumerate([0, len(arguments), *arguments]):
            self.b.store(self._request[at], ir.as_expr(word).astype(INDEX))
        self.b.call(self.table[function].astype(HANDLE), self._request.address())
        with self.b.when(ir.equal(self._request[0], 0)):
            self.b.leave(INTERRUPTED)
        return self._request[0]

    def _compute(self, call: Call) -> None:
        if call.kernel.grids is None:
            self._compute_on_host(call)
            return
        status = self.host.status(call.step.failure) if call.step.failure else 0
        flag = self.table[Table.FLAGS] + status * INDEX.bytes
        arguments = self._address(call.step), flag, *map(self._address, call.tensors), *call.sizes
        for grid, blocks in zip(call.kernel.grids, call.blocks, strict=True):
            self._ask(Table.LAUNCH, self._numbers[grid.function.name], blocks, *arguments)

    def _compute_on_host(self, call: Call) -> None:
        """Copies the operands to follow the kernel's workspace, and the results back from there."""
        original, (shared, private) = call.kernel.original, call.workspace
        filled, written = filled_before_use(original.body), tir.written(original.body)
        # A place in memory may hold tensors of several sizes in turn, so its own type cannot tell.
        actual = dict(zip(original.buffers, call.step.function.buffers, strict=True))
        end = ir.aligned(shared + private * THREADS)
        offsets: dict[tir.Buffer, Dim] = {}
        fetched: list[Dim] = []
        sent = []
        pairs = list(zip(call.kernel.scheduled.buffers, call.tensors, strict=True))
        for buffer, tensor in pairs:
            if tensor not in self.host.weights:
                offsets[buffer], size = end, actual[buffer].type.bytes
                fetched += [] if buffer in filled else [end, self._address(tensor), size]
                sent += [(self._address(tensor), end, size)] if buffer in written else []
                end += ir.aligned(size)
        self.bound(end)
        stage = self.b.let("stage", self._ask(Table.FETCH, end, *fetched))
        weights = self.table[Table.HOST_WEIGHTS]
        addresses = [
            stage + offsets[buffer] if buffer in offsets else weights + self.host.weights[tensor]
            for buffer, tensor in pairs
        ]
        self._call(call, stage.astype(HANDLE), [x.astype(HANDLE) for x in addresses])
        for part in sent:
            self._ask(Table.SEND, *part)

    def _readable(self, tensor: Hashable, size: int) -> Expr:
        return self._ask(Table.FETCH, size, 0, self._address(tensor), size).astype(HANDLE)

    def _reserve(self, tensor: Hashable, size: Dim, kept: Dim = 0) -> None:
        self.bound(size)
        with self.b.when(self.frame[self._slots[tensor] + 1] < size):
            self._ask(Table.RESERVE, self._slots[tensor], size, kept)

    def _copy(self, target: Expr, source: Expr, size: Dim) -> None:
        self._ask(Table.COPY, target, source, size)

    def _note_time(self, record: Expr) -> None:
        self._ask(Table.MARK)
