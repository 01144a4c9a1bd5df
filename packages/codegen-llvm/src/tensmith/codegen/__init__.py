"""From lowered loop IR to LLVM IR and machine code."""

from tensmith.codegen.module import Module, emit_assembly, emit_llvm, emit_object, toolchain

__all__ = ["Module", "emit_assembly", "emit_llvm", "emit_object", "toolchain"]
