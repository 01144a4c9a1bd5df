"""Type inference, sharing, and the folding of constants and of arithmetic on sizes."""

import numpy as np
import pytest

from tensmith import graph, ir, topi
from tensmith.graph import Kind

n, m = ir.Symbol("n"), ir.Symbol("m")


def sizes(b, *dims):
    return b.literal(map(ir.as_expr, dims), (len(dims),), ir.INT64)


def as_sizes(value):
    return ir.as_shape(x.astype(ir.INDEX) for x in graph.elements(value))


def test_types_follow_from_definitions(b):
    x, y = b.input("x", (n, 3)), b.input("y", (m, 3))
    joined = b.apply(topi.concatenate, x, y, axis=0)
    assert b.apply(topi.less, joined, joined).type == ir.TensorType((n + m, 3), ir.BOOL)
    assert not b.finish({"y": joined}).guards


def test_what_cannot_be_proven_is_guarded_and_what_is_false_is_refused(b):
    x = b.input("x", (n, 3))
    b.span = ir.Span("sum", "Add")
    model = b.finish({"y": b.apply(topi.add, x, b.input("y", (m, 3)))})
    [(condition, (_, span))] = model.guards.items()
    assert span.name == "sum"
    assert ir.substitute(condition, {n: 2, m: 2}) is ir.TRUE
    assert ir.substitute(condition, {n: 1, m: 2}) is ir.FALSE
    with pytest.raises(ir.TypeCheckError, match="must broadcast"):
        b.apply(topi.add, x, b.input("z", (4,)))


def test_tensors_that_no_machine_holds_are_refused(b):
    with pytest.raises(ir.TypeCheckError, match="too large"):
        b.apply(topi.tile, b.input("x", (4, 0)), repeats=(2**62, 1))
    with pytest.raises(ir.UnsupportedError, match="axes"):
        b.input("y", (1,) * 70)


def test_repeats_are_shared_and_dead_code_is_dropped(b):
    x = b.input("x", (3,))
    b.apply(topi.tanh, x)
    twice = b.apply(topi.add, b.apply(topi.exp, x), b.apply(topi.exp, x))
    assert [node.op for node in b.finish({"y": twice}).nodes] == [topi.exp, topi.add]


def test_what_only_compares_equal_is_not_shared(b):
    assert b.constant(np.float32(1)) is b.constant(np.float32(1))
    assert b.constant(np.float32(0)) is not b.constant(np.float32(-0.0))
    assert b.constant(np.float32(0)) is not b.constant(np.int32(0))
    x = b.input("x", (3,))
    positive, negative = (b.apply(topi.pad, x, widths=((1, 1),), value=v) for v in (0.0, -0.0))
    assert positive is not negative


def test_constants_fold(b, random):
    u, v = random(3, 4), random(4, 5)
    product = b.apply(topi.relu, b.apply(topi.matmul, b.constant(u), b.constant(v)))
    np.testing.assert_allclose(product.data, np.maximum(u @ v, 0), atol=1e-6)


def test_a_constant_is_not_blown_up_by_folding(b):
    one = b.constant(np.float32(1))
    assert b.apply(topi.broadcast_to, one, shape=(64, 64)).data is not None
    assert b.apply(topi.broadcast_to, one, shape=(4096, 4096)).data is None
    assert b.apply(topi.broadcast_to, one, shape=(n,)).data is None
    assert b.apply(topi.broadcast_to, one, shape=(n, 0)).shape == (n, 0)


def test_a_constant_index_out_of_range_is_an_error(b):
    with pytest.raises(ir.CompileError, match="out of range"):
        b.apply(topi.take, b.constant([1, 2]), b.constant([2]))


def test_arithmetic_on_sizes_folds_to_canonical_sizes(b):
    shape = sizes(b, n, 6, m)
    assert as_sizes(b.apply(topi.reduce_prod, shape)) == (6 * n * m,)
    doubled = b.apply(topi.add, shape, shape)
    assert as_sizes(b.apply(topi.divide, doubled, b.constant(2))) == (n, 6, m)
    assert b.apply(topi.take, shape, b.constant(-2)).data == 6
    is_open = b.apply(topi.equal, shape, b.constant(-1))
    assert b.apply(topi.where, is_open, b.constant(1), shape) is shape


def test_a_size_that_may_be_negative_is_divided_towards_zero(b):
    [half] = graph.elements(b.apply(topi.divide, sizes(b, n - 3), b.constant(2)))
    assert [ir.substitute(half, {n: size}).value for size in (0, 2, 8)] == [-1, 0, 2]


def test_what_depends_on_data_does_not_fold(b):
    shape = sizes(b, n, 6)
    assert graph.elements(b.apply(topi.add, shape, b.input("x", (2,), "int64"))) is None
    assert graph.elements(b.apply(topi.take, b.constant([1, 2]), sizes(b, n))) is None


def test_folding_does_not_deepen_an_expression_without_end(b):
    y = b.apply(topi.cast, sizes(b, n), dtype=ir.FLOAT32)
    for _ in range(300):
        y = b.apply(topi.sqrt, y)
    assert graph.elements(y) is None


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "kind"),
    [
        (topi.reshape, [(2, 6)], {"shape": (3, 4)}, Kind.RESHAPE),
        (topi.transpose, [(1, 6)], {"axes": (1, 0)}, Kind.RESHAPE),
        (topi.transpose, [(2, 6)], {"axes": (1, 0)}, Kind.VIEW),
        (topi.broadcast_to, [(6,)], {"shape": (2, 6)}, Kind.VIEW),
        (topi.add, [(2, 1), (6,)], {}, Kind.ELEMENTWISE),
        (topi.pad, [(2, 6)], {"widths": ((0, 0), (1, 1))}, Kind.INJECTIVE),
        (topi.concatenate, [(2, 1), (2, 1)], {"axis": 1}, Kind.INJECTIVE),
        (topi.softmax, [(2, 6)], {"axes": (1,)}, Kind.REDUCTION),
        (topi.matmul, [(2, 6), (6, 3)], {}, Kind.CONTRACTION),
        (
            topi.max_pool,
            [(1, 6, 2)],
            {"window": topi.Window((2,), (2,), (1,), ((0, 0),))},
            Kind.STENCIL,
        ),
    ],
)
def test_the_fusion_class_follows_from_the_definition(b, op, shapes, attributes, kind):
    inputs = [b.input(f"x{at}", shape) for at, shape in enumerate(shapes)]
    assert graph.kind_of(b.apply(op, *inputs, **attributes)) is kind


def test_a_graph_prints_as_text(b):
    x = b.input("x", (n, 2))
    b.span = ir.Span("scaled")
    y = b.apply(topi.multiply, x, b.constant([1, 2], "float32"))
    assert str(b.finish({"y": y})).splitlines() == [
        "graph(%x: float32[n, 2]):",
        "    %scaled: float32[n, 2] = multiply(%x, float32([1.0, 2.0]))",
        "    return 'y': %scaled",
    ]
