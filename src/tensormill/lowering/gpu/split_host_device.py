"""Make a function of the device out of each kernel, and leave a launch in its place.

    for b in blockIdx.x(n): A[b] = 0     ->     T.launch("f_kernel", n, 1, 1, A.data, 4 * n)

`device_function` gives the form of both sides.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from tensormill.base.dtype import FLOAT32, HANDLE, INT32, INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.ir import IRModule, rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all
from tensormill.lowering.gpu.device_function import BLOCKS, CHECKS, THREADS, is_device_function
from tensormill.lowering.gpu.limits import require_within_limits
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    THREAD_AXES,
    map_kernels,
    open_nest,
    thread_index,
)
from tensormill.lowering.gpu.verify_memory import require_bound
from tensormill.lowering.imports import IMPORT_C
from tensormill.runtime.abi import SHOWN_VALUES
from tensormill.tir import Buffer, Call, PrimExpr, Var, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import defined_in
from tensormill.tir.expr import SizeVar
from tensormill.tir.layout import reach_of
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    Allocate,
    AssertStmt,
    BufferStore,
    DeclBuffer,
    Evaluate,
    For,
    PrimFunc,
    Stmt,
    sequence,
    walk_statements,
)

_ONLY_FOR_THE_HOST = {
    builtin.RET: "return; put the rest of its work under a condition",
    builtin.CALL_PACKED: "call a packed function",
    builtin.CALL_FUNCTION: "call another function",
}
_MOST_BLOCKS = dict(zip(BLOCK_AXES, (2**31 - 1, 2**16 - 1, 2**16 - 1)))


def SplitHostDevice() -> Pass:
    return Pass("tir.SplitHostDevice", _split_module)


def _split_module(mod: IRModule) -> IRModule:
    mod = mod.clone()
    for name, func in mod.functions_of(PrimFunc).items():
        if not is_device_function(func):
            mod[name] = _split_function(name, func, mod)
    return mod


def _split_function(name: str, func: PrimFunc, mod: IRModule) -> PrimFunc:
    require_bound(name, func)
    storage = {b.data: b for b in func.buffers}
    for each in walk_statements(func.body, Allocate):
        storage[each.buffer_var] = Buffer(each.buffer_var, each.dtype, each.extents)

    def split(kernel: For, scope: Scope) -> Stmt:
        names = (f"{name}_kernel{f'_{n}' if n else ''}" for n in itertools.count())
        symbol = next(each for each in names if each not in mod)
        nest, body = open_nest(kernel)
        device, arguments = _device_function(name, nest, body, storage, scope.analyzer)
        require_within_limits(name, device)
        blocks = [op.int64(nest[axis].extent if axis in nest else 1) for axis in BLOCK_AXES]
        longest = (scope.analyzer.interval(scope.analyzer.poly(count))[1] for count in blocks)
        addresses = [each for each in arguments if each.dtype is HANDLE]
        are_apart = len(storage.keys() & addresses) == len(addresses)  # none is a view of another
        kept = ("tir.noalias", IMPORT_C) if are_apart else (IMPORT_C,)
        attrs = {key: func.attrs[key] for key in kept if key in func.attrs}
        attrs[BLOCKS] = tuple(
            int(max(min(n, m), 1)) for n, m in zip(longest, _MOST_BLOCKS.values())
        )
        mod[symbol] = device.replace(attrs={**device.attrs, **attrs})
        launch = op.call(INT32, builtin.LAUNCH, symbol, *blocks, *arguments)
        return sequence([*_check_grid(name, nest, scope.analyzer), Evaluate(launch)])

    return map_kernels(func, split)


def _check_grid(name: str, nest: Mapping[str, For], analyzer: Analyzer) -> list[Stmt]:
    checks: list[Stmt] = []
    for axis, most in _MOST_BLOCKS.items():
        count = op.int64(nest[axis].extent if axis in nest else 1)
        message = (
            f"{op.literal(repr(name))} needs {{0}} blocks along {axis}, "
            f"but a launch has at most {most}"
        )
        if op.is_const(count <= most, 0):
            raise UnsupportedError(message.format(op.const_int(count)), at=nest[axis].span)
        if not analyzer.can_prove(count <= most):
            checks.append(AssertStmt(count <= most, message, shown=(count,)))
    return checks


def _device_function(
    name: str, nest: Mapping[str, For], body: Stmt, storage: Mapping[Var, Buffer], host: Analyzer
) -> tuple[PrimFunc, list[PrimExpr]]:
    """The function, and what the host gives for its parameters."""
    indices = {
        o.loop_var: op.cast(thread_index(axis), o.loop_var.dtype) for axis, o in nest.items()
    }
    body = bind_all(indices, _with_shared_memory_first(body))
    for call in walk(body, Call):
        if call.op in _ONLY_FOR_THE_HOST:
            raise UnsupportedError(
                f"a kernel of {name!r} cannot {_ONLY_FOR_THE_HOST[call.op]}", at=call.span
            )
    own = defined_in(body)
    body, tensors = _with_tensor_params(body, own, storage)
    arguments = [value for passed in tensors.values() for value in passed]
    body, rows, checks = _with_check_rows(body)
    own |= {var for buffer in (*rows, *tensors) for var in walk(buffer, Var)}
    scalars = {var: _scalar_param(var, host) for var in walk(body, Var) if var not in own}
    body = substitute(body, {var: op.cast(param, var.dtype) for var, param in scalars.items()})
    arguments += [op.cast(var, param.dtype) for var, param in scalars.items()]
    threads = [op.const_int(nest[axis].extent) if axis in nest else 1 for axis in THREAD_AXES]
    attrs = {THREADS: tuple(threads), **({CHECKS: checks} if checks else {})}
    params: Any = (*rows, *tensors, *scalars.values())
    span = next(iter(nest.values())).span
    return PrimFunc(params, body, attrs=attrs, span=span), arguments


def _with_shared_memory_first(body: Stmt) -> Stmt:
    """There is one copy for the whole launch, however often its loop is unrolled."""
    shared: dict[Var, Allocate] = {}

    @rule
    def lift(stmt: Allocate) -> Stmt | None:
        if stmt.storage_scope != "shared":
            return None
        shared[stmt.buffer_var] = stmt
        return stmt.body

    body = rewrite(body, [lift])
    for stmt in shared.values():
        body = stmt.replace(body=body, condition=op.const(True))
    return body


def _with_tensor_params(
    body: Stmt, own: set[Var], storage: Mapping[Var, Buffer]
) -> tuple[Stmt, dict[Buffer, tuple[Var, PrimExpr]]]:
    """One buffer for each address and dtype from outside; and its address and count of bytes."""

    @rule
    def undeclare(stmt: DeclBuffer) -> Stmt | None:
        return None if stmt.buffer.data in own else stmt.body

    body = rewrite(body, [undeclare])
    views: dict[tuple[Var, DataType], list[Buffer]] = {}
    for buffer in walk(body, Buffer):
        if buffer.data not in own:
            views.setdefault((buffer.data, buffer.dtype), []).append(buffer)
    named = {data for data, _ in views}
    for var in walk(body, Var):
        if var in storage and var not in own and var not in named:  # only its address is used
            views[var, storage[var].dtype] = [storage[var]]
    tensors, renamed = {}, dict[Any, Any]()
    for (data, dtype), buffers in views.items():
        whole = storage.get(data)
        if whole is None:
            size = functools.reduce(op.max, map(reach_of, buffers), op.int64(0))
        else:
            size = op.max(0, reach_of(whole)) * whole.dtype.itemsize // dtype.itemsize
        size, name = Analyzer().simplify(size), buffers[0].name
        length = size if op.const_int(size) is not None else SizeVar(f"{name}_size", INT64)
        param = Buffer(Var(data.name, HANDLE), dtype, (length,), name)
        tensors[param] = (data, size * dtype.itemsize)
        renamed.setdefault(data, param.data)
        renamed |= dict.fromkeys(buffers, param)
    return substitute(body, renamed), tensors


def _with_check_rows(body: Stmt) -> tuple[Stmt, list[Buffer], tuple[tuple[str, str], ...]]:
    failures = dict.fromkeys(walk_statements(body, AssertStmt))
    if not failures:
        return body, [], ()
    width = 1 + SHOWN_VALUES
    rows = op.decl_buffer((len(failures) * width,), INT64, "checks")
    records = {
        failure: sequence(
            BufferStore(rows, op.int64(value), (op.const(row * width + column),))
            for column, value in enumerate((1, *failure.shown))
        )
        for row, failure in enumerate(failures)
    }
    checks = tuple((failure.message, str(failure.span or "")) for failure in failures)
    return substitute(body, records), [rows], checks


def _scalar_param(var: Var, host: Analyzer) -> Var:
    dtype = var.dtype
    if dtype is HANDLE or dtype.lanes > 1 or dtype.is_custom:
        raise UnsupportedError(
            f"a kernel takes tensors and numbers, and {var.name!r} is a {dtype}", at=var.span
        )
    if dtype in (INT32, INT64) and host.is_nonnegative(host.poly(var)):
        return SizeVar(var.name, dtype)
    if dtype.bits >= 32:
        return var.replace()
    return Var(var.name, FLOAT32 if dtype.is_float else INT32)
