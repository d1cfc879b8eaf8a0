"""Spell out packed calls, calls between functions and returned values; see `runtime.abi`.

T.call_packed("f", i)     ->     let args = T.stack_alloca(32)
                                 args[0].integer = i, args[0].kind = INTEGER
                                 T.call_kernel("tensormill_call_packed", "", "f", args, 1, …)
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from tensormill.base.dtype import HANDLE, INT32
from tensormill.base.errors import (
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
    located,
)
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.lowering.callee_arguments import (
    HAS_RESULT,
    bind_arguments,
    listed_sizes,
)
from tensormill.lowering.effects import callee_name, callees
from tensormill.lowering.placement import Placement
from tensormill.lowering.structures import put, quoted, read_argument, write_argument
from tensormill.lowering.tensor_arguments import dense_strides
from tensormill.runtime.abi import Argument, DLTensor, Kind
from tensormill.tir import (
    Allocate,
    Block,
    Call,
    Evaluate,
    For,
    ForKind,
    PrimExpr,
    PrimFunc,
    Var,
    builtin,
    op,
)
from tensormill.tir.builtin import Field
from tensormill.tir.expr import Let
from tensormill.tir.op.calls import as_tensor

_SLOT = ctypes.sizeof(Argument)
_CALLS = (builtin.CALL_PACKED, builtin.CALL_FUNCTION)


def with_result(func: PrimFunc) -> PrimFunc:
    """`func`, which gives the value of `T.ret` through one more parameter."""
    if HAS_RESULT in func.attrs or not _returns(func.body):
        return func
    for loop in walk(func.body, For):
        if loop.kind is ForKind.PARALLEL and _returns(loop):
            raise UnsupportedError("cannot return from inside a parallel loop", at=loop.span)
    result = Var("result", HANDLE)

    @rule
    def store_value(call: Call) -> PrimExpr | None:
        if call.op is not builtin.RET:
            return None
        (value,) = call.args
        if func.ret_type not in (None, "void"):
            value = op.cast(value, str(func.ret_type))
        return _in_order([*write_argument(result, 0, value), op.call(call.dtype, builtin.RET, 0)])

    body, attrs = rewrite(func.body, [store_value]), {**func.attrs, HAS_RESULT: True}
    return func.replace(params=(*func.params, result), body=body, attrs=attrs)


def _returns(root: Node) -> bool:
    return any(call.op is builtin.RET for call in walk(root, Call))


def lower_calls(
    name: str, functions: Mapping[str, PrimFunc], symbols: Mapping[str, str]
) -> PrimFunc:
    """The function `name`, calling the others, which `with_result` has changed, by `symbols`."""
    func = functions[name]

    def lowered(call: Call, is_used: bool) -> PrimExpr:
        with located(call.span):
            if call.op is builtin.CALL_PACKED:
                return _packed_call(call, func, is_used)
            return _function_call(call, name, functions, symbols, is_used)

    def visit(node: Node) -> Any:
        if id(node) not in done:
            if isinstance(node, Evaluate) and _is_call(node.value):
                done[id(node)] = node.replace(value=lowered(node.value.map_children(visit), False))
            else:
                new = node.map_children(visit)
                done[id(node)] = lowered(new, True) if _is_call(new) else new
        return done[id(node)]

    done: dict[int, Node] = {}
    return func.with_body(visit(func.body)) if any(map(_is_call, walk(func.body, Call))) else func


def _is_call(node: Node) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.op in _CALLS


def _in_order(steps: Sequence[PrimExpr]) -> PrimExpr:
    """The value of the last step, after the others. Halving keeps the tree shallow."""
    if len(steps) == 1:
        return steps[0]
    first, rest = _in_order(steps[: len(steps) // 2]), _in_order(steps[len(steps) // 2 :])
    return Let(Var("done", first.dtype), first, rest)


def _with_stack(memory: Var, size: int, steps: Sequence[PrimExpr]) -> PrimExpr:
    return Let(memory, op.call(HANDLE, builtin.STACK_ALLOCA, op.int64(size)), _in_order(steps))


def _result(slot: PrimExpr, call: Call) -> PrimExpr:
    value, checks = read_argument(slot, 0, call.dtype, f"the result of {quoted(callee_name(call))}")
    steps = [op.checked(op.const(0), c.condition, c.message, *c.shown) for c in checks]
    return _in_order([*steps, value])


def _packed_call(call: Call, caller: PrimFunc, is_used: bool) -> PrimExpr:
    name, *args = call.args
    slots, steps = Var("arguments", HANDLE), []
    for at, arg in enumerate(args):
        if isinstance(arg, Var) and arg in caller.buffer_map:
            arg = as_tensor(caller.buffer_map[arg])
        if isinstance(arg, Call) and arg.op is builtin.MAKE_ARRAY:
            steps += write_argument(slots, at, _tensor(arg, Placement.of(caller)), Kind.TENSOR)
        else:
            steps += write_argument(slots, at, arg)
    result, count = op.byte_offset(slots, len(args) * _SLOT), op.int64(len(args))
    steps += [
        put(slots, Field.KIND, len(args), int(Kind.INTEGER if is_used else Kind.NONE)),
        op.call(
            INT32, builtin.CALL_KERNEL, "tensormill_call_packed", "", name, slots, count, result
        ),
    ]
    if is_used:
        steps.append(_result(result, call))
    return _with_stack(slots, (len(args) + 1) * _SLOT, steps)


def _tensor(array: Call, placement: Placement) -> PrimExpr:
    """The address of a new DLTensor. Its extents and strides lie behind it."""
    data, shape, strides, _, like, skip = array.args
    extents, steps = listed_sizes(shape), listed_sizes(strides)
    steps = steps or dense_strides(extents)
    if len(steps) != len(extents):
        raise InvalidValueError("a tensor needs as many strides as it has dimensions")
    tensor, start, size = Var("tensor", HANDLE), ctypes.sizeof(DLTensor), 8 * len(extents)
    fields = {
        Field.DATA: data,
        Field.DEVICE_TYPE: placement.device_type,
        Field.DEVICE_ID: placement.device_id,
        Field.NDIM: len(extents),
        Field.DTYPE: like.dtype.dlpack,
        Field.SHAPE: op.byte_offset(tensor, start),
        Field.STRIDES: op.byte_offset(tensor, start + size),
        Field.BYTE_OFFSET: op.int64(skip) * like.dtype.itemsize,
    }
    effects = [put(tensor, field, 0, value) for field, value in fields.items()]
    for field, values in ((Field.EXTENT, extents), (Field.STRIDE, steps)):
        effects += [put(tensor, field, axis, op.int64(n)) for axis, n in enumerate(values)]
    return _with_stack(tensor, start + 2 * size, [*effects, tensor])


def _function_call(
    call: Call,
    caller: str,
    functions: Mapping[str, PrimFunc],
    symbols: Mapping[str, str],
    is_used: bool,
) -> PrimExpr:
    name = callee_name(call)
    if name not in functions:
        raise InvalidValueError(
            f"the module has no function {name!r} to call", hint=did_you_mean(name, functions)
        )
    callee, result = functions[name], Var("result", HANDLE)
    has_result = HAS_RESULT in callee.attrs
    if is_used and not has_result:
        raise InvalidValueError(f"{name!r} returns nothing, but its value is used")
    args = [*call.args[1:], *([result] if has_result else [])]
    for at, arg in enumerate(args):
        if arg.dtype is not HANDLE and list(walk(arg, Let)):  # the checks must not repeat a call
            value = Var("value", arg.dtype)
            rest = call.replace(args=(*call.args[: at + 1], value, *call.args[at + 2 :]))
            return Let(value, arg, _function_call(rest, caller, functions, symbols, is_used))
    values, steps = bind_arguments(name, callee, args, functions[caller])
    is_nested = _may_use_scratch(callee) or _recurs(name, functions)  # nesting bounds the depth
    kind = builtin.CALL_NESTED if is_nested else builtin.CALL_KERNEL
    passed = (values[var] for var in (*callee.params, *callee.shape_vars))
    steps.append(op.call(INT32, kind, symbols[name], "", *passed))
    if not has_result:
        return _in_order(steps)
    steps = [put(result, Field.KIND, 0, int(Kind.NONE)), put(result, Field.INTEGER, 0, 0), *steps]
    return _with_stack(result, _SLOT, [*steps, _result(result, call)] if is_used else steps)


def _may_use_scratch(func: PrimFunc) -> bool:
    """Any allocation counts, since a user can run this pass before the scratch is planned."""
    reserves = (builtin.RESERVE_SCRATCH, builtin.RESERVE_ARENA)
    kinds: tuple[type[Allocate | Block | Call], ...] = (Allocate, Block, Call)
    return any(not isinstance(n, Call) or n.op in reserves for n in walk(func.body, kinds))


def _recurs(name: str, functions: Mapping[str, PrimFunc]) -> bool:
    reached: set[str] = set()
    pending = {name}
    while pending:
        found = callees(functions[pending.pop()]) & functions.keys()
        pending |= found - reached
        reached |= found
    return name in reached
