"""The converters, by family. Importing a module registers its operators."""

from tensmith.frontends.onnx.converter import CONVERTERS
from tensmith.frontends.onnx.operators import (
    arithmetic,
    layers,
    reductions,
    resize,
    shapes,
    windows,
)

__all__ = ["CONVERTERS", "arithmetic", "layers", "reductions", "resize", "shapes", "windows"]
