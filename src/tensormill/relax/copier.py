"""Copying a graph with other values for its variables. Unlike a mutator, it needs no builder."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensormill import tir
from tensormill.base.errors import located
from tensormill.ir import substitute
from tensormill.ir.nodes import set_slot
from tensormill.relax.analysis.variables import HAS_OPERANDS, parts_of
from tensormill.relax.base import Expr, StructInfo
from tensormill.relax.expr import (
    Binding,
    BindingBlock,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Var,
    VarBinding,
    While,
    struct_info_of,
)
from tensormill.relax.instance import is_known
from tensormill.relax.matching import dimensions_defined_by, forget, simplified
from tensormill.tir import PrimExpr

SCOPES = (If, While, Function)


class Step(NamedTuple):
    """A binding, and the kind of block that it belongs in."""

    binding: Binding
    is_dataflow: bool


def steps_of(sequence: SeqExpr) -> list[Step]:
    return [
        Step(binding, isinstance(block, DataflowBlock))
        for block in sequence.blocks
        for binding in block.bindings
    ]


def sequence_of(steps: Iterable[Step], result: Expr) -> SeqExpr:
    blocks = [
        (DataflowBlock if is_dataflow else BindingBlock)(tuple(step.binding for step in run))
        for is_dataflow, run in itertools.groupby(steps, lambda step: step.is_dataflow)
    ]
    return SeqExpr(tuple(blocks), result)


class Copier:
    """Call it on any part of a graph. What does not change stays the same object.

    A subclass overrides `visit_binding`, which may `emit` any number of bindings.
    """

    def __init__(self, symbols: Mapping[tir.Var, PrimExpr] | None = None) -> None:
        self.symbols = dict(symbols or {})
        self.values: dict[Var, Any] = {}
        self.dimensions: set[tir.Var] = set()  # those of the copy that have a value here
        self.steps: list[Step] = []
        self._only_renames = True  # so that what was inferred still is all that can be

    def __call__(self, part: Any) -> Any:
        if isinstance(part, Var):
            return self.values.get(part, part)
        if isinstance(part, SeqExpr):
            return self._sequence(part)
        if isinstance(part, Function | While):
            return self._scope(part)
        if not (self.symbols or isinstance(part, HAS_OPERANDS)):
            return part
        if isinstance(part, PrimExpr):
            return part if (new := substitute(part, self.symbols)) is part else simplified(new)
        new = part.map_children(self)
        if self._only_renames and not self.symbols and hasattr(part, "_struct_info"):
            set_slot(new, "_struct_info", part.struct_info)
        return new

    def replace(self, var: Var, value: Any) -> None:
        """From here on, `var` is `value`, a leaf that fits it."""
        self.values[var] = value
        self._only_renames = self._only_renames and var.struct_info == struct_info_of(value)

    def define(self, var: Var, info: StructInfo) -> Var:
        """The copy of a variable at the place that defines it."""
        if info is var.struct_info:
            return var
        self.values[var] = new = var.replace(struct_info=info)
        return new

    def visit_binding(self, binding: Binding, is_dataflow: bool) -> None:
        if isinstance(binding.value, Function):  # which may call itself
            var = self.define(binding.var, self(binding.var.struct_info))
            self.emit(binding.replace(var=var, value=self(binding.value)), is_dataflow)
        else:
            self.rebind(binding, self(binding.value), is_dataflow)

    def rebind(self, binding: Binding, value: Expr, is_dataflow: bool) -> None:
        """Emit a copy of `binding` that has `value`, which is a copy already."""
        info = self(binding.var.struct_info)
        if isinstance(binding, MatchCast):
            var = self.define(binding.var, info)
            new: Binding = MatchCast(var, value, self(binding.struct_info), span=binding.span)
        else:
            if value is not binding.value and not self._only_renames and not is_known(info):
                with located(value.span):
                    info = given if info.is_base_of(given := struct_info_of(value)) else info
            new = VarBinding(self.define(binding.var, info), value, span=binding.span)
        is_same = all(a is b for a, b in zip(new.children(), binding.children()))
        self.emit(binding if is_same else new, is_dataflow)

    def emit(self, binding: Binding, is_dataflow: bool) -> None:
        self.steps.append(Step(binding, is_dataflow))
        if isinstance(binding, MatchCast):
            self.dimensions.update(dimensions_defined_by(binding.struct_info))

    def finish(self, steps: list[Step], result: Expr) -> SeqExpr:
        return sequence_of(steps, result)

    def _scope(self, scope: Function | While) -> Expr:
        outer = self.dimensions
        variables = scope.params if isinstance(scope, Function) else scope.carried
        infos = [self.define(var, self(var.struct_info)).struct_info for var in variables]
        self.dimensions = outer.union(dimensions_defined_by(*infos))
        new = scope.map_children(self)
        self.dimensions = outer
        return new

    def _sequence(self, old: SeqExpr) -> SeqExpr:
        outer = self.steps, self.symbols, self.dimensions
        self.steps, self.symbols, self.dimensions = [], dict(self.symbols), set(self.dimensions)
        for step in steps_of(old):
            self.visit_binding(*step)
        new, inner = self.finish(self.steps, self(old.body)), self.dimensions
        self.steps, self.symbols, self.dimensions = outer
        if new.body is old.body and steps_of(new) == steps_of(old):
            return old
        lost = inner - self.dimensions
        set_slot(new, "_struct_info", forget(struct_info_of(new.body), lost.__contains__))
        return new


class Renewer(Copier):
    """Gives a copy that shares no variable of the graph with the original."""

    def define(self, var: Var, info: StructInfo) -> Var:
        self.values[var] = new = var.replace(struct_info=info)
        return new


class Rearranger(Copier):
    """For a pass that moves or merges bindings, which changes the outputs of dataflow blocks."""

    def finish(self, steps: list[Step], result: Expr) -> SeqExpr:
        return with_exact_outputs(sequence_of(steps, result))


def with_exact_outputs(sequence: SeqExpr) -> SeqExpr:
    """`sequence` in which the dataflow variables are those that only their own block uses."""
    renamer = Copier()
    used_later = set(parts_of(sequence.body, Var))
    for block in reversed(sequence.blocks):
        scopes = (binding.value for binding in block.bindings if isinstance(binding.value, SCOPES))
        used_later.update(var for scope in scopes for var in parts_of(scope, Var))
        for var in (binding.var for binding in block.bindings):
            is_inner = isinstance(block, DataflowBlock) and var not in used_later
            if type(var) is not (kind := DataflowVar if is_inner else Var):
                renamer.values[var] = kind(var.name_hint, var.struct_info, span=var.span)
        if block is not sequence.blocks[0]:
            used_later.update(parts_of(block, Var))
    return sequence.map_children(renamer) if renamer.values else sequence
