"""The order of the passes."""

from __future__ import annotations

from tensormill.ir import IRModule
from tensormill.ir.transform import Sequential
from tensormill.lowering import default_lowering
from tensormill.relax import transform
from tensormill.target import Target
from tensormill.tir import PrimFunc, verify_well_formed


def graph_pipeline(target: Target) -> Sequential:
    """From a graph of operators to a graph of fused kernels, which are not yet scheduled."""
    passes = [
        transform.FoldConstant(),
        transform.FoldScaleAxis(),
        transform.ConvertToChannelsLast(),
        transform.FoldConstant(),
        transform.PackWeights(target),
        transform.SplitWideConcat(),
        transform.LegalizeOps(),
        transform.RewriteDataflowReshape(),
        transform.AnnotateTIROpPattern(),
        transform.FuseOps(),
        transform.FuseTIR(),
    ]
    return Sequential(passes, name="graph")


def lower(mod: IRModule | PrimFunc) -> IRModule:
    """The flat form of TensorIR functions, which is what a back end translates."""
    mod = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    for func in mod.functions_of(PrimFunc).values():
        verify_well_formed(func)
    return default_lowering()(mod)
