"""The `R` of a script: annotations, decorators, and all of `ir_builder.relax`."""

from __future__ import annotations

from typing import Any

from tensormill.base.surface import publish
from tensormill.script.ir_builder import relax as _builder
from tensormill.script.parser.entry import FunctionDecorator as _FunctionDecorator
from tensormill.script.parser.macros import MacroDecorator as _MacroDecorator
from tensormill.script.parser.modules import rewriter as rewriter
from tensormill.script.parser.relax_control import while_loop as while_loop
from tensormill.script.parser.relax_dialect import RELAX as _RELAX
from tensormill.script.parser.relax_types import Callable, Object, Prim, Shape, Tensor, Tuple  # noqa: F401

function = _FunctionDecorator(_RELAX)
macro = _MacroDecorator()


def _find(name: str) -> Any:
    own = vars(_builder)
    if name in own and not name.startswith("_"):
        return own[name]
    return _builder.values.find(name, also=__dir__())


__getattr__, __dir__ = publish(__name__, made=(_find, _builder.__dir__))
