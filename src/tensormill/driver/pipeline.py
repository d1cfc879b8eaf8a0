"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable

from tensormill.base.errors import InvalidTypeError
from tensormill.driver.concatenation import ConcatenateInPlace
from tensormill.driver.sources import Computation, as_module
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass, Sequential
from tensormill.lowering import default_lowering
from tensormill.lowering.gpu.threads import has_kernels
from tensormill.relax import transform
from tensormill.target import Target
from tensormill.tir import PrimFunc, verify_well_formed

# These change what a function takes or how it gets memory, so they can run only once.
_FOR_A_BACK_END = (
    "tir.PlanScratch", "tir.MakePackedAPI", "tir.LowerCustomDatatypes", "tir.LowerHalfFloats",
    "tir.LowerIntrin", "tir.SplitHostDevice", "tir.NarrowDeviceIndices", "tir.LowerDeviceCalls",
)  # fmt: skip
# These change how a result is rounded by more than the order of a sum does.
INEXACT_PASSES = ("FoldScaleAxis", "UseGroupedProducts", "UseIntegerProducts", "UseWinograd")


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


def lower(
    inp: IRModule | PrimFunc | Computation,
    args: object = None,
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
) -> IRModule:
    """The flat form of TensorIR functions, which keep their names and parameters.

    A TE schedule needs its `args`. The result can still be built.
    `name` is for a function that has none; `simple_mode` is only a hint.
    """
    if isinstance(inp, PrimFunc) and args is None and binds is None:
        inp = IRModule({inp.attrs.get("global_symbol", name): inp})
    inp = as_module(inp, args, binds, name)
    if Target.current() is None and any(
        map(has_kernels, _verified(inp).functions_of(PrimFunc).values())
    ):
        with Target("opencl"):  # it has no warps, so the result suits any GPU
            return lower(inp)
    lowering = default_lowering()
    passes = [each for each in lowering.passes if each.info.name not in _FOR_A_BACK_END]
    return Sequential(passes, name=lowering.info.name)(_verified(inp))


def lower_for_backend(mod: IRModule | PrimFunc) -> IRModule:
    """What a back end translates: the flat form, with its memory and calls spelled out."""
    mod = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    return default_lowering()(_verified(mod))


def _verified(mod: IRModule) -> IRModule:
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(f"expected an IRModule or a PrimFunc, not a {type(mod).__name__}")
    for func in mod.functions_of(PrimFunc).values():
        verify_well_formed(func)
    return mod
