"""Steps that finish a candidate once its decisions are known, or that turn it down."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensormill.base.errors import InvalidValueError, TVMError
from tensormill.dlight.inlining import top_blocks
from tensormill.driver.lowering import lower_for
from tensormill.ir import walk
from tensormill.meta_schedule.schedule_rule.base import ForTarget
from tensormill.meta_schedule.schedule_rule.gpu import (
    bind_results,
    bound_extents,
    fetch_together,
    gpu_of,
)
from tensormill.meta_schedule.schedule_rule.loop_kinds import (
    PARALLEL,
    UNROLL_EXPLICIT,
    UNROLL_IMPLICIT,
    VECTORIZE,
)
from tensormill.meta_schedule.schedule_rule.placing import succeeds
from tensormill.meta_schedule.schedule_rule.tiling import COOPERATIVE_FETCH
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.block_axes import driving_vars
from tensormill.tir import BlockRealize, For, ForKind, Var, op

__all__ = [
    "DisallowDynamicLoop", "Postproc", "PyPostproc", "RewriteCooperativeFetch", "RewriteLayout",
    "RewriteParallelVectorizeUnroll", "RewriteReductionBlock", "RewriteTensorize",
    "RewriteUnboundBlock", "VerifyGPUCode",
]  # fmt: skip

_AUTO_TENSORIZE = "meta_schedule.auto_tensorize"
_USUAL_THREADS = 256


class Postproc(ForTarget, ABC):
    @abstractmethod
    def apply(self, sch: Schedule) -> bool:
        """Change `sch`, and say whether it is still a candidate."""

    @staticmethod
    def create(kind: str) -> list[Postproc]:
        """The usual steps for "llvm" or "cuda"."""
        if kind not in ("llvm", "cuda"):
            raise InvalidValueError(f'postprocessors are for "llvm" or "cuda", and not {kind!r}')
        common = [RewriteParallelVectorizeUnroll(), RewriteReductionBlock()]
        if kind == "llvm":
            return common
        return [RewriteCooperativeFetch(), RewriteUnboundBlock(), *common, VerifyGPUCode()]


class PyPostproc(Postproc):
    """The base of a user's postprocessor."""


class DisallowDynamicLoop(Postproc):
    """Turn down a schedule that has a loop of open length."""

    def apply(self, sch: Schedule) -> bool:
        return all(op.const_int(loop.extent) is not None for loop in walk(sch.func, For))


class RewriteLayout(Postproc):
    """Accepted, and changes nothing: a graph pass packs the weights, before any tuning."""

    def apply(self, sch: Schedule) -> bool:
        return True


class RewriteReductionBlock(Postproc):
    """Put each init before the first loop of its reduction, where that is legal."""

    def apply(self, sch: Schedule) -> bool:
        for block in top_blocks(sch):
            if sch.get(block).init is not None:
                loops = sch.get_loops(block)
                first = next((loop for loop in loops if _reduces(sch, loop)), None)
                if first is not None:
                    succeeds(sch.decompose_reduction, block, first)
        return True


@dataclass
class RewriteTensorize(Postproc):
    """Replace each block that has the note "meta_schedule.auto_tensorize" by the intrinsic that
    it names. `vectorize_init_loop` is only a hint."""

    vectorize_init_loop: bool = False

    def apply(self, sch: Schedule) -> bool:
        for block in list(blocks_in_post_order(sch, sch.get_block("root"))):
            if name := sch.get(block).annotations.get(_AUTO_TENSORIZE):
                sch.unannotate(block, _AUTO_TENSORIZE)
                if not succeeds(sch.tensorize, block, getattr(name, "value", name)):
                    return False
        return True


class RewriteParallelVectorizeUnroll(Postproc):
    """Do what `ParallelizeVectorizeUnroll` has noted, in each nest as far as it is legal."""

    def apply(self, sch: Schedule) -> bool:
        root, limits = sch.get_block("root"), {}
        for key in (PARALLEL, VECTORIZE, UNROLL_EXPLICIT, UNROLL_IMPLICIT):
            if key in sch.get(root).annotations:
                limits[key] = int(sch.get(root).annotations[key])
                sch.unannotate(root, key)
        for block in top_blocks(sch) if limits else ():
            loops = sch.get_loops(block)
            rest = _parallelize(sch, loops, limits.get(PARALLEL, 0))
            _vectorize(sch, rest, limits.get(VECTORIZE, 0))
        steps = limits.get(UNROLL_EXPLICIT) or limits.get(UNROLL_IMPLICIT)
        nests = (sch.get_loops(block)[:1] for block in top_blocks(sch) if steps)
        for loop in dict.fromkeys(loop for nest in nests for loop in nest):
            sch.annotate(loop, "pragma_auto_unroll_max_step", steps)
            sch.annotate(loop, "pragma_unroll_explicit", int(UNROLL_EXPLICIT in limits))
        return True


class RewriteCooperativeFetch(Postproc):
    """Share each copy that `MultiLevelTiling` has noted among the threads of its block."""

    def apply(self, sch: Schedule) -> bool:
        for block in top_blocks(sch):
            if (lanes := sch.get(block).annotations.get(COOPERATIVE_FETCH)) is not None:
                sch.unannotate(block, COOPERATIVE_FETCH)
                loops = sch.get_loops(block)
                if threads := bound_extents(sch.get(loops[0])).get("threadIdx.x"):
                    count = op.const_int(sch.get(loops[-1]).extent) or 1
                    fetch_together(sch, loops[-1:], threads, math.gcd(int(lanes), count))
        return True


@dataclass
class RewriteUnboundBlock(Postproc):
    """Give threads to each block that has none, as `AutoBind` does but with nothing to decide."""

    max_threadblocks: int = 256

    def apply(self, sch: Schedule) -> bool:
        most = min(gpu_of(self._aim, self).max_threads, _USUAL_THREADS)
        return all(
            succeeds(bind_results, sch, block, self.max_threadblocks, lambda n: min(n, most))
            for block in top_blocks(sch)
        )


class VerifyGPUCode(Postproc):
    """Turn down a schedule that lowering refuses, as it does one beyond the target's limits."""

    def apply(self, sch: Schedule) -> bool:
        gpu_of(self._aim, self)
        try:
            lower_for(sch.mod, self._aim)
        except TVMError:
            return False
        return True


def blocks_in_post_order(sch: Schedule, block: BlockRV) -> Iterator[BlockRV]:
    """Producers before their consumers, and children before their parent."""
    for child in sch.get_child_blocks(block):
        yield from blocks_in_post_order(sch, child)
    yield block


def _reduces(sch: Schedule, loop: LoopRV) -> bool:
    node = sch.get(loop)
    reducing: set[Var] = set().union(*(driving_vars(r, True) for r in walk(node, BlockRealize)))
    return node.loop_var in reducing


def _is_free(sch: Schedule, loop: LoopRV) -> bool:
    node = sch.get(loop)
    return node.kind is ForKind.SERIAL and not node.annotations and not _reduces(sch, loop)


def _parallelize(sch: Schedule, loops: Sequence[LoopRV], most: int) -> Sequence[LoopRV]:
    """Fuse outer loops until there are `most` tasks. Returns the loops that are left."""
    count, tasks = 0, 1
    # The last loop is kept for the lanes, unless it is the only one.
    for loop in loops[: max(len(loops) - 1, 1)]:
        if tasks >= most or not _is_free(sch, loop):
            break
        count, tasks = count + 1, tasks * (op.const_int(sch.get(loop).extent) or most)
        if not isinstance(sch.get(loop).body, For):
            break
    if tasks > 1 and succeeds(sch.copy().parallel, loops[count - 1]):
        succeeds(lambda: sch.parallel(sch.fuse(*loops[:count])))
        return loops[count:]
    return loops


def _vectorize(sch: Schedule, loops: Sequence[LoopRV], most: int) -> None:
    """The innermost loop that runs more than once, or a part of it that is short enough."""
    loop = next((x for x in reversed(loops) if not op.is_const(sch.get(x).extent, 1)), None)
    if loop is None or most < 2 or len(sch.get_child_blocks(loop)) > 1 or not _is_free(sch, loop):
        return
    is_short = (op.const_int(sch.get(loop).extent) or most + 1) <= most
    succeeds(lambda: sch.vectorize(loop if is_short else sch.split(loop, [None, most])[1]))
