"""Where each tensor lives while a model runs.

One whose size follows from the input shapes is in the arena, which the caller allocates. The others
are in slots: blocks of memory that the host function grows as it needs, and keeps for the next run.
So are those that control flow passes on, since two slots trade their contents without a copy.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence

from tensmith import graph, ir, tir
from tensmith.compiler.kernels import ScheduledProgram
from tensmith.compiler.steps import Choose, Launch, Repeat, Step, Transfer, tensors_of, walk
from tensmith.graph import Value
from tensmith.ir import HANDLE, INDEX, INT32, Dim, Var

RESERVE = "tensmith_reserve"
_HUGE_PAGE = 2 << 20
_ADVISE_HUGE_PAGES = 14  # Linux's number, which other systems refuse without harm


class Storage:
    """A launch's workspace is a tensor that only this launch uses. Its key is the launch."""

    def __init__(
        self, scheduled: ScheduledProgram, given: Container[Hashable], threads: Dim
    ) -> None:
        program = scheduled.program
        self._calls = {call.step: call for call in scheduled.calls}
        results = [output.tensor for output in program.outputs]
        uses = [*self._uses(program.steps), results]
        self.sizes: dict[Hashable, Dim] = {
            x: x.type.bytes for use in uses for x in use if isinstance(x, Value) and x not in given
        }
        for call in scheduled.calls:
            shared, private = call.workspace
            if (size := ir.as_dim(shared + private * threads)) != 0 and not call.kernel.refusal:
                self.sizes[call.step] = size

        # The sizes in a region need not make sense unless it runs.
        regions = [step for step in program.steps if isinstance(step, Choose | Repeat)]
        inner = {x for s in walk(regions) if isinstance(s, Launch) for x in (s, s.tensors[-1])}
        transfers = [step for step in walk(program.steps) if isinstance(step, Transfer)]
        passed = {x.target for x in transfers} | {x.source for x in transfers if x.kept is None}
        in_slots = {
            x: max(ir.estimate(size), 1)
            for x, size in self.sizes.items()
            if x in passed or not program.is_early(size) or (x in inner and ir.symbols([size]))
        }
        in_arena = {x: n for x, n in self.sizes.items() if x not in in_slots}
        if ir.aligned(1) != scheduled.alignment:
            step = 2 * scheduled.alignment  # each lies in the middle of its room
            in_arena = {x: ir.as_dim(ir.ceildiv(n, step) * step) for x, n in in_arena.items()}
        self.arena = graph.plan_memory(uses, in_arena)
        self.slots = graph.plan_memory(uses, in_slots).slots
        self.moves: set[Transfer] = set()
        """The transfers whose source is in a slot, and is not needed after them."""
        self._find_moves(program.steps, set(results))

    def _uses(self, steps: Iterable[Step]) -> Iterator[Sequence[Hashable]]:
        for step in steps:
            if isinstance(step, Launch):
                yield (*self._calls[step].tensors, step)
            elif isinstance(step, Choose):
                yield from self._uses(step.then + step.otherwise)
            elif isinstance(step, Repeat):
                yield from self._uses(step.body)
                yield _read_first(step.body)  # again, in the next iteration
            else:
                yield tensors_of(step)

    def _find_moves(self, steps: Sequence[Step], live: set[Value]) -> set[Value]:
        """From the tensors that are needed after the steps, those that are needed before."""
        for step in reversed(steps):
            if isinstance(step, Choose):
                then = self._find_moves(step.then, set(live))
                live = then | self._find_moves(step.otherwise, live)
            elif isinstance(step, Repeat):
                live.update(_read_first(step.body))
                self._find_moves(step.body, set(live))
            else:
                if isinstance(step, Transfer) and self._can_move(step, live):
                    self.moves.add(step)
                live.difference_update(tensors_of(step)[-1:])
                live.update(_reads(step))
        return live

    def _can_move(self, step: Transfer, live: Container[Value]) -> bool:
        return step.kept is None and step.source in self.slots and step.source not in live


def _reads(step: Step) -> Sequence[Value]:
    writes_last = isinstance(step, Launch) or (isinstance(step, Transfer) and step.kept is None)
    return tensors_of(step)[:-1] if writes_last else tensors_of(step)


def _read_first(body: Iterable[Step]) -> list[Value]:
    """The tensors that a loop's body finds, and does not make."""
    first: dict[Value, bool] = {}
    for step in walk(body):
        reads = set(_reads(step))
        for x in tensors_of(step):
            first.setdefault(x, x in reads)
    return [x for x, is_read in first.items() if is_read]


def reserve() -> tir.Function:
    """Gives a slot room for `size` bytes, and keeps its first `kept`. Returns whether it could."""
    b, slot, size, kept = tir.Builder(), tir.Buffer("slot", (2,), INDEX), Var("size"), Var("kept")
    with b.when(size <= slot[1]):
        b.leave(1)
    wanted = b.let("wanted", ir.maximum(size, 2 * kept))  # appending takes linear time in all
    alignment = b.let("alignment", ir.select(wanted < _HUGE_PAGE, 64, _HUGE_PAGE))
    capacity, block = (wanted + alignment - 1) // alignment * alignment, b.variable("block", 0)
    error = b.evaluate("posix_memalign", block.buffer.address(), alignment, capacity, returns=INT32)
    with b.when(~ir.equal(error, 0)):
        b.leave(0)
    with b.when(alignment >= _HUGE_PAGE):
        advice = ir.const(_ADVISE_HUGE_PAGES, INT32)
        b.evaluate("madvise", block.astype(HANDLE), capacity, advice, returns=INT32)
    b.call("memcpy", block.astype(HANDLE), slot[0].astype(HANDLE), kept)
    b.call("free", slot[0].astype(HANDLE))
    b.store(slot[0], block)
    b.store(slot[1], capacity)
    b.leave(1)
    return b.function(RESERVE, slot, size, kept, returns=INDEX)
