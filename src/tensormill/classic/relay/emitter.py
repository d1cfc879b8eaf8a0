"""The part of the way to Relax that needs no function: operators, tuples and branches."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensormill import relax
from tensormill.base.errors import DiagnosticError
from tensormill.classic.relay import calls, ty
from tensormill.classic.relay import expr as e
from tensormill.classic.relay.attrs import Opaque
from tensormill.classic.relay.dimensions import Dimensions
from tensormill.classic.relay.scopes import Placement, Scope
from tensormill.ir import IRModule, Op
from tensormill.relax.copier import Renewer
from tensormill.relax.instance import fields_of, is_known

_BOOLEAN = ty.scalar_type("bool")


@dataclass(frozen=True)
class Frame:
    placement: Placement
    values: ChainMap[Any, Any]

    def inner(self, values: Any = ()) -> Frame:
        return Frame(self.placement, self.values.new_child(dict(values)))


class UnknownResult(Exception):
    """A function calls itself, and the type that it returns is not known yet."""


class Emitter:
    """If it is given `types`, it fills them in, and what it emits is not meant to run."""

    def __init__(self, mod: IRModule, types: dict[Any, Any] | None) -> None:
        self.types = types
        self._builder, self._dimensions = relax.BlockBuilder(mod), Dimensions()
        self._builder.notes_source_lines = False
        self._inferred: dict[Any, relax.Var] = {}  # the parameters that have no annotation

    def _type_of(self, value: Any) -> Any:
        return self._dimensions.type_of(value.struct_info)

    def _variable(self, name: str, given: ty.Type) -> relax.Var:
        return relax.Var(name, self._dimensions.struct_info(given))

    def _scope(self, scope: Scope, result: Any, frame: Frame) -> Any:
        for expr in frame.placement.members(scope):
            self._builder.span = expr.span
            if (value := self._convert(expr, frame)) is not None:
                frame.values[expr] = value
                self._note(expr, value)
        return self._value(result, frame)

    def _note(self, expr: Any, value: Any) -> None:
        if self.types is not None and isinstance(value, relax.Expr):
            self.types[expr] = self._type_of(value)

    def _value(self, expr: Any, frame: Frame) -> Any:
        if (value := self._known(expr, frame)) is None:
            raise untyped(expr, self._builder.span)
        return value

    def _infer(self, var: Any, info: Any) -> relax.Var:
        self._inferred[var] = value = relax.Var(var.name_hint, info)
        self._note(var, value)
        return value

    def _known(self, expr: Any, frame: Frame) -> Any:
        """None for a variable whose type is yet to be found."""
        return frame.values.get(expr, self._inferred.get(expr))

    def _convert(self, expr: Any, frame: Frame) -> Any:
        match expr:
            case e.Call(op=Op()):
                return self._operator(expr, frame)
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
        return None

    def _operator(self, call: e.Call, frame: Frame) -> Any:
        builder = self._builder
        if isinstance(call.attrs, Opaque):
            return self._opaque(call.attrs, [self._value(arg, frame) for arg in call.args])
        known = [self._known(arg, frame) for arg in call.args]
        operands: list[Any] = [x if x is None else builder.with_named_dimensions(x) for x in known]
        with calls.naming(call, lambda: [x if x is None else self._type_of(x) for x in operands]):
            calls.require_tensors(call, operands)
            for at, extents in enumerate(calls.weight_shapes(call, operands), 1):
                if operands[at] is None and extents and all(x is not None for x in extents):
                    info = relax.TensorStructInfo(extents, operands[0].struct_info.dtype)
                    weight = call.args[at]
                    operands[at] = self._inferred.get(weight) or self._infer(weight, info)
            for arg, operand in zip(call.args, operands):
                if operand is None:
                    raise untyped(arg, call.span)
            runs = self.types is None
            return builder.leaf(calls.translated(call, operands, self._dimensions, runs))

    def _opaque(self, attrs: Opaque, operands: Sequence[Any]) -> Any:
        if isinstance(attrs.value, relax.StructInfo):
            return self._builder.match_cast(operands[0], attrs.value)
        copy = Renewer()
        for stand_in, operand in zip(attrs.operands, operands, strict=True):
            copy.replace(stand_in, operand)
        return self._builder.leaf(copy(attrs.value))

    def _fitted(self, value: Any, wanted: Any, what: str, place: e.Expr) -> Any:
        """`value`, with a check when the program runs if `wanted` says more of it than is known."""
        if wanted is None:
            return value
        if not ty.fits(wanted, found := self._type_of(value)):
            raise DiagnosticError(f"{what} must be {wanted}, but is {found}", at=place.span)
        if self.types is not None and ty.is_data(wanted) and ty.is_dynamic(wanted):
            return self._variable("stated", wanted)  # the types must hold for other values too
        if ty.joined(stated := ty.anonymous(wanted), found) == stated:
            return value
        return self._builder.match_cast(value, self._dimensions.struct_info(stated))

    def _named(self, value: relax.Var, found: ty.Type) -> relax.Var:
        """Relax forgets a whole shape if one extent is lost, and Relay's type keeps the others."""
        if is_known(value.struct_info) or not ty.is_data(found):
            return value
        return self._builder.match_cast(value, self._dimensions.struct_info(ty.anonymous(found)))

    def _branches(self, expr: e.If, frame: Frame) -> Any:
        cond = self._fitted(self._value(expr.cond, frame), _BOOLEAN, "the condition", expr)
        bodies = []
        for position, branch in enumerate((expr.true_branch, expr.false_branch), 1):
            try:
                build = partial(self._scope, (expr, position), branch, frame.inner())
                bodies.append(self._builder.sequence(build))
            except UnknownResult:
                if position == 2 and not bodies:
                    raise
        found = [self._type_of(body.body) for body in bodies]
        if not ty.fits(found[0], found[-1]):
            message = f"one branch is {found[0]}, and the other {found[1]}"
            raise DiagnosticError(message, at=expr.span)
        result = self._builder.bind_new(relax.If(cond, bodies[0], bodies[-1], span=expr.span))
        return self._named(result, ty.joined(found[0], found[-1]))


def untyped(var: Any, place: Any) -> DiagnosticError:
    return DiagnosticError(
        f"the type of %{var.name_hint} cannot be inferred",
        at=var.span or place,
        hint="give it a shape; or, for a weight, give its layer channels and kernel_size, or units",
    )
