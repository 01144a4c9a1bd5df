"""What JSON may change in the target, and what follows from that."""

import numpy as np
import pytest

from tensmith import compiler, ir, te


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"warp": 32}, "subgroups are not used"),
        ({"features": ["avx2"]}, "features must be among fp64"),
        ({"vector_bytes": 3}, "vector_bytes must be 16"),
        ({"most_threads": 100}, "most_threads must be 32, 64"),
        ({"shared_bytes": 100}, "at least 16384"),
    ],
)
def test_what_cannot_be_scheduled_is_refused(change, complaint):
    with pytest.raises(ir.CompileError, match=complaint):
        compiler.resolve_target({"name": "opencl", **change})


@pytest.mark.parametrize(
    ("source", "to", "needs_it"),
    [("float64", "float32", True), ("int64", "float16", True), ("float32", "float16", False)],
)
def test_without_float64_the_kernels_that_need_it_run_on_the_cpu(source, to, needs_it, opencl):
    A, target = te.placeholder((5,), source), {"name": opencl, "features": []}
    function = te.function([A], [te.compute(A.shape, lambda i: A[i].astype(to))])
    device = compiler.build(function, target=target).device
    assert ["needs float64" in x.reason for x in device.on_host] == [True] * needs_it
    assert not any(b"double" in grid.text for grid in device.grids)
    a = np.array([0, -3, 2049, 2051, 4097], source)
    np.testing.assert_array_equal(compiler.compile(function, target=target)(a), a.astype(to))
