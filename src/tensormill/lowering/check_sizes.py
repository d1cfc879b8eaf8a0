"""Check what schedules and lowering take for granted: no scratch buffer has a negative size.

inner = alloc(n - 2)     ->     inner = alloc(n - 2); assert n - 2 >= 0
"""

from __future__ import annotations

from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import AssertStmt, BlockRealize, PrimFunc, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import NO_OP, sequence


def CheckScratchSizes() -> Pass:
    return function_pass("CheckScratchSizes", _check_scratch_sizes)


def _check_scratch_sizes(func: PrimFunc) -> PrimFunc:
    if not isinstance(func.body, BlockRealize):
        return func
    from_arguments = Scope(func.with_body(NO_OP)).analyzer
    checks = [
        AssertStmt(
            extent >= 0,
            f"dimension {axis} of {op.literal(repr(buffer.name))} would have size {{0}}",
            shown=(extent,),
        )
        for buffer in func.body.block.alloc_buffers
        for axis, extent in enumerate(buffer.shape)
        if not from_arguments.is_nonnegative(from_arguments.poly(extent))
    ]
    if not checks:
        return func
    root = func.body.block
    return func.with_body(
        func.body.replace(block=root.replace(body=sequence([*checks, root.body])))
    )
