"""Passes over PrimFuncs that users write, and their place in the lowering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.ir import IRModule
from tensormill.ir.pass_context import ADDED_PASSES, PassContext
from tensormill.ir.transform import Pass, map_functions, pass_decorator, require_pass
from tensormill.tir import PrimFunc

IS_HOST = "tir.is_host_func"
_LAST_PHASE = 3


def _run_on_functions(step: Callable[..., Any], mod: IRModule) -> IRModule:
    def change(func: PrimFunc) -> PrimFunc:
        result = step(func, mod, PassContext.current())
        if not isinstance(result, PrimFunc):
            raise InvalidTypeError(
                f"a prim_func_pass must return a PrimFunc, not a {type(result).__name__}",
                hint="func.with_body(body) gives the function with a new body",
            )
        return result

    return map_functions(mod, PrimFunc, change)


prim_func_pass = pass_decorator("transform_function", _run_on_functions)
PrimFuncPass = Pass


def AddedPasses(phase: int) -> Pass:
    """The passes that the option "tir.add_lower_pass" gives for `phase`.

    Phase 0 sees blocks, 1 sees flat loops, and 2 and 3 see vectors. They
    are for kernels: the host function of a graph is not shown to them.
    """

    def run(mod: IRModule) -> IRModule:
        context = PassContext.current()
        for entry in context.config.get(ADDED_PASSES, ()):
            match entry:
                case (int(wanted), added) if wanted >= 0:
                    require_pass(added)
                case _:
                    raise InvalidTypeError(
                        f"{ADDED_PASSES} holds pairs of (phase, pass), not {entry!r}"
                    )
            is_host = any(IS_HOST in mod[name].attrs for name in mod)
            if min(wanted, _LAST_PHASE) == phase and context.enables(added.info) and not is_host:
                mod = added(mod)
        return mod

    return Pass(f"tir.AddedPasses{phase}", run)
