"""Decorators that make a pass of a user's function, or of a class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import IRModule
from tensormill.ir.pass_context import PassContext
from tensormill.ir.rewriting import Rule, rewrite
from tensormill.ir.transform import Pass, pass_decorator
from tensormill.relax.expr import DataflowBlock, DataflowVar, Function

SKIP_OPTIMIZATION = "SkipOptimization"

Step = Callable[[Any, IRModule, PassContext], Any]


def _on_functions(step: Step, mod: IRModule) -> IRModule:
    result = mod.clone()  # the step may add functions to it
    for name, func in mod.functions_of(Function).items():
        if not func.attrs.get(SKIP_OPTIMIZATION):
            result[name] = _checked(step(func, result, PassContext.current()), Function)
    return result


def _on_blocks(step: Step, mod: IRModule) -> IRModule:
    def on_function(func: Function, mod: IRModule, context: PassContext) -> Function:
        def on_block(block: DataflowBlock) -> DataflowBlock:
            new = _checked(step(block, mod, context), DataflowBlock)
            kept = {binding.var for binding in new.bindings}
            for var in (binding.var for binding in block.bindings):
                if not isinstance(var, DataflowVar) and var not in kept:
                    raise InvalidValueError(
                        f"a dataflowblock_pass must keep the output {var.name_hint!r} of its block"
                    )
            return new

        return rewrite(func, [Rule(DataflowBlock, on_block)])

    return _on_functions(on_function, mod)


def _checked(result: Any, kind: type) -> Any:
    if not isinstance(result, kind):
        raise InvalidTypeError(
            f"the pass must return a {kind.__name__}, not a {type(result).__name__}"
        )
    return result


function_pass = pass_decorator("transform_function", _on_functions)
dataflowblock_pass = pass_decorator("transform_dataflowblock", _on_blocks)
FunctionPass = DataflowBlockPass = Pass
