"""The `T` of a script: all of `ir_builder.tir`, with `prim_func` and `macro` as decorators."""

from __future__ import annotations

from typing import Any

from tensormill.script.ir_builder import tir as _builder
from tensormill.script.parser.entry import FunctionDecorator as _FunctionDecorator
from tensormill.script.parser.macros import MacroDecorator as _MacroDecorator
from tensormill.script.parser.tir_dialect import TIR as _TIR

prim_func = _FunctionDecorator(_TIR)
macro = _MacroDecorator()


def __getattr__(name: str) -> Any:
    return _builder.find(name, also=["macro"])


def __dir__() -> list[str]:
    return [*dir(_builder), "macro"]
