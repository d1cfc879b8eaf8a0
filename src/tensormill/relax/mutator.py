"""What our own graph passes are made of: one sweep over the bindings of each function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

from tensormill.base.memo import cached_property
from tensormill.ir import GlobalVar, IRModule, Op, rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.relax.analysis.calls import (
    may_overwrite,
    overwriting_functions,
    possibly_overwritten,
)
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowVar,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    While,
    is_leaf,
    is_pure,
    operands,
)
from tensormill.relax.expr_functor import PyExprMutator
from tensormill.relax.op.builtin import ASSERT_SHAPE, IN_PLACE_CALLS

PRIMITIVE = "Primitive"  # marks a function that is a group of calls, which is not to be changed
CODEGEN = "Codegen"  # marks one that is for another code generator


def is_group(func: Function) -> bool:
    return PRIMITIVE in func.attrs or CODEGEN in func.attrs


class Mutator(PyExprMutator):
    """Rebuilds one function in order, its branches and loops included.

    A dataflow variable that is bound to a leaf gives way to it, and unused bindings are dropped.
    No rewrite looks back across a write. One that gives an alias must leave `written` alone.
    """

    overwriting: Collection[str] = ()  # the functions of the module that write in place

    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        self.builder = self.builder_ = builder
        self.func = func

    @cached_property
    def uses(self) -> Counter[Expr]:
        return use_counts(self.func)

    @cached_property
    def written(self) -> set[Var]:
        return possibly_overwritten(self.func, self.overwriting)

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        """What to bind to `var` in place of `call`, whose operands are new; None to keep it."""
        return None

    def run(self) -> Function:
        return without_unused_bindings(self.visit_expr(self.func))

    def visit_function_(self, op: Function) -> Expr:
        return op if op is not self.func and is_group(op) else super().visit_function_(op)

    def visit_tuple_getitem_(self, op: TupleGetItem) -> Expr:
        whole = self.visit_expr(op.tuple_value)
        if isinstance(whole, Tuple):
            return whole.fields[op.index]
        return op if whole is op.tuple_value else op.replace(tuple_value=whole)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        if may_overwrite(binding.value, self.overwriting):
            self.builder.forget_values()
        value = binding.value if self._is_settled(binding.value) else self.visit_expr(binding.value)
        if isinstance(value, Call) and (new := self.visit_call(binding.var, value)) is not None:
            value = self.builder.normalize(new)
        if isinstance(binding.var, DataflowVar) and is_leaf(value):
            self.set_var_remap(binding.var, value)
        else:
            self.rebind(binding, value)

    def _is_settled(self, value: Expr) -> bool:
        """Whether a visit would give `value` back, as it does for most calls in most passes."""
        if not (isinstance(value, Call) and isinstance(value.op, Op) and value.span is not None):
            return False
        is_inferred = hasattr(value, "_struct_info")
        return is_inferred and all(map(self._stays, value.args))

    def _stays(self, arg: Expr) -> bool:
        if isinstance(arg, Var):
            return not self.replaces(arg)
        if isinstance(arg, Tuple):
            return all(map(self._stays, arg.fields))
        if isinstance(arg, GlobalVar):
            return arg.struct_info is None and self.builder.normalize(arg).struct_info is None
        return is_leaf(arg)

    def replaces(self, var: Var) -> bool:
        """Whether `visit_var_` gives something else for `var`."""
        return var in self._remap


def mutator_pass(
    name: str,
    make: Callable[[BlockBuilder, Function], Mutator],
    opt_level: int = 0,
    skips: Callable[[Function], bool] = is_group,
) -> Pass:
    return Pass(name, lambda mod: mutate_functions(mod, make, skips), opt_level)


def mutate_functions(
    mod: IRModule,
    make: Callable[[BlockBuilder, Function], Mutator],
    skips: Callable[[Function], bool] = is_group,
) -> IRModule:
    builder = BlockBuilder(mod)
    builder.notes_source_lines = False
    overwriting = overwriting_functions(mod)
    for name, func in mod.functions_of(Function).items():
        if not skips(func):
            mutator = make(builder, func)
            mutator.overwriting = overwriting
            builder.update_func(name, mutator.run())
    return builder.get()


def all_bindings(func: Function) -> list[Binding]:
    """The bindings of `func`, with those of its branches, loops and closures."""
    own = list(func.bindings())
    return list(walk(func, Binding)) if any(map(_has_scopes, own)) else own


def _has_scopes(binding: Binding) -> bool:
    return isinstance(binding.value, (If, While, Function))


def use_counts(func: Function) -> Counter[Expr]:
    values = [*(binding.value for binding in func.bindings()), func.body.body]
    return Counter(operand for value in values for operand in _uses(value))


def _uses(value: Expr) -> list[Expr]:
    if not isinstance(value, (If, While, Function)):
        return operands(value)
    bodies = [part for part in value.children() if isinstance(part, SeqExpr)]
    given = [value.cond] if isinstance(value, If) else getattr(value, "initial", ())
    inner = [x for body in bodies for x in (*(b.value for b in body.bindings()), body.body)]
    return [operand for part in (*given, *inner) for operand in _uses(part)]


def must_stay(binding: Binding) -> bool:
    """Whether a binding matters even if its variable is not used."""
    callee = getattr(binding.value, "op", None)
    is_effect = callee is ASSERT_SHAPE or callee in IN_PLACE_CALLS or not is_pure(binding.value)
    return is_effect or isinstance(binding, MatchCast)


def without_unused_bindings(func: Function) -> Function:
    if any(map(_has_scopes, func.bindings())):
        return rewrite(func, [rule(_without_unused)])
    return func.replace(body=_without_unused(func.body))


def _without_unused(sequence: SeqExpr) -> SeqExpr:
    live = set(operands(sequence.body))
    blocks: list[BindingBlock] = []
    for block in reversed(sequence.blocks):
        kept: list[Binding] = []
        for binding in reversed(block.bindings):
            if binding.var in live or must_stay(binding):
                live.update(operands(binding.value))
                kept.append(binding)
        if blocks and type(blocks[-1]) is type(block):  # the one between them has gone
            kept[:0] = blocks.pop().bindings[::-1]
        blocks += [block.replace(bindings=kept[::-1])] if kept else []
    return sequence.replace(blocks=blocks[::-1])
