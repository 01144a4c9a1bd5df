"""From lowered loop IR to LLVM IR and machine code."""

from tensmith.codegen.module import Module, emit_assembly, emit_llvm, emit_object, toolchain
from tensmith.codegen.nvptx import emit_kernel_llvm, emit_ptx
from tensmith.codegen.nvptx.statements import INLINE

__all__ = [
    "INLINE",
    "Module",
    "emit_assembly",
    "emit_kernel_llvm",
    "emit_llvm",
    "emit_object",
    "emit_ptx",
    "toolchain",
]
