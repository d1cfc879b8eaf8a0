"""From TensorIR with blocks to flat code that a back end only has to translate."""

from collections.abc import Callable

from tensormill.base.surface import publish
from tensormill.ir.transform import Pass, PassContext, Sequential
from tensormill.lowering.bound_checks import InstrumentBoundCheckers
from tensormill.lowering.branches import HoistIfThenElse, LoopPartition
from tensormill.lowering.canonical_loops import CanonicalizeLoop
from tensormill.lowering.check_sizes import CheckScratchSizes
from tensormill.lowering.clamp_tails import ClampTails
from tensormill.lowering.cleanup import (
    Apply,
    BindTarget,
    ConvertSSA,
    Filter,
    RemoveNoOp,
    SkipAssert,
)
from tensormill.lowering.compact_buffers import CompactBufferAllocation
from tensormill.lowering.custom_datatypes import LowerCustomDatatypes
from tensormill.lowering.device_calls import LowerDeviceCalls
from tensormill.lowering.flatten_buffers import FlattenBuffer
from tensormill.lowering.gpu.assign_memory import AssignDeviceMemory
from tensormill.lowering.gpu.canonical_threads import CanonicalizeThreads
from tensormill.lowering.gpu.checks import LowerDeviceChecks
from tensormill.lowering.gpu.cross_thread import LowerCrossThreadReduction
from tensormill.lowering.gpu.expand_fragments import ExpandFragments
from tensormill.lowering.gpu.inline_calls import InlineDeviceCalls
from tensormill.lowering.gpu.limits import VerifyGPUCode
from tensormill.lowering.gpu.narrow_indices import NarrowDeviceIndices
from tensormill.lowering.gpu.open_threads import LimitOpenThreads
from tensormill.lowering.gpu.place_in_kernels import PlaceInKernels
from tensormill.lowering.gpu.split_host_device import SplitHostDevice
from tensormill.lowering.gpu.tensor_cores import LowerTensorCores
from tensormill.lowering.gpu.thread_allreduce import LowerThreadAllreduce
from tensormill.lowering.gpu.thread_sync import ThreadSync
from tensormill.lowering.gpu.unify_threads import UnifyThreadBinding
from tensormill.lowering.gpu.verify_memory import VerifyMemory
from tensormill.lowering.gpu.virtual_threads import InjectVirtualThread
from tensormill.lowering.half_floats import LowerHalfFloats
from tensormill.lowering.idle_steps import SkipIdleSteps
from tensormill.lowering.imports import LiftImports
from tensormill.lowering.intrinsics import LowerIntrin
from tensormill.lowering.lone_rows import SplitOffLoneRows
from tensormill.lowering.match_buffers import LowerMatchBuffer
from tensormill.lowering.narrow import NarrowDataType
from tensormill.lowering.opaque_blocks import ConvertBlocksToOpaque, LowerOpaqueBlock
from tensormill.lowering.packed_api import MakePackedAPI
from tensormill.lowering.peel_tails import PeelTails
from tensormill.lowering.place_buffers import PlanAndUpdateBufferAllocationLocation
from tensormill.lowering.plan_scratch import PlanScratch
from tensormill.lowering.prefetch import InjectPrefetch
from tensormill.lowering.reductions import FuseMultiplyAdd, LowerInitBlock
from tensormill.lowering.serial_loops import SerializeLoops
from tensormill.lowering.share_operands import ShareOperands
from tensormill.lowering.simplify import Simplify
from tensormill.lowering.storage_rewrite import StorageRewrite
from tensormill.lowering.transpose_tiles import TransposeTiles
from tensormill.lowering.unroll import UnrollLoop
from tensormill.lowering.user_passes import AddedPasses, PrimFuncPass, prim_func_pass
from tensormill.lowering.vectorize import UnpackVectorBuffers, VectorizeLoop
from tensormill.lowering.widen import WidenOpenLoops
from tensormill.target import Target
from tensormill.tir import ForKind


def default_lowering() -> Sequential:
    """Every lowering pass that the current context's options ask for, in order."""
    is_set = PassContext.current().config.get
    target = Target.current()
    is_gpu = target is not None and target.gpu is not None

    def for_a_gpu(*makers: Callable[[], Pass]) -> list[Pass]:
        return [make() for make in makers] if is_gpu else []

    def for_a_cpu(*makers: Callable[[], Pass]) -> list[Pass]:
        return [] if is_gpu else [make() for make in makers]

    def if_small(*passes: Pass) -> tuple[Pass, ...]:
        return passes if target is not None and target.is_small else ()

    reuse_storage = [] if is_set("tir.disable_storage_rewrite") else [StorageRewrite]
    widen = [WidenOpenLoops] if target is None or target.pointer_bits == 64 else []
    passes = [
        AddedPasses(0),
        *for_a_gpu(InlineDeviceCalls),
        LiftImports(),
        *([SkipAssert()] if is_set("tir.disable_assert") else []),
        UnpackVectorBuffers(),
        CheckScratchSizes(),
        *for_a_gpu(ExpandFragments, VerifyMemory, CanonicalizeThreads, LimitOpenThreads),
        *for_a_cpu(CanonicalizeLoop),
        *([InstrumentBoundCheckers()] if is_set("tir.instrument_bound_checkers") else []),
        *for_a_cpu(LowerMatchBuffer),
        *for_a_gpu(LowerThreadAllreduce, LowerCrossThreadReduction),
        LowerInitBlock(),
        *for_a_cpu(SkipIdleSteps),
        FuseMultiplyAdd(),
        PlanAndUpdateBufferAllocationLocation(),
        *for_a_gpu(PlaceInKernels),
        ConvertBlocksToOpaque(),
        *for_a_cpu(SplitOffLoneRows),
        ClampTails(),
        *for_a_gpu(UnifyThreadBinding),
        CompactBufferAllocation(),
        *for_a_gpu(LowerMatchBuffer),
        LowerOpaqueBlock(),
        *for_a_gpu(InjectVirtualThread, AssignDeviceMemory, LowerDeviceChecks),
        *for_a_gpu(*reuse_storage, ThreadSync),
        FlattenBuffer(),
        *for_a_cpu(PeelTails),
        Simplify(),
        AddedPasses(1),
        *for_a_cpu(InjectPrefetch),
        *for_a_cpu(*widen),
        *if_small(SerializeLoops(ForKind.VECTORIZED, ForKind.PARALLEL), UnrollLoop(), Simplify()),
        *if_small(NarrowDataType(32), ShareOperands()),
        VectorizeLoop(not is_set("tir.disable_vectorize")),
        *for_a_cpu(TransposeTiles),
        *for_a_cpu(*reuse_storage),
        AddedPasses(2),
        AddedPasses(3),
        *for_a_gpu(NarrowDeviceIndices, SplitHostDevice, LowerTensorCores, LowerDeviceCalls),
        PlanScratch(),
        MakePackedAPI(),
        LowerCustomDatatypes(),
        LowerHalfFloats(),
        LowerIntrin(),
        UnrollLoop(),
    ]
    return Sequential(passes, name="tir.lower")


__getattr__, __dir__ = publish(
    __name__,
    internal="AddedPasses AssignDeviceMemory CanonicalizeThreads CheckScratchSizes ClampTails "
    "ExpandFragments ForKind FuseMultiplyAdd InlineDeviceCalls LiftImports "
    "LimitOpenThreads LowerDeviceCalls LowerDeviceChecks LowerHalfFloats "
    "LowerTensorCores NarrowDeviceIndices Pass PassContext PeelTails PlaceInKernels "
    "PlanScratch Sequential SerializeLoops ShareOperands SkipIdleSteps "
    "SplitOffLoneRows Target TransposeTiles UnpackVectorBuffers WidenOpenLoops",
)
