"""Entry points: a function that the outside may call gets a wrapper that checks its arguments.

The wrapper has the signature of `runtime.abi.Entry`. It reads the open dimensions from the
tensors that it is given, and passes plain addresses and numbers on to the function itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Set
from enum import IntEnum

from tensormill.base.dtype import HANDLE, INT32, INT64
from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule, Node, rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.callee_arguments import HAS_RESULT
from tensormill.lowering.calls import lower_calls, with_result
from tensormill.lowering.effects import callee_name, callees, written_params
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.lowering.placement import Placement
from tensormill.lowering.structures import check_fit, get, is_kind, put, quoted, read_argument
from tensormill.lowering.tensor_arguments import TensorArgument
from tensormill.runtime.abi import Kind
from tensormill.tir import (
    AssertStmt,
    Buffer,
    Call,
    Evaluate,
    PrimExpr,
    PrimFunc,
    SizeVar,
    Stmt,
    StringImm,
    Var,
    builtin,
    op,
)
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import sequence


class CallingConv(IntEnum):
    """The values of a function's attribute "calling_conv"."""

    DEFAULT = 0
    C_PACKED_FUNC = 1
    DEVICE_KERNEL_LAUNCH = 2


_CONVENTION, _PACKED = "calling_conv", CallingConv.C_PACKED_FUNC.value  # the mark of a wrapper
_OPAQUE_USES = (builtin.STRUCT_GET, builtin.STRUCT_SET, builtin.IS_NULL)


def MakePackedAPI() -> Pass:
    """Wrap each function that has a `global_symbol`; the wrapper takes over its name."""
    return Pass("tir.MakePackedAPI", _make_packed_api)


def _make_packed_api(mod: IRModule) -> IRModule:
    given = {n: f for n, f in mod.functions_of(PrimFunc).items() if not is_device_function(f)}
    if any(func.attrs.get(_CONVENTION) == _PACKED for func in given.values()):
        return mod
    private = {name for name, func in given.items() if "global_symbol" not in func.attrs}
    given = {name: _with_calls_of(private, func) for name, func in given.items()}
    # The prefix keeps a function called `exp` or `free` from hiding libc's. A module with no entry
    # holds kernels that another object calls by name.
    prefix = "" if len(private) == len(given) else "body."
    while prefix and any(name.startswith(prefix) for name in given):
        prefix += "."
    symbols = {name: prefix + name for name in given}
    written = written_params(given) if prefix else {}
    called = set().union(*map(callees, given.values()))
    functions = {name: with_result(_calling(symbols, func)) for name, func in given.items()}
    mod = mod.clone()
    for name in given:
        func = lower_calls(name, functions, symbols)
        # Only an entry point checks that its tensors lie apart.
        dropped = ("global_symbol", "tir.noalias") if name in called else ("global_symbol",)
        del mod[name]
        mod[symbols[name]] = func.replace(
            attrs={key: value for key, value in func.attrs.items() if key not in dropped}
        )
        if name not in private:
            mod[name] = _wrapper(func, symbols[name], written[name])
    return mod


def _with_calls_of(private: Set[str], func: PrimFunc) -> PrimFunc:
    """As in TVM, `call_extern` can name a private function of the module."""

    @rule
    def resolve(call: Call) -> Call | None:
        is_ours = call.op is builtin.CALL_EXTERN and callee_name(call) in private
        return call.replace(op=builtin.CALL_FUNCTION) if is_ours else None

    is_needed = private and any(call.op is builtin.CALL_EXTERN for call in walk(func.body, Call))
    return rewrite(func, [resolve]) if is_needed else func


def _calling(symbols: Mapping[str, str], func: PrimFunc) -> PrimFunc:
    """The host functions of a graph call one another by `CALL_KERNEL`, under their own names."""

    def is_ours(call: Call) -> bool:
        return call.op is builtin.CALL_KERNEL and callee_name(call) in symbols

    @rule
    def rename(call: Call) -> Call | None:
        if not is_ours(call):
            return None
        return call.replace(args=(StringImm(symbols[callee_name(call)]), *call.args[1:]))

    return rewrite(func, [rename]) if any(map(is_ours, walk(func.body, Call))) else func


def _wrapper(func: PrimFunc, callee: str, written: Set[int]) -> PrimFunc:
    args, count, result = Var("args", HANDLE), Var("count", INT64), Var("result", HANDLE)
    params = func.params[: -1 if HAS_RESULT in func.attrs else None]
    message = f"expected {len(params)} arguments, but got {{0}}"
    checks: list[Stmt] = [
        Evaluate(put(result, Field.KIND, 0, int(Kind.NONE))),
        AssertStmt(count == len(params), message, shown=(count,)),
    ]
    values: dict[Var, PrimExpr] = dict.fromkeys(func.params[len(params) :], result)
    tensors: dict[int, TensorArgument] = {}
    pointers = _raw_pointers(func)
    extents = {extent for buffer in func.buffers for extent in buffer.shape}
    for position, param in enumerate(params):
        if param in func.buffer_map:
            tensor = TensorArgument(
                func.buffer_map[param], get(HANDLE, args, Field.POINTER, position)
            )
            tensors[position], values[param] = tensor, tensor.data
            is_tensor = is_kind(args, position, Kind.TENSOR, Kind.READ_ONLY_TENSOR)
            checks += [
                AssertStmt(is_tensor, f"{tensor.label} must be a tensor"),
                *tensor.check_type(Placement.of(func)),
            ]
        else:
            values[param], own = _scalar(param, args, position, pointers, extents)
            checks += own
    checks += _bind_sizes(func, tensors, values)
    checks += _check_writes(func, args, tensors, written)
    passed = (values[var] for var in (*func.params, *func.shape_vars))
    body = sequence([*checks, Evaluate(op.call(INT32, builtin.CALL_KERNEL, callee, "", *passed))])
    attrs = {"global_symbol": func.attrs["global_symbol"], _CONVENTION: _PACKED}
    return PrimFunc((args, count, result), body, attrs=attrs)


def _scalar(
    param: Var, args: Var, position: int, pointers: Mapping[Var, Kind], extents: Set[PrimExpr]
) -> tuple[PrimExpr, list[AssertStmt]]:
    is_size = isinstance(param, SizeVar) or param in extents
    value, checks = read_argument(args, position, param.dtype, quoted(param.name), is_size)
    if param in pointers:
        message = f"{quoted(param.name)} is a raw pointer, so it must be a ctypes.c_void_p"
        checks = [AssertStmt(is_kind(args, position, pointers[param], Kind.STRING), message)]
    return value, checks


def _raw_pointers(func: PrimFunc) -> dict[Var, Kind]:
    """The handle parameters that may be followed, with the first kind that each can take.

    A tensor would arrive as the address of its description, and not of its elements.
    """
    handles = {var for var in func.params if var.dtype is HANDLE and var not in func.buffer_map}
    pointers: dict[Var, Kind] = {}
    for user in walk(func.body, Node) if handles else ():
        if not (isinstance(user, Call) and user.op in _OPAQUE_USES):
            for var in (c for c in user.children() if isinstance(c, Var) and c in handles):
                first = Kind.HANDLE if isinstance(user, Buffer) else Kind.NONE
                pointers[var] = max(first, pointers.get(var, first))
    return pointers


def _bind_sizes(
    func: PrimFunc, tensors: Mapping[int, TensorArgument], values: dict[Var, PrimExpr]
) -> list[Stmt]:
    """Add to `values` each variable that stands alone as a size, and check every other size."""
    checks: list[Stmt] = []
    sources: dict[Var, str] = {}
    for tensor in tensors.values():
        for size, given, place in tensor.sizes():
            if isinstance(size, Var) and size not in values:
                values[size], sources[size] = op.cast(given, size.dtype), place
                checks += check_fit(given, size.dtype, place, isinstance(size, SizeVar))
    for var in func.shape_vars:
        if var not in values:
            raise InvalidValueError(
                f"no argument gives the value of {var.name!r}",
                hint="use it alone as a dimension, or make it a parameter", at=func.span,
            )  # fmt: skip
    return checks + [c for tensor in tensors.values() for c in tensor.check_layout(values, sources)]


def _check_writes(
    func: PrimFunc, args: Var, tensors: Mapping[int, TensorArgument], written: Set[int]
) -> list[Stmt]:
    checks: list[Stmt] = []
    for position in sorted(written & tensors.keys()):
        is_writable = get(INT64, args, Field.KIND, position) == int(Kind.TENSOR)
        message = f"{tensors[position].label} is read-only, but the function may write to it"
        checks += [AssertStmt(is_writable, message), *tensors[position].check_not_broadcast()]
    if func.attrs.get("tir.noalias"):
        for first, second in itertools.permutations(tensors, 2):
            if first in written and (second not in written or first < second):
                checks.append(tensors[first].check_apart_from(tensors[second]))
    return checks
