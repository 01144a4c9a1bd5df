"""The graph IR, its passes, fusion into kernels, and memory planning."""

from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.core import Graph, Operator, Value
from tensmith.graph.definition import Kind, kind_of
from tensmith.graph.folding import elements
from tensmith.graph.fusion import fuse
from tensmith.graph.kernel import FusedGraph, Kernel, storage
from tensmith.graph.layers import resample, transposed_convolution
from tensmith.graph.memory import MemoryPlan, plan_memory
from tensmith.graph.passes import PIPELINE

__all__ = [
    "PIPELINE",
    "Builder",
    "FusedGraph",
    "Graph",
    "Kernel",
    "Kind",
    "MemoryPlan",
    "Operator",
    "Rewriter",
    "Value",
    "elements",
    "fuse",
    "kind_of",
    "plan_memory",
    "resample",
    "rewrite",
    "storage",
    "transposed_convolution",
]
