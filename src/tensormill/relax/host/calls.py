"""The calls in a graph: of kernels, graphs, closures, packed functions and built-in operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import GlobalVar, Op
from tensormill.lowering import words as w
from tensormill.lowering.structures import quoted
from tensormill.relax.expr import DEFINITION, Call, Expr, ExternFunc, Function, StringImm
from tensormill.relax.host import routines
from tensormill.relax.host.checks import conform, placed
from tensormill.relax.host.tables import DISPATCH
from tensormill.relax.host.values import (
    NO_VALUE,
    Closure,
    Fields,
    Held,
    Literal,
    Scalar,
    Sizes,
    Value,
    box_of,
    new_held,
    reference_to,
    writable,
)
from tensormill.relax.instance import is_known
from tensormill.relax.kernel_call import match_assertion
from tensormill.relax.matching import leaves_of, nested_like
from tensormill.relax.op import builtin as ops
from tensormill.relax.op.implementations import AsWords
from tensormill.relax.op.manipulate import Reshape
from tensormill.relax.struct_info import (
    NOTHING,
    ShapeStructInfo,
    TensorStructInfo,
)
from tensormill.runtime import graph_abi
from tensormill.runtime.graph_abi import Box, Holds, Lookup, Run
from tensormill.tir import AssertStmt, PrimFunc, builtin, op
from tensormill.tir.stmt import serial_loop

if TYPE_CHECKING:
    from tensormill.relax.host.body import Body

Lowering = Callable[..., Value]  # (body, call, *the call's arguments)

_LOWERINGS: dict[Op, Lowering] = {}


def _lowers(*operators: Op) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def lower_call(body: Body, call: Call) -> Value:
    if not isinstance(call.op, Op):
        return _call_function(body, call, call.op, body.values_of(call.args))
    if call.op in _LOWERINGS:
        return _LOWERINGS[call.op](body, call, *call.args)
    if isinstance(call.attrs, Reshape | AsWords) and call.struct_info.is_known:
        return _view(body, call)
    if call.op.has_attr(DEFINITION) and not all(is_known(arg.struct_info) for arg in call.args):
        infos = ", ".join(str(arg.struct_info) for arg in call.args)
        raise UnsupportedError(
            f"{call.op.name} needs the rank and the dtype of each operand, and gets {infos}",
            hint="give them with R.match_cast",
        )
    raise UnsupportedError(
        f"the operator {call.op.name} has not been lowered",
        hint="give it a rule with register_legalize",
    )


def _view(body: Body, call: Call) -> Value:
    data = body.value_of(call.args[0])
    assert isinstance(data, Held)
    body.require_bound(call.struct_info)
    if data.info.shape is None:  # or else legalization has checked it
        given, wanted = body.count_of(data), op.product(call.struct_info.shape)
        message = "cannot reshape {0} elements to a shape of {1}"
        body.frame.emit(
            placed(AssertStmt(given == wanted, message, shown=(given, wanted)), call.span)
        )
    return Held(call.struct_info, data.memory, is_view=True)


def _label(callee: Any) -> str:
    names = (getattr(callee, key, None) for key in ("name_hint", "global_symbol", "value"))
    return next((quoted(name) for name in names if isinstance(name, str)), "the function")


def _checked(body: Body, call: Call, result: Value, callee: Expr) -> Value:
    """A function that is said to give nothing may give None."""
    if call.struct_info == NOTHING:
        return NO_VALUE
    label = f"the result of {_label(callee)}"
    return conform(body.frame, result, call.struct_info, label, call.span)


def _call_function(
    body: Body, call: Call, callee: Any, args: Sequence[Value], lookup: Lookup = Lookup.PACKED
) -> Value:
    frame, target = body.frame, body.function_named(callee)
    if isinstance(target, PrimFunc):
        result = _call_directly(body, call, callee.name_hint, args)
    elif isinstance(target, Function):
        arguments = reference_to(frame, Fields(args))
        result, register = new_held(frame)
        name, place = body.tables.callee(callee.name_hint), frame.place_of(register)
        frame.emit(w.effect(builtin.CALL_KERNEL, name, "", frame.run, place, arguments))
    else:
        result = _call_value(body, body.value_of(callee), args, lookup)
    return (
        NO_VALUE if lookup is Lookup.DESTINATION_PASSING else _checked(body, call, result, callee)
    )


def _call_value(body: Body, callee: Value, args: Sequence[Value], lookup: Lookup) -> Held:
    frame = body.frame
    function, arguments = box_of(frame, callee), box_of(frame, Fields(args))
    result, register = new_held(frame)
    place = frame.place_of(register)
    if isinstance(callee, Literal):
        frame.emit(routines.call_python(frame.run, place, lookup, function, arguments))
    else:
        frame.emit(
            w.effect(builtin.CALL_KERNEL, DISPATCH, "", frame.run, place, function, arguments)
        )
    return result


def _call_directly(body: Body, call: Call, name: str, args: Sequence[Value]) -> Value:
    """The kernel writes its arguments, and every later use of those sees that."""
    written = body.tables.written_params[name]
    args = [body.overwritten(arg) if at in written else arg for at, arg in enumerate(args)]
    kernel, site = body.tables.new_site(name, call.span)
    return kernel.call(body.frame, site, args, call.span)


def _new_tensor(body: Body, info: Any) -> Held:
    body.require_bound(info)
    return Held(info, body.frame.new_tensor(info))


def _in_place(body: Body, call: Call, args: list[Value]) -> Sequence[int]:
    """Make the arguments that the call overwrites writable, and give its `inplace_indices`."""
    places = getattr(call.attrs, "inplace_indices", ())
    for place, info in zip(places, leaves_of(call.struct_info)):
        if place >= 0:
            given = conform(body.frame, args[place], info, f"argument {place}", call.span)
            body.tables.writes_in_place = True
            args[place] = writable(body.frame, given) if isinstance(given, Held) else given
    return places


@_lowers(ops.CALL_TIR, ops.CALL_TIR_INPLACE)
def _call_tir(body: Body, call: Call, callee: GlobalVar, given: Expr, sizes: Any = None) -> Value:
    if not isinstance(body.function_named(callee), PrimFunc):
        raise InvalidTypeError(f"call_tir needs a kernel, and {_label(callee)} is not one")
    args, infos = list(body.fields_of(given)), list(leaves_of(call.struct_info))
    places = _in_place(body, call, args) or [-1] * len(infos)
    results = [args[at] if at >= 0 else _new_tensor(body, info) for at, info in zip(places, infos)]
    args += [result for at, result in zip(places, results) if at < 0]
    if sizes is not None:
        tir_vars = body.value_of(sizes)
        if not isinstance(tir_vars, Sizes):
            raise InvalidValueError("tir_vars must be a shape of known length")
        args += map(Scalar, tir_vars.extents)
    kernel, site = body.tables.new_site(callee.name_hint, call.span)
    kernel.call(body.frame, site, args, call.span)
    return nested_like(call.struct_info, iter(results), Fields)


@_lowers(ops.CALL_DPS_PACKED)
def _call_dps_packed(body: Body, call: Call, callee: Expr, given: Expr) -> Value:
    results = [_new_tensor(body, info) for info in leaves_of(call.struct_info)]
    args = [*body.fields_of(given), *results]
    _call_function(body, call, callee, args, Lookup.DESTINATION_PASSING)
    return nested_like(call.struct_info, iter(results), Fields)


@_lowers(ops.CALL_PURE_PACKED, ops.CALL_INPLACE_PACKED)
def _call_packed(body: Body, call: Call, callee: Expr, *given: Expr) -> Value:
    args = body.values_of(given)
    _in_place(body, call, args)
    return _call_function(body, call, callee, args)


@_lowers(ops.CALL_PY_FUNC)
def _call_py_func(body: Body, call: Call, name: Expr, given: Expr) -> Value:
    if not isinstance(name, StringImm):
        raise InvalidTypeError("call_py_func takes the name of a Python function")
    callee = body.python_function(name.value)
    return _checked(
        body, call, _call_value(body, callee, body.fields_of(given), Lookup.MODULE), name
    )


@_lowers(ops.MAKE_CLOSURE)
def _make_closure(body: Body, call: Call, callee: Expr, captured: Expr) -> Value:
    function = body.value_of(callee)
    if not isinstance(function, Closure):
        raise InvalidTypeError("make_closure takes a Relax function of the module")
    return Closure(function.number, [*body.fields_of(captured), *function.captured])


@_lowers(ops.INVOKE_CLOSURE, ops.INVOKE_PURE_CLOSURE)
def _invoke_closure(body: Body, call: Call, closure: Expr, given: Expr) -> Value:
    return _call_function(body, call, closure, body.fields_of(given))


@_lowers(ops.PRINT)
def _print(body: Body, call: Call, *args: Expr) -> Value:
    return _call_function(body, call, ExternFunc(graph_abi.PRINT), body.values_of(args))


@_lowers(ops.ASSERT_OP)
def _assert(body: Body, call: Call, condition: Expr, template: Expr, *shown: Expr) -> Value:
    """Only a failure calls Python, to show the values; another caller gets the bare format."""
    frame, holds = body.frame, body.truth_of(condition)
    with frame.scope() as report:
        args = [Scalar(op.const(False)), *body.values_of([template, *shown])]
        _call_function(body, call, ExternFunc(graph_abi.ASSERT), args)
    is_python = w.get(frame.run, Run.python) != 0
    message = op.literal(getattr(template, "value", "") or "Assertion Failed")
    frame.emit(w.when(op.all(op.logical_not(holds), is_python), report.code))
    frame.emit(placed(AssertStmt(holds, message), call.span))
    return NO_VALUE


@_lowers(ops.ASSERT_SHAPE)
def _assert_shape(body: Body, call: Call, *_: Expr) -> Value:
    frame, check = body.frame, match_assertion(call)
    assert check is not None
    body.require_bound(check)
    if frame.is_outermost and frame.is_known_on_entry([check]):
        frame.entry_checks.append(placed(check, call.span))
    else:
        frame.emit(placed(check, call.span))
    return NO_VALUE


@_lowers(ops.ALLOC_TENSOR)
def _alloc_tensor(body: Body, call: Call, *_: Expr) -> Value:
    return _new_tensor(body, call.struct_info)


@_lowers(ops.STOP_LIFT_PARAMS)
def _stop_lift_params(body: Body, call: Call, given: Expr) -> Value:
    return body.value_of(given)


@_lowers(ops.NULL_VALUE)
def _null_value(body: Body, call: Call) -> Value:
    return Literal(Holds.NOTHING)


@_lowers(ops.SHAPE_OF)
def _shape_of(body: Body, call: Call, given: Expr) -> Value:
    frame, tensor = body.frame, body.value_of(given)
    assert isinstance(tensor, Held)
    if tensor.info.shape is not None:
        return Sizes(tensor.info.shape.values)
    box = box_of(frame, tensor)
    return _new_shape(body, w.get(box, Box.count), lambda at, put: put(w.item(box, at)))


@_lowers(ops.TENSOR_TO_SHAPE)
def _tensor_to_shape(body: Body, call: Call, given: Expr) -> Value:
    wanted = TensorStructInfo(dtype=given.struct_info.dtype or INT64, ndim=1)
    vector = conform(body.frame, body.value_of(given), wanted, "the shape's tensor", call.span)
    assert isinstance(vector, Held)
    (length,) = vector.info.shape
    if (rank := op.const_int(length)) is not None:
        return Sizes([op.int64(body.element_of(vector, axis)) for axis in range(rank)])
    return _new_shape(body, length, lambda at, put: body.reading(vector, at, put))


def _new_shape(body: Body, rank: tir.PrimExpr, extent: Callable[..., tir.Stmt]) -> Value:
    """`extent(axis, put)` gives the statement that hands one extent to `put`."""
    frame, axis, count = body.frame, tir.Var("axis", INT64), body.frame.pinned(rank, "rank")
    shape, register = new_held(frame, ShapeStructInfo())
    fill = extent(axis, lambda value: w.put_item(frame.read(register), axis, value))
    new = routines.new_box(frame.run, frame.place_of(register), Holds.SHAPE, 0, count)
    frame.emit(new, serial_loop(axis, count, fill))
    return shape
