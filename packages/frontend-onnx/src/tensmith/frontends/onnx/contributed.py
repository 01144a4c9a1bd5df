"""Registering the operators that ONNX Runtime adds. onnx has no schemas to check them against."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from tensmith import ir
from tensmith.frontends.onnx.converter import Context, Results, converts
from tensmith.graph import Value

_F = TypeVar("_F", bound=Callable[..., Results])


def _conforms(argument: object, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        return any(_conforms(argument, part) for part in parts)
    if origin is tuple:
        return isinstance(argument, tuple) and all(_conforms(x, parts[0]) for x in argument)
    return isinstance(argument, hint)


def contributed(
    *operators: str, exact: bool = False, domain: str = "com.microsoft"
) -> Callable[[_F], _F]:
    """Like `converts`, but a node's inputs and attributes must fit the converter's annotations."""

    def register(function: _F) -> _F:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(c: Context, *inputs: Value | None, **attributes: Any) -> Results:
            hints = typing.get_type_hints(function)
            for name, given in signature.bind(c, *inputs, **attributes).arguments.items():
                is_many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                if not all(_conforms(x, hints[name]) for x in (given if is_many else [given])):
                    fault = "is left out" if given is None else f"cannot be {given!r}"
                    raise ir.CompileError(f"the node is not valid: its {name} {fault}")
            return function(c, *inputs, **attributes)

        converts(*(f"{domain}.{name}".lstrip(".") for name in operators), exact=exact)(checked)
        return function

    return register


def require_shape(c: Context, x: Value | None, role: str, *shape: ir.Dim | None) -> None:
    """None stands for any size."""
    if x is not None:
        pairs = [(a, b) for a, b in zip(x.shape, shape, strict=False) if b is not None]
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        fits = x.ndim == len(shape) and ir.all_of(ir.equal(*pair) for pair in pairs)
        c.require(fits, f"its {role} must have the shape [{wanted}], and is {x.type}")


def require_floats(c: Context, *tensors: Value | None) -> None:
    for x in filter(None, tensors):
        c.require(x.dtype.is_float, f"it needs floats, not {x.type}")


def integers(c: Context, x: Value) -> Value:
    c.require(x.dtype.is_integer, f"it needs integers, not {x.type}")
    return c.cast(x, ir.INT64)


def refuse_given(operator: str, **inputs: object) -> None:
    if names := [name for name, given in inputs.items() if given]:
        raise ir.UnsupportedError(f"{operator} with {', '.join(names)}")
