"""Remove what nothing uses."""

from __future__ import annotations

from tensormill.ir import GlobalVar, IRModule
from tensormill.ir.transform import Pass
from tensormill.relax.expr import Call, Function
from tensormill.relax.mutator import without_unused_bindings


def DeadCodeElimination() -> Pass:
    """Drop unused bindings, and functions that neither `main` nor an exported function reaches."""
    return Pass("DeadCodeElimination", _eliminate)


def _eliminate(mod: IRModule) -> IRModule:
    pending = [name for name in mod if name == "main" or "global_symbol" in mod[name].attrs]
    live = {}
    while pending:
        name = pending.pop()
        if name in live:
            continue
        live[name] = mod[name]
        if isinstance(mod[name], Function):
            live[name] = without_unused_bindings(mod[name])
            calls = (b.value for b in live[name].bindings() if isinstance(b.value, Call))
            parts = (part for call in calls for part in (call.op, *call.args))
            pending += [part.name_hint for part in parts if isinstance(part, GlobalVar)]
    return IRModule({name: live[name] for name in mod if name in live})
