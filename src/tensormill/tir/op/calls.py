"""Building calls: of intrinsics, of C functions, of the registry and of other kernels."""

from __future__ import annotations

import inspect
from typing import Any

from tensormill.base.dtype import BOOL, HANDLE, INT32, DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Op
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir.op.arithmetic import const, convert, int64, is_const, truth


def call(dtype: str, intrinsic: Op, *args: Any) -> e.PrimExpr:
    return e.Call(DataType(dtype), intrinsic, args)


def call_intrin(dtype: str, func_name: str | Op, *args: Any) -> e.PrimExpr:
    """Call the intrinsic with a name such as "tir.exp". Its own builder checks the operands."""
    intrinsic = Op.get(func_name) if isinstance(func_name, str) else func_name
    builder = getattr(op, intrinsic.name.removeprefix("tir."), None)
    if args and builder and intrinsic.get_attr("numpy"):
        try:
            inspect.signature(builder).bind(*args)
        except TypeError as error:
            raise InvalidTypeError(f"{intrinsic.name}: {error}") from None
        built = builder(*args)
        if built.dtype is not DataType(dtype):
            raise InvalidTypeError(f"this {intrinsic.name} gives {built.dtype}, not {dtype}")
        if isinstance(built, e.Call) and built.op is intrinsic:
            return built
    return call(dtype, intrinsic, *args)


def _named_call(dtype: str, intrinsic: Op, name: Any, args: Any) -> e.PrimExpr:
    if not isinstance(name, str | e.StringImm):
        raise InvalidTypeError(f"{intrinsic.name} needs the name of a function, not {name!r}")
    return call(INT32 if dtype in ("", "void") else dtype, intrinsic, name, *args)


def call_extern(dtype: str, func_name: str, *args: Any) -> e.PrimExpr:
    """Call a C function that returns `dtype`. A buffer is passed as its `data`."""
    return _named_call(dtype, builtin.CALL_EXTERN, func_name, map(_data_of, args))


def call_pure_extern(dtype: str, func_name: str, *args: Any) -> e.PrimExpr:
    return _named_call(dtype, builtin.CALL_PURE_EXTERN, func_name, map(_data_of, args))


def call_packed(name: str, *args: Any, dtype: str = "int32") -> e.PrimExpr:
    """Call a function of the global registry. A buffer is passed as a tensor."""
    packed = (as_tensor(arg) if isinstance(arg, e.Buffer) else arg for arg in args)
    return _named_call(dtype, builtin.CALL_PACKED, name, packed)


tvm_call_packed = call_packed


def call_tir(global_var: Any, *args: Any, dtype: str = "int32") -> e.PrimExpr:
    """Call the function of this module that a `GlobalVar` or a string names."""
    name = getattr(global_var, "name_hint", global_var)
    return _named_call(dtype, builtin.CALL_FUNCTION, name, map(_data_of, args))


def _data_of(arg: Any) -> Any:
    return arg.data if isinstance(arg, e.Buffer) else arg


def as_tensor(buffer: e.Buffer) -> e.PrimExpr:
    return tvm_stack_make_array(
        buffer.data,
        tvm_stack_make_shape(*buffer.shape),
        tvm_stack_make_shape(*buffer.strides) if buffer.strides else 0,
        len(buffer.shape),
        const(0, buffer.dtype),
        0 if buffer.elem_offset is None else buffer.elem_offset,
    )


def tvm_stack_make_shape(*extents: Any) -> e.PrimExpr:
    return call(HANDLE, builtin.MAKE_SHAPE, *extents)


def tvm_stack_make_array(
    data: Any, shape: Any, strides: Any, ndim: Any, arr_dtype: Any, elem_offset: Any
) -> e.PrimExpr:
    return call(HANDLE, builtin.MAKE_ARRAY, data, shape, strides, ndim, arr_dtype, elem_offset)


def ret(val: Any) -> e.PrimExpr:
    """Leave the function, with the result `val`."""
    return call(convert(val).dtype, builtin.RET, val)


def tvm_storage_sync(storage_scope: Any = "shared") -> e.PrimExpr:
    """Wait for the other threads of the block, and see what they wrote."""
    return call(INT32, builtin.STORAGE_SYNC, storage_scope)


def tvm_thread_allreduce(*freduce_args: Any) -> e.PrimExpr:
    """Combine values across threads, and store the results in each; see `THREAD_ALLREDUCE`."""
    return call(INT32, builtin.THREAD_ALLREDUCE, *freduce_args)


def likely(cond: Any) -> e.PrimExpr:
    cond = truth(cond)
    return cond if isinstance(cond, e.IntImm) else call(cond.dtype, builtin.LIKELY, cond)


def assume(cond: Any) -> e.PrimExpr:
    return call(BOOL, builtin.ASSUME, truth(cond))


def undef(dtype: str = "int32") -> e.PrimExpr:
    return call(dtype, builtin.UNDEF)


def isnullptr(x: Any) -> e.PrimExpr:
    return call(BOOL, builtin.IS_NULL, x)


def checked(value: e.PrimExpr, condition: e.PrimExpr, message: str, *shown: Any) -> e.PrimExpr:
    """`value`; but unless `condition` holds, fail with `message` formatted with `shown`."""
    if is_const(condition, 1):
        return value
    return call(value.dtype, builtin.CHECKED, value, condition, message, *map(int64, shown))


def literal(text: str) -> str:
    """`text` made safe to put in the format string of a check."""
    return text.replace("{", "{{").replace("}", "}}")
