"""Visitors and mutators under TVM's names. A subclass overrides `visit_call_` and its kin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from tensormill.base.errors import InvalidTypeError, located
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.ir import GlobalVar, IRModule, Node, Op
from tensormill.relax import expr as e
from tensormill.relax.base import Expr, StructInfo
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.matching import is_base_of, is_same
from tensormill.relax.struct_info import ShapeExpr

__all__ = ["ExprFunctor", "PyExprMutator", "PyExprVisitor", "mutator", "visitor"]

C = TypeVar("C", bound=type)

_METHODS: dict[type, str] = {
    e.Constant: "constant", e.Tuple: "tuple", e.Var: "var", e.DataflowVar: "dataflow_var",
    ShapeExpr: "shape_expr", e.ExternFunc: "extern_func", GlobalVar: "global_var",
    e.Function: "function", e.Call: "call", e.SeqExpr: "seq_expr", e.If: "if", e.While: "while",
    Op: "op", e.TupleGetItem: "tuple_getitem", e.PrimValue: "prim_value",
    e.StringImm: "string_imm", e.DataTypeImm: "data_type_imm",
}  # fmt: skip


def visitor(cls: C) -> C:
    """TVM needs this decorator. Here a subclass works without it."""
    return cls


mutator = visitor


class ExprFunctor:
    """Calls the method for the class of an expression, a binding or a block."""

    def visit_expr(self, expr: Any) -> Any:
        if type(expr) not in _METHODS:
            raise InvalidTypeError(f"expected an expression of Relax, not a {type(expr).__name__}")
        return getattr(self, f"visit_{_METHODS[type(expr)]}_")(expr)

    def visit_binding(self, binding: e.Binding) -> Any:
        is_cast = isinstance(binding, e.MatchCast)
        return getattr(self, "visit_match_cast_" if is_cast else "visit_var_binding_")(binding)

    def visit_binding_block(self, block: e.BindingBlock) -> Any:
        kind = "dataflow" if isinstance(block, e.DataflowBlock) else "binding"
        return getattr(self, f"visit_{kind}_block_")(block)

    def visit_var_def(self, var: e.Var) -> Any:
        is_dataflow = isinstance(var, e.DataflowVar)
        return getattr(self, "visit_dataflow_var_def_" if is_dataflow else "visit_var_def_")(var)

    def _keep(self, node: Any) -> Any:
        return node

    visit_constant_ = visit_shape_expr_ = visit_extern_func_ = visit_global_var_ = _keep
    visit_op_ = visit_prim_value_ = visit_string_imm_ = visit_data_type_imm_ = _keep
    visit_var_ = visit_var_def_ = visit_dataflow_var_def_ = visit_span = _keep

    def visit_dataflow_var_(self, op: e.DataflowVar) -> Any:
        return self.visit_var_(op)


class PyExprVisitor(ExprFunctor):
    def _visit_operands(self, op: Node) -> None:
        for part in (
            *([op.op] if isinstance(op, e.Call) and type(op.op) is Op else []),
            *op.children(),
        ):
            if isinstance(part, Expr | GlobalVar | Op):
                self.visit_expr(part)

    visit_tuple_ = visit_tuple_getitem_ = visit_call_ = visit_if_ = _visit_operands

    def visit_function_(self, op: e.Function) -> None:
        self._visit_scope(op.params, [op.body])

    def visit_while_(self, op: e.While) -> None:
        self._visit_scope((), op.initial)
        self._visit_scope(op.carried, [op.cond, op.body])

    def _visit_scope(self, defined: Sequence[e.Var], parts: Sequence[Expr]) -> None:
        for var in defined:
            self.visit_var_def(var)
        for part in parts:
            self.visit_expr(part)

    def visit_seq_expr_(self, op: e.SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def visit_binding_block_(self, block: e.BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def visit_var_binding_(self, binding: e.Binding) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    visit_dataflow_block_, visit_match_cast_ = visit_binding_block_, visit_var_binding_


@internal("rebind")
class PyExprMutator(ExprFunctor):
    """Rebuilds an expression in `builder_`. A variable whose StructInfo changes is replaced."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self._given_module = mod

    @cached_property
    def builder_(self) -> BlockBuilder:
        builder = BlockBuilder(getattr(self, "_given_module", None))
        builder.notes_source_lines = False
        return builder

    @cached_property
    def _remap(self) -> dict[e.Var, Expr]:
        return {}

    def set_var_remap(self, vid: e.Var, var: Expr) -> None:
        self._remap[vid] = var

    def get_var_remap(self, vid: e.Var) -> Expr | None:
        return self._remap.get(vid)

    def lookup_binding(self, var: e.Var) -> Expr | None:
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: e.Var, struct_info: StructInfo) -> e.Var:
        return (
            var if is_same(var.struct_info, struct_info) else var.replace(struct_info=struct_info)
        )

    def visit_expr(self, expr: Any) -> Any:
        result = super().visit_expr(expr)
        if result is None:
            raise InvalidTypeError(f"visit_{_METHODS[type(expr)]}_ must return an expression")
        is_built = isinstance(expr, e.Function | e.SeqExpr) and type(result) is type(expr)
        return result if is_built or isinstance(result, Op) else self.builder_.normalize(result)

    def visit_expr_post_order(self, expr: Any) -> Any:
        """`expr` with its parts visited, and not itself."""
        result = getattr(PyExprMutator, f"visit_{_METHODS[type(expr)]}_")(self, expr)
        return result if isinstance(result, e.SeqExpr | Op) else self.builder_.normalize(result)

    def visit_var_(self, op: e.Var) -> Expr:
        return self._remap.get(op, op)

    def _visit_operands(self, op: Any) -> Expr:
        return op.map_children(lambda x: self.visit_expr(x) if type(x) in _METHODS else x)

    visit_tuple_ = visit_tuple_getitem_ = visit_call_ = visit_if_ = _visit_operands

    def _define(self, variables: Sequence[e.Var]) -> tuple[e.Var, ...]:
        new = tuple(map(self.visit_var_def, variables))
        self._remap.update((old, var) for old, var in zip(variables, new) if var is not old)
        return new

    def visit_while_(self, op: e.While) -> Expr:
        initial = tuple(map(self.visit_expr, op.initial))
        carried = self._define(op.carried)
        cond, body = self.visit_expr(op.cond), self.visit_expr(op.body)
        return e.While(carried, initial, cond, body, span=op.span)

    def visit_function_(self, op: e.Function) -> Expr:
        params = self._define(op.params)
        body = self.visit_with_new_scope(op.body, params)
        is_kept = is_base_of(op.ret_struct_info, e.struct_info_of(body.body)) or is_same(
            e.struct_info_of(op.body.body), e.struct_info_of(body.body)
        )
        result = op.ret_struct_info if is_kept else None
        return op.replace(params=params, body=body, ret_struct_info=result)

    def visit_with_new_scope(self, expr: Expr, params: Sequence[e.Var] = ()) -> e.SeqExpr:
        with self.builder_.testing_scope(params):
            result = self.visit_expr(expr)
            is_whole = isinstance(result, e.SeqExpr)
            return result if is_whole else self.builder_.finish_sequence(result)

    def visit_seq_expr_(self, op: e.SeqExpr) -> Expr:
        def build() -> Expr:
            for block in op.blocks:
                self.builder_.append_block(self.visit_binding_block(block))
            return self.visit_expr(op.body)

        return self.builder_.sequence(build)

    def visit_binding_block_(self, block: e.BindingBlock) -> e.BindingBlock:
        self.builder_._begin_binding_block()
        return self._visit_bindings(block)

    def visit_dataflow_block_(self, block: e.DataflowBlock) -> e.BindingBlock:
        self.builder_._begin_dataflow_block()
        return self._visit_bindings(block)

    def _visit_bindings(self, block: e.BindingBlock) -> e.BindingBlock:
        outer = self.builder_.span
        try:
            for binding in block.bindings:
                self.builder_.span = binding.value.span or binding.span
                with located(self.builder_.span):
                    self.visit_binding(binding)
        finally:
            self.builder_.span = outer
        return self.builder_._end_block()

    def visit_var_binding_(self, binding: e.VarBinding) -> None:
        self.rebind(binding, self.visit_expr(binding.value))

    def rebind(self, binding: e.Binding, value: Expr) -> None:
        """Emit `binding` with a new value, which is in normal form."""
        var = self.visit_var_def(binding.var)
        if value is not binding.value:
            var = self.with_struct_info(var, e.struct_info_of(value))
        if var is not binding.var:
            self._remap[binding.var] = var
        is_same_binding = var is binding.var and value is binding.value
        self.builder_.emit_normalized(binding if is_same_binding else e.VarBinding(var, value))

    def visit_match_cast_(self, binding: e.MatchCast) -> None:
        value = self.builder_.leaf(self.visit_expr(binding.value))
        (var,) = self._define([binding.var])
        self.builder_.emit_normalized(binding.replace(var=var, value=value))
