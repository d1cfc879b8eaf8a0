"""The bindings, branches and loops of one graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import BOOL, INT64
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
    located,
)
from tensormill.ir import GlobalVar, Node
from tensormill.lowering import words as w
from tensormill.lowering.structures import quoted
from tensormill.relax import expr as e
from tensormill.relax.host.calls import lower_call
from tensormill.relax.host.checks import conform
from tensormill.relax.host.frame import Frame, Owned
from tensormill.relax.host.routines import heed_signals, holds, measure
from tensormill.relax.host.tables import Tables
from tensormill.relax.host.values import (
    Borrowed,
    Closure,
    Fields,
    Held,
    Literal,
    Scalar,
    Sizes,
    Value,
    box_of,
    data_of,
    new_held,
    reference_to,
)
from tensormill.relax.matching import is_base_of
from tensormill.relax.struct_info import PrimStructInfo, ShapeExpr, TensorStructInfo
from tensormill.runtime.graph_abi import Box, Holds, Source
from tensormill.tir import AssertStmt, PrimExpr, Stmt, op


class Body:
    """Lowers expressions into the current scope of `frame`."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.frame = Frame()
        self.values: dict[e.Var, Value] = {}

    def bind_all(self, bindings: Iterable[e.Binding]) -> None:
        for binding in bindings:
            self.frame.begin_step()
            var, given = binding.var, binding.value
            span = getattr(given, "span", None) or binding.span
            with located(span):
                value, info = self.value_of(given), e.struct_info_of(given)
                if isinstance(binding, e.MatchCast):
                    label = quoted(getattr(given, "name_hint", var.name_hint))
                    value = conform(self.frame, value, binding.struct_info, label, span)
                elif not is_base_of(var.struct_info, info):  # an annotation is not taken on trust
                    value = conform(self.frame, value, var.struct_info, quoted(var.name_hint), span)
            self.values[var] = value
        self.frame.begin_step()

    def values_of(self, exprs: Iterable[e.Expr]) -> list[Value]:
        return list(map(self.value_of, exprs))

    def fields_of(self, expr: e.Expr) -> Sequence[Value]:
        value = self.value_of(expr)
        if not isinstance(value, Fields):
            value = conform(self.frame, value, expr.struct_info, "the tuple")
        if not isinstance(value, Fields):
            raise InvalidTypeError(f"expected a tuple, not {expr.struct_info}")
        return value.fields

    def value_of(self, expr: Any) -> Value:
        match expr:
            case e.Var():
                if expr not in self.values:
                    raise InvalidValueError(f"{expr.name_hint!r} is used before it is defined")
                return self.values[expr]
            case e.Call():
                return lower_call(self, expr)
            case e.Constant():
                memory = Borrowed(self.tables.address_of(expr), Source.CONSTANT)
                return Held(expr.struct_info, memory)
            case e.Tuple():
                return Fields(self.values_of(expr.fields))
            case e.TupleGetItem():
                return self.fields_of(expr.tuple_value)[expr.index]
            case ShapeExpr():
                self.require_bound(expr)
                return Sizes(expr.values)
            case e.PrimValue():
                self.require_bound(expr)
                return Scalar(expr.value)
            case e.StringImm():
                return Literal(Holds.STRING, expr.value)
            case e.DataTypeImm():
                return Literal(Holds.DTYPE, str(expr.value))
            case e.ExternFunc() | GlobalVar():
                return self._function(expr)
            case e.SeqExpr():
                self.bind_all(expr.bindings())
                return self.value_of(expr.body)
            case e.If():
                return self._if(expr)
            case e.While():
                return self._while(expr)
        raise UnsupportedError(
            f"a {type(expr).__name__} cannot be a value of a host function",
            hint="LambdaLift takes local functions out" if isinstance(expr, e.Function) else None,
        )

    def function_named(self, callee: Any) -> Any:
        """The function of the module that `callee` names, if it is a global name."""
        if not isinstance(callee, GlobalVar):
            return None
        if (name := callee.name_hint) not in (mod := self.tables.mod):
            hint = did_you_mean(name, mod)
            raise InvalidValueError(f"the module has no function {name!r}", hint=hint)
        return mod[name]

    def _function(self, name: Any) -> Value:
        function = self.function_named(name) or name
        if isinstance(function, e.Function):
            return Closure(self.tables.closure_number(name.name_hint))
        if isinstance(function, e.ExternFunc):
            return self.python_function(function.global_symbol)
        if "global_symbol" not in function.attrs:
            raise UnsupportedError(f"the private kernel {name.name_hint!r} can only be called")
        return self.python_function(function.attrs["global_symbol"])

    def python_function(self, name: str) -> Literal:
        self.tables.python_functions.add(name)
        return Literal(Holds.NAME, name)

    def require_bound(self, part: Node) -> None:
        if unbound := self.frame.unbound(part):
            raise InvalidValueError(
                f"nothing gives {unbound[0].name!r} a value here",
                hint="use it in the shape of a parameter, or of an R.match_cast",
            )

    def overwritten(self, value: Value) -> Value:
        """`value`, for a kernel to write. A copy will not do, since later uses must see that."""
        if not isinstance(value, Held) or not isinstance(value.info, TensorStructInfo):
            return value
        self.tables.writes_in_place = True
        if isinstance(value.memory, Owned):
            if value.memory.tensor is None:
                is_read_only = w.get(box_of(self.frame, value), Box.is_read_only)
                self.frame.emit(AssertStmt(is_read_only == 0, "a kernel would write to a constant"))
        elif value.memory.source is Source.ARGUMENT:
            value.memory.is_written = True
        else:
            raise InvalidValueError(
                "a kernel would write to a constant",
                hint="call it with R.call_tir, which allocates its results",
            )
        return value

    def reading(self, tensor: Held, index: Any, use: Callable[[PrimExpr], Stmt]) -> Stmt:
        """The statement that hands an element of a tensor, counted in row order, to `use`."""
        dtype = tensor.info.dtype
        element = op.decl_buffer([1], dtype, "element")
        address = op.byte_offset(data_of(self.frame, tensor), op.int64(index) * dtype.itemsize)
        fetching, address = self.tables.placement.fetch(address, dtype.itemsize)
        reading = tir.LetStmt(element.data, address, tir.DeclBuffer(element, use(element[0])))
        return tir.stmt.sequence([fetching, reading])

    def element_of(self, tensor: Held, index: int) -> PrimExpr:
        frame, register = self.frame, self.frame.new_register()
        frame.emit(self.reading(tensor, index, lambda value: frame.write(register, value)))
        return frame.pinned(w.from_word(frame.read(register), tensor.info.dtype), "element")

    def count_of(self, tensor: Held) -> PrimExpr:
        if tensor.info.shape is not None:
            return op.product(tensor.info.shape)
        frame, count = self.frame, self.frame.new_register()
        frame.emit(measure(frame.run, frame.place_of(count), box_of(frame, tensor), BOOL.dlpack))
        return frame.read(count)

    def truth_of(self, condition: e.Expr) -> PrimExpr:
        """A condition is a scalar, or a tensor of one element."""
        frame, value, label = self.frame, self.value_of(condition), "the condition"
        if isinstance(value, Scalar):
            return _is_true(value.value)
        if isinstance(value, Held) and isinstance(value.info, TensorStructInfo):
            return self._truth_of_tensor(value)
        result = frame.new_register()
        is_tensor = holds(box_of(frame, value), Holds.TENSOR)
        with frame.scope() as of_tensor:
            tensor = conform(frame, value, TensorStructInfo(dtype=None), label)
            frame.emit(frame.write(result, self._truth_of_tensor(tensor)))
        with frame.scope() as of_scalar:
            number: Any = conform(frame, value, PrimStructInfo(INT64), label)
            frame.emit(frame.write(result, number.value))
        frame.emit(w.when(is_tensor, of_tensor.code, otherwise=of_scalar.code))
        return frame.read(result) != 0

    def _truth_of_tensor(self, tensor: Any) -> PrimExpr:
        frame = self.frame
        if not tensor.info.dtype:
            tensor = conform(frame, tensor, TensorStructInfo(dtype=BOOL), "the condition")
        count = self.count_of(tensor)
        message = "a condition must have one element, not {0}"
        frame.emit(AssertStmt(count == 1, message, shown=(count,)))
        return _is_true(self.element_of(tensor, 0))

    def branch(self, expr: e.If, lower_side: Callable[[e.SeqExpr], object]) -> None:
        condition, sides = self.truth_of(expr.cond), []
        for side in (expr.true_branch, expr.false_branch):
            with self.frame.scope() as scope:
                lower_side(side)
            sides.append(scope.code)
        self.frame.emit(tir.IfThenElse(condition, *sides))

    def _if(self, expr: e.If) -> Value:
        frame = self.frame
        result, register = new_held(frame)
        self.branch(expr, lambda side: reference_to(frame, self.value_of(side), register))
        return conform(frame, result, expr.struct_info, "the result of the branch", expr.span)

    def _while(self, loop: e.While) -> Value:
        """Each carried variable has a box. The next ones are all made before the old ones go."""
        frame, self.tables.repeats = self.frame, True
        carried = [new_held(frame) for _ in loop.carried]
        following, goes_on = [frame.new_register() for _ in carried], frame.new_register()
        for (_, register), initial in zip(carried, self.values_of(loop.initial), strict=True):
            reference_to(frame, initial, register)

        def current() -> list[Value]:
            return [
                conform(frame, value, var.struct_info, quoted(var.name_hint), loop.span)
                for var, (value, _) in zip(loop.carried, carried)
            ]

        with frame.scope() as one_round:
            self.values.update(zip(loop.carried, current()))
            frame.emit(frame.write(goes_on, self.truth_of(loop.cond)))
            frame.begin_step()
            with frame.scope() as body:
                for register, value in zip(following, self.fields_of(loop.body), strict=True):
                    reference_to(frame, value, register)
            frame.emit(w.when(frame.read(goes_on) != 0, body.code))
        advance = [
            step
            for (_, old), new in zip(carried, following)
            for step in (frame.release(frame.read(old)), frame.write(old, frame.read(new)))
        ]
        holds_still = frame.read(goes_on) != 0
        steps = tir.stmt.sequence(
            [one_round.code, w.when(holds_still, *advance, heed_signals(frame.run))]
        )
        frame.emit(frame.write(goes_on, 1), tir.While(holds_still, steps))
        return Fields(current())


def _is_true(number: PrimExpr) -> PrimExpr:
    return number if number.dtype.is_bool else number != 0
