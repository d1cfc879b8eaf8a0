"""Building TensorIR functions as they are written, and graphs by the default pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensormill import tir
from tensormill.codegen import llvm
from tensormill.driver.kernels import Progress, compile_kernels
from tensormill.driver.pipeline import graph_pipeline, lower
from tensormill.ir import IRModule, rewrite, rule
from tensormill.relax import Expr
from tensormill.relax.host import lower_to_host
from tensormill.runtime import Model, Module, TensorSpec
from tensormill.runtime.native_code import NativeCode
from tensormill.target import Target
from tensormill.tir import PrimFunc, builtin, op


def build(
    mod: IRModule | PrimFunc, target: str | Target = "llvm", threads: int | None = None
) -> Module:
    """Compile TensorIR functions with the schedules that they have. Each can be called by name."""
    mod = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    exported = {
        name: func.with_attr("global_symbol", func.attrs.get("global_symbol", name))
        for name, func in mod.functions_of(PrimFunc).items()
    }
    return Module(_link(IRModule(exported), [], Target(target), optimize=True), threads=threads)


def build_model(
    mod: IRModule, target: Target, threads: int | None = None, progress: Progress | None = None
) -> Model:
    """Compile the graph `main`, with a default schedule for each kernel."""
    fused = graph_pipeline(target)(mod)
    host = lower_to_host(fused)
    symbols, objects = compile_kernels(fused.functions_of(PrimFunc), target, progress)
    code = _link(
        IRModule({"main": _with_symbols(host.func, symbols)}), objects, target, optimize=False
    )
    params = fused["main"].params
    inputs = [_spec(param.name_hint, param) for param in params]
    outputs = [
        _spec(handle.name, output)
        for handle, output in zip(host.func.params[len(params) :], host.outputs)
    ]
    return Model(Module(code, host.constants, threads), inputs, outputs, host.kernels)


def _link(mod: IRModule, objects: Sequence[bytes], target: Target, optimize: bool) -> NativeCode:
    lowered = lower(mod)
    entries = {
        func.attrs["global_symbol"]: llvm.symbol_of(name, func)
        for name, func in lowered.functions_of(PrimFunc).items()
        if "global_symbol" in func.attrs
    }
    image = llvm.object_code(llvm.module_text(lowered, target), target, optimize)
    return NativeCode(
        target.triple, target.features, llvm.support_object(target), (image, *objects), entries
    )


def _with_symbols(host: PrimFunc, symbols: Mapping[str, str]) -> PrimFunc:
    @rule
    def rename_callee(call: tir.Call) -> tir.Call | None:
        match call:
            case tir.Call(op=builtin.CALL_KERNEL, args=(tir.StringImm(name), *others)):
                return call.replace(args=(tir.StringImm(symbols[name]), *others))
        return None

    return rewrite(host, [rename_callee])


def _spec(name: str, tensor: Expr) -> TensorSpec:
    def dimension(extent: tir.PrimExpr) -> int | str:
        size = op.const_int(extent)
        return (
            size
            if size is not None
            else extent.name
            if isinstance(extent, tir.Var)
            else str(extent)
        )

    info = tensor.struct_info
    return TensorSpec(name, str(info.dtype), tuple(map(dimension, info.shape)))
