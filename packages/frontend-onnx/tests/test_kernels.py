"""However an exporter spells a layer, it becomes one kernel."""

import pytest

from tensmith import graph, ir
from tensmith.frontends.onnx import from_onnx

TARGET = ir.Target("test", "cpu", "x86_64-unknown-linux-gnu", "generic", (), 32, 16)
CONSTANTS = """float one = {1}, float two = {2}, float three = {3}, float half = {0.5},
    float zero = {0}, float e = {1e-5}, float low = {-1e9}, int64[1] last = {-1},
    float[4] g = {1,2,3,4}, float[4,1,1] channel = {1,2,3,4}, int64[3] groups = {0,2,-1},
    float[2] ones = {1,1}, float[2] zeros = {0,0}"""

LAYERS = {
    "layer_norm": "y = LayerNormalization(x, g, g)",
    "layer_norm_spelled_out": """m = ReduceMean(x, last)  c = Sub(x, m)  s = Pow(c, two)
        u = ReduceMean(s, last)  w = Add(u, e)  d = Sqrt(w)  q = Div(c, d)  t = Mul(q, g)
        y = Add(t, g)""",
    "layer_norm_after_a_residual": "r = Add(x, k)  y = LayerNormalization(r, g, g)",
    "rms_norm": "y = RMSNormalization(x, g)",
    "rms_norm_spelled_out": """s = Pow(x, two)  m = ReduceMean(s, last)  w = Add(m, e)  d = Sqrt(w)
        r = Reciprocal(d)  q = Mul(x, r)  y = Mul(g, q)""",
    "group_norm": "y = GroupNormalization<num_groups = 2>(x, g, g)",
    "group_norm_spelled_out": """r = Reshape(x, groups)  i = InstanceNormalization(r, ones, zeros)
        s = Shape(x)  b = Reshape(i, s)  t = Mul(b, channel)  y = Add(t, channel)""",
    "gelu": "y = Gelu(x)",
    "gelu_spelled_out": """d = Div(x, two)  f = Erf(d)  p = Add(f, one)  t = Mul(x, p)
        y = Mul(t, half)""",
    "gelu_by_tanh_after_a_product": """p = MatMul(x, kt)  c = Pow(p, three)  d = Mul(c, e)
        s = Add(p, d)  t = Tanh(s)  u = Add(t, one)  h = Mul(p, half)  y = Mul(h, u)""",
    "silu": "s = Sigmoid(x)  y = Mul(x, s)",
}

SCORES = {
    "scale_after": "p = MatMul(x, kt)  s = Div(p, two)",
    "scale_on_queries": "q = Mul(x, half)  s = MatMul(q, kt)",
    "scale_on_both": "q = Mul(x, half)  ks = Mul(kt, half)  s = MatMul(q, ks)",
}
WEIGHTS = {
    "plain": "w = Softmax(s)",
    "added_mask": "m = Add(s, bias)  w = Softmax(m)",
    "selected_mask": "m = Where(mask, s, low)  w = Softmax(m)",
    "nan_guard": "m = Add(s, bias)  u = Softmax(m)  bad = IsNaN(u)  w = Where(bad, zero, u)",
    "spelled_out": """top = ReduceMax(s, last)  c = Sub(s, top)  u = Exp(c)
        total = ReduceSum(u, last)  w = Div(u, total)""",
}


@pytest.fixture(params=[{"x": (2, 4, 6, 4)}, {}], ids=["static", "symbolic"])
def kernels(parse, request):
    def fuse(body):
        inputs = """float[n,4,l,4] x, float[n,4,l,4] k, float[n,4,l,4] v, float[n,1,1,l] bias,
            bool[l,l] mask"""
        model = parse(f"({inputs}) => (float y) <{CONSTANTS}> {{ {body} }}", opset=23)
        imported = from_onnx(model, request.param)
        return graph.fuse(ir.run_passes(graph.PIPELINE, imported, ir.PassContext(TARGET))).kernels

    return fuse


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_kernel(kernels, name):
    assert len(kernels(f"kt = Transpose<perm = [0,1,3,2]>(k)  {LAYERS[name]}")) == 1


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("scores", SCORES)
def test_attention_is_one_kernel(kernels, scores, weights):
    body = f"""kt = Transpose<perm = [0,1,3,2]>(k)  {SCORES[scores]}  {WEIGHTS[weights]}
        heads = MatMul(w, v)  y = Transpose<perm = [0,2,1,3]>(heads)"""
    assert len(kernels(body)) == 1


def test_layouts_change_only_at_the_ends_of_a_convolutional_network(parse):
    model = parse(
        """(float[n,2,8,8] x) => (float y)
        <float[2,2,1,1] w = {1,2,3,4}, float[2] s = {1,2}> {
        a = Conv(x, w)  b = BatchNormalization(a, s, s, s, s)  c = Relu(b)
        d = MaxPool<kernel_shape = [2,2]>(c)  e = Conv(d, w, s)  y = Add(e, d) }"""
    )
    optimized = ir.run_passes(graph.PIPELINE, from_onnx(model), ir.PassContext(TARGET))
    names = " ".join(node.op.__name__ for node in optimized.nodes)
    assert names == "transpose convolution add relu max_pool convolution add add transpose"
