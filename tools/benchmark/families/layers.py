"""Recurrent layers, attention, random numbers, and ONNX Runtime's fused operators."""

from __future__ import annotations

import math

import numpy as np

from benchmark.families import Case, Families, integers, normal

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ROWS = {"small": (1, 16, 128), "large": (8, 512, 768)}


def _recurrent(op: str, batch: int, hidden: int, direction: str, more: str = "") -> Case:
    rows = (1 + (direction == "bidirectional"), _GATES[op] * hidden)
    weights = {name: normal(*rows, hidden) / math.sqrt(hidden) for name in "wr"}
    return Case(
        f"{op}, {direction}, batch {batch}, hidden {hidden}",
        f'y = {op}<hidden_size = {hidden}, direction = "{direction}"{more}>(x, w, r, b)',
        {"x": normal(50, batch, hidden)},
        weights | {"b": normal(rows[0], 2 * rows[1])},
    )


def _attention() -> list[Case]:
    def heads(batch: int, count: int, length: int, shared: int) -> dict[str, np.ndarray]:
        sizes = {"q": count, "k": shared, "v": shared}
        return {name: normal(batch, n, length, 64) for name, n in sizes.items()}

    rows = {name: normal(4, 128, 768) for name in "qkv"}
    cache = {name: normal(1, 4, 511, 64) for name in ("pk", "pv")}
    return [
        Case("small", "y = Attention(q, k, v)", heads(1, 4, 16, 4)),
        Case("large", "y = Attention(q, k, v)", heads(1, 12, 512, 12)),
        Case("causal, grouped", "y = Attention<is_causal = 1>(q, k, v)", heads(1, 16, 512, 4)),
        Case(
            "masked, three axes",
            "y = Attention<q_num_heads = 12, kv_num_heads = 12>(q, k, v, m)",
            rows | {"m": integers(8, 4, 1, 128, 128) > 0},
        ),
        Case(
            "one token with a cache",
            'y, nk, nv = Attention<is_causal = 1>(q, k, v, "", pk, pv)',
            heads(1, 16, 1, 4) | cache,
            outputs=("y", "nk", "nv"),
        ),
    ]


def _rotary(length: int, interleaved: int) -> Case:
    return Case(
        f"{'interleaved' if interleaved else 'halves'}, {length} tokens",
        f"y = RotaryEmbedding<interleaved = {interleaved}>(x, c, s, at)",
        {"x": normal(1, 16, length, 64), "at": integers(2048, 1, length)},
        {name: normal(2048, 32) for name in "cs"},
    )


def _random(size: str) -> list[Case]:
    x, noise = {"x": normal(*_ROWS[size])}, math.inf  # the engines draw different numbers
    return [
        Case(f"normal, {size}", "y = RandomNormalLike(x)", x, opset=21, tolerance=noise),
        Case(f"uniform, {size}", "y = RandomUniformLike(x)", x, opset=21, tolerance=noise),
        Case(
            f"multinomial, {size}",
            "y = Multinomial<sample_size = 4>(x)",
            {"x": normal(8, 64 if size == "small" else 32000)},
            opset=21,
            tolerance=noise,
        ),
        Case(f"dropout, {size}", "y = Dropout(x, r, t)", x, {"r": 0.1, "t": True}, tolerance=noise),
    ]


def _fused(size: str) -> list[Case]:
    batch, length, width = shape = _ROWS[size]
    x, vectors = {"x": normal(*shape)}, {name: normal(width) for name in "gb"}
    short = (batch, min(length, 128), width)
    return [
        Case(f"BiasGelu, {size}", "y = com.microsoft.BiasGelu(x, b)", x, vectors),
        Case(
            f"SkipLayerNormalization, {size}",
            "y = com.microsoft.SkipLayerNormalization(x, s, g, b)",
            x | {"s": normal(*shape)},
            vectors,
        ),
        Case(
            f"Attention, {size}",
            f"y = com.microsoft.Attention<num_heads = {width // 64}>(x, w, b, m)",
            {"x": normal(*short), "m": np.ones(short[:2], np.int32)},
            {"w": normal(width, 3 * width) / math.sqrt(width), "b": normal(3 * width)},
        ),
    ]


def _grouped(length: int, past: int) -> Case:
    given = {name: normal(1, length, 64 * n) for name, n in {"q": 16, "k": 4, "v": 4}.items()}
    given |= {name: normal(1, 4, past, 64) for name in ("pk", "pv")}
    given |= {"n": np.array([past + length - 1], np.int32), "t": np.array(past + length, np.int32)}
    return Case(
        f"GroupQueryAttention, {length} after {past}",
        "y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 16, kv_num_heads = 4>"
        "(q, k, v, pk, pv, n, t)",
        given,
        outputs=("y", "nk", "nv"),
    )


def families() -> Families:
    return {
        "recurrent": [
            *(
                _recurrent("LSTM", batch, hidden, direction)
                for direction in ("forward", "bidirectional")
                for batch in (1, 32)
                for hidden in (64, 256, 512)
            ),
            *(
                _recurrent("GRU", batch, hidden, "forward", ", linear_before_reset = 1")
                for batch, hidden in ((1, 64), (1, 512), (32, 256))
            ),
            *(_recurrent(op, n, 128, "bidirectional") for op in ("GRU", "RNN") for n in (1, 32)),
        ],
        "attention": _attention(),
        "rotary": [_rotary(length, interleaved) for length in (1, 512) for interleaved in (0, 1)],
        "random": [case for size in _ROWS for case in _random(size)],
        "fused": [*_fused("small"), *_fused("large"), _grouped(256, 0), _grouped(1, 511)],
    }
