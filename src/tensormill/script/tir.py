"""The `T` of a script: all of `ir_builder.tir`, with `prim_func` and `macro` as decorators."""

from __future__ import annotations

from functools import partial

from tensormill.base.surface import publish
from tensormill.script.ir_builder import tir as builder
from tensormill.script.parser.entry import FunctionDecorator
from tensormill.script.parser.macros import MacroDecorator
from tensormill.script.parser.tir_dialect import TIR

prim_func = FunctionDecorator(TIR)
macro = MacroDecorator()

__getattr__, __dir__ = publish(
    __name__,
    internal="FunctionDecorator MacroDecorator TIR",
    made=(partial(getattr, builder), partial(dir, builder)),
)
