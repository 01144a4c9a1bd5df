"""Moving square blocks of pixels into channels, and back."""

from __future__ import annotations

from tensmith.frontends.onnx.converter import Context, converts, one_of
from tensmith.graph import Value, blocks


@converts("DepthToSpace", exact=True)
def depth_to_space(c: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return blocks.depth_to_space(c, x, blocksize, one_of(mode, "blocks with mode", "DCR", "CRD"))


@converts("SpaceToDepth", exact=True)
def space_to_depth(c: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return blocks.space_to_depth(c, x, blocksize, one_of(mode, "blocks with mode", "DCR", "CRD"))
