"""A seeded few of PyTorch's own samples. `python -m opinfo` in tools/ has all operators."""

import pytest
import torch

from opinfo.checks import judge
from opinfo.samples import samples_of
from tensmith.frontends.torch.context import converter_for

FAMILIES = {
    "arithmetic": "add div.floor_rounding div.trunc_rounding pow remainder clamp atan2 where eq ge "
    "logical_xor sign round trunc rsqrt isinf .gelu .elu .softplus .hardswish to",
    "reductions": "sum prod mean amax any all argmax max.reduction_with_dim var_mean logsumexp "
    "cumsum softmax log_softmax sort topk cdist linalg.vector_norm",
    "shapes": "view squeeze expand repeat flip cat slice select split diagonal unfold as_strided "
    "slice_scatter select_scatter diagonal_scatter tril arange .pad.reflect .pad.constant",
    "indexing": "__getitem__ index_put index_select index_add gather scatter scatter_reduce.mean "
    "scatter_reduce.amax masked_scatter masked_fill nonzero .embedding_bag",
    "layers": "addmm matmul einsum .linear .conv2d .conv_transpose1d .layer_norm .group_norm "
    ".rms_norm .max_pool2d .avg_pool2d .adaptive_avg_pool2d .interpolate.bilinear "
    ".interpolate.nearest-exact .grid_sample",
}
"""A leading dot stands for `nn.functional`."""


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_are_right(family):
    names = [f"nn.functional{x}" if x[0] == "." else x for x in FAMILIES[family].split()]
    dtypes = ["float32", "int64"] if family == "arithmetic" else ["float32"]
    samples = [x for dtype in dtypes for name in names for x in samples_of(name, dtype, 1, seed=1)]
    assert {sample.operator for sample in samples} == set(names)
    assert [(x.sample.label, x.reason) for x in judge(samples) if x.kind != "right"] == []


def test_core_aten_is_covered_but_for_training_and_memory():
    decomposed = torch.export.default_decompositions()
    packets = [getattr(torch.ops.aten, name) for name in torch.ops.aten]
    lacking = {
        str(op).split(".")[1]
        for packet in packets
        for op in (getattr(packet, name) for name in packet.overloads())
        if torch.Tag.core in op.tags and not op._schema.is_mutable and op not in decomposed
        if not converter_for(op) and not converter_for(op, on_complex=True)
    }
    of_memory = {"sym_is_contiguous", "sym_storage_offset", "sym_stride"}
    assert {name for name in lacking if "backward" not in name} <= of_memory
