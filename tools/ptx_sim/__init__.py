"""An interpreter of PTX, so that CUDA kernels can be tested without a GPU. See README.md."""

from ptx_sim.launching import launch
from ptx_sim.program import KernelError, Program, parse

__all__ = ["KernelError", "Program", "launch", "parse"]
