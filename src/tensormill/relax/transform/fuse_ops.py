"""Move each group of kernel calls into a function of its own, for `FuseTIR` to merge.

a = call_tir(conv, x, w); b = call_tir(relu, a)     ->     b = Module.fused_conv_relu(x, w)
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensormill.ir import IRModule, rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import (
    Binding,
    DataflowBlock,
    DataflowVar,
    Function,
)
from tensormill.relax.kernel_call import KernelCall
from tensormill.relax.mutator import PRIMITIVE, is_group
from tensormill.relax.outline import outline
from tensormill.relax.transform.fusion_groups import find_groups
from tensormill.relax.transform.user_kernels import CheckKernelCalls
from tensormill.target import Target


def FuseOps(fuse_opt_level: int = -1, target: Target | None = None) -> Pass:
    """`AnnotateTIROpPattern` comes first; a kernel without a pattern is left alone.

    With `fuse_opt_level` 0 nothing is fused. The groups suit `target`, or else the one in force.
    """

    def fuse(mod: IRModule) -> IRModule:
        chosen = target or Target.current()
        return _fuse_ops(CheckKernelCalls()(mod), chosen) if fuse_opt_level else mod

    return Pass("FuseOps", fuse)


def _fuse_ops(mod: IRModule, target: Target | None) -> IRModule:
    builder = BlockBuilder(mod)

    @rule
    def fuse_block(block: DataflowBlock) -> DataflowBlock:
        return _fuse_block(block, builder, target)

    for name, func in mod.functions_of(Function).items():
        if not is_group(func):
            builder.update_func(name, rewrite(func, [fuse_block]))
    return builder.get()


def _fuse_block(
    block: DataflowBlock, builder: BlockBuilder, target: Target | None
) -> DataflowBlock:
    escaping = {b.var for b in block.bindings if not isinstance(b.var, DataflowVar)}
    bindings = dict(enumerate(block.bindings))
    for group in find_groups(block.bindings, escaping, builder.mod, target):
        members = [bindings.pop(position) for position in group]
        bindings[group[-1]] = _call_of_group(members, builder)
    return DataflowBlock(tuple(bindings[position] for position in sorted(bindings)))


def _call_of_group(members: Sequence[Binding], builder: BlockBuilder) -> Binding:
    part = outline(members, [members[-1].var]).with_own_dimensions()
    calls = filter(None, (KernelCall.match(member.value) for member in members))
    stems = dict.fromkeys(kernel_stem(call.name) for call in calls)
    func = part.func.with_attr(PRIMITIVE, 1)
    return part.calling(builder.add_func(func, "_".join(["fused", *stems])))[0]


def kernel_stem(name: str) -> str:
    """A kernel's name without the number that told it from others."""
    return re.sub(r"_\d+$", "", name)
