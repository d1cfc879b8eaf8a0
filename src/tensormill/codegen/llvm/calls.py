"""Calls, returns and the structures of `runtime.abi`, as LLVM instructions."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import INT32
from tensormill.base.errors import located
from tensormill.codegen.externs import extern_call
from tensormill.codegen.llvm.foreign import intrinsic_result
from tensormill.codegen.llvm.writer import CONTEXT, Value, constant, for_c, type_of
from tensormill.ir import Op
from tensormill.runtime.abi import Argument, Context, DLTensor
from tensormill.tir import Call, builtin, op
from tensormill.tir.builtin import Field

if TYPE_CHECKING:
    from tensormill.codegen.llvm.expressions import ExpressionWriter

_NARROW_FIELDS = (Field.NDIM, Field.DTYPE, Field.DEVICE_TYPE, Field.DEVICE_ID)


def _field(w: ExpressionWriter, struct: Value, index: int, field: Field) -> Value:
    match field:
        case Field.KIND | Field.INTEGER | Field.REAL | Field.POINTER:
            member = Argument.kind if field is Field.KIND else Argument.payload
            return w.offset(struct, index * ctypes.sizeof(Argument) + member.offset)
        case Field.WORD:
            return w.offset(struct, index * ctypes.sizeof(ctypes.c_int64))
        case Field.EXTENT | Field.STRIDE:
            member = DLTensor.shape if field is Field.EXTENT else DLTensor.strides
            sizes = w.load("ptr", w.offset(struct, member.offset))
            return w.offset(sizes, index * ctypes.sizeof(ctypes.c_int64))
    return w.offset(struct, getattr(DLTensor, "data" if field is Field.ADDRESS else field).offset)


def _struct_get(w: ExpressionWriter, call: Call, struct: Any, index: Any, field: Any) -> Value:
    address, wanted = (
        _field(w, w.value(struct), index.value, Field(field.value)),
        type_of(call.dtype),
    )
    return w.convert(
        "zext", w.load("i32" if field.value in _NARROW_FIELDS else wanted, address), wanted
    )


def _struct_set(
    w: ExpressionWriter, call: Call, struct: Any, index: Any, field: Any, value: Any
) -> Value:
    stored = w.value(op.cast(value, INT32) if field.value in _NARROW_FIELDS else value)
    w.fill(_field(w, w.value(struct), index.value, Field(field.value)), stored)
    return constant(call.dtype, 0)


def _stack_alloca(w: ExpressionWriter, call: Call, byte_count: Any) -> Value:
    return w.stack_slot(f"[{byte_count.value} x i8]")


def _succeeded(w: ExpressionWriter, status: Value) -> Value:
    return w.compute("i1", f"icmp eq {status}, 0")


def _call_kernel(w: ExpressionWriter, call: Call, symbol: Any, place: Any, *args: Any) -> Value:
    values = [w.value(arg) for arg in args]
    if call.op is builtin.CALL_NESTED:
        nested = w.stack_slot(f"[{ctypes.sizeof(Context)} x i8]")
        with w.failing_unless(_succeeded(w, w.call("i32", "tensormill_enter", CONTEXT, nested))):
            pass
        status = w.call("i32", symbol.value, nested, *values)
        w.call("void", "tensormill_leave", CONTEXT, nested)
    else:
        status = w.call("i32", symbol.value, CONTEXT, *values)
    with w.failing_unless(_succeeded(w, status)):
        if place.value:
            w.fill(w.offset(CONTEXT, Context.place.offset), w.module.string(place.value))
    return status


def _return(w: ExpressionWriter, call: Call, status: Any) -> Value:
    w.do(f"ret {w.value(status)}")
    w.start(w.fresh("unreached"))
    return Value(type_of(call.dtype), "poison")


def _call_extern(w: ExpressionWriter, call: Call, *_: Any) -> Value:
    name, args, fixed = extern_call(call)
    values = [w.value(arg) for arg in args]
    if w.module.pointer_bits == 32:
        if name == "timespec_get":  # there may be no clock, and then this is C's answer
            return constant(INT32, 0)
        if name == "getentropy":  # its size_t is at most 256
            values[1:] = [w.convert("trunc", size, "i32") for size in values[1:]]
    # TensorIR gives an int32 for no result, and WebAssembly holds a call to the true signature.
    result = "void" if name == "free" else type_of(call.dtype)
    types = [value.type for value in values[:fixed]] + ["..."] * (fixed is not None)
    signature = ", ".join(types)
    # Without `nobuiltin`, LLVM would drop a call whose types are not those that it expects.
    w.module.declarations.setdefault(name, f"declare {result} @{name}({signature})")
    passed = ", ".join(str(for_c(value, arg.dtype)) for value, arg in zip(values, args))
    instruction = f"call {result} ({signature}) @{name}({passed}) nobuiltin"
    if result != "void":
        return w.compute(result, instruction)
    w.do(instruction)
    return constant(INT32, 0)


def _call_intrinsic(w: ExpressionWriter, call: Call, name: Any, *args: Any) -> Value:
    values = [w.value(arg) for arg in args]
    with located(call.span):
        result = intrinsic_result(name.value, type_of(call.dtype), values)
    w.module.has_named_intrinsics |= name.value not in w.module.known_intrinsics
    return w.call(result, name.value, *values)


EMITTERS: dict[Op, Callable[..., Value]] = {
    builtin.STRUCT_GET: _struct_get,
    builtin.STRUCT_SET: _struct_set,
    builtin.STACK_ALLOCA: _stack_alloca,
    builtin.CALL_KERNEL: _call_kernel,
    builtin.CALL_NESTED: _call_kernel,
    builtin.RET: _return,
    builtin.CALL_EXTERN: _call_extern,
    builtin.CALL_PURE_EXTERN: _call_extern,
    builtin.CALL_LLVM_INTRIN: _call_intrinsic,
    builtin.CALL_LLVM_PURE_INTRIN: _call_intrinsic,
}
