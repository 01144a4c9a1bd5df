"""Evaluating tensor expressions with NumPy: the reference semantics, and the constant folder."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensmith import ir, tir
from tensmith.ir import Array, Const, Expr, Var, index, ops
from tensmith.te.procedures import Procedure
from tensmith.te.program import dependencies
from tensmith.te.scans import Scan
from tensmith.te.tensor import Tensor


class EvaluationError(ir.CompileError):
    """A check failed while evaluating."""


def evaluate(output: Tensor, inputs: Mapping[Tensor, Array]) -> Array:
    """The contents of `output`, given those of the placeholders. It may be a view of them."""
    arrays: dict[tir.Buffer, Array] = {}
    sizes: dict[Var, int] = {}
    for tensor, given in inputs.items():
        arrays[tensor] = array = np.asarray(given, tensor.dtype.numpy)
        pairs = zip(tensor.shape, array.shape, strict=False)
        sizes |= {size: actual for size, actual in pairs if isinstance(size, Var)}
    for tensor in dependencies([output]):
        for guard in tensor.guards:
            if ir.substitute(guard.condition, sizes) is not ir.TRUE:
                raise EvaluationError(guard.message)
        if isinstance(tensor, Procedure):
            _Interpreter(arrays, sizes).fill(tensor)
        elif tensor.body is not None:
            block = tir.Block(tensor, tensor.axes, tir.check_loads(tensor.body))
            arrays[tensor] = evaluate_block(block, arrays, sizes)
            if isinstance(tensor, Scan):
                combiner: Any = tensor.op.numpy
                with np.errstate(all="ignore"):
                    arrays[tensor] = combiner.accumulate(
                        arrays[tensor], tensor.axis, tensor.dtype.numpy
                    )
        elif tensor not in arrays:
            raise EvaluationError(f"no array is given for `{tensor}`")
        elif arrays[tensor].shape != tuple(_resolve(size, sizes) for size in tensor.shape):
            raise EvaluationError(f"`{tensor}` is given an array of shape {arrays[tensor].shape}")
    return arrays[output]


def evaluate_block(
    block: tir.Block, arrays: Mapping[tir.Buffer, Array], sizes: Mapping[Var, int] | None = None
) -> Array:
    """The contents of a block's buffer, read-only. Only the checks that it holds are made."""
    sizes = sizes or {}
    reduced = [k for reduction in ir.find(tir.Reduce, block.value) for k in reduction.axes]
    extents = {axis: _resolve(tir.extent(axis), sizes) for axis in (*block.axes, *reduced)}
    shape = tuple(extents[axis] for axis in block.axes)
    if 0 in shape:
        return np.empty(shape, block.buffer.dtype.numpy)
    value = block.value
    if 0 in extents.values():
        value = ir.rewrite(value, lambda x: x.init if isinstance(x, tir.Reduce) else x)
    known = {symbol: _resolve(symbol, sizes) for symbol in ir.symbols([value])}
    value, fails = tir.without_checks(ir.substitute(value, known))
    grid = _Grid(extents, arrays)
    with np.errstate(all="ignore"):
        if grid.evaluate(fails).any():
            raise EvaluationError("an index is out of range")
        result = grid.evaluate(value)
    return np.broadcast_to(result.reshape(result.shape[: len(shape)]), shape)


def evaluate_expression(expr: Expr, values: Mapping[Var, Array]) -> Array:
    """An expression that reads no buffer, at the points where its variables' arrays meet."""
    with np.errstate(all="ignore"):
        return _Grid({}, {}, values).evaluate(expr)


def _resolve(size: ir.Dim, sizes: Mapping[Var, int]) -> int:
    known = ir.as_dim(ir.substitute(ir.as_expr(size), sizes))
    if not isinstance(known, int):
        raise EvaluationError(f"the size {size} does not follow from the shapes of the inputs")
    if known < 0:
        raise EvaluationError(f"the size {size} must not be negative")
    return known


def _operate(node: Expr, args: Sequence[Any]) -> Any:
    if isinstance(node, ir.Sum):
        return sum((c * x for c, x in zip(node.coefficients, args, strict=True)), node.offset)
    assert isinstance(node, ir.Apply)
    if node.op in (ops.CAST, ops.BITCAST):
        return node.op.numpy(args[0], node.dtype)
    return functools.reduce(np.multiply, args) if node.op is ops.MUL else node.op.numpy(*args)


class _Interpreter:
    """Runs a procedure one statement at a time. It refuses any access outside a buffer."""

    def __init__(self, arrays: dict[tir.Buffer, Array], sizes: Mapping[Var, int]) -> None:
        self._arrays, self._sizes = arrays, sizes
        self._variables: dict[Var, Any] = dict(sizes)

    def fill(self, tensor: Procedure) -> None:
        with np.errstate(all="ignore"):
            self._run(tir.Allocate(tensor, tensor.statement))

    def _run(self, stmt: tir.Stmt) -> None:
        match stmt:
            case tir.Seq():
                for part in stmt.parts:
                    self._run(part)
            case tir.Store():
                self._arrays[stmt.target.buffer][self._at(stmt.target)] = self._value(stmt.value)
            case tir.Block():
                self._arrays[stmt.buffer][...] = evaluate_block(stmt, self._arrays, self._sizes)
            case tir.For():
                for at in range(self._value(stmt.extent)):
                    self._variables[stmt.var] = at
                    self._run(stmt.body)
            case tir.If():
                self._run(stmt.then if self._value(stmt.condition) else stmt.otherwise)
            case tir.While():
                while self._value(stmt.condition):
                    self._run(stmt.body)
            case tir.Allocate():
                shape = [_resolve(size, self._sizes) for size in stmt.buffer.shape]
                self._arrays[stmt.buffer] = np.zeros(shape, stmt.buffer.dtype.numpy)
                self._run(stmt.body)
            case tir.Marked():
                self._run(stmt.body)
            case tir.Let():
                self._variables[stmt.var] = self._value(stmt.value)
            case _:
                raise EvaluationError(f"a {type(stmt).__name__} cannot be evaluated")

    def _at(self, access: tir.Load) -> tuple[int, ...]:
        at = tuple([int(self._value(i)) for i in access.args])
        if not all(0 <= i < n for i, n in zip(at, self._arrays[access.buffer].shape, strict=True)):
            raise EvaluationError(f"`{access.buffer}` has no element at {list(at)}")
        return at

    def _value(self, root: Expr) -> Any:
        @functools.cache
        def value(node: Expr) -> Any:
            if isinstance(node, tir.Load):
                return self._arrays[node.buffer][self._at(node)]
            if ir.is_op(node, ops.SELECT):
                return value(node.args[1 if value(node.args[0]) else 2])
            if ir.is_op(node, ops.CHECK) and not value(node.args[0]):
                raise EvaluationError("an index is out of range")
            if isinstance(node, Const | Var):
                number = node.value if isinstance(node, Const) else self._variables[node]
                return np.asarray(number, node.dtype.numpy)
            return np.asarray(_operate(node, [*map(value, node.args)]), node.dtype.numpy)

        return value(root)


class _Grid:
    """Evaluates an expression at all points at once.

    Every array has one dimension for each axis, of length 1 if it does not vary along that axis.
    """

    def __init__(
        self,
        extents: dict[Var, int],
        arrays: Mapping[tir.Buffer, Array],
        known: Mapping[Var, Array] | None = None,
    ) -> None:
        self._extents, self._arrays = extents, arrays
        self._values: dict[Expr, Array] = {}
        self._values.update((known or {}).items())

    def evaluate(self, node: Expr) -> Array:
        if node not in self._values:
            value = np.asarray(self._compute(node), node.dtype.numpy)
            self._values[node] = value if value.ndim else value.reshape([1] * len(self._extents))
        return self._values[node]

    def _compute(self, node: Expr) -> Any:
        match node:
            case Const():
                return node.value
            case Var():
                shape = [size if axis is node else 1 for axis, size in self._extents.items()]
                return np.arange(self._extents[node]).reshape(shape)
            case tir.Load():
                return self._load(node)
            case tir.Reduce():
                return node.op.numpy(self.evaluate(node.init), self._reduce(node))
        return _operate(node, [self.evaluate(arg) for arg in node.args])

    def _load(self, load: tir.Load) -> Any:
        array = self._arrays[load.buffer]
        if array.size == 0:
            return 0
        view = self._view(array, load.args)
        if view is None and array.flags.c_contiguous:
            view = self._view(array.reshape(-1), [ir.ravel(load.args, array.shape)])
        if view is not None:
            return view
        # An index may stray only where a select discards what it reads.
        pairs = zip(load.args, array.shape, strict=True)
        return array[tuple(np.clip(self.evaluate(i), 0, size - 1) for i, size in pairs)]

    def _view(self, array: Array, indices: Sequence[Expr]) -> Array | None:
        """The elements as a view with no copy, if the indices are linear and within bounds."""
        origin, strides = [], dict.fromkeys(self._extents, 0)
        for position, size, step in zip(indices, array.shape, array.strides, strict=True):
            parts, offset = index.terms(position)
            reach = []
            for axis, c in parts.items():
                if not isinstance(axis, Var):
                    return None
                reach.append(c * max(self._extents[axis] - 1, 0))
                strides[axis] += c * step
            lowest = offset + sum(r for r in reach if r < 0)
            if lowest < 0 or lowest + sum(map(abs, reach)) >= size:
                return None
            origin.append(slice(offset, None))
        shape = [size if strides[axis] else min(size, 1) for axis, size in self._extents.items()]
        # as_strided fails on float8_e5m2 itself.
        bits = np.asarray(array[tuple(origin)]).view(f"u{array.itemsize}")
        return as_strided(bits, shape, list(strides.values()), writeable=False).view(array.dtype)

    def _reduce(self, node: tir.Reduce) -> Any:
        positions = range(len(self._extents))
        reduced = tuple(at for at, axis in enumerate(self._extents) if axis in node.axes)

        def spread(x: Array) -> Array:
            sizes = list(self._extents.values())
            return np.broadcast_to(
                x, [sizes[at] if at in reduced else x.shape[at] for at in positions]
            )

        if node.op is ops.ADD and ir.is_op(node.term, ops.MUL) and node.dtype.numpy.kind in "fiu":
            # A contraction. The products are never all held at once.
            operands: list[Any] = []
            for x in map(spread, map(self.evaluate, node.term.args)):
                operands += [x.squeeze(), [at for at in positions if x.shape[at] != 1]]
            kept = sorted({at for labels in operands[1::2] for at in labels}.difference(reduced))
            total = np.einsum(*operands, kept, optimize=True)
            return np.expand_dims(total, [at for at in positions if at not in kept])
        combiner: Any = node.op.numpy
        return combiner.reduce(
            spread(self.evaluate(node.term)), reduced, node.dtype.numpy, keepdims=True
        )
