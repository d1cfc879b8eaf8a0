"""Device memory through which one thread of a kernel may pass values to another.

The iterations of one bound loop are independent, so a plain nest of such loops needs no analysis.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from tensormill.base.errors import InvalidValueError
from tensormill.lowering.gpu.crossing import Writer, lie_apart
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    axis_of,
    bound_loops,
    is_bound,
    open_nest,
    storage_scopes,
)
from tensormill.tir import For, Var, op
from tensormill.tir.access import Access, common_loops, find_accesses
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import walk_statements

# The key of an `AttrStmt` that names such memory, for `ThreadSync`.
EXCHANGED = "passes_between_threads"


def exchanged_data(kernel: For, scope: Scope, axes: Sequence[str], elected: Set[Var]) -> list[Var]:
    """`axes` have more than one thread or block. One thread writes `elected` for many."""
    if not elected and not any(map(is_bound, walk_statements(open_nest(kernel)[1], For))):
        return []
    scopes, uses = storage_scopes(kernel), dict[Var, list[Access]]()
    for access in find_accesses(kernel, scope):
        uses.setdefault(access.buffer.data, []).append(access)
    exchanged = []
    for data, accesses in uses.items():
        if not any(access.is_write for access in accesses):
            continue
        regular = _regular_axes(accesses, scope)
        if blocks := [axis for axis in axes if axis in BLOCK_AXES and axis not in regular]:
            _require_within_blocks(accesses, blocks, scope, is_on_chip=data in scopes)
        if data not in scopes and (data in elected or not regular.issuperset(axes)):
            exchanged.append(data)
    return exchanged


def _regular_axes(accesses: Sequence[Access], scope: Scope) -> set[str]:
    """Those for which the accesses all lie in one run of one bound loop."""
    regular = set()
    for loop in common_loops(accesses)[len(scope.loops) :]:
        if not is_bound(loop) and not op.is_const(loop.extent, 1):
            break
        if all(bound_loops(access.scope).get(axis_of(loop)) is loop for access in accesses):
            regular.add(axis_of(loop))
    return regular


def _require_within_blocks(
    accesses: Sequence[Access], axes: Sequence[str], scope: Scope, is_on_chip: bool
) -> None:
    """No barrier holds between blocks."""
    fixed = {loop.loop_var for loop in scope.loops}
    for write in (access for access in accesses if access.is_write):
        writer = Writer(write, fixed, set(BLOCK_AXES) - set(axes))
        for other, axis in ((other, axis) for other in accesses for axis in axes):
            loop, other_loop = writer.loops.get(axis), bound_loops(other.scope).get(axis)
            is_divided = loop is not None and any(
                loop.loop_var in i.variables for i in write.indices
            )
            if is_on_chip and (loop is other_loop or not is_divided):
                continue  # each block fills its own copy
            if loop is None and other_loop is None and other.statement is write.statement:
                continue
            if writer.may_cross(other, axis) and not lie_apart(write, other):
                raise InvalidValueError(
                    f"{write.buffer.name!r} may pass values between blocks along {axis}, "
                    "which cannot wait for each other",
                    hint=f"bind one loop to {axis}, outside all that touch it",
                    at=write.statement.span,
                )
