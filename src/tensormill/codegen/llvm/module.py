"""Lowered functions as an LLVM module."""

from __future__ import annotations

from tensormill import tir
from tensormill.codegen.llvm import foreign
from tensormill.codegen.llvm.statements import StatementWriter
from tensormill.codegen.llvm.writer import ModuleWriter, Value, type_of
from tensormill.ir import IRModule
from tensormill.lowering.imports import IMPORT_LLVM, imported_code
from tensormill.target import Target
from tensormill.tir import PrimFunc
from tensormill.tir.stmt import statements

_MOST_CHECKS = 200  # optimizing the argument checks of 300 tensors takes LLVM ten seconds


def module_text(mod: IRModule, target: Target) -> str:
    """LLVM IR for the lowered functions of `mod`.

    Each takes the context, then its parameters (a tensor as its address), then its `shape_vars`.
    """
    module = ModuleWriter(target)
    for name, func in mod.functions_of(PrimFunc).items():
        _define(module, symbol_of(name, func), func)
    attributes = {
        "target-features": target.feature_string,
        "tune-cpu": target.mcpu,
        "prefer-vector-width": target.vectors.bits,
        "min-legal-vector-width": target.vectors.bits,
    }
    listed = " ".join(f'"{key}"="{value}"' for key, value in attributes.items())
    text = f'target triple = "{target.triple}"\n{module.text()}'
    text += f"attributes #0 = {{ nounwind {listed} }}\n"
    if imports := imported_code(mod, IMPORT_LLVM):
        text = foreign.with_imports(text, imports, target)
    if imports or module.has_named_intrinsics:
        foreign.require_compilable(text, target)
    return text


def symbol_of(name: str, func: PrimFunc) -> str:
    """An entry point gets a prefix, so that one called `exp` or `free` does not hide libc's."""
    return f"tensormill.{name}" if "global_symbol" in func.attrs else name


def _define(module: ModuleWriter, symbol: str, func: PrimFunc) -> None:
    writer = StatementWriter(module, symbol)
    parameters = []
    for var in (*func.params, *func.shape_vars):
        value = writer.variables[var] = Value(type_of(var.dtype), writer.fresh())
        is_exclusive = var in func.buffer_map and func.attrs.get("tir.noalias")
        parameters.append(f"{value.type} {'noalias ' if is_exclusive else ''}{value.name}")
    for handle, buffer in func.buffer_map.items():
        writer.variables[buffer.data] = writer.variables[handle]
    writer.statement(func.body)
    checks = sum(isinstance(stmt, tir.AssertStmt) for stmt in statements(func.body))
    is_wrapper = "global_symbol" in func.attrs and checks > _MOST_CHECKS
    writer.finish(symbol, parameters, notes=" noinline optnone" if is_wrapper else "")
