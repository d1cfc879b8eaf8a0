"""C has no vectors, so a vectorized loop stays a loop, which the C compiler may vectorize."""

from __future__ import annotations

from tensormill.ir import rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import For, ForKind


@rule
def serialize(loop: For) -> For | None:
    return loop.replace(kind=ForKind.SERIAL) if loop.kind is ForKind.VECTORIZED else None


def SerializeVectorLoops() -> Pass:
    return function_pass(
        "SerializeVectorLoops", lambda func: func.with_body(rewrite(func.body, [serialize]))
    )
