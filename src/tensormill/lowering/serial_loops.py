"""Make plain loops of those that a machine has no vectors or threads for."""

from __future__ import annotations

from tensormill.ir import rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import For, ForKind


def SerializeLoops(*kinds: ForKind) -> Pass:
    @rule
    def serialize(loop: For) -> For | None:
        return loop.replace(kind=ForKind.SERIAL) if loop.kind in kinds else None

    return function_pass(
        "SerializeLoops", lambda func: func.with_body(rewrite(func.body, [serialize]))
    )
