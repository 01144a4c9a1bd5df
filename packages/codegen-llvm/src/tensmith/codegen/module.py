"""A module of lowered functions as LLVM IR, assembly or object code."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import llvmlite.binding as llvm

from tensmith import ir, tir
from tensmith.codegen.statements import FunctionEmitter

_SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# LLVM may need a round of simplification for each branch, and aborts after a thousand rounds.
_MOST_SIMPLIFIED_BRANCHES = 500


@dataclass(frozen=True, slots=True)
class Module:
    """Lowered functions that are compiled together. Only the `exported` ones are visible outside.

    Code that is not `hot` gets the quickest code generator instead of the best.
    """

    exported: Sequence[tir.Function]
    private: Sequence[tir.Function] = ()
    hot: bool = True

    def __str__(self) -> str:
        return "\n\n".join(map(str, (*self.private, *self.exported)))


def require_symbol(name: str) -> None:
    if not _SYMBOL.fullmatch(name):
        raise ir.CompileError(f"{name!r} is not a valid name for a native function")


def emit_llvm(module: Module, target: ir.Target) -> str:
    declarations: dict[str, str] = {}
    lines = [f'target triple = "{target.triple}"']
    for linkage, functions in (("internal ", module.private), ("", module.exported)):
        for function in functions:
            lines += FunctionEmitter(declarations, target).emit(function, linkage)
    defined = {function.name for function in (*module.private, *module.exported)}
    for name in (*defined, *(name.replace(".", "_") for name in declarations)):
        require_symbol(name)
    lines += [line for name, line in declarations.items() if name not in defined]
    lines.append(f'attributes #0 = {{ nounwind "tune-cpu"="{target.cpu}" }}')
    return "\n".join(lines)


def emit_object(module: Module, target: ir.Target) -> bytes:
    machine = _machine(target, module.hot)
    return bytes(machine.emit_object(_prepared(module, target, machine)))


def emit_assembly(module: Module, target: ir.Target) -> str:
    machine = _machine(target, module.hot)
    return str(machine.emit_assembly(_prepared(module, target, machine)))


def toolchain() -> str:
    """Names the code generator, for the keys of caches."""
    return f"LLVM {llvm.llvm_version_info}"


@functools.cache
def _machine(target: ir.Target, hot: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        features=",".join(f"+{feature}" for feature in target.features),
        opt=2 if hot else 0,
        reloc="pic",
        codemodel="default",
    )


def _prepared(module: Module, target: ir.Target, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The module after the two passes that it needs: tiles move from the stack to registers."""
    text = emit_llvm(module, target)
    parsed = llvm.parse_assembly(text, llvm.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if text.count("br i1") <= _MOST_SIMPLIFIED_BRANCHES:
        passes.add_simplify_cfg_pass()
    passes.run(parsed, builder)
    return parsed
