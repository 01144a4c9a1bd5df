"""The converters. Importing a module registers its own."""

from tensmith.frontends.tflite.converter import CONVERTERS
from tensmith.frontends.tflite.operators import (  # noqa: F401
    arithmetic,
    control,
    indexing,
    layers,
    loops,
    recurrent,
    reductions,
    shapes,
    signals,
)

__all__ = ["CONVERTERS"]
