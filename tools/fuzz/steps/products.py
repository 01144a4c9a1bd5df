"""Matrix products, and the layers that are made of them."""

from __future__ import annotations

import numpy as np

from fuzz.generator import Generator
from fuzz.oracles import REFERENCE
from fuzz.steps import step
from fuzz.tensors import Size, Tensor, least, need, static


def scaled_and_shifted(g: Generator, y: Tensor, dims: list[Size]) -> Tensor:
    """What folds into the weights before it."""
    for op in g.random.choices(["Add", "Mul"], k=0 if y.disputed else g.randint(0, 2)):
        y = g.node(op, y, g.weights(dims, y.dtype))
    return y


@step("MatMul", 8, ranks=(1, 5))
def dense(g: Generator, op: str, x: Tensor) -> Tensor:
    if g.chance(0.2):
        rows = g.choice([[], g.dims(1)])
        return g.node(op, g.operand([*rows, x.dims[-2:][0]], x.dtype), x)
    batch, width = g.shrunk(x.dims[:-2]) if g.chance(0.3) else [], g.size()
    y = g.node(op, x, g.operand([*batch, x.dims[-1], width], x.dtype, 0.8))
    return scaled_and_shifted(g, y, [width])


@step("Gemm", 3, ranks=(2, 2))
def gemm(g: Generator, op: str, x: Tensor) -> Tensor:
    left, right, width = g.flag(), g.flag(), g.size()
    rows, depth = x.dims[:: -1 if left else 1]
    weights = g.operand([width, depth] if right else [depth, width], x.dtype, 0.8)
    bias = g.maybe(*[g.weights(g.shrunk([rows, width]), x.dtype)] * 2)
    g.distrust(
        REFERENCE, not x.is_float and max(x.magnitude, weights.magnitude) > 1000
    )  # in floats
    alpha, beta = (g.maybe(0.5, -2.0) if x.is_float else None for _ in range(2))
    return g.node(op, x, weights, bias, transA=left, transB=right, alpha=alpha, beta=beta)


@step("Einsum", 2, ranks=(1, 4))
def einsum(g: Generator, op: str, x: Tensor) -> Tensor:
    sizes = dict(zip("abcd", x.dims, strict=False))
    terms, operands = ["".join(sizes)], [x]
    sizes |= dict(zip("yz", g.dims(2), strict=True))
    for _ in range(g.choice([0, 1, 1, 2])):
        terms.append("".join(g.random.choices(list(sizes), k=g.randint(1, 3))))
        operands.append(g.weights([sizes[letter] for letter in terms[-1]], x.dtype))
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(g.random.sample(letters, g.randint(0, len(letters))))
    # A product of sums is not the sum of the products when one of them is infinite.
    need(x.finite or len(terms) == 1)
    return g.node(op, *operands, equation=",".join(terms) + result * g.chance(0.8))


@step("Det", 0.7, ranks=(1, 3))
def determinant(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.finite and x.magnitude <= 2 and 0 < (size := static(x.dims[-1])) < 4)
    rows = g.node("Unsqueeze", x, axes=[x.ndim - 1])
    return g.node(op, g.node("Add", rows, g.weights([size, size], x.dtype, 0.25)))


@step("Softmax", 2, ranks=(2, 4))
def spelled_attention(g: Generator, op: str, x: Tensor) -> Tensor:
    dims, swap = [x.dims[-1], g.size()], [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    q, k, v = (g.node("MatMul", x, g.weights(dims, x.dtype, 0.5)) for _ in range(3))
    scores = g.node("MatMul", q, g.node("Transpose", k, perm=swap))
    scores = g.node("Mul", scores, g.constant(1 / 16, x.dtype))
    if g.chance(0.5):
        scores = g.node("Add", scores, g.operand(g.shrunk(scores.dims), x.dtype))
    return g.node("MatMul", g.node(op, scores, axis=x.ndim - 1), v)


@step("Attention", 3, ranks=(4, 4))
def attention(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    batch, heads, length, width = x.dims
    shared, others = g.choice([1, static(heads)]), g.randint(1, 5)
    k, v = (g.weights([batch, shared, others, n], x.dtype, 0.5) for n in (width, g.randint(1, 4)))
    past = [g.weights([batch, shared, 2, y.dims[3]], x.dtype) for y in (k, v)] * g.chance(0.3)
    mask = g.maybe(g.weights([length, others + len(past)], g.choice([x.dtype, np.dtype(bool)])))
    options = {"is_causal": g.flag(), "scale": g.maybe(0.25), "softcap": g.maybe(2.0)}
    return g.many(1 + len(past), op, x, k, v, mask, *past, **options)[0]


@step("RotaryEmbedding", ranks=(4, 4))
def rotary(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled)
    if static(x.dims[3]) % 2:
        x = g.node("Concat", x, x, axis=3)
    half, rows = g.randint(1, static(x.dims[3]) // 2), [x.dims[0], x.dims[2]]
    positions = g.maybe(g.among(range(5), rows, np.int64))
    tables = [g.weights([5, half] if positions else [*rows, half], x.dtype) for _ in range(2)]
    return g.node(op, x, *tables, positions, interleaved=g.flag(), rotary_embedding_dim=2 * half)


@step("RNN GRU LSTM", ranks=(3, 3), types=("float32",))
def recurrent(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    length, batch, width = x.dims
    direction, hidden = g.choice(["forward", "reverse", "bidirectional"]), g.choice([1, 2, 5])
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden

    def weights(*dims: Size) -> Tensor:
        return g.weights([ways, *dims], x.dtype, 0.25)

    lengths = g.maybe(g.among(range(1, least(length) + 1), [batch], np.int32))
    g.distrust(REFERENCE, lengths)  # it ignores them
    results = g.many(
        g.randint(1, 2 + (op == "LSTM")),
        op,
        *(x, weights(gates, width), weights(gates, hidden), g.maybe(weights(2 * gates))),
        sequence_lens=lengths,
        initial_h=g.maybe(weights(batch, hidden)),
        initial_c=g.maybe(weights(batch, hidden)),
        P=g.maybe(weights(3 * hidden)),
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=g.flag(),
    )
    return g.choice(results)


@step("CausalConvWithState", 2, ranks=(3, 3))
def causal_convolution(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled)
    (batch, channels, _), size = x.dims, g.randint(2, 4)
    weights, bias = g.weights([channels, 1, size], x.dtype), g.weights([channels], x.dtype)
    past = g.maybe(g.weights([batch, channels, size - 1], x.dtype))
    return g.many(2, op, x, weights, g.maybe(bias), past, activation=g.maybe("silu"))[0]


@step("LinearAttention", 2, ranks=(3, 3), types=("float32",))
def linear_attention(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    rule, rows = g.choice(["linear", "gated", "delta", "gated_delta"]), x.dims[:2]
    return g.many(
        2,
        op,
        *(x, g.weights(x.dims, x.dtype, 0.125), g.weights([*rows, 3], x.dtype)),
        decay=g.among([-1, -0.25], [*rows, 1], x.dtype) if "gated" in rule else None,
        beta=g.among([0.25, 0.5], [*rows, 1], x.dtype) if "delta" in rule else None,
        update_rule=rule,
        q_num_heads=1,
        kv_num_heads=1,
    )[0]


@step("DFT", 0.7, ranks=(2, 4), types=("float32", "float64"))
def fourier(g: Generator, op: str, x: Tensor) -> Tensor:
    # Which results an infinity turns into NaN depends on the algorithm.
    need(x.filled and x.finite)
    axis, x = g.randint(1, x.ndim - 1), g.node("Unsqueeze", x, axes=[x.ndim])
    length = g.maybe(g.argument(2, 5, 8))
    if g.chance(0.5):
        return g.node(op, x, length, axis=axis, onesided=g.flag())
    x = g.node("Concat", x, g.weights(x.dims, x.dtype), axis=-1)
    return g.node(op, x, length, axis=axis, inverse=g.flag())


@step("STFT", 0.5, ranks=(2, 2), types=("float32", "float64"))
def short_time_fourier(g: Generator, op: str, x: Tensor) -> Tensor:
    need(x.filled and x.finite)
    size, x = g.randint(1, least(x.dims[1])), g.node("Unsqueeze", x, axes=[2])
    window = g.maybe(g.weights([size], x.dtype))
    return g.node(op, x, g.argument(1, 2, 3), window, g.argument(size), onesided=g.flag())


@step("MelWeightMatrix", 0.3, types=("float32",))
def mel(g: Generator, op: str, x: Tensor) -> Tensor:
    edges = g.argument(3, 11, dtype=x.dtype), g.argument(29, 41, dtype=x.dtype)
    return g.node(op, g.argument(2, 5), g.argument(16, 30), g.argument(100), *edges)
