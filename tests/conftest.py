import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tensmith import compiler


@pytest.fixture(params=["native", "baseline"])
def cpu(request):
    """This CPU, and on x86-64 also the oldest one, which has no FMA and no rounding instruction."""
    if request.param == "native":
        return "native"
    if not compiler.resolve_target("native").triple.startswith("x86_64"):
        pytest.skip("needs an x86-64 CPU")
    return "x86-64"


def node_model(op, inputs, *, opset=29, outputs=1, constants=(), symbolic=False, **attributes):
    """A model of one node, and what to feed it. An input that is None is left out."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    weights = [
        numpy_helper.from_array(given.pop(names[at]), names[at]) for at in constants if names[at]
    ]
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{size}" if symbolic and size > 3 else size for size in x.shape],
        )
        for name, x in given.items()
    ]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        infos,
        [helper.make_empty_tensor_value_info(name) for name in results],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return model, given


@pytest.fixture
def run_node():
    """Runs one ONNX node as it is, with its longer axes symbolic, and folded. All must agree."""

    def run(op, *inputs, **options):
        runs = []
        for how in ({}, {"symbolic": True}, {"constants": range(len(inputs))}):
            model, feed = node_model(op, inputs, **options | how)
            runs.append(compiler.compile(model, threads=1).run(feed))
        for first, *others in zip(*runs, strict=True):
            for other in others:
                assert (other.dtype, other.shape) == (first.dtype, first.shape)
                if first.dtype.name in ("float16", "float32", "float64"):
                    np.testing.assert_allclose(other, first, 8 * np.finfo(first.dtype).eps)
                else:
                    assert list(map(str, other.flat)) == list(map(str, first.flat))
        return runs[0] if len(runs[0]) > 1 else runs[0][0]

    return run


@pytest.fixture
def reference_node():
    """Runs one ONNX node in the onnx package's own evaluator."""

    def run(op, *inputs, **options):
        model, feed = node_model(op, inputs, **options)
        results = ReferenceEvaluator(model).run(None, feed)
        return results if len(results) > 1 else results[0]

    return run
