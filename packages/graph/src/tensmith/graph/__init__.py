"""The graph IR, its passes, fusion into kernels, and memory planning."""

from tensmith.graph.builder import Builder, Rewriter, rewrite
from tensmith.graph.containers import Operand
from tensmith.graph.context import Context
from tensmith.graph.control import Iteration, branch, confirmed, loop, scan, switch
from tensmith.graph.core import (
    ENTROPY,
    LARGEST_SIZE,
    RUN,
    Append,
    Branch,
    Graph,
    Loop,
    Measure,
    Merge,
    Operator,
    Port,
    Statement,
    Value,
)
from tensmith.graph.definition import Kind, kind_of
from tensmith.graph.folding import elements
from tensmith.graph.fusion import fuse
from tensmith.graph.kernel import FusedGraph, Kernel, storage
from tensmith.graph.layers import resample, transposed_convolution
from tensmith.graph.memory import MemoryPlan, plan_memory
from tensmith.graph.passes import PIPELINE, optimize
from tensmith.graph.precision import narrowed, widened
from tensmith.graph.sizes import broadcast, exact_size, measure, settle, stretched, truth

__all__ = [
    "ENTROPY",
    "LARGEST_SIZE",
    "PIPELINE",
    "RUN",
    "Append",
    "Branch",
    "Builder",
    "Context",
    "FusedGraph",
    "Graph",
    "Iteration",
    "Kernel",
    "Kind",
    "Loop",
    "Measure",
    "MemoryPlan",
    "Merge",
    "Operand",
    "Operator",
    "Port",
    "Rewriter",
    "Statement",
    "Value",
    "branch",
    "broadcast",
    "confirmed",
    "elements",
    "exact_size",
    "fuse",
    "kind_of",
    "loop",
    "measure",
    "narrowed",
    "optimize",
    "plan_memory",
    "resample",
    "rewrite",
    "scan",
    "settle",
    "storage",
    "stretched",
    "switch",
    "transposed_convolution",
    "truth",
    "widened",
]
