"""Building Relax functions one binding at a time, with shapes inferred as they are emitted."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensormill.base.errors import InvalidValueError, located
from tensormill.ir import BaseFunc, GlobalVar, IRModule, Span, digest
from tensormill.ir.printer import unused_name
from tensormill.relax.expr import (
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    SeqExpr,
    StructInfo,
    Tuple,
    Var,
    VarBinding,
)
from tensormill.relax.operator import instantiate, operator_of


class BlockBuilder:
    def __init__(self, mod: IRModule | None = None) -> None:
        self._mod = IRModule() if mod is None else mod.clone()
        self._added: dict[tuple[str, Hashable], GlobalVar] = {}
        self._values: dict[Expr, Expr] = {}
        self._blocks: list[BindingBlock] = []
        self._bindings: list[VarBinding] = []
        self._in_dataflow = False
        self._result: Expr | None = None
        self.span: Span | None = None  # for the calls that have none

    def get(self) -> IRModule:
        return self._mod

    def add_func(self, func: BaseFunc, func_name: str, variant: Hashable = ()) -> GlobalVar:
        """Add `func` under a name like `func_name`, unless this `variant` of it is there."""
        key = digest(func), variant
        if key not in self._added:
            self._added[key] = GlobalVar(unused_name(func_name, self._mod))
            self._mod[self._added[key]] = func
        return self._added[key]

    @contextmanager
    def function(
        self, name: str, params: Sequence[Var], attrs: Mapping[str, Any] | None = None
    ) -> Iterator[None]:
        """Define the function `name`; the body must end with `emit_func_output`."""
        self._blocks, self._bindings, self._result = [], [], None
        yield
        if self._result is None:
            raise InvalidValueError(
                f"function {name!r} has no result", hint="call emit_func_output"
            )
        self._close_block()
        self._mod[name] = Function(
            tuple(params), SeqExpr(tuple(self._blocks), self._result), attrs or {}
        )

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        self._close_block()
        self._in_dataflow = True
        try:
            yield
        finally:
            self._close_block()
            self._in_dataflow = False

    def _close_block(self) -> None:
        if self._bindings:
            kind = DataflowBlock if self._in_dataflow else BindingBlock
            self._blocks.append(kind(tuple(self._bindings)))
            self._bindings = []

    def emit(self, expr: Expr, name_hint: str = "lv") -> Var:
        """Bind `expr` to a new variable. Calls among its arguments are bound first."""
        return self._emit(DataflowVar if self._in_dataflow else Var, expr, name_hint)

    def emit_output(self, output: Expr, name_hint: str = "gv") -> Var:
        """Like `emit`, to a variable that stays visible after the dataflow block."""
        return self._emit(Var, output, name_hint)

    def emit_func_output(self, output: Expr) -> None:
        self._result = self.leaf(output)

    def _emit(self, kind: type[Var], expr: Expr, name: str) -> Var:
        value = self._normalize(expr)
        with located(value.span):
            return self.bind(kind(name, self._infer(value)), value)

    def bind(self, var: Var, value: Expr) -> Var:
        """Bind an existing variable to a value that fits its StructInfo."""
        self._values[var] = value = self._normalize(value)
        self._bindings.append(VarBinding(var, value))
        return var

    def leaf(self, expr: Expr) -> Expr:
        """`expr` in a form that can be an argument."""
        return self.emit(expr) if isinstance(expr, Call) else expr

    def lookup_binding(self, var: Expr) -> Expr | None:
        return self._values.get(var)

    def _normalize(self, expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        if expr.span is None and self.span is not None:
            expr = expr.replace(span=self.span)
        return expr.map_children(
            lambda child: self.leaf(child) if isinstance(child, Call) else child
        )

    def _infer(self, value: Expr) -> StructInfo:
        if not isinstance(value, Call):
            assert isinstance(value, Var | Constant | Tuple)
            return value.struct_info
        return instantiate(value).struct_info if operator_of(value) else value.sinfo_args[0]
