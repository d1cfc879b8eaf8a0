"""From TensorIR with blocks to flat code that a back end only has to translate."""

from tensormill.base.aliases import lazy_names
from tensormill.ir.transform import Sequential
from tensormill.lowering.check_sizes import CheckScratchSizes
from tensormill.lowering.clamp_tails import ClampTails
from tensormill.lowering.compact_buffers import CompactBufferAllocation
from tensormill.lowering.flatten_buffers import FlattenBuffer
from tensormill.lowering.half_floats import LowerHalfFloats
from tensormill.lowering.intrinsics import LowerIntrin
from tensormill.lowering.opaque_blocks import ConvertBlocksToOpaque, LowerOpaqueBlock
from tensormill.lowering.packed_api import MakePackedAPI
from tensormill.lowering.place_buffers import PlanAndUpdateBufferAllocationLocation
from tensormill.lowering.plan_scratch import PlanScratch
from tensormill.lowering.prefetch import InjectPrefetch
from tensormill.lowering.reductions import FuseMultiplyAdd, LowerInitBlock
from tensormill.lowering.simplify import Simplify
from tensormill.lowering.unroll import UnrollLoop
from tensormill.lowering.user_passes import AddedPasses, PrimFuncPass, prim_func_pass
from tensormill.lowering.vectorize import UnpackVectorBuffers, VectorizeLoop


def default_lowering() -> Sequential:
    """Every lowering pass, in order."""
    passes = [
        AddedPasses(0),
        UnpackVectorBuffers(),
        CheckScratchSizes(),
        LowerInitBlock(),
        FuseMultiplyAdd(),
        PlanAndUpdateBufferAllocationLocation(),
        ConvertBlocksToOpaque(),
        ClampTails(),
        CompactBufferAllocation(),
        LowerOpaqueBlock(),
        FlattenBuffer(),
        Simplify(),
        AddedPasses(1),
        InjectPrefetch(),
        VectorizeLoop(),
        AddedPasses(2),
        AddedPasses(3),
        PlanScratch(),
        MakePackedAPI(),
        LowerHalfFloats(),
        LowerIntrin(),
        UnrollLoop(),
    ]
    return Sequential(passes, name="tir.lower")


__getattr__ = lazy_names(__name__)
