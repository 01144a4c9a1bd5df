"""If, Loop and Scan, with sequences and optionals, against the same programs in plain Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from tensmith import compiler, ir, runtime
from tensmith.compiler import steps
from tensmith.compiler.host import Host
from tensmith.compiler.pipeline import Pipeline


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<opset_import: ["" : {opset}]> g {text}')


def compiled(text, opset=21, **options):
    return compiler.compile(parse(text, opset), threads=1, **options)


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def assert_same(actual, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def choice(condition, then, otherwise):
    """An If with one result. Each arm is a list of nodes that ends by defining `r`."""
    arms = f"then_branch = t () => (r) {{ {then} }}, else_branch = e () => (r) {{ {otherwise} }}"
    return f"If({condition}) <{arms}>"


class TestIf:
    def test_results_may_be_inputs_or_constants_or_the_same_twice(self):
        model = compiled(
            """(bool c, float[n] x) => (a, b, d) <float[2] w = {1, 2}> { a, b, d = If(c) <
                then_branch = t () => (p, p, k) <float[1] k = {4}> { p = Neg(x) },
                else_branch = e () => (x, w, x) {}> }"""
        )
        for x in map(ramp, (3, 70, 0)):
            assert_same(model(True, x), (-x, -x, np.float32([4])))
            assert_same(model(False, x), (x, np.float32([1, 2]), x))

    @pytest.mark.parametrize("faulty", ["r = Reshape(w, seven)", "r = Gather(w, seven)"])
    def test_an_arm_that_cannot_run_fails_only_if_it_is_taken(self, faulty):
        model = compiled(
            f"""(bool c) => (y) <float[2] w = {{1, 2}}, int64[1] seven = {{7}}> {{
                y = {choice("c", faulty, "r = Neg(w)")} }}"""
        )
        assert model(False).tolist() == [-1, -2]
        with pytest.raises(runtime.InputError, match="node 'r'"):
            model(True)

    def test_a_rank_that_depends_on_a_size_of_one_needs_the_shape_pinned(self):
        text = f"""(float[n,2] x) => (y) <int64[1] one = {{1}}, int64[1] axis = {{0}}> {{
            n = Shape<end = 1>(x)  c = Equal(n, one)
            y = {choice("c", "r = Squeeze(x, axis)", "r = Identity(x)")} }}"""
        model = compiled(text)
        for n in (0, 2, 5):
            assert_same(model(ramp(n, 2)), ramp(n, 2))
        with pytest.raises(runtime.InputError, match=r"node 'y' \(If\).*rank.*pin the shapes"):
            model(ramp(1, 2))
        assert_same(compiled(text, shapes={"x": (1, 2)})(ramp(1, 2)), ramp(2))

    def test_a_rank_that_depends_on_data_is_refused(self):
        arms = "r = Flatten(x)", "r = Identity(x)"
        with pytest.raises(ir.UnsupportedError, match="rank depends on data"):
            compiled(f"(bool c, float[2] x) => (y) {{ y = {choice('c', *arms)} }}")

    def test_a_scalar_may_stand_for_a_result_that_is_not_read(self):
        """PyTorch exports `break` and `continue` so."""
        model = compiled(
            f"""(bool reads, float[n] x) => (y) <int64 two = {{2}}> {{
                n = Size(x)  skips = Greater(n, two)
                maybe = {choice("skips", "r = Constant<value = float {0}>()", "r = Neg(x)")}
                y = {choice("reads", "r = Identity(maybe)", "r = Abs(x)")} }}"""
        )
        assert_same(model(False, ramp(3)), ramp(3))
        assert_same(model(True, ramp(2)), -ramp(2))
        with pytest.raises(runtime.InputError, match="a rank cannot depend on data"):
            model(True, ramp(3))


class TestLoop:
    SHUFFLE = """(int64 n, float[p] x, float[q] y, int64[1] at) => (a, b, c, picked) {
        a, b, c, picked = Loop(n, "", x, y, x) <body = f (i, go, u, v, w) => (go, v, j, v, e) {
            j = Concat<axis = 0>(u, y)  e = Gather(w, at) }> }"""

    @staticmethod
    def shuffle(n, x, y, at):
        u, v, w, picked = x, y, x, np.zeros((0, 1), np.float32)
        for _ in range(n):
            u, v, w, picked = v, np.concatenate([u, y]), v, np.vstack([picked, w[at]])
        return u, v, w, picked

    def test_state_changes_places_and_sizes_from_run_to_run_and_after_a_failure(self):
        model = compiled(self.SHUFFLE)
        for n, p, q in ((3, 2, 3), (0, 1, 1), (40, 900, 700), (-1, 0, 2), (1, 2, 0), (4, 1, 2)):
            inputs = n, ramp(p), -ramp(q), [-1]
            assert_same(model(*inputs), self.shuffle(*inputs))
            with pytest.raises(runtime.InputError, match=r"out of range in node 'e'"):
                model(5, ramp(9), ramp(2), [5])

    def test_several_threads_run_one_model(self):
        model = compiled(self.SHUFFLE)
        cases = [(k % 23, ramp(1 + k * 37 % 500), ramp(1 + k % 90), [0]) for k in range(200)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda inputs: model(*inputs), cases))
        assert_same(results, [self.shuffle(*inputs) for inputs in cases])

    def test_a_while_loop_within_a_loop(self):
        model = compiled(
            """(int64 n) => (counts) <int64 one = {1}, int64 two = {2}, int64 zero = {0}> {
            counts = Loop(n, "") <body = f (i, go) => (go, bits) {
                any = Greater(i, zero)
                rest, bits = Loop("", any, i, zero) <body = h (j, on, k, c) => (more, half, d) {
                    half = Div(k, two)  d = Add(j, one)  more = Greater(half, zero) }> }> }"""
        )
        assert model(20).tolist() == [i.bit_length() for i in range(20)]

    def test_what_is_stacked_must_have_one_shape(self):
        model = compiled(
            """(int64 n) => (y) <int64 one = {1}, int64 zero = {0}> {
                y = Loop(n, "") <body = f (i, go) => (go, r) { r = Range(zero, i, one) }> }"""
        )
        assert model(1).shape == (1, 0)
        with pytest.raises(runtime.InputError, match="must have one shape"):
            model(2)

    def test_an_optional_that_starts_absent(self):
        arms = "g = OptionalGetElement(s)  r = Add(g, x)", "r = Neg(x)"
        model = compiled(
            f"""(int64 n, float[2] x) => (y) {{ none = Optional<type = float[2]>()
                y = Loop(n, "", none) <body = f (i, go, s) => (go, o) {{
                    has = OptionalHasElement(s)  v = {choice("has", *arms)}
                    o = Optional(v) }}> }}"""
        )
        assert model(0, ramp(2)) is None
        assert_same([model(1, ramp(2)), model(4, ramp(2))], [-ramp(2), 2 * ramp(2)])


GROWTH = {
    "plain": "o = {grow}(s, x)",
    "twice": "t = {grow}(s, x)  o = {grow}(t, x)",
    "one_arm": f"o = {choice('odd', 'r = {grow}(s, x)', 'r = Identity(s)')}",
    "both_arms": f"o = {choice('odd', 'r = {grow}(s, x)', 't = {grow}(s, x)  r = {grow}(t, x)')}",
    "nested": 'o = Loop(two, "", s) <body = h (j, on, t) => (on, u) { u = {grow}(t, x) }>',
}
ADDED_IN_SIX_TRIPS = {"plain": 6, "twice": 12, "one_arm": 3, "both_arms": 9, "nested": 12}


@pytest.mark.parametrize("shape", GROWTH)
@pytest.mark.parametrize("kind", ["float", "float16", "sequence"])
def test_state_that_grows_is_never_copied_within_its_loop(kind, shape):
    is_sequence = kind == "sequence"
    grow = "SequenceInsert" if is_sequence else "Concat<axis = 1>"
    source = parse(
        f"""(int64 n, {"float" if is_sequence else kind}[1,k,2] x) => (y, peaks)
        <int64 two = {{2}}, int64 zero = {{0}}> {{
            first = {"SequenceConstruct" if is_sequence else "Identity"}(x)
            y, peaks = Loop(n, "", first) <body = f (i, go, s) => (go, o, peak) {{
                head = {"SequenceAt" if is_sequence else "Gather<axis = 1>"}(s, zero)
                peak = ReduceMax<keepdims = 0>(head)
                bit = Mod(i, two)  odd = Cast<to = 9>(bit)
                {GROWTH[shape].replace("{grow}", grow)} }}> }}"""
    )
    x = ramp(1, 3, 2, dtype=np.float16 if kind == "float16" else np.float32)
    parts = [x] * (1 + ADDED_IN_SIX_TRIPS[shape])
    y, peaks = compiler.compile(source, threads=1)(6, x)
    assert peaks.tolist() == [5 if is_sequence else 1] * 6
    assert_same(y, parts if is_sequence else np.concatenate(parts, axis=1))

    host = Host(Pipeline(source, None, "native", "float32").scheduled, {})
    [loop] = [step for step in host.program.steps if isinstance(step, steps.Repeat)]
    for step in steps.walk(loop.body):
        if isinstance(step, steps.Launch):
            assert host.program.is_early(step.tensors[-1].type.size)
        elif isinstance(step, steps.Transfer):
            assert step in host.storage.moves or host.program.is_early(step.size)


class TestScan:
    BODY = "body = f (s, e) => (o, o) { o = Add(s, e) }"

    def test_axes_and_directions(self):
        model = compiled(
            f"""(float[2] h, float[2,n] x) => (y, z) {{ y, z = Scan<num_scan_inputs = 1,
                scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
                scan_output_directions = [1], {self.BODY}>(h, x) }}"""
        )
        for n in (4, 0, 1):
            h, x = ramp(2), ramp(2, n)
            assert_same(model(h, x), (h + x.sum(1), h[:, None] + x[:, ::-1].cumsum(1)[:, ::-1]))

    @pytest.mark.parametrize("backwards", [0, 1])
    def test_each_item_has_its_own_length_in_opset_8(self, backwards):
        model = compiled(
            f"""(int64[b] lengths, float[b,2] h, float[b,n,2] x) => (y, z) {{ y, z = Scan<
                num_scan_inputs = 1, directions = [{backwards}], {self.BODY}>(lengths, h, x) }}""",
            opset=8,
        )
        h, x = ramp(3, 2), ramp(3, 4, 2)
        last, stacked = h.copy(), np.zeros_like(x)
        for item, length in enumerate(lengths := [2, 0, 4]):
            for at, row in enumerate(x[item, :length][:: -1 if backwards else 1]):
                stacked[item, at] = last[item] = last[item] + row
        assert_same(model(lengths, h, x), (last, stacked))
        for wrong in (5, -1):
            with pytest.raises(runtime.InputError, match=r"\(Scan\)"):
                model([1, wrong, 1], h, x)


class TestSequences:
    def test_positions_that_come_from_data(self):
        model = compiled(
            """(seq(float[?]) s, float[n] x, int64 i, int64 j) => (more, fewer, item, all) {
                more = SequenceInsert(s, x, i)  fewer = SequenceErase(more, j)
                item = SequenceAt(more, j)  all = ConcatFromSequence<axis = 0>(more) }"""
        )
        given, x = [ramp(2), ramp(0), ramp(5)], -ramp(3)
        for i, j in ((0, 0), (3, 3), (-1, -4), (1, 2), (-3, -1)):
            more = given.copy()
            more.insert(i, x)
            fewer = more.copy()
            item = fewer.pop(j)
            assert_same(model(given, x, i, j), (more, fewer, item, np.concatenate(more)))
        for i, j in ((4, 0), (0, 4), (-4, 0), (0, -(2**63))):
            with pytest.raises(runtime.InputError, match="position must lie within"):
                model(given, x, i, j)

    def test_unbind_as_pytorch_writes_it(self):
        model = compiled(
            "(float[n,2] x) => (y) <int64 one = {1}> { y = SplitToSequence<keepdims = 0>(x, one) }"
        )
        assert_same(model(ramp(3, 2)), list(ramp(3, 2)))

    def test_splitting_by_sizes_that_come_from_data(self):
        model = compiled("(float[n,2] x, int64[m] sizes) => (y) { y = SplitToSequence(x, sizes) }")
        assert_same(model(ramp(4, 2), [1, 0, 3]), np.split(ramp(4, 2), [1, 1]))
        assert model(ramp(0, 2), []) == []
        for sizes in ([1, 2], [5, -1], [1, 2**62, 3]):
            with pytest.raises(runtime.InputError, match="SplitToSequence"):
                model(ramp(4, 2), sizes)

    def test_an_element_must_have_its_declared_shape(self):
        model = compiled("(seq(float[3,2]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }")
        assert_same(model([ramp(3, 2)] * 2), np.vstack([ramp(3, 2)] * 2))
        for wrong in (ramp(2, 3), ramp(6), ramp(3, 2, 1)):
            with pytest.raises(runtime.InputError, match=r"'s'.*declared shape"):
                model([ramp(3, 2), wrong])
