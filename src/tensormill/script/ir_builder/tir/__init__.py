"""Building TensorIR. Every dtype and every builder of `tensormill.tir` is found here too."""

from __future__ import annotations

from typing import Any

from tensormill.base.aliases import MissingName
from tensormill.base.errors import did_you_mean
from tensormill.base.surface import publish
from tensormill.script.ir_builder.base import meta_var
from tensormill.script.ir_builder.tir import axis, values
from tensormill.script.ir_builder.tir.blocks import block, block_attr, init, reads, where, writes
from tensormill.script.ir_builder.tir.buffers import (
    Buffer,
    alloc_buffer,
    allocate,
    buffer,
    buffer_store,
    decl_buffer,
    match_buffer,
)
from tensormill.script.ir_builder.tir.functions import (
    arg,
    func_attr,
    func_name,
    func_ret,
    prim_func,
)
from tensormill.script.ir_builder.tir.loops import (
    env_thread,
    grid,
    launch_thread,
    parallel,
    serial,
    thread_binding,
    unroll,
    vectorized,
)
from tensormill.script.ir_builder.tir.statements import (
    Assert,
    Else,
    If,
    LetStmt,
    Then,
    While,
    attr,
    evaluate,
    message,
    sequence,
)
from tensormill.script.ir_builder.tir.values import (
    Call,
    Let,
    comm_reducer,
    extent_from,
    handle,
    iter_var,
    target,
    var,
)
from tensormill.tir.ranges import Range

boolean, broadcast, ramp = map(values.find, ("bool", "Broadcast", "Ramp"))


def _find(name: str) -> Any:
    if not name.startswith("_") and (found := values.find(name)) is not None:
        return found
    raise MissingName(f"T has no {name!r}", hint=did_you_mean(name, [*__dir__(), "macro"]))


__getattr__, __dir__ = publish(__name__, modules="axis", made=(_find, values.names))
