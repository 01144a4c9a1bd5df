"""The converters. Importing a module registers its own."""

from tensmith.frontends.tensorflow.converter import CONVERTERS
from tensmith.frontends.tensorflow.operators import (  # noqa: F401
    arithmetic,
    control,
    images,
    indexing,
    layers,
    lists,
    loops,
    reductions,
    resources,
    shapes,
    signals,
    tensor_arrays,
    windows,
)

__all__ = ["CONVERTERS"]
