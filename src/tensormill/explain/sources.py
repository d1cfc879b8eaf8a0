"""The two kinds of model that `compile_model` does not take: modules, and compiled files."""

from __future__ import annotations

import os
from typing import Any

from tensormill import relax
from tensormill.api.options import CompileOptions
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import IRModule, Op, Span, rewrite, rule
from tensormill.ir.transform import map_functions


def is_compiled(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".mill")


def relax_module(model: Any, options: CompileOptions) -> IRModule | None:
    """None unless `model` is Relax. Each of its calls gets a name that the passes hand on."""
    mod = IRModule.from_expr(model) if isinstance(model, relax.Function) else model
    if not isinstance(mod, IRModule):
        return None
    if options.shapes or options.constants or options.traces:
        raise InvalidTypeError(
            "a Relax module has its shapes and constants already",
            hint="bind them with the passes BindSymbolicVars and BindParams",
        )
    return map_functions(mod, relax.Function, lambda func: rewrite(func, [_name_call]))


@rule
def _name_call(binding: relax.VarBinding) -> relax.VarBinding | None:
    """A line of source will not do, since one line of Python may have made every layer."""
    call = binding.value
    if not isinstance(call, relax.Call) or (call.span and not call.span.line):
        return None
    kind = call.op.name.removeprefix("relax.") if isinstance(call.op, Op) else "call"
    place = f" at {os.path.basename(str(call.span))}" if call.span else ""
    span = Span(f"{kind} node {binding.var.name_hint!r}{place}")
    return binding.replace(value=call.replace(span=span))
