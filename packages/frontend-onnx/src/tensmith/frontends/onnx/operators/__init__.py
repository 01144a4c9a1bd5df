"""The converters, by family. Importing a module registers its operators."""

import importlib
import pkgutil

from tensmith.frontends.onnx.converter import CONVERTERS

__all__ = ["CONVERTERS"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
