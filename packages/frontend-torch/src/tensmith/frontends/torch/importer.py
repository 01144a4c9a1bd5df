"""Translating the nodes of a functional ATen graph, one by one."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from tensmith import graph, ir
from tensmith.frontends.torch import operators, tensors  # noqa: F401 (registers the converters)
from tensmith.frontends.torch.context import (
    DRAWING,
    EXACT,
    Complex,
    Context,
    converter_for,
    example,
    lower_bound,
    name_of,
    touches_complex,
)
from tensmith.graph import Builder, Value
from tensmith.graph.importing import Missing

_USED_IN_TRAINING = ("aten.bernoulli", "aten.rrelu_with_noise")
_SHOWN_BY_THE_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")
_NUMBERS = {
    ir.INT64: (int, torch.SymInt),
    ir.FLOAT64: (float, torch.SymFloat),
    ir.BOOL: (bool, torch.SymBool),
}
_signature = functools.cache(inspect.signature)


class _UntranslatedError(Exception):
    """Something could not be translated, for a reason that is already on record."""


class Importer:
    """Goes on past what it cannot translate, so that one message can list all that is missing."""

    def __init__(self, b: Builder, missing: Missing | None = None, *, may_draw: bool) -> None:
        self.b, self.missing, self.may_draw = b, missing or Missing(), may_draw
        self.values: dict[Any, Any] = {}
        """For each node: a tensor, a number, a list of those, or a function for a subgraph."""
        self.failed: set[Any] = set()

    def weight(self, node: Any, tensor: Any) -> None:
        def constant() -> Value | Complex:
            if tensor.is_complex():
                parts = torch.view_as_real(tensor.resolve_conj())
                return Complex(self.b.constant(tensors.to_array(parts)))
            array = tensors.to_array(tensor)
            key = (Importer, array.ctypes.data, array.shape, array.strides, array.dtype)
            tied: Value = self.b.answers.setdefault(key, self.b.constant(array))
            return tied

        self._define(node, constant)

    def input(self, node: Any, x: Value) -> None:
        """Gives a node a tensor, of one element if the node stands for a number."""
        self.values[node] = from_tensor(Context(self.b, node), x, example(node))

    def output(self, argument: Any) -> Value:
        x = self.values[argument] if isinstance(argument, torch.fx.Node) else argument
        if x is _UntranslatedError:
            raise _UntranslatedError
        return Context(self.b, None).tensor(x, dtype_of(example(argument)))

    def translate(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            if node.op == "call_function":
                self._define(node, functools.partial(self._convert, node))
            elif node.op == "get_attr":
                member = operator.attrgetter(node.target)(node.graph.owning_module)
                if isinstance(member, torch.Tensor):
                    self.weight(node, member)
                else:
                    self.values[node] = functools.partial(self._subgraph, member.graph)

    def _define(self, node: Any, make: Callable[[], Any]) -> None:
        outer, self.b.span = self.b.span, _span(node)
        try:
            self.values[node] = make()
        except (_UntranslatedError, ir.UnsupportedError) as error:
            if isinstance(error, ir.UnsupportedError):
                self.missing.note(str(error), self.b.span.name)
            self.failed.add(node)
            self.values[node] = self._stand_in(example(node))
        except ir.CompileError as error:
            raise type(error)(f"{self.b.span}: {error}") from None
        finally:
            self.b.span = outer

    def _stand_in(self, result: Any) -> Any:
        """Something of the right type, with which to try the nodes that follow."""
        if isinstance(result, list | tuple):
            return [*map(self._stand_in, result)]
        try:
            dtype = dtype_of(result)
        except ir.UnsupportedError:
            return _UntranslatedError
        shape = [
            n if isinstance(n, int) else ir.Symbol(str(n)) for n in getattr(result, "shape", ())
        ]
        x = Value(ir.TensorType(tuple(shape), dtype), self.b.span)
        return from_tensor(Context(self.b, None), x, result)

    def _subgraph(self, body: Any, b: Builder, operands: Sequence[Any]) -> list[Value]:
        """Adds the nodes of a branch or a loop's body, and gives its results as tensors."""
        inner = Importer(b, self.missing, may_draw=self.may_draw)
        for node, x in zip(body.find_nodes(op="placeholder"), operands, strict=True):
            if isinstance(x, Value):
                inner.input(node, x)
            else:
                inner.values[node] = x
        inner.translate(body.nodes)
        if inner.failed:
            raise _UntranslatedError
        results = torch.utils._pytree.tree_leaves(body.output_node().args[0])
        return [*map(inner.output, results)]

    def _convert(self, node: Any) -> Any:
        if node.target is operator.getitem:
            return self._item(*node.args)
        name, on_complex = name_of(node.target), touches_complex(node)
        convert = converter_for(node.target, on_complex=on_complex)
        if convert is None or (convert in DRAWING and not self.may_draw):
            hint = "; if the module is training, call .eval()" * name.startswith(_USED_IN_TRAINING)
            kind = " on complex numbers" * on_complex
            raise ir.UnsupportedError(f"the operator {name}{kind}{hint}")

        def operand(source: Any) -> Any:
            if (x := self.values[source]) is _UntranslatedError:
                raise _UntranslatedError
            is_widened = isinstance(x, Value) and convert not in EXACT
            return graph.widened(self.b, x) if is_widened else x

        args, keywords = torch.fx.node.map_arg(_arguments(node), operand)
        c = Context(self.b, node)
        try:
            _signature(convert).bind(c, *args, **keywords)
        except TypeError:
            raise ir.UnsupportedError(f"the operator {name}") from None
        if any(isinstance(x, complex) for x in (*args, *keywords.values())):
            raise ir.UnsupportedError("a complex number")
        return _conformed(c, convert(c, *args, **keywords), example(node))

    def _item(self, source: Any, at: int) -> Any:
        if (items := self.values[source]) is _UntranslatedError or source in self.failed:
            raise _UntranslatedError
        if items[at] is None and any(user.args[1] == at and user.users for user in source.users):
            self.failed.add(source)
            raise ir.UnsupportedError(f"result {at + 1} of {name_of(source.target)}")
        return items[at]


def dtype_of(traced: Any) -> ir.DType:
    """The type of the tensor that holds a traced tensor or number."""
    if isinstance(traced, torch.Tensor):
        return tensors.type_of(traced)
    for dtype, kinds in reversed(_NUMBERS.items()):
        if isinstance(traced, kinds):
            return dtype
    raise ir.UnsupportedError(f"a value that is a {type(traced).__name__}")


def from_tensor(c: Context, x: Value, traced: Any) -> Any:
    """`x`, or its element if it stands for an integer or a truth value."""
    if isinstance(traced, _NUMBERS[ir.BOOL]):
        return graph.truth(c.builder, c.cast(x, ir.BOOL))
    if isinstance(traced, _NUMBERS[ir.INT64]):
        return c.size(c.cast(x, ir.INT64), "a size", lower_bound(traced))
    return x


def _span(node: Any) -> ir.Span:
    path = next(reversed((node.meta.get("nn_module_stack") or {"": ("",)}).values()))[0]
    kind = name_of(node.target) if node.op == "call_function" else ""
    return ir.Span(f"{path}/{node.name}" if path else node.name, kind)


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    args, keywords = list(node.args), {}
    for formal in node.target._schema.arguments[len(args) :]:
        value = node.kwargs.get(formal.name, formal.default_value)
        if not formal.kwarg_only:
            args.append(value)
        elif formal.name not in _SHOWN_BY_THE_RESULT:
            keywords[formal.name] = value
    return args, keywords


def _conformed(c: Context, result: Any, traced: Any) -> Any:
    """A converter's result, in the type that PyTorch gives it."""
    if isinstance(traced, list | tuple):
        return [_conformed(c, x, like) for x, like in zip(result, traced, strict=True)]
    if isinstance(result, ir.Expr) and result.dtype is ir.INDEX:
        is_cast = any(ir.is_op(x, ir.ops.CAST) for x in ir.walk(result))
        least = lower_bound(traced) if is_cast else 0
        return graph.settle(c.builder, result, least=least) if is_cast else ir.as_dim(result)
    if isinstance(result, ir.Const):
        return result.value
    if not isinstance(result, Value):
        return result
    if not isinstance(traced, torch.Tensor):
        return from_tensor(c, result, traced)
    if traced.is_complex():
        return Complex(c.cast(result, tensors.element_type(traced.dtype.to_real()).wide))
    pairs = zip(result.shape, traced.shape, strict=False)
    if result.ndim != traced.ndim or any(
        isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs
    ):
        raise ir.UnsupportedError(f"{name_of(c.node.target)} that gives {list(traced.shape)}")
    if result.dtype is (dtype := tensors.type_of(traced)):
        return result
    return graph.narrowed(c.builder, c.cast(result, dtype.wide), dtype)
