"""From Relay to Relax. This is Relay's type inference too: the types are those of what it emits.

A local function is inlined where it is called, unless it calls itself or is used as a value.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tensormill import relax
from tensormill.base.errors import DiagnosticError, located
from tensormill.classic.relay import expr as e
from tensormill.classic.relay import ty
from tensormill.classic.relay.analysis import all_global_vars, free_vars
from tensormill.classic.relay.emitter import Emitter, Frame, UnknownResult, untyped
from tensormill.classic.relay.scopes import Placement
from tensormill.ir import GlobalVar, IRModule, Op
from tensormill.ir.nodes import set_slot
from tensormill.ir.transform import PassContext
from tensormill.relax.expr import is_pure
from tensormill.relax.transform.dataflow import ConvertToDataflow


def to_relax(mod: IRModule, public: Collection[str] = ("main",)) -> IRModule:
    """The same module in Relax. A function that another calls is private, unless it is `public`."""
    converter = Converter(mod)
    functions = mod.functions_of(e.Function)
    uses = ((name, x.name_hint) for name in functions for x in all_global_vars(functions[name]))
    called = {callee for caller, callee in uses if callee != caller}
    result = mod.clone()
    for name in functions:
        func = converter.global_function(name)
        is_public = name in public or name not in called
        result[name] = func.with_attr("global_symbol", name) if is_public else func
    with PassContext():  # the user's instruments watch Relay
        return ConvertToDataflow(min_size=1)(result)


def local_type(expr: e.Expr) -> ty.Type:
    """The type of `expr`, from the nearest expressions below it whose types are known."""
    converter = Converter(IRModule(), types={}, is_local=True)
    types = converter.types_below(expr)
    for each, found in types.items():
        if not isinstance(each, e.Var | e.Function | GlobalVar):
            set_slot(each, "_checked_type", found)
    return types[expr]


@dataclass(eq=False)
class _Closure:
    func: e.Function
    frame: Frame
    is_used: bool = False


@dataclass(eq=False)
class _Itself:
    """A local function, as its own body sees it."""

    func: e.Function
    var: relax.Var | None = None


class Converter(Emitter):
    def __init__(self, mod: IRModule, types: Any = None, is_local: bool = False) -> None:
        super().__init__(mod, types)
        self._mod, self._is_local = mod, is_local
        self._done: dict[str, relax.Function] = {}
        self._callees: dict[Any, e.Function] = {}
        self._aliases: dict[e.Function, list[e.Var]] = defaultdict(list)
        self._open: set[e.Function] = set()
        self._results: dict[Any, Any] = {}  # as found without the recursive calls
        self._awaited: set[e.Function] = set()

    def global_function(self, name: str) -> relax.Function:
        if name in self._done:
            return self._done[name]
        func = self._mod[name]
        if free := free_vars(func):
            names = ", ".join(repr(var.name_hint) for var in free)
            hint = "list them as parameters; relay.analysis.free_vars(body) finds them all"
            message = f"@{name} has the free variables {names}"
            raise DiagnosticError(message, at=func.span, hint=hint)
        result = self._function(func, Frame(_checked(Placement(func)), ChainMap()))
        if not self._awaited:
            self._done[name] = result
        return result

    def types_below(self, expr: e.Expr) -> dict[Any, Any]:
        frame = Frame(Placement(expr, self._is_given), ChainMap())
        self._builder.sequence(lambda: self._scope(None, expr, frame))
        return self.types or {}

    def _is_given(self, expr: Any) -> bool:
        is_typed = self._is_local and getattr(expr, "_checked_type_", None) is not None
        return is_typed and not isinstance(expr, e.Constant | e.Function)

    def _known(self, expr: Any, frame: Frame) -> Any:
        value = super()._known(expr, frame)
        if value is None and isinstance(expr, GlobalVar):
            return self._global_var(expr)
        if isinstance(value, _Itself):
            value.var = value.var or relax.Var(expr.name_hint, self._signature(value.func))
            self._callees[value.var] = value.func
            return value.var
        if isinstance(value, _Closure):
            value.is_used = True
            value = self._builder.bind_new(self._function(value.func, value.frame))
            self._note(expr, value)
        return value

    def _convert(self, expr: Any, frame: Frame) -> Any:
        if self._is_given(expr):
            return None if expr in frame.values else self._variable("given", expr.checked_type)
        match expr:
            case e.Call() if not isinstance(expr.op, Op):
                return self._call(expr, frame)
            case e.Function():
                return _Closure(expr, frame)
            case e.Let(var, _, body):
                result = frame.values.get(body)
                result = self._value(body, frame) if result is None else result
                if isinstance(unused := frame.values.get(var), _Closure) and not unused.is_used:
                    self._value(var, frame)
                return result
            case e.Var() if expr in frame.placement.lets:
                return self._let_value(frame.placement.lets[expr], frame)
        return super()._convert(expr, frame)

    def _let_value(self, let: e.Let, frame: Frame) -> Any:
        closure = frame.values.get(let.value)
        if not isinstance(closure, _Closure):
            value = self._value(let.value, frame)
            return self._fitted(value, let.var.type_annotation, f"%{let.var.name_hint}", let)
        self._aliases[closure.func].append(let.var)
        if let.var not in free_vars(closure.func):
            return closure
        closure.is_used = True
        frame.values[let.var] = _Itself(closure.func)
        func = self._function(closure.func, frame)
        return self._builder.emit_normalized(relax.VarBinding(self._known(let.var, frame), func))

    def _call(self, call: e.Call, frame: Frame) -> Any:
        closure: Any = frame.values.get(call.op)
        if isinstance(closure, _Closure):
            callee, wanted = None, [param.type_annotation for param in closure.func.params]
        else:
            callee = self._value(call.op, frame)
            if not isinstance(signature := self._type_of(callee), ty.FuncType):
                raise DiagnosticError(f"a {signature} cannot be called", at=call.span)
            func = self._callees.get(callee)
            wanted = [x.type_annotation for x in func.params] if func else list(signature.arg_types)
        name = getattr(call.op, "name_hint", "the function")
        if len(wanted) != len(call.args):
            message = f"{name} takes {len(wanted)} arguments, not {len(call.args)}"
            raise DiagnosticError(message, at=call.span)
        args = []
        for at, (arg, given) in enumerate(zip(call.args, wanted)):
            if given is not None and isinstance(arg, e.Var) and self._known(arg, frame) is None:
                self._infer(arg, self._dimensions.struct_info(given))
            what = f"argument {at} of {name}"
            args.append(self._fitted(self._value(arg, frame), given, what, call))
        if callee is None:
            closure.is_used = True
            return self._body(closure.func, closure.frame.inner(zip(closure.func.params, args)))
        result = self._builder.emit(relax.Call(callee, tuple(args)))
        return self._named(result, self._results.get(func, signature.ret_type))

    def _body(self, func: e.Function, frame: Frame) -> Any:
        result = self._scope((func, 0), func.body, frame)
        result = self._fitted(result, func.ret_type or self._results.get(func), "the result", func)
        if self.types is not None:
            for param in func.params:
                found = self._type_of(self._value(param, frame))
                self.types[param] = param.type_annotation or found
            params = tuple(self.types[param] for param in func.params)
            found = ty.FuncType(params, func.ret_type or self._type_of(result))
            self.types.update(dict.fromkeys([func, *self._aliases[func]], found))
        return result

    def _function(self, func: e.Function, outer: Frame) -> relax.Function:
        annotations = {x: x.type_annotation for x in func.params if x.type_annotation is not None}
        values = {x: self._variable(x.name_hint, given) for x, given in annotations.items()}
        frame = outer.inner(values)
        self._open.add(func)
        try:
            body = self._builder.sequence(lambda: self._body(func, frame), list(values.values()))
        except UnknownResult:
            if func not in self._awaited:
                raise
            message = "the type that this recursive function returns cannot be inferred"
            raise DiagnosticError(message, at=func.span, hint="give it a ret_type") from None
        finally:
            self._open.remove(func)
        if func in self._awaited or not self._awaited:
            self._results[func] = func.ret_type or self._type_of(body.body)
        if func in self._awaited:
            self._awaited.remove(func)
            return self._function(func, outer)
        self._builder.span = func.span
        params = tuple(self._value(param, frame) for param in func.params)
        return relax.Function(params, body, None, is_pure(body))

    def _signature(self, func: e.Function) -> relax.FuncStructInfo:
        """Of a function that is called from inside itself."""
        if (result := func.ret_type or self._results.get(func)) is None:
            self._awaited.add(func)
            raise UnknownResult
        for param in func.params:
            if param.type_annotation is None:
                raise untyped(param, func.span)
        self._results[func] = result
        params = tuple(param.checked_type for param in func.params)
        return self._dimensions.struct_info(ty.anonymous(ty.FuncType(params, result)))

    def _global_var(self, var: GlobalVar) -> GlobalVar:
        with located(self._builder.span):
            func = self._mod[var]
        if not isinstance(func, e.Function):
            raise DiagnosticError(f"@{var.name_hint} is no Relay function", at=self._builder.span)
        if func in self._open:
            info = self._signature(func)
            params = tuple(relax.Var("x", each) for each in info.params or ())
            declared = relax.Function.create_empty(params, info.ret)
        else:
            declared = self.global_function(var.name_hint)
        self._builder.update_func(var, declared)
        self._callees[var] = func
        return GlobalVar.of(var.name_hint, declared)


def _checked(placement: Placement) -> Placement:
    params = {var for x in placement.order if isinstance(x, e.Function) for var in x.params}
    for let in placement.order:
        if isinstance(let, e.Let) and (placement.lets[let.var] is not let or let.var in params):
            message = f"the variable %{let.var.name_hint} is defined twice"
            raise DiagnosticError(message, at=let.span, hint="give each Let a new relay.var")
    return placement
