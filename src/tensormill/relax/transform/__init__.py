"""Passes over graphs."""

from tensormill.base.surface import publish
from tensormill.relax.transform.attention import TileAttention
from tensormill.relax.transform.bind import BindParams, BindSymbolicVars
from tensormill.relax.transform.canonicalize import CanonicalizeBindings
from tensormill.relax.transform.combine_matmul import CombineParallelMatmul, CombineProjections
from tensormill.relax.transform.common_subexpr import EliminateCommonSubexpr
from tensormill.relax.transform.convert_layout import ConvertLayout, ConvertToChannelsLast
from tensormill.relax.transform.dataflow import ConvertToDataflow, ToNonDataflow
from tensormill.relax.transform.dead_code import DeadCodeElimination
from tensormill.relax.transform.decompose_attention import DecomposeAttention
from tensormill.relax.transform.decompose_ops import (
    DecomposeInferenceNorms,
    DecomposeOpsForInference,
    DecomposeOpsForTraining,
)
from tensormill.relax.transform.decompose_transposed import (
    DecomposeTransposedConv,
    SumTransposedTaps,
)
from tensormill.relax.transform.dot_products import UseDotProducts
from tensormill.relax.transform.fold_constant import FoldConstant
from tensormill.relax.transform.fold_padding import FoldPadding
from tensormill.relax.transform.fold_scale import FoldScaleAxis
from tensormill.relax.transform.fuse_by_pattern import (
    FuseOpsByPattern,
    FusionPattern,
    PatternCheckContext,
)
from tensormill.relax.transform.fuse_ops import FuseOps
from tensormill.relax.transform.fuse_tir import FuseTIR
from tensormill.relax.transform.grouped_products import UseGroupedProducts
from tensormill.relax.transform.inline import InlinePrivateFunctions
from tensormill.relax.transform.lambda_lift import LambdaLift
from tensormill.relax.transform.late_lowering import (
    CallTIRRewrite,
    ComputePrimValue,
    KillAfterLastUse,
    LowerAllocTensor,
    LowerRuntimeBuiltin,
    RemovePurityChecking,
    RewriteCUDAGraph,
    VMBuiltinLower,
    VMShapeLower,
)
from tensormill.relax.transform.legalize_ops import (
    LegalizeByDefinition,
    LegalizeOps,
    LegalizeRedefinedOps,
)
from tensormill.relax.transform.merge_composites import MergeCompositeFunctions
from tensormill.relax.transform.mixed_precision import ToMixedPrecision
from tensormill.relax.transform.model_params import BundleModelParams, LiftTransformParams
from tensormill.relax.transform.name_sizes import NameKernelSizes
from tensormill.relax.transform.normalize import (
    AttachGlobalSymbol,
    Normalize,
    NormalizeGlobalVar,
    TopologicalSort,
)
from tensormill.relax.transform.op_pattern import AnnotateTIROpPattern
from tensormill.relax.transform.pack_weights import PackWeights
from tensormill.relax.transform.peepholes import FuseTransposeMatmul, RemoveRedundantReshape
from tensormill.relax.transform.placement import RealizeVDevice
from tensormill.relax.transform.quantize_weights import QuantizeWeights
from tensormill.relax.transform.quantized import RecomputeDequantize, UseIntegerProducts
from tensormill.relax.transform.raise_kernels import RaiseKernels
from tensormill.relax.transform.recurrence import TileRecurrence
from tensormill.relax.transform.run_codegen import InlineUnclaimedGroups, RunCodegen
from tensormill.relax.transform.signatures import (
    ExpandTupleArguments,
    RemoveUnusedOutputs,
    RemoveUnusedParameters,
)
from tensormill.relax.transform.split_concat import SplitWideConcat
from tensormill.relax.transform.user_kernels import AssumeSizes, CheckKernelCalls
from tensormill.relax.transform.user_passes import (
    DataflowBlockPass,
    FunctionPass,
    dataflowblock_pass,
    function_pass,
)
from tensormill.relax.transform.views import RewriteDataflowReshape
from tensormill.relax.transform.winograd import UseWinograd

__getattr__, __dir__ = publish(
    __name__,
    modules="legalize_ops",
    internal="AssumeSizes CheckKernelCalls DecomposeAttention DecomposeInferenceNorms "
    "InlineUnclaimedGroups LegalizeByDefinition LegalizeRedefinedOps NameKernelSizes "
    "RecomputeDequantize SplitWideConcat SumTransposedTaps UseGroupedProducts",
)
