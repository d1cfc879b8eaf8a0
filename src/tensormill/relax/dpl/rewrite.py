"""Rewriting by pattern. A rewriter is applied again to its own result, until nothing matches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import IRModule
from tensormill.relax.analysis.calls import overwriting_functions
from tensormill.relax.base import later_module
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.dpl.classes import DFPattern, require_pattern
from tensormill.relax.dpl.context import PatternContext
from tensormill.relax.dpl.graph_matcher import GraphSearch
from tensormill.relax.dpl.sweep import RewriteRule, Sweep, apply_rules
from tensormill.relax.expr import Binding, Expr, Function, Var, as_expr, operands
from tensormill.relax.mutator import is_group

CallRewrite = Callable[[Any, dict[DFPattern, Any]], Any]
BindingsRewrite = Callable[[dict[DFPattern, Any], dict[Var, Any]], Mapping[Var, Any]]


@internal("new_value new_values")
class PatternMatchingRewriter(RewriteRule):
    @staticmethod
    def from_pattern(pattern: DFPattern, func: CallRewrite) -> PatternMatchingRewriter:
        return ExprPatternRewriter(pattern, func)

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        """What `mod["pattern"]` computes is to be computed as `mod["replacement"]` does."""
        return later_module("dpl.template").TemplateRewriter(mod)

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return OrRewriter(self, other)

    def __call__(self, obj: Any) -> Any:
        """A module, a function or another expression, rewritten."""
        builder = BlockBuilder(obj if isinstance(obj, IRModule) else None)
        builder.notes_source_lines = False
        if isinstance(obj, IRModule):
            rules, overwriting = self._rules(), overwriting_functions(obj)
            for name, func in obj.functions_of(Function).items():
                if not is_group(func):
                    builder.update_func(name, apply_rules(rules, func, builder, overwriting))
            return builder.get()
        if not isinstance(obj, Expr):
            raise InvalidTypeError(f"cannot rewrite a {type(obj).__name__}")
        given = obj if isinstance(obj, Function) else builder.normalize(Function((), obj))  # type: ignore[arg-type]
        result = apply_rules(self._rules(), given, builder)
        if len(builder.mod):
            raise InvalidValueError(
                f"the replacement calls {next(iter(builder.mod))!r}, which needs a module to be in",
                hint="apply the rewriter to the whole IRModule",
            )
        return obj if result is given else result if given is obj else result.body

    def _rules(self) -> list[RewriteRule]:
        return [self]


class OrRewriter(PatternMatchingRewriter):
    """Where both apply, `lhs` does."""

    def __init__(self, lhs: PatternMatchingRewriter, rhs: PatternMatchingRewriter) -> None:
        if not all(isinstance(each, PatternMatchingRewriter) for each in (lhs, rhs)):
            raise InvalidTypeError("only two rewriters can be combined with |")
        self.lhs, self.rhs = lhs, rhs

    def _rules(self) -> list[RewriteRule]:
        return self.lhs._rules() + self.rhs._rules()


class ExprPatternRewriter(PatternMatchingRewriter):
    def __init__(self, pattern: DFPattern, func: CallRewrite) -> None:
        self.pattern, self.func = require_pattern(pattern), func

    def new_value(self, value: Expr, sweep: Sweep) -> Expr | None:
        found = sweep.matcher.first(self.pattern, value)
        return None if found is None else self.func(value, dict(found.values))


class _BindingsRewriter(PatternMatchingRewriter):
    def __init__(self, context: PatternContext, func: BindingsRewrite) -> None:
        if not isinstance(context, PatternContext):
            raise InvalidTypeError(f"expected a PatternContext, not a {type(context).__name__}")
        self.context, self.func = context, func

    def new_values(
        self, run: Sequence[Binding], is_dataflow: bool, sweep: Sweep
    ) -> dict[Var, Expr]:
        if not is_dataflow:
            return {}
        search = GraphSearch(self.context, run, used_elsewhere(run, sweep))
        return plan_rewrites(search, lambda found: self.func(found, search.values))


def used_elsewhere(run: Sequence[Binding], sweep: Sweep) -> set[Var]:
    inside = Counter(x for binding in run for x in operands(binding.value))
    return {binding.var for binding in run if sweep.uses[binding.var] > inside[binding.var]}


def plan_rewrites(
    search: GraphSearch, rewrite: Callable[[dict[DFPattern, Any]], Mapping[Var, Any] | None]
) -> dict[Var, Expr]:
    """The new values that `rewrite` gives, for matches that share no rewritten variable."""
    planned: dict[Var, Expr] = {}
    for start in search.starts():
        for found in search.matches(start):
            if changes := _changes(rewrite(found) or {}, search.values):
                planned |= changes
                search.spent.update(changes)
                break
    return planned


def _changes(given: Mapping[Var, Any], values: Mapping[Var, Expr]) -> dict[Var, Expr]:
    if not isinstance(given, Mapping):
        raise InvalidTypeError(f"the rewriter must return a dict, not a {type(given).__name__}")
    for var in given:
        if not isinstance(var, Var) or var not in values:
            name = getattr(var, "name_hint", var)
            raise InvalidValueError(
                f"the rewriter gave a value to {name!r}, which is not bound here"
            )
    kept = {var for var, new in given.items() if new is var or new is values[var]}
    return {var: as_expr(new) for var, new in given.items() if var not in kept}


def rewrite_call(pattern: DFPattern, rewriter: CallRewrite, func: Function) -> Function:
    """`rewriter` gets a matched value and the value of each pattern, and returns a new one."""
    return ExprPatternRewriter(pattern, rewriter)(func)


def rewrite_bindings(ctx: PatternContext, rewriter: BindingsRewrite, func: Function) -> Function:
    """`rewriter` gets the variable of each pattern and the value of each variable.

    It returns new values for some of the variables.
    """
    return _BindingsRewriter(ctx, rewriter)(func)
