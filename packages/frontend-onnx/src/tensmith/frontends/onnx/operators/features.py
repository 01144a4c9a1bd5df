"""Operators that prepare features for a classical model. Those of strings are refused."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tensmith import ir, te, topi
from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, layers
from tensmith.ir import Array, DType, Expr
from tensmith.topi import lookup

Floats = tuple[float, ...]
Ints = tuple[int, ...]


def as_rows(c: Context, x: Value) -> Value:
    c.require(x.ndim in (1, 2), f"it needs a vector or a matrix, not {x.type}")
    return c.reshape(x, (1, *x.shape)[-2:])


@converts("TfIdfVectorizer")
def tf_idf_vectorizer(
    c: Context,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    weights: Floats = (),
) -> Value:
    one_of(mode, "TfIdfVectorizer with mode", "TF", "IDF", "TFIDF")
    c.require(0 < min_gram_length <= max_gram_length, "its lengths must be positive, and in order")
    c.require(max_skip_count >= 0, "it cannot skip a negative number of tokens")
    grams: list[Ints] = []
    for n, (start, stop) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        fits = 0 <= start <= stop <= len(pool_int64s) and (stop - start) % n == 0
        c.require(fits, "ngram_counts must cut its pool into whole n-grams")
        grams += (pool_int64s[at : at + n] for at in range(start, stop, n))
    fits = len(grams) == len(ngram_indexes) > 0 and min(ngram_indexes) >= 0
    c.require(fits, f"ngram_indexes must name a column for each of {len(grams)} n-grams")
    c.require(
        len(weights) in (0, len(grams)), f"it needs a weight for each of {len(grams)} n-grams"
    )
    entries = zip(
        ngram_indexes, weights if weights and mode != "TF" else [1] * len(grams), strict=True
    )
    lengths = range(min_gram_length, max_gram_length + 1)
    pairs = [pair for pair in zip(grams, entries, strict=True) if len(pair[0]) in lengths]
    counted, width = dict(pairs), max(ngram_indexes) + 1
    c.require(len(counted) == len(pairs), "its pool has an n-gram twice")
    y = c(
        lookup.count_ngrams,
        as_rows(c, x),
        *map(c.builder.constant, lookup.tabulate_ngrams(counted)),
        width=width,
        longest=max(map(len, counted), default=1),
        skips=max_skip_count,
        once=mode == "IDF",
    )
    return c.reshape(y, (*x.shape[:-1], width))


@topi.elementwise
def _key(x: Expr, *, by_value: bool) -> Expr:
    """The bits of a float. By value, all NaNs are one key, and so are the two zeros."""
    bits = ir.bitcast(x, f"int{x.dtype.bits}")
    return ir.select(ir.equal(x, x), ir.select(ir.equal(x, 0), 0, bits), -1) if by_value else bits


@topi.elementwise
def _from_bits(x: Expr, *, dtype: DType) -> Expr:
    return ir.bitcast(x.astype(f"int{dtype.bits}"), dtype) if dtype.is_float else x.astype(dtype)


def _bits(x: Array) -> list[int]:
    return [*x.view(f"i{x.itemsize}").tolist()]


def _given(
    c: Context, role: str, tensor: Array | None, floats: Floats | None, ints: Ints | None
) -> Array:
    forms = (tensor, None), (floats, np.float32), (ints, np.int64)
    given = [np.array(x, dtype).ravel() for x, dtype in forms if x is not None]
    c.require(len(given) == 1, f"it needs exactly one list of {role}")
    allowed = given[0].dtype.name in ("int16", "int32", "int64", "float32", "float64")
    c.require(allowed, f"its {role} cannot be {given[0].dtype}")
    return given[0]


@converts("ai.onnx.ml.LabelEncoder")
def label_encoder(
    c: Context,
    x: Value,
    *,
    keys_tensor: Array | None = None,
    keys_floats: Floats | None = None,
    keys_int64s: Ints | None = None,
    values_tensor: Array | None = None,
    values_floats: Floats | None = None,
    values_int64s: Ints | None = None,
    default_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",
) -> Value:
    keys = _given(c, "keys", keys_tensor, keys_floats, keys_int64s)
    values = _given(c, "values", values_tensor, values_floats, values_int64s)
    c.require(keys.dtype == x.dtype.numpy, f"keys of {keys.dtype} do not fit {x.type}")
    c.require(len(keys) == len(values), f"it has {len(keys)} keys and {len(values)} values")
    dtype, by_value = ir.as_dtype(values.dtype), c.opset >= 4
    if (default := default_tensor) is None:
        default = np.array(default_float if dtype.is_float else default_int64).astype(values.dtype)
    fits = default.size == 1 and default.dtype == values.dtype
    c.require(fits, f"its default must be one {dtype}")
    if x.dtype.is_float:
        x, given = c(_key, x, by_value=by_value), te.placeholder(keys.shape, x.dtype)
        keys = te.evaluate(_key(given, by_value=by_value), {given: keys})
    entries = dict(zip(_bits(keys), _bits(values), strict=True))
    table = c.builder.constant(lookup.tabulate(entries, *_bits(default.ravel())))
    return c(_from_bits, c(lookup.look_up, x, table), dtype=dtype)


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(c: Context, x: Value, indices: Value) -> Value:
    """A vector gives a matrix of one row."""
    y = c(topi.take, x, c.reshape(indices, [indices.type.size]), axis=-1)
    return c.reshape(y, (1, *y.shape)) if x.ndim == 1 else y


@converts("ai.onnx.ml.Binarizer")
def binarizer(c: Context, x: Value, *, threshold: float = 0.0) -> Value:
    real = x if x.dtype.is_float else c.cast(x, ir.FLOAT64)
    return c.cast(c(topi.less, threshold, real), x.dtype)


def _per_feature(c: Context, x: Value, role: str, numbers: Floats) -> Value:
    fits = len(numbers) == 1 or (x.ndim > 0 and ir.equal(x.shape[-1], len(numbers)))
    c.require(fits, f"it needs one {role}, or one for each feature of {x.type}, not {len(numbers)}")
    return c.builder.constant(np.squeeze(np.array(numbers).astype(x.dtype.numpy)))


@converts("ai.onnx.ml.Scaler")
def scaler(c: Context, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    x = x if x.dtype.is_float else c.cast(x, ir.FLOAT64)
    centred = c(topi.subtract, x, _per_feature(c, x, "offset", offset))
    return c.cast(c(topi.multiply, centred, _per_feature(c, x, "scale", scale)), ir.FLOAT32)


@converts("ai.onnx.ml.Imputer")
def imputer(
    c: Context,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    if not x.dtype.is_float:
        imputed: Floats = imputed_value_int64s
        is_missing = c(topi.equal, c.cast(x, ir.INT64), replaced_value_int64)
    elif math.isnan(replaced_value_float):
        imputed, is_missing = imputed_value_floats, c(topi.is_nan, x)
    else:
        imputed, is_missing = imputed_value_floats, c(topi.equal, x, replaced_value_float)
    return c(topi.where, is_missing, _per_feature(c, x, f"imputed {x.dtype}", imputed), x)


@converts("ai.onnx.ml.Normalizer")
def normalizer(c: Context, x: Value, *, norm: str = "MAX") -> Value:
    x = c.cast(x, ir.FLOAT32)
    if one_of(norm, "Normalizer with norm", "MAX", "L1", "L2") == "MAX":
        size = c(topi.reduce_max, x, axes=(-1,), keepdims=True)
    else:
        size = layers.norm(c.builder, x, int(norm[1]), topi.reduce_sum, axes=(-1,), keepdims=True)
    return c(topi.divide, x, c(topi.where, c(topi.equal, size, 0), 1, size))
