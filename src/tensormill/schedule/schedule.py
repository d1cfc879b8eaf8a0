"""The Schedule class: it resolves handles, calls a primitive, and keeps the result."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import IRModule
from tensormill.schedule import compute_at, inline, loop_kinds, loops, queries, reduction, reindex
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.prefetch import prefetch
from tensormill.schedule.trace import Handle, Instruction, Trace, map_handles
from tensormill.schedule.tree import Tree
from tensormill.tir import Block, BlockRealize, For, PrimFunc


class LoopRV(Handle):
    prefix = "l"


class BlockRV(Handle):
    prefix = "b"


_HANDLE_KINDS = {
    "For": (LoopRV, "loop"),
    "BlockRealize": (BlockRV, "block"),
    "BlockRealize | For": (Handle, "block or a loop"),
}


def _handle_of(node: For | Block | BlockRealize) -> Handle:
    if isinstance(node, For):
        return LoopRV(node.loop_var)
    return BlockRV((node if isinstance(node, Block) else node.block).uid)


def primitive(step: Callable[..., Any]) -> Callable[..., Any]:
    """The method for `step`, a pure function of a `Tree`.

    `step` returns a new function, loops or blocks, or a pair of both. A refusal changes nothing.
    """
    signature = inspect.signature(step)

    @functools.wraps(step)
    def method(self: Schedule, *args: Any, **options: Any) -> Any:
        _require_handles(signature, step.__name__, (self._tree, *args), options)
        resolved, named = map_handles((args, options), self._resolve)
        outcome = step(self._tree, *resolved, **named)
        if isinstance(outcome, PrimFunc):
            outcome = outcome, None
        func, found = outcome if isinstance(outcome, tuple) else (self._tree.func, outcome)
        if func is not self._tree.func:
            self._tree = Tree(func)
        result = map_handles(found, _handle_of, (For, Block, BlockRealize))
        # The trace gets its own lists, which the caller cannot change later.
        record = map_handles((args, options, result), lambda handle: handle)
        self.trace.insts.append(Instruction(step.__name__, *record))
        return result

    return method


def _require_handles(signature: inspect.Signature, name: str, args: Any, options: Any) -> None:
    try:
        bound = signature.bind(*args, **options)
    except TypeError as error:
        raise InvalidTypeError(f"{name}: {error}") from None
    for key, value in bound.arguments.items():
        parameter = signature.parameters[key]
        wanted = _HANDLE_KINDS.get(parameter.annotation)
        values = value if parameter.kind is parameter.VAR_POSITIONAL else [value]
        if wanted and not all(isinstance(item, wanted[0]) for item in values):
            raise InvalidTypeError(f"{name}: {key} must be the handle of a {wanted[1]}")


class Schedule:
    """Transforms one PrimFunc step by step. Each step keeps its result, or is refused."""

    def __init__(self, mod: PrimFunc | IRModule) -> None:
        if not isinstance(mod, PrimFunc | IRModule):
            raise InvalidTypeError(f"cannot schedule a {type(mod).__name__}: give a PrimFunc")
        self._mod = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        names = list(self._mod.functions_of(PrimFunc))
        if "main" not in names and len(names) != 1:
            raise InvalidValueError("to be scheduled, a module needs one PrimFunc, or a main")
        self._name = "main" if "main" in names else names[0]
        self._tree = Tree(self._mod[self._name])
        self.trace = Trace()

    @property
    def func(self) -> PrimFunc:
        return self._tree.func

    @property
    def mod(self) -> IRModule:
        mod = self._mod.clone()
        mod[self._name] = self.func
        return mod

    def get(self, handle: Handle) -> Any:
        """The `For` or the `Block` that a handle names at present."""
        node = self._resolve(handle)
        return node.block if isinstance(node, BlockRealize) else node

    def _resolve(self, handle: Handle) -> For | BlockRealize:
        table: dict[Any, Any] = (
            self._tree.loops if isinstance(handle, LoopRV) else self._tree.blocks
        )
        if handle.key not in table:
            what = "loop" if isinstance(handle, LoopRV) else "block"
            raise ScheduleError(f"this {what} is gone: an earlier step replaced or removed it")
        return table[handle.key]

    get_block = primitive(queries.get_block)
    get_loops = primitive(queries.get_loops)
    get_child_blocks = primitive(queries.get_child_blocks)
    get_producers = primitive(queries.get_producers)
    get_consumers = primitive(queries.get_consumers)

    split = primitive(loops.split)
    fuse = primitive(loops.fuse)
    reorder = primitive(loops.reorder)

    parallel = primitive(loop_kinds.parallel)
    vectorize = primitive(loop_kinds.vectorize)
    unroll = primitive(loop_kinds.unroll)
    annotate = primitive(loop_kinds.annotate)
    prefetch = primitive(prefetch)

    compute_inline = primitive(inline.compute_inline)
    reverse_compute_inline = primitive(inline.reverse_compute_inline)
    reverse_compute_at = primitive(compute_at.reverse_compute_at)
    compute_at = primitive(compute_at.compute_at)

    transform_block_layout = primitive(reindex.transform_block_layout)
    reindex = primitive(reindex.reindex)

    decompose_reduction = primitive(reduction.decompose_reduction)
    rfactor = primitive(reduction.rfactor)
