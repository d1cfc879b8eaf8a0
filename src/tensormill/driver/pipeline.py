"""The order of the graph passes. That of the lowering passes is in `lowering/__init__.py`."""

from __future__ import annotations

from collections.abc import Callable

from tensormill.driver.concatenation import ConcatenateInPlace
from tensormill.ir.transform import Pass, Sequential
from tensormill.relax import transform
from tensormill.target import Target

# These change how a result is rounded by more than the order of a sum does.
INEXACT_PASSES = ("FoldScaleAxis", "UseGroupedProducts", "UseIntegerProducts", "UseWinograd")
EXACT_PASSES = ("SumTransposedTaps",)  # which run only when those do not


def graph_pipeline(target: Target) -> Sequential:
    """From a graph of operators to a graph of fused kernels.

    They are not yet scheduled, but for some of those that `ConcatenateInPlace` redirects.
    """
    to_plain_operators = [
        transform.RealizeVDevice(target),
        transform.InlineUnclaimedGroups(),
        transform.LambdaLift(),
        transform.InlinePrivateFunctions(),
        transform.AssumeSizes(),
        transform.LegalizeRedefinedOps(),
        transform.ConvertToDataflow(min_size=1),
        transform.CanonicalizeBindings(),
        transform.CheckKernelCalls(),
        transform.RaiseKernels(),
        transform.DecomposeInferenceNorms(),
        transform.DecomposeAttention(),
    ]

    def for_a_cpu(*makers: Callable[[Target], Pass]) -> list[Pass]:
        """These arrange data for its registers and caches."""
        return [make(target) for make in makers] if target.gpu is None else []

    def for_vectors(*makers: Callable[[Target], Pass]) -> list[Pass]:
        """These buy speed with memory."""
        return [] if target.is_small else for_a_cpu(*makers)

    rewrites = [
        transform.UseIntegerProducts(target),
        transform.FoldConstant(keeps_quantized=target.is_small),
        transform.EliminateCommonSubexpr(),
        transform.FoldPadding(),
        transform.FoldScaleAxis(),
        transform.ConvertToChannelsLast(moves_weights=target.gpu is not None),
        transform.FoldConstant(keeps_quantized=target.is_small),
        *for_vectors(transform.TileAttention),
        *([] if target.is_small else [transform.CombineProjections()]),
        transform.SumTransposedTaps(),
        transform.DecomposeTransposedConv(),
        *for_vectors(transform.UseWinograd, transform.UseDotProducts, transform.UseGroupedProducts),
        *for_a_cpu(transform.PackWeights),
        transform.TileRecurrence(target),
        transform.SplitWideConcat(target),
        transform.RecomputeDequantize(),
    ]
    to_kernels = [
        transform.LegalizeByDefinition(),
        transform.RewriteDataflowReshape(keeps_splits=True),
        transform.AnnotateTIROpPattern(),
        transform.FuseOps(target=target),
        transform.FuseTIR(),
        transform.RewriteDataflowReshape(),
        *for_a_cpu(ConcatenateInPlace),
        transform.NameKernelSizes(),
        transform.DeadCodeElimination(),
    ]
    passes = [*to_plain_operators, *rewrites, *to_kernels]
    return Sequential(passes, name="graph")
