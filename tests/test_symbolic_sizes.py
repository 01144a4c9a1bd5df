"""Whatever size a symbolic dimension takes, an ONNX model is right, or the run is refused."""

import numpy as np
import onnx
import pytest

from tensmith import compiler, runtime


def compiled(text):
    return compiler.compile(onnx.parser.parse_model(f'<opset_import: ["" : 21]> g {text}'))


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_size_of_one_at_run_time_broadcasts():
    model = compiled("(float[n,2] a, float[m,2] b) => (float y) { y = Add(a, b) }")
    for n, m in ((1, 1), (1, 3), (3, 1), (0, 1), (1, 0), (3, 3)):
        a, b = ramp(n, 2), ramp(m, 2)
        np.testing.assert_array_equal(model(a, b), a + b, strict=True)
    with pytest.raises(runtime.ModelError, match=r"node 'y' \(Add\).*must broadcast"):
        model(ramp(2, 2), ramp(3, 2))


def test_many_unrelated_sizes_broadcast():
    inputs = ", ".join(f"float[?] x{at}" for at in range(40))
    model = compiled(f"({inputs}) => (float y) {{ y = Sum({inputs.replace('float[?] ', '')}) }}")
    for wide in ((), (0,), (39,), (7, 20)):
        terms = [ramp(5 if at in wide else 1) + at for at in range(40)]
        np.testing.assert_array_equal(model(*terms), sum(terms), strict=True)
    with pytest.raises(runtime.InputError, match="must broadcast"):
        model(*terms[:-1], ramp(4))


def test_a_computed_size_of_one_broadcasts():
    model = compiled(
        """(float[n] a, float[m] b) => (float y) <int64[1] start = {37}, int64[1] end = {9999}> {
            rest = Slice(a, start, end)  y = Add(rest, b) }"""
    )
    for n, m in ((38, 3), (40, 1), (40, 3)):
        np.testing.assert_array_equal(model(ramp(n), ramp(m)), ramp(n)[37:] + ramp(m))


def test_a_guard_outlives_the_node_that_made_it():
    model = compiled(
        "(float[n] a, float[m] b) => (int64 y) { sum = Add(a, b)  y = Shape(sum) }",
    )
    assert model(ramp(3), ramp(3)) == [3]
    with pytest.raises(runtime.ModelError, match="must broadcast"):
        model(ramp(2), ramp(3))


def test_a_reshape_to_a_size_that_turns_out_to_be_zero():
    """ONNX then takes the input's size in its place, which would make this result [3, 0]."""
    text = "(float[a,b] x, float[c,d] like) => (float y) { s = Shape(like)  y = Reshape%s(x, s) }"
    model = compiled(text % "")
    assert model(ramp(3, 2), ramp(2, 3)).shape == (2, 3)
    assert model(ramp(0, 2), ramp(0, 5)).shape == (0, 5)
    with pytest.raises(runtime.ModelError, match="cannot be reshaped"):
        model(ramp(3, 0), ramp(0, 0))
    assert compiled(text % "<allowzero = 1>")(ramp(3, 0), ramp(0, 0)).shape == (0, 0)


def test_an_empty_batch_passes_through_a_flattening_reshape():
    model = compiled("(float[n,2,3] x) => (float y) <int64[2] s = {0,-1}> { y = Reshape(x, s) }")
    for n in (0, 1, 4):
        np.testing.assert_array_equal(model(ramp(n, 2, 3)), ramp(n, 6), strict=True)


def test_an_empty_constant_with_a_symbolic_axis():
    model = compiled(
        """(float[n,2] x) => (float y) <int64[1] none = {0}> {
            n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, none)
            past = ConstantOfShape(s)  y = Concat<axis = 1>(past, x) }"""
    )
    np.testing.assert_array_equal(model(ramp(3, 2)), ramp(3, 2))


@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [(2, 5, 1), (-3, 2**63 - 1, 1), (1, -1, 2), (9, -(2**63), -1), (-2, 1, -2), (0, 9, 2**62)],
)
def test_a_slice_is_clamped_at_every_size(start, stop, step):
    model = compiled(
        f"""(float[n,3] x) => (float y)
        <int64[1] a = {{{start}}}, int64[1] b = {{{stop}}}, int64[1] c = {{{step}}},
         int64[1] axis = {{0}}> {{ y = Slice(x, a, b, axis, c) }}"""
    )
    for n in range(8):
        np.testing.assert_array_equal(model(ramp(n, 3)), ramp(n, 3)[start:stop:step], strict=True)


def test_a_constant_index_into_a_symbolic_axis_is_checked():
    model = compiled("(float[n] x) => (float y) <int64 i = {-3}> { y = Gather(x, i) }")
    assert model(ramp(5)) == 2
    with pytest.raises(runtime.ModelError, match="out of range"):
        model(ramp(2))


def test_squeezing_every_unit_axis_cannot_depend_on_a_run():
    model = compiled("(float[n,1] x) => (float y) { y = Squeeze(x) }")
    assert model(ramp(3, 1)).shape == (3,)
    with pytest.raises(runtime.ModelError, match="rank would change"):
        model(ramp(1, 1))


def test_a_size_that_is_sliced_away_may_be_negative():
    model = compiled(
        """(int64[1] a, int64[1] b) => (float y) <int64[1] zero = {0}, int64[1] one = {1}> {
            both = Concat<axis = 0>(a, b)  s = Slice(both, zero, one)  y = ConstantOfShape(s) }"""
    )
    assert model([2], [-4]).shape == (2,)
    with pytest.raises(runtime.InputError, match="must not be negative"):
        model([-2], [4])


def test_a_size_that_is_computed_in_floats_between_kernels():
    model = compiled(
        """(float[n] x) => (float y) <float scale = {1.5}, int64 axis = {0}> {
            a = Softmax(x)  b = CumSum(a, axis)  peak = ReduceMax(b)
            n = Shape(x)  f = Cast<to = 1>(n)  g = Mul(f, scale)  s = Cast<to = 7>(g)
            wide = Expand(peak, s)  c = CumSum(wide, axis)  y = CumSum(c, axis) }"""
    )
    for n in (3, 40, 1):
        np.testing.assert_allclose(model(ramp(n)), np.ones(n * 3 // 2).cumsum().cumsum(), 1e-5)


def test_sizes_from_data_may_be_absurd():
    model = compiled("(int64[3] s) => (float y) { y = ConstantOfShape(s) }")
    assert model([2**40, 2**10, 0]).shape == (2**40, 2**10, 0)
    for sizes in ([2**40, 2**40, 0], [2**20, 2**20, 2**16]):
        with pytest.raises(MemoryError):
            model(sizes)
    with pytest.raises(runtime.InputError, match="too large"):
        model([2**63 - 1, 2**32, 2**32])
    assert model([1, 2, 3]).shape == (1, 2, 3)


def test_a_range_of_integers_has_its_exact_length():
    model = compiled("(int64 a, int64 b, int64 c) => (int64 y) { y = Range(a, b, c) }")
    least, most = -(2**63), 2**63 - 1
    large = (0, 2**60 + 1, 2**60), (least, most, 2**62), (most, least, least)
    for bounds in ((0, 5, 2), (5, 0, -2), (5, 0, 2), (3, 3, 1), *large):
        assert model(*bounds).tolist() == list(range(*bounds))
    with pytest.raises(runtime.InputError, match="must not be 0"):
        model(0, 5, 0)


def test_names_never_reach_generated_code_as_they_are(tmp_path):
    names = ['a"\n; }', "%0 @x\\00", "名前\0", "{0!r}" * 500]
    node = onnx.helper.make_node("Gather", names[:2], names[2:3], name=names[3])
    inputs = [
        onnx.helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, [names[1]]),
        onnx.helper.make_tensor_value_info(names[1], onnx.TensorProto.INT64, ["threads"]),
    ]
    graph = onnx.helper.make_graph([node], names[0], inputs, [onnx.ValueInfoProto(name=names[2])])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)])
    compiler.compile(model).save(tmp_path / "names.tsm")
    [y] = runtime.load(tmp_path / "names.tsm").run({names[0]: ramp(4), names[1]: np.array([3, 1])})
    np.testing.assert_array_equal(y, [3, 1])


def test_a_large_output_keeps_its_memory_until_it_is_dropped():
    model = compiled(
        "(float x, int64[1] n) => (float y, float z) { y = Expand(x, n)  z = Identity(y) }"
    )
    kept = [model(value, [count]) for value, count in enumerate((100_000, 100_000, 5, 700_000))]
    for _ in range(3):
        y, z = model(-1, [100_000])
        assert not np.shares_memory(y, z)
        y[:] = -2
        assert (z == -1).all()
    del model
    for value, (y, z) in enumerate(kept):
        assert (y == value).all()
        assert (z == value).all()


def test_the_memory_of_a_dropped_output_serves_the_next_run():
    model = compiled("(float x, int64[1] n) => (float y) { y = Expand(x, n) }")
    y = model(1, [100_000])
    first, view = y.ctypes.data, y[5:]
    del y
    second = model(2, [100_000])
    assert (view == 1).all()
    del view
    assert model(3, [100_000]).ctypes.data == first
    assert (second == 2).all()
