"""What graph passes are made of: one sweep over the bindings of each function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext

from tensormill.base.errors import located
from tensormill.ir import IRModule, Node
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import (
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Tuple,
    Var,
    operands,
)
from tensormill.relax.kernel_call import is_assertion

PRIMITIVE = "Primitive"  # marks a function that is a group of kernels to be fused


class Mutator:
    """Rebuilds one function in order. Bindings that end up unused are dropped."""

    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        self.builder = builder
        self.func = func
        self.uses = use_counts(func)
        self._aliases: dict[Node, Expr] = {}

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        """What to bind to `var` in place of `call`, with the same StructInfo; None to keep it."""
        return None

    def _resolve(self, part: Node) -> Node:
        if isinstance(part, Call | Tuple):
            return part.map_children(self._resolve)
        return self._aliases.get(part, part)

    def run(self, name: str) -> None:
        builder = self.builder
        with builder.function(name, self.func.params, self.func.attrs):
            for block in self.func.body.blocks:
                with builder.dataflow() if isinstance(block, DataflowBlock) else nullcontext():
                    for binding in block.bindings:
                        self._visit_binding(binding.var, self._resolve(binding.value))  # type: ignore[arg-type]
            builder.emit_func_output(self.func.body.body)
        builder.get()[name] = without_unused_bindings(builder.get()[name])

    def _visit_binding(self, var: Var, value: Expr) -> None:
        self.builder.span = value.span
        if isinstance(value, Call):
            with located(value.span):
                value = self.visit_call(var, value) or value
        if isinstance(var, DataflowVar) and not isinstance(value, Call):
            self._aliases[var] = value
        else:
            self.builder.bind(var, value)


def mutator_pass(
    name: str, make: Callable[[BlockBuilder, Function], Mutator], opt_level: int = 0
) -> Pass:
    def transform(mod: IRModule) -> IRModule:
        builder = BlockBuilder(mod)
        for func_name, func in mod.functions_of(Function).items():
            if PRIMITIVE not in func.attrs:
                make(builder, func).run(func_name)
        return builder.get()

    return Pass(name, transform, opt_level)


def use_counts(func: Function) -> Counter[Expr]:
    values = [*(binding.value for binding in func.bindings()), func.body.body]
    return Counter(operand for value in values for operand in operands(value))


def without_unused_bindings(func: Function) -> Function:
    live = set(operands(func.body.body))
    blocks = []
    for block in reversed(func.body.blocks):
        kept = []
        for binding in reversed(block.bindings):
            if (
                binding.var in live
                or is_assertion(binding.value)
                or not isinstance(block, DataflowBlock)
            ):
                live.update(operands(binding.value))
                kept.append(binding)
        blocks.append(block.replace(bindings=kept[::-1]))
    return func.replace(body=func.body.replace(blocks=blocks[::-1]))
