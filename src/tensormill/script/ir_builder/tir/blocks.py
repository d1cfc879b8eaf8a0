"""Building blocks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.script.ir_builder.tir.frames import TIRFrame, directly_in
from tensormill.script.ir_builder.tir.functions import add_attributes
from tensormill.script.ir_builder.tir.regions import as_region
from tensormill.script.ir_builder.tir.values import condition
from tensormill.tir import op

_TODAY = """write
    for i, j in T.grid(128, 128):
        with T.block("name"):
            vi, vj = T.axis.remap("SS", [i, j])"""


class BlockFrame(TIRFrame):
    def __init__(self, name: str, no_realize: bool) -> None:
        super().__init__()
        self.name, self.no_realize = name, no_realize
        self.axes: list[tir.IterVar] = []
        self.bindings: list[tir.PrimExpr] = []
        self.predicate: tir.PrimExpr | None = None
        self.init: tir.Stmt | None = None
        self.alloc_buffers: list[tir.Buffer] = []
        self.match_buffers: list[tir.MatchBufferRegion] = []
        self.annotations: dict[str, Any] = {}

    def statement(self) -> tir.Stmt:
        block = tir.Block(
            tuple(self.axes), (), (), self.name, self.body(), self.init,
            tuple(self.alloc_buffers), tuple(self.match_buffers), self.annotations, span=self.span,
        )  # fmt: skip
        if self.no_realize:
            return block
        predicate = op.const(True) if self.predicate is None else self.predicate
        return tir.BlockRealize(tuple(self.bindings), predicate, block)


class BlockInitFrame(TIRFrame):
    def __init__(self) -> None:
        super().__init__()
        self.block = current_block("T.init")
        if self.block.init is not None:
            raise InvalidValueError(f"block {self.block.name!r} already has a T.init")

    def build(self) -> None:
        self.block.init = self.body()


def current_block(what: str) -> BlockFrame:
    return directly_in(BlockFrame, what, "a `with T.block(...)`")


def block(name: str = "", no_realize: bool = False) -> BlockFrame:
    if not isinstance(name, str):
        raise InvalidTypeError("T.block takes a name; its axes are declared inside it", hint=_TODAY)
    return BlockFrame(name, no_realize)


def init() -> BlockInitFrame:
    """What runs before the first step of the block's reduction."""
    return BlockInitFrame()


def where(predicate: Any) -> None:
    """Run the block only where `predicate` holds."""
    frame = current_block("T.where")
    if frame.predicate is not None:
        raise InvalidValueError(
            f"block {frame.name!r} already has a T.where", hint="join the conditions with `and`"
        )
    frame.predicate = condition(predicate)


def block_attr(attrs: Mapping[str, Any]) -> None:
    add_attributes(current_block("T.block_attr").annotations, attrs)


def reads(*buffer_slices: Any) -> None:
    """A hint: what a block reads is derived from its body."""
    _check_regions("T.reads", buffer_slices)


def writes(*buffer_slices: Any) -> None:
    """A hint: what a block writes is derived from its body."""
    _check_regions("T.writes", buffer_slices)


def _check_regions(what: str, given: tuple[Any, ...]) -> None:
    current_block(what)
    for each in given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given:
        as_region(each)
