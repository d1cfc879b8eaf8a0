"""Building Relax functions one binding at a time, with shapes inferred as they are emitted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, located
from tensormill.base.surface import internal
from tensormill.ir import BaseFunc, GlobalVar, IRModule, Span, digest
from tensormill.ir.printer import unused_name
from tensormill.relax.base import StructInfo
from tensormill.relax.escapes import with_escapes_promoted
from tensormill.relax.expr import (
    Call,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    Tuple,
    Var,
    VarBinding,
    as_expr,
    struct_info_of,
)
from tensormill.relax.instance import fields_of
from tensormill.relax.kernel_call import assertion
from tensormill.relax.matching import Fit, canonical, fit, with_named_dimensions
from tensormill.relax.normalizer import Normalizer
from tensormill.relax.struct_info import TupleStructInfo
from tensormill.relax.te_call import call_te
from tensormill.tir import AssertStmt

_current: ContextVar[BlockBuilder | None] = ContextVar("block_builder", default=None)


@dataclass
class _OpenFunction:
    name: str
    params: Sequence[Var] | None
    attrs: Mapping[str, Any]
    is_pure: bool
    is_finished: bool = False


@internal(
    "constants_met given_elements "
    "append_block bind_new dimensions finish_sequence forget_values is_visible leaf "
    "notes_source_lines once span with_named_dimensions"
)
class BlockBuilder(Normalizer):
    """Builds graph functions binding by binding, into a copy of `mod` or a new module."""

    def __init__(self, mod: IRModule | None = None) -> None:
        super().__init__(IRModule() if mod is None else mod.clone())
        self.notes_source_lines = True  # a call with no span gets the line that emits it
        self.constants_met: dict[int, Any] = {}  # by `relax.folding`: the arrays, by identity
        self.given_elements = 0  # of those among them that it did not make
        self._added: dict[str, str] = {}
        self._digests: dict[BaseFunc, str] = {}
        self._functions: list[_OpenFunction] = []
        self._names: set[str] = set()

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose `function` is open."""
        return _current.get()

    def get(self) -> IRModule:
        return self.mod.clone()

    def finalize(self) -> IRModule:
        """The module, in which each public function is named by its `global_symbol`."""
        if unfinished := [each.name for each in self._functions if not each.is_finished]:
            raise InvalidValueError(f"the function {unfinished[0]!r} is not finished")
        return self.get()

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add `func` under a name like `func_name`, unless an equal function is there."""
        if not isinstance(func, BaseFunc):
            raise InvalidTypeError(f"expected a function of the IR, not a {type(func).__name__}")
        symbol = func.attrs.get("global_symbol", "")
        if symbol in self.mod and self.mod[symbol] is func and func_name in ("", symbol):
            return self.mod.get_global_var(symbol)
        if func not in self._digests:
            self._digests[func] = digest(func)
        key = self._digests[func]
        if key not in self._added:
            stem, unfinished = func_name or symbol or "func", [x.name for x in self._functions]
            if (name := unused_name(stem, self.mod)) in unfinished:
                name = unused_name(stem, {*self.mod, *unfinished})
            self._added[key] = name
            self.mod[name] = func.with_attr("global_symbol", name) if symbol else func
        return self.mod.get_global_var(self._added[key])

    def update_func(self, gv: GlobalVar | str, updated_func: BaseFunc) -> None:
        name = gv if isinstance(gv, str) else gv.name_hint
        self._added = {key: own for key, own in self._added.items() if own != name}
        self.mod[name] = updated_func

    def get_unique_name(self, name_prefix: str) -> str:
        self._names.add(name := unused_name(name_prefix, self._names))
        return name

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Define the function `name`; the body must end with `emit_func_output`."""
        attrs = {**(attrs or {}), **({} if private else {"global_symbol": name})}
        self._functions.append(_OpenFunction(name, _as_params(params), attrs, pure))
        try:
            with self._as_current(), self.testing_scope(self._functions[-1].params or ()):
                yield
            if not self._functions[-1].is_finished:
                hint = "end it with emit_func_output"
                raise InvalidValueError(f"the function {name!r} has no result", hint=hint)
        finally:
            self._functions.pop()

    @contextmanager
    def _as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> GlobalVar:
        if not self._functions or self._functions[-1].is_finished:
            raise InvalidValueError("emit_func_output is called once, inside `with function(...)`")
        if self.current_block_is_dataflow():
            raise InvalidValueError("emit_func_output must come after the dataflow block")
        own = self._functions[-1]
        if (own.params is None) == (params is None):
            raise InvalidValueError("give the parameters once: to function or to emit_func_output")
        with self._placed():
            body = with_escapes_promoted(self.finish_sequence(as_expr(output)), own.name)
        given = tuple(own.params or _as_params(params) or ())
        self.update_func(own.name, Function(given, body, None, own.is_pure, own.attrs))
        own.is_finished = True
        return self.mod.get_global_var(own.name)

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Bind `expr` to a new variable. Calls among its arguments are bound first."""
        with self._placed():
            return self.bind_new(self.normalize(expr), name_hint)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Like `emit`, to a variable that stays visible after the dataflow block."""
        if not self.current_block_is_dataflow():
            raise InvalidValueError("emit_output is for a dataflow block", hint="use emit")
        with self._placed():
            value = self.normalize(output)
        var = Var(name_hint or self._numbered("gv"), struct_info_of(value))
        return self.emit_normalized(VarBinding(var, value))

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
        """A call of the kernel that `func` describes when it is given placeholders for tensors."""
        with self._placed(), located(self.span):
            return call_te(self, func, args, kwargs)

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def match_cast(self, value: Any, struct_info: Any, name_hint: str = "") -> Var:
        """`value`, checked at run time to fit `struct_info`, whose new variables it defines."""
        info = StructInfo.coerce(struct_info)
        with self._placed():
            value = self.leaf(value)
            if fit(info, struct_info_of(value)) is Fit.NEVER:
                raise InvalidValueError(f"{value.struct_info} can never be {info}", at=self.span)
            kind = DataflowVar if self.current_block_is_dataflow() else Var
            var = kind(name_hint or self._numbered("lv"), info)
            return self.emit_normalized(MatchCast(var, value, info, span=self.span))

    def with_named_dimensions(self, value: Expr) -> Expr:
        """`value` as a leaf, after a `match_cast` if it has dimensions or scalars with no name."""
        info = self.normalize(value).struct_info if not isinstance(value, Call) else None
        if isinstance(info, TupleStructInfo):
            return Tuple(tuple(map(self.with_named_dimensions, fields_of(value))))
        value = self.leaf(value)
        named = with_named_dimensions(value.struct_info)
        if named is value.struct_info:
            return value
        return self.once(("named", value), lambda: self.match_cast(value, named))

    def require(self, requirements: Sequence[AssertStmt]) -> None:
        """Check these at run time, unless this block has done so."""
        for each in requirements:
            self.once(canonical(each.condition), lambda each=each: self.emit(assertion(each), "_"))  # type: ignore[misc]

    @contextmanager
    def _placed(self) -> Iterator[None]:
        outer = self.span
        if outer is None and self.notes_source_lines:
            self.span = Span.of_caller()
        try:
            yield
        finally:
            self.span = outer


def _as_params(params: Var | Sequence[Var] | None) -> Sequence[Var] | None:
    listed = [params] if isinstance(params, Var) else params
    if listed is not None and not all(isinstance(each, Var) for each in listed):
        raise InvalidTypeError("each parameter of a function must be a relax.Var")
    return listed
