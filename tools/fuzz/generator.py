"""A builder that makes random choices: of sizes, of data, and of how arguments are given."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import helper

from fuzz.builder import MOST_ELEMENTS, Builder, element_type
from fuzz.oracles import RUNTIME
from fuzz.tensors import Array, Size, Tensor, need

FLOATS = ["float32"] * 6 + ["float64", "float16"]
INTEGERS = ["int64", "int64", "int32", "int32", "int16", "int8"]
INTEGERS += ["uint8", "uint8", "uint16", "uint32", "uint64"]
TYPES = [*FLOATS * 3, *INTEGERS, "bool", "bool"]


class Generator(Builder):
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.choice, self.randint = self.random.choice, self.random.randint
        symbolic, empty = self.chance(0.4), self.chance(0.2)
        super().__init__(self.randint(self.choice([7, 13, 18]), 28), 3 if symbolic else 2)
        self.extreme = self.chance(0.35)
        self.sizes = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 9, 17] + [0, 0] * empty
        self.sizes += [16, 32, 49, 64, 70, 130] * self.chance(0.1)
        self.symbols = [(2, 1, 5), (4, 3, 0) if empty else (3, 7, 1), (6, 4, 9)] * symbolic
        self.pool: list[Tensor] = []
        """What later nodes may read."""

    def chance(self, p: float) -> bool:
        return self.random.random() < p

    def flag(self) -> int | None:
        return self.choice([None, 0, 1, 1])

    def maybe(self, *options: Any) -> Any:
        return self.choice([None, *options])

    def size(self) -> int:
        return self.choice(self.sizes)

    def dims(self, rank: int) -> list[Size]:
        return [
            self.choice(self.symbols) if self.symbols and self.chance(0.4) else self.size()
            for _ in range(rank)
        ]

    def axis(self, rank: int) -> int:
        need(rank)
        return self.axes(rank, 1)[0]

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        count = self.randint(min(rank, 1), min(rank, 3)) if count is None else count
        chosen = self.random.sample(range(rank), count)
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    # Tensors

    def data(self, shape: Sequence[int], dtype: npt.DTypeLike, extreme: bool = False) -> Array:
        kind: np.dtype[Any] = np.dtype(dtype)
        whole = self.numbers.integers(0 if kind.kind == "u" else -8, 9, shape)
        if kind.kind == "b":
            return np.asarray(whole > 0)
        data = np.array(whole / 4 if kind.kind == "f" else whole, kind)
        for _ in range(self.randint(1, 3) if extreme and data.size else 0):
            data.flat[self.randint(0, data.size - 1)] = self.choice(
                [np.nan, np.inf, -np.inf, -0.0]
                if kind.kind == "f"
                else [np.iinfo(kind).min, np.iinfo(kind).max, np.iinfo(kind).max - 1]
            )
        return data

    def drawn(
        self, dims: Sequence[Size], draw: Callable[[list[int]], Any], fixed: float = 0.7
    ) -> Tensor:
        """What `draw` makes of a shape: a constant with the chance `fixed`, or else an input."""
        shapes = [[n if isinstance(n, int) else n[at] for n in dims] for at in range(self.runs)]
        need(all(np.prod(shape) < MOST_ELEMENTS for shape in shapes))
        if all(isinstance(n, int) for n in dims) and self.chance(fixed):
            return self.constant(draw(shapes[0]))
        return self.input(np.asarray(draw(shape)) for shape in shapes)

    def operand(self, dims: Sequence[Size], dtype: npt.DTypeLike, fixed: float = 0.6) -> Tensor:
        extreme = self.extreme and self.chance(0.5 if fixed else 1)
        return self.drawn(dims, lambda shape: self.data(shape, dtype, extreme), fixed)

    def weights(self, dims: Sequence[Size], dtype: npt.DTypeLike, scale: float = 1) -> Tensor:
        """Finite, and mostly constant."""
        return self.drawn(dims, lambda s: np.asarray(self.data(s, dtype) * scale, dtype), 0.8)

    def among(self, options: Sequence[Any], dims: Sequence[Size], dtype: npt.DTypeLike) -> Tensor:
        need(options)
        return self.drawn(dims, lambda s: np.asarray(self.numbers.choice(options, s), dtype))

    def argument(self, *options: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> Tensor:
        """A constant, or an input that is one of the options in each run."""
        values = [np.asarray(self.choice(options), dtype) for _ in range(self.runs)]
        return self.constant(values[0]) if self.chance(0.7) else self.input(values)

    def partner(self, x: Tensor, dtype: npt.DTypeLike | None = None) -> Tensor:
        """Something that broadcasts with `x`."""
        kind = x.dtype if dtype is None else np.dtype(dtype)

        def fits(y: Tensor) -> bool:
            pairs = zip(reversed(x.dims), reversed(y.dims), strict=False)
            return y.dtype == kind and all(a == b or 1 in (a, b) for a, b in pairs)

        if self.chance(0.4) and (others := list(filter(fits, self.pool))):
            return self.choice(others)
        dims = [self.size() if n == 1 else n for n in x.dims]
        return self.operand(self.shrunk(dims), kind)

    def shrunk(self, dims: Sequence[Size]) -> list[Size]:
        """Sizes that broadcast to these. One that varies may be 1 in some runs only."""
        kept: list[Size] = []
        for n in dims[self.randint(0, len(dims)) :]:
            if isinstance(n, tuple) and self.chance(0.1):
                kept.append((1, *n[1:]))
            else:
                kept.append(1 if self.chance(0.35) else n)
        return kept

    # Nodes

    def many(self, count: int, op: str, *inputs: Tensor | None, **options: Any) -> list[Tensor]:
        """Adds a node. An option is an attribute, an input or left out, as the opset has it."""
        schema, attributes = self.schema(op), {}
        slots, given = [formal.name for formal in schema.inputs], list(inputs)
        for name, value in options.items():
            if value is not None and name in schema.attributes:
                need(value != [])
                attributes[name] = value
            elif value is not None and name in slots:
                given += [None] * (slots.index(name) + 1 - len(given))
                tensor = value if isinstance(value, Tensor) else self.argument(value)
                given[slots.index(name)] = tensor
        while given and given[-1] is None:
            given.pop()
        need(schema.min_input <= len(given) <= schema.max_input and count <= schema.max_output)
        for formal, x in zip(schema.inputs, given, strict=False):
            need(x or formal.option == schema.FormalParameterOption.Optional)
        names = [self.name() for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in given], names, **attributes)
        return self.add([node], names)

    def node(self, op: str, *inputs: Tensor | None, **options: Any) -> Tensor:
        return self.many(1, op, *inputs, **options)[0]

    def cast(self, x: Tensor, dtype: npt.DTypeLike, like: bool = False) -> Tensor:
        kind = np.dtype(dtype)
        if x.is_float and kind.kind != "f":
            need(not x.error)
        if x.is_float and kind.kind in "iu":
            # ONNX leaves the result undefined outside the integer type's range.
            need(x.finite and x.magnitude < 128)
            x = self.node("Abs", x) if kind.kind == "u" else x
        # It skips the rounding between two nodes that it computes in float32, and so the overflow.
        self.distrust(RUNTIME, kind == np.float16 and x.magnitude > 65504)
        if like:
            return self.node("CastLike", x, self.operand(self.dims(1), kind))
        return x if x.dtype == kind else self.node("Cast", x, to=element_type(kind))

    def shape(self, x: Tensor, dims: Sequence[int | list[int]]) -> Tensor:
        """A shape, computed from that of `x` as exporters do. `[axis]` is a size of `x`."""
        if all(isinstance(n, int) for n in dims):
            return self.argument(np.array(dims))
        sizes = self.node("Shape", x)
        parts = [
            self.constant([n], np.int64)
            if isinstance(n, int)
            else self.node("Gather", sizes, self.constant(n, np.int64))
            for n in dims
        ]
        return self.node("Concat", *parts, axis=0)
