"""From the statement of a schedule to a function, and to its flat form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill import lowering
from tensormill.classic.te_schedule.emit import address_of
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.intrinsic import bound_buffer
from tensormill.dlight.base import IS_SCHEDULED
from tensormill.ir import IRModule, rewrite, rule, walk
from tensormill.ir.transform import Pass, Sequential
from tensormill.lowering.buffer_uses import allocated_buffers, escaping_data, scalar_accesses
from tensormill.te import Tensor
from tensormill.tir import Block, Buffer, ForKind, PrimFunc, Stmt, Var
from tensormill.tir.arith import Analyzer
from tensormill.tir.dependence import touches_distinct_elements
from tensormill.tir.layout import is_dense
from tensormill.tir.stmt import make_prim_func

Argument = Tensor | Var | Buffer
Binds = Mapping[Tensor, Buffer] | None


def checked_arguments(args: Any) -> list[Argument]:
    if not isinstance(args, Sequence) or not all(isinstance(each, Argument) for each in args):
        raise refusal(f"the arguments of a schedule are a list of tensors and vars, not {args!r}")
    if len(set(map(id, args))) < len(args):
        raise refusal("a tensor or a variable is an argument twice")
    return list(args)


def SchedulePostProcToPrimFunc(
    args: Sequence[Argument], body: Stmt, binds: Binds = None
) -> PrimFunc:
    """The function of `args` that runs what `ScheduleOps` gave. `binds` has their own buffers."""
    args, binds = checked_arguments(args), binds or {}
    found = {buffer.data: buffer for buffer in walk(body, Buffer)}
    params: dict[Argument, Buffer] = {each: each for each in args if isinstance(each, Buffer)}
    changes: dict[Any, Any] = {}
    for tensor in dict.fromkeys([*(each for each in args if isinstance(each, Tensor)), *binds]):
        buffer = params[tensor] = bound_buffer(tensor, binds)
        changes[address_of(tensor)] = buffer.data
        if (old := found.get(address_of(tensor))) is not None:
            _require_same_layout(old, buffer, body)
            changes[old] = buffer
    given = set(params.values())

    @rule
    def leave_to_caller(block: Block) -> Block:
        return block.replace(alloc_buffers=[b for b in block.alloc_buffers if b not in given])

    buffers = [params[each] for each in args if not isinstance(each, Var)]
    func = make_prim_func(buffers, rewrite(body, [leave_to_caller], changes))
    handles = iter(func.params)
    func = func.replace(params=[each if isinstance(each, Var) else next(handles) for each in args])
    attached = {b for block in list(walk(body, Block))[1:] for b in block.alloc_buffers}
    _require_one_writer(func, [changes[old] for old in attached if old in changes])
    return func.with_attr(IS_SCHEDULED, True).with_attr("from_legacy_te_schedule", True)


def _require_same_layout(old: Buffer, new: Buffer, body: Stmt) -> None:
    if not all(map(Analyzer().can_prove_equal, old.shape, new.shape)):
        raise refusal(f"only a tile of {old.name!r} is kept, so it cannot be an argument")
    is_plain = is_dense(new) and new.elem_offset is None
    if not is_plain and old.data in escaping_data(body, by_views=False):
        raise refusal(f"an extern stage takes the address of {old.name!r}, which must be dense")


def _require_one_writer(func: PrimFunc, buffers: Sequence[Buffer]) -> None:
    """An argument has no copy for each thread, so threads must not add to one of its elements."""
    for buffer in buffers:
        accesses = scalar_accesses(func).get(buffer, [])
        updates = {access.statement for access in accesses if not access.is_write}
        for write in (each for each in accesses if each.is_write and each.statement in updates):
            for loop in write.loops:
                is_concurrent = loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED)
                if is_concurrent and not touches_distinct_elements([write], loop, set()):
                    raise refusal(
                        f"{buffer.name!r} is an argument, and several iterations of "
                        f"{loop.loop_var.name!r} may reduce into one of its elements at once",
                        "leave it out of the arguments, or compute it at the root",
                    )


def require_inputs(func: PrimFunc, inputs: Sequence[Tensor], binds: Binds) -> None:
    used = set(walk(func.body, Var)) - {b.data for b in (*func.buffers, *allocated_buffers(func))}
    for tensor in inputs:
        if (binds[tensor].data if binds and tensor in binds else address_of(tensor)) in used:
            raise refusal(f"the placeholder {tensor.name!r} is used, but is not an argument")


def StorageFlatten(cache_line_size: int = 64, create_bound_attribute: bool = False) -> Pass:
    """The lowering, up to where each buffer has its place, its size and one dimension."""

    def run(mod: IRModule) -> IRModule:
        passes = list(lowering.default_lowering().passes)
        last = [each.info.name for each in passes].index("tir.Simplify")
        return Sequential(passes[1 : last + 1])(mod)  # the first runs the user's own passes

    return Pass("tir.StorageFlatten", run)
