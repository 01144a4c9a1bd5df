"""Running totals, as tensor expressions and as ONNX's CumSum, against NumPy."""

import numpy as np
import onnx
import pytest

from tensmith import compiler, ir, te

NUMBERS = np.random.default_rng(0).integers(-9, 9, (3, 4, 37))


def model(body, shape="n, m, k"):
    header = f'<ir_version: 9, opset_import: ["" : 18]> g (int64[{shape}] x) => (int64[] y)'
    constants = "<int64 zero = {0}, int64 last = {-1}, int64[1] one = {1}, int64[1] three = {3}>"
    return onnx.parser.parse_model(f"{header} {constants} {{ {body} }}")


@pytest.mark.parametrize("op", [ir.ops.ADD, ir.ops.MUL, ir.ops.MIN, ir.ops.MAX])
@pytest.mark.parametrize("axis", range(3))
def test_a_scan_between_other_stages(op, axis):
    x = te.placeholder((te.Symbol("n"), 4, 37), "int64")
    totals = te.scan(op, te.compute(x.shape, lambda *at: x[at] + 1), axis)
    y = te.compute(x.shape, lambda *at: totals[at] - x[at])
    expected = op.numpy.accumulate(NUMBERS + 1, axis) - NUMBERS
    np.testing.assert_array_equal(te.evaluate(y, {x: NUMBERS}), expected)
    np.testing.assert_array_equal(compiler.compile(te.function([x], [y]))(NUMBERS), expected)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumsum_at_any_length(exclusive, reverse):
    attributes = f"exclusive = {exclusive}, reverse = {reverse}"
    native = compiler.compile(model(f"y = CumSum <{attributes}> (x, last)"))
    for length in (0, 1, 37):
        x, order = NUMBERS[..., :length], -1 if reverse else 1
        expected = x[..., ::order].cumsum(-1)[..., ::order] - x * exclusive
        np.testing.assert_array_equal(native(x), expected, strict=True)


@pytest.mark.parametrize(("axis", "name"), [(0, "zero"), (2, "last")])
def test_a_slice_of_the_totals_still_counts_what_came_before(axis, name):
    source = model(f"t = CumSum (x, {name}) y = Slice (t, one, three)", "3, 4, 37")
    np.testing.assert_array_equal(compiler.compile(source)(NUMBERS), NUMBERS.cumsum(axis)[1:3])


def test_cumsum_of_symbolic_sizes():
    native = compiler.compile(model("s = Shape (x) y = CumSum (s, zero)"))
    assert native(NUMBERS).tolist() == [3, 7, 44]
