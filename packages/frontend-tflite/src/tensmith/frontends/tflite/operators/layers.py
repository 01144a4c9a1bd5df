"""Dense layers, convolutions, pooling, normalisations and resizing. Images are channels-last."""

from __future__ import annotations

import functools

from tensmith import ir, topi
from tensmith.frontends.tflite.activations import activate
from tensmith.frontends.tflite.converter import Context, converts
from tensmith.graph import Value, counting, layers, shaping, windows
from tensmith.graph.context import one_of
from tensmith.graph.images import resize_images

_LEAST_NORM = 1e-6

_AXES = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}
"""What turns each one's weights into those of a `topi.convolution`, or of the one it transposes."""


def _finished(c: Context, y: Value, bias: Value | None, activation: str) -> Value:
    return activate(c, y if bias is None else c.onto(topi.add, y, bias), activation)


def _is_same(padding: str) -> bool:
    return bool(one_of(padding, "padding", "SAME", "VALID") == "SAME")


@converts("FULLY_CONNECTED")
def fully_connected(
    c: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
) -> Value:
    one_of(weights_format, "FULLY_CONNECTED with weights_format", "DEFAULT")
    c.require(weights.ndim == 2, f"its weights must be a matrix, not {weights.type}")
    inputs, outputs = weights.shape[::-1]
    if not keep_num_dims and x.shape[-1:] != (inputs,):
        x = shaping.reshape(c, x, (-1, inputs))
    # The converter reshapes the flattened result back, which cancels if flattening comes last.
    y = counting.product(c, x, c(topi.transpose, weights, axes=(1, 0)))
    y = _finished(c, y, bias, fused_activation_function)
    return y if keep_num_dims else c.reshape(y, (ir.product(y.shape[:-1]), outputs))


@converts("BATCH_MATMUL")
def batch_matmul(
    c: Context, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False
) -> Value:
    c.require(min(x.ndim, y.ndim) > 1, f"it needs matrices, not {x.type} and {y.type}")
    x, y = (c.move_axis(z, -1, -2) if turned else z for z, turned in ((x, adj_x), (y, adj_y)))
    return c(topi.matmul, x, y)


def _convolution(
    operator: str,
    c: Context,
    first: Value,
    weights: Value,
    *others: Value | None,
    padding: str,
    stride_h: int,
    stride_w: int,
    stride_d: int = 1,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
    fused_activation_function: str = "NONE",
) -> Value:
    """A transposed one has the result's shape first, and its input after the weights."""
    is_transposed = "TRANSPOSE" in operator
    x, bias, *extra = (*(others if is_transposed else (first, *others)), None, None)
    if x is None or any(extra):
        raise ir.TypeCheckError("it has the wrong number of inputs")
    weights = c(topi.transpose, weights, axes=_AXES[operator])
    size = weights.shape[2:]
    strides = (stride_d, stride_h, stride_w)[-len(size) :]
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)[-len(size) :]
    shape = c.sizes(first, "a size", 0) if is_transposed else x.shape
    window = windows.window_over(shape, size, strides, dilations, same=_is_same(padding))
    if is_transposed:
        y = windows.convolution_to(c, x, weights, window, shape)
    else:
        y = windows.convolution(c, x, weights, window)
    return _finished(c, y, bias, fused_activation_function)


def _pool(
    kind: str,
    c: Context,
    x: Value,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: str,
) -> Value:
    size, strides = (filter_height, filter_width), (stride_h, stride_w)
    window = windows.window_over(x.shape, size, strides, same=_is_same(padding))
    if kind == "L2":
        y = layers.norm(c.builder, x, 2, topi.average_pool, window=window)
    elif kind == "MAX":
        y = windows.max_pool(c, x, window)
    else:
        y = c(topi.average_pool, x, window=window)
    return activate(c, y, fused_activation_function)


def _resize(
    mode: str,
    c: Context,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if mode == "linear" and not x.dtype.is_float:
        raise ir.UnsupportedError(f"RESIZE_BILINEAR of {x.dtype}")
    return resize_images(c, x, size, mode, align_corners, half_pixel_centers)


for _name in _AXES:
    converts(_name)(functools.partial(_convolution, _name))
for _name in ("AVERAGE", "L2", "MAX"):
    converts(f"{_name}_POOL_2D")(functools.partial(_pool, _name))
converts("RESIZE_BILINEAR")(functools.partial(_resize, "linear"))
converts("RESIZE_NEAREST_NEIGHBOR")(functools.partial(_resize, "nearest"))


@converts("SOFTMAX")
def softmax(c: Context, x: Value, *, beta: float) -> Value:
    return c(topi.softmax, x if beta == 1 else c(topi.multiply, x, beta), axes=(x.ndim - 1,))


@converts("LOG_SOFTMAX")
def log_softmax(c: Context, x: Value) -> Value:
    return c(topi.log_softmax, x, axes=(x.ndim - 1,))


@converts("L2_NORMALIZATION")
def normalize(c: Context, x: Value, *, fused_activation_function: str = "NONE") -> Value:
    one_of(fused_activation_function, "L2_NORMALIZATION with fused_activation_function", "NONE")
    length = layers.norm(c.builder, x, 2, topi.reduce_sum, axes=(x.ndim - 1,), keepdims=True)
    return c(topi.divide, x, c(topi.maximum, length, _LEAST_NORM))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(
    c: Context, x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    axis, size = topi.resolve_axis(-1, x.ndim), 2 * radius + 1
    return layers.local_response_norm(c.builder, x, axis, size, bias=bias, gain=alpha, beta=beta)
