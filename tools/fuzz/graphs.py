"""The graph of a seed."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass

import numpy as np
import onnx

from fuzz import steps
from fuzz.builder import reads
from fuzz.generator import TYPES, Generator
from fuzz.oracles import Feed
from fuzz.tensors import Tensor

for _module in pkgutil.iter_modules(steps.__path__):
    importlib.import_module(f"{steps.__name__}.{_module.name}")


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list[Feed]
    outputs: list[Tensor]
    oracles: list[str]
    """Those that ran each of its nodes."""


@np.errstate(all="ignore")
def generate(seed: int) -> Case:
    g = Generator(seed)
    count = g.choice([2, 3, 3, 3, 4, 4, 5, 7])
    while len(g.nodes) < count:
        if not g.pool or g.chance(0.05):
            with g.attempt():
                dims = g.dims(g.choice([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]))
                # What follows from a constant tests folding.
                g.pool.append(g.operand(dims, g.choice(TYPES), fixed=g.chance(0.08)))
        else:
            steps.grow(g)
    read = {name for node in g.nodes for name in reads([node])}
    made = [name for node in g.nodes for name in node.output if name in g.tensors]
    names = [name for name in made if name not in read or g.chance(0.1)]
    names += [x.name for x in g.pool if g.chance(0.03) and x.name not in names]
    model = g.model(g.nodes, names)
    return Case(model, g.feeds(model), [g.tensors[name] for name in names], g.oracles)
