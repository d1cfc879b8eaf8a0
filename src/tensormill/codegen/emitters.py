"""The table in which a back end finds its code for each intrinsic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensormill.base.errors import UnsupportedError
from tensormill.ir import Op
from tensormill.tir import Call

T = TypeVar("T")


class Emitters(dict[Op, Callable[..., T]]):
    """An emitter takes the writer, the call, and then the call's arguments."""

    def emits(self, *intrinsics: Op) -> Callable[[Callable[..., T]], Callable[..., T]]:
        def register(emitter: Callable[..., T]) -> Callable[..., T]:
            self.update(dict.fromkeys(intrinsics, emitter))
            return emitter

        return register

    def emit(self, writer: Any, call: Call, back_end: str) -> T:
        if call.op not in self:
            message = f"the {back_end} back end cannot emit {call.op.name}"
            raise UnsupportedError(message, at=call.span)
        return self[call.op](writer, call, *call.args)
