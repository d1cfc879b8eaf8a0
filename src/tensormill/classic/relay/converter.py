"""From Relay to Relax. This is Relay's type inference too: the types are those of what it emits.

A local function is inlined where it is called, unless it calls itself or is used as a value.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensormill import relax
from tensormill.base.errors import DiagnosticError, located
from tensormill.classic.relay import calls, ty
from tensormill.classic.relay import expr as e
from tensormill.classic.relay.analysis import all_global_vars, free_vars
from tensormill.classic.relay.attrs import Opaque
from tensormill.classic.relay.dimensions import Dimensions
from tensormill.classic.relay.scopes import Placement, Scope
from tensormill.ir import GlobalVar, IRModule, Op
from tensormill.ir.node import set_slot
from tensormill.relax.copier import Renewer
from tensormill.relax.expr import is_pure
from tensormill.relax.instance import fields_of, is_known
from tensormill.relax.transform.dataflow import ConvertToDataflow

_BOOLEAN = ty.scalar_type("bool")


def to_relax(mod: IRModule, public: Collection[str] = ("main",)) -> IRModule:
    """The same module in Relax. A function that another calls is private, unless it is `public`."""
    converter = Converter(mod)
    functions = mod.functions_of(e.Function)
    called = {
        x.name_hint
        for name, f in functions.items()
        for x in all_global_vars(f)
        if x.name_hint != name
    }
    result = mod.clone()
    for name in functions:
        func = converter.global_function(name)
        is_public = name in public or name not in called
        result[name] = func.with_attr("global_symbol", name) if is_public else func
    return ConvertToDataflow(min_size=1)(result)


def local_type(expr: e.Expr) -> ty.Type:
    """The type of `expr`, from the nearest expressions below it whose types are known."""
    converter = Converter(IRModule(), types={}, is_local=True)
    types = converter.types_below(expr)
    for each, found in types.items():
        if not isinstance(each, e.Var | e.Function | GlobalVar):
            set_slot(each, "_checked_type", found)
    return types[expr]


@dataclass(frozen=True)
class _Frame:
    placement: Placement
    values: ChainMap[Any, Any]

    def inner(self, values: Any = ()) -> _Frame:
        return _Frame(self.placement, self.values.new_child(dict(values)))


@dataclass(eq=False)
class _Closure:
    func: e.Function
    frame: _Frame
    is_used: bool = False


@dataclass(eq=False)
class _Itself:
    """A local function, as its own body sees it."""

    func: e.Function
    var: relax.Var | None = None


class _UnknownResult(Exception):
    """A function calls itself, and the type that it returns is not known yet."""


class Converter:
    def __init__(self, mod: IRModule, types: Any = None, is_local: bool = False) -> None:
        self.types: dict[Any, Any] | None = types  # if given, it is filled, and nothing will run
        self._mod, self._is_local = mod, is_local
        self._builder, self._dimensions = relax.BlockBuilder(mod), Dimensions()
        self._builder.notes_source_lines = False
        self._inferred: dict[e.Var, relax.Var] = {}  # the parameters that have no annotation
        self._done: dict[str, relax.Function] = {}
        self._callees: dict[Any, e.Function] = {}
        self._open: set[e.Function] = set()
        self._results: dict[e.Function, ty.Type] = {}  # as found without the recursive calls
        self._awaited: set[e.Function] = set()

    def global_function(self, name: str) -> relax.Function:
        if name in self._done:
            return self._done[name]
        func = self._mod[name]
        if free := free_vars(func):
            names = ", ".join(repr(var.name_hint) for var in free)
            hint = "list them as parameters; relay.analysis.free_vars(body) finds them all"
            raise DiagnosticError(
                f"@{name} has the free variables {names}", at=func.span, hint=hint
            )
        result = self._function(func, _Frame(_checked(Placement(func)), ChainMap()))
        if not self._awaited:
            self._done[name] = result
        return result

    def types_below(self, expr: e.Expr) -> dict[Any, Any]:
        frame = _Frame(Placement(expr, self._is_given), ChainMap())
        self._builder.sequence(lambda: self._scope(None, expr, frame))
        return self.types or {}

    def _is_given(self, expr: Any) -> bool:
        is_typed = self._is_local and getattr(expr, "_checked_type_", None) is not None
        return is_typed and not isinstance(expr, e.Constant | e.Function)

    def _type_of(self, value: Any) -> Any:
        return self._dimensions.type_of(value.struct_info)

    def _variable(self, name: str, given: ty.Type) -> relax.Var:
        return relax.Var(name, self._dimensions.struct_info(given))

    def _scope(self, scope: Scope, result: Any, frame: _Frame) -> Any:
        self._emit(scope, frame)
        return self._value(result, frame)

    def _emit(self, scope: Scope, frame: _Frame) -> None:
        for expr in frame.placement.members(scope):
            self._builder.span = expr.span
            if (value := self._convert(expr, frame)) is not None:
                frame.values[expr] = value
                self._note(expr, value)

    def _note(self, expr: Any, value: Any) -> None:
        if self.types is not None and isinstance(value, relax.Expr):
            self.types[expr] = self._type_of(value)

    def _known(self, expr: Any, frame: _Frame) -> Any:
        """None for a variable whose type is yet to be found."""
        value = frame.values.get(expr)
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
        return self._inferred.get(expr) if value is None else value

    def _value(self, expr: Any, frame: _Frame) -> Any:
        if (value := self._known(expr, frame)) is None:
            raise _untyped(expr, self._builder.span)
        return value

    def _infer(self, var: e.Var, info: Any) -> relax.Var:
        self._inferred[var] = value = relax.Var(var.name_hint, info)
        self._note(var, value)
        return value

    def _convert(self, expr: Any, frame: _Frame) -> Any:
        if self._is_given(expr):
            return None if expr in frame.values else self._variable("given", expr.checked_type)
        match expr:
            case e.Call(op=Op()):
                return self._operator(expr, frame)
            case e.Call():
                return self._call(expr, frame)
            case e.Constant(array):
                return relax.Constant(array)
            case e.Tuple(fields):
                return relax.Tuple(tuple(self._value(field, frame) for field in fields))
            case e.TupleGetItem(source, index):
                whole = self._value(source, frame)
                if not 0 <= index < len(getattr(whole.struct_info, "fields", ())):
                    message = f"{self._type_of(whole)} has no field {index}"
                    raise DiagnosticError(message, at=expr.span)
                return self._builder.leaf(fields_of(whole)[index])
            case e.If():
                return self._branches(expr, frame)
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
        return None

    def _let_value(self, let: e.Let, frame: _Frame) -> Any:
        closure = frame.values.get(let.value)
        if not isinstance(closure, _Closure):
            value = self._value(let.value, frame)
            return self._fitted(value, let.var.type_annotation, f"%{let.var.name_hint}", let)
        if let.var not in free_vars(closure.func):
            return closure
        closure.is_used = True
        frame.values[let.var] = _Itself(closure.func)
        func = self._function(closure.func, frame)
        return self._builder.emit_normalized(relax.VarBinding(self._known(let.var, frame), func))

    def _operator(self, call: e.Call, frame: _Frame) -> Any:
        builder = self._builder
        if isinstance(call.attrs, Opaque):
            return self._opaque(call.attrs, [self._value(arg, frame) for arg in call.args])
        known = [self._known(arg, frame) for arg in call.args]
        operands = [x if x is None else builder.with_named_dimensions(x) for x in known]
        with calls.naming(call, lambda: [x if x is None else self._type_of(x) for x in operands]):
            calls.require_tensors(call, operands)
            for at, extents in enumerate(calls.weight_shapes(call, operands), 1):
                if operands[at] is None and extents and all(x is not None for x in extents):
                    info = relax.TensorStructInfo(extents, operands[0].struct_info.dtype)
                    operands[at] = self._known(call.args[at], frame) or self._infer(
                        call.args[at], info
                    )
            for arg, operand in zip(call.args, operands):
                if operand is None:
                    raise _untyped(arg, call.span)
            return builder.leaf(
                calls.translated(call, operands, self._dimensions, self.types is None)
            )

    def _opaque(self, attrs: Opaque, operands: Sequence[Any]) -> Any:
        if isinstance(attrs.value, relax.StructInfo):
            return self._builder.match_cast(*operands, attrs.value)
        copy = Renewer()
        for stand_in, operand in zip(attrs.operands, operands, strict=True):
            copy.replace(stand_in, operand)
        return self._builder.leaf(copy(attrs.value))

    def _call(self, call: e.Call, frame: _Frame) -> Any:
        closure = frame.values.get(call.op)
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

    def _fitted(self, value: Any, wanted: Any, what: str, place: e.Expr) -> Any:
        """`value`, with a check when the program runs if `wanted` says more of it than is known."""
        if wanted is None:
            return value
        if not ty.fits(wanted, found := self._type_of(value)):
            raise DiagnosticError(f"{what} must be {wanted}, but is {found}", at=place.span)
        if ty.joined(stated := ty.anonymous(wanted), found) == stated:
            return value
        return self._builder.match_cast(value, self._dimensions.struct_info(stated))

    def _named(self, value: relax.Var, found: ty.Type) -> relax.Var:
        """Relax forgets a whole shape if one extent is lost, and Relay's type keeps the others."""
        if is_known(value.struct_info) or not ty.is_data(found):
            return value
        return self._builder.match_cast(value, self._dimensions.struct_info(ty.anonymous(found)))

    def _branches(self, expr: e.If, frame: _Frame) -> Any:
        cond = self._fitted(self._value(expr.cond, frame), _BOOLEAN, "the condition", expr)
        bodies = []
        for position, branch in enumerate((expr.true_branch, expr.false_branch), 1):
            try:
                build = partial(self._scope, (expr, position), branch, frame.inner())
                bodies.append(self._builder.sequence(build))
            except _UnknownResult:
                if position == 2 and not bodies:
                    raise
        found = [self._type_of(body.body) for body in bodies]
        if not ty.fits(found[0], found[-1]):
            message = f"one branch is {found[0]}, and the other {found[1]}"
            raise DiagnosticError(message, at=expr.span)
        result = self._builder.bind_new(relax.If(cond, bodies[0], bodies[-1], span=expr.span))
        return self._named(result, ty.joined(found[0], found[-1]))

    def _body(self, func: e.Function, frame: _Frame) -> Any:
        result = self._scope((func, 0), func.body, frame)
        result = self._fitted(result, func.ret_type or self._results.get(func), "the result", func)
        if self.types is not None:
            for param in func.params:
                self.types[param] = param.type_annotation or self._type_of(
                    self._value(param, frame)
                )
            params = tuple(self.types[param] for param in func.params)
            self.types[func] = ty.FuncType(params, func.ret_type or self._type_of(result))
        return result

    def _function(self, func: e.Function, outer: _Frame) -> relax.Function:
        annotated = (x for x in func.params if x.type_annotation is not None)
        values = {x: self._variable(x.name_hint, x.type_annotation) for x in annotated}
        frame = outer.inner(values)
        self._open.add(func)
        try:
            body = self._builder.sequence(lambda: self._body(func, frame), list(values.values()))
        except _UnknownResult:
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
            raise _UnknownResult
        for param in func.params:
            if param.type_annotation is None:
                raise _untyped(param, func.span)
        self._results[func] = result
        params = tuple(param.type_annotation for param in func.params)
        return self._dimensions.struct_info(ty.anonymous(ty.FuncType(params, result)))

    def _global_var(self, var: GlobalVar) -> GlobalVar:
        with located(self._builder.span):
            func = self._mod[var]
        if not isinstance(func, e.Function):
            raise DiagnosticError(f"@{var.name_hint} is no Relay function", at=self._builder.span)
        if func in self._open:
            info = self._signature(func)
            declared = relax.Function.create_empty(
                [relax.Var("x", x) for x in info.params], info.ret
            )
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


def _untyped(var: e.Var, place: Any) -> DiagnosticError:
    return DiagnosticError(
        f"the type of %{var.name_hint} cannot be inferred",
        at=var.span or place,
        hint="give it a shape; or, for a weight, give its layer channels and kernel_size, or units",
    )
