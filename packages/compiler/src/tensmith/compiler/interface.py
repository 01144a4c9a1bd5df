"""What a caller sees of a program: its tensors' descriptions, and the layout of its frame."""

from __future__ import annotations

import itertools

from tensmith import graph, ir, runtime, tir
from tensmith.compiler.kernels import ScheduledProgram
from tensmith.compiler.program import unique_names
from tensmith.compiler.steps import Define, walk
from tensmith.ir import Expr, Guard, Symbol
from tensmith.runtime.abi import Frame


class Interface:
    """`tensmith.runtime.abi` describes the frame."""

    def __init__(self, scheduled: ScheduledProgram) -> None:
        program = scheduled.program
        sizes = dict.fromkeys(n for x in program.inputs for n in x.shape if isinstance(n, Expr))
        used = [*sizes, *(n for call in scheduled.calls for n in call.sizes)]
        used += [n for x in program.outputs for n in x.type.shape if isinstance(n, Expr)]
        known = {*sizes, *program.late}
        for step in walk(program.steps):
            used += [step.condition] if isinstance(step, Guard) else getattr(step, "values", ())
            known.update(step.symbols if isinstance(step, Define) else ())
        for symbol in (symbols := ir.symbols(used)):
            if symbol not in known:
                raise ir.UnsupportedError(f"the size {symbol.name} is not a dimension of any input")
        self.draws = graph.RUN in symbols

        names = unique_names(n.name if isinstance(n, Symbol) else str(n) for n in sizes)
        self._names = dict(zip(sizes, names, strict=True))
        names = unique_names(x.span.name for x in program.inputs)
        self.inputs = tuple(map(self._spec, names, (x.type for x in program.inputs)))
        self.outputs = tuple(self._spec(x.name, x.type) for x in program.outputs)
        self.late_outputs = tuple(
            at for at, x in enumerate(program.outputs) if not program.is_early(*x.type.shape)
        )
        sides = [tuple(runtime.Port(*port) for port in side) for side in program.ports or ()]
        self.ports = (sides[0], sides[1]) if sides else None

        self.frame = tir.Buffer("frame", (graph.LARGEST_SIZE,), ir.INDEX)
        words = (self.frame[at] for at in itertools.count(len(Frame)))
        self.dimensions = dict(zip(sizes, words, strict=False))
        """Each distinct input dimension that is not a number. The caller passes them all."""
        self.input_addresses = [next(words) for _ in program.inputs]
        self.output_addresses = [next(words) for _ in program.outputs]
        self.noise = {symbol: next(words) for symbol in (graph.RUN, graph.ENTROPY) if self.draws}
        self.late_dimensions = [
            (size, next(words))
            for at in self.late_outputs
            for size in program.outputs[at].type.shape
        ]
        self.first_slot = next(words).args[0]

    def _spec(self, name: str, kind: ir.TensorType) -> runtime.TensorSpec:
        shape = tuple(n if isinstance(n, int) else self._names.get(n) or str(n) for n in kind.shape)
        return runtime.TensorSpec(name, kind.dtype.numpy, shape)
