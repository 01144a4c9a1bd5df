"""One thread's lowered code as PTX, for NVIDIA's GPUs."""

from __future__ import annotations

import functools

import llvmlite.binding as llvm

from tensmith import ir, tir
from tensmith.codegen.module import require_symbol
from tensmith.codegen.nvptx.statements import KernelEmitter


def emit_kernel_llvm(function: tir.Function, threads: int, target: ir.Target) -> str:
    require_symbol(function.name)
    declarations: dict[str, str] = {}
    emitter = KernelEmitter(declarations, target)
    lines = emitter.emit(function, "ptx_kernel ")
    room = '!"minctasm", i32 1'  # or the assembler spills registers to fit a second block
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            "@shared = external addrspace(3) global [0 x i8], align 1024",
            *lines,
            *declarations.values(),
            "attributes #0 = { convergent nounwind }",
            "!nvvm.annotations = !{!0}",
            f'!0 = !{{ptr @{function.name}, !"maxntidx", i32 {threads}, {room}}}',
        ]
    )


def emit_ptx(function: tir.Function, threads: int, target: ir.Target) -> str:
    machine = _machine(target.triple, target.cpu)
    parsed = llvm.parse_assembly(emit_kernel_llvm(function, threads, target), llvm.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, builder)
    return str(machine.emit_assembly(parsed))


@functools.cache
def _machine(triple: str, cpu: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    version = "+ptx84"  # the first in which `wgmma` multiplies signed by unsigned bytes
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=version, opt=2, codemodel="default"
    )
