"""Entry points: a function that the outside may call gets a wrapper that checks its arguments.

The wrapper has the signature of `runtime.abi.Entry`. It reads the open dimensions from the
tensors that it is given, and passes plain addresses and numbers on to the function itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.dtype import HANDLE, INT32, INT64, DataType
from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule, substitute
from tensormill.ir.transform import Pass
from tensormill.runtime.abi import Kind
from tensormill.tir import (
    AssertStmt,
    Buffer,
    Evaluate,
    IfThenElse,
    PrimExpr,
    PrimFunc,
    SizeVar,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import sequence

IS_ENTRY = "tir.is_entry_func"


def MakePackedAPI() -> Pass:
    """Wrap each function that has a `global_symbol`; the wrapper takes over its name."""
    return Pass("tir.MakePackedAPI", _make_packed_api)


def _make_packed_api(mod: IRModule) -> IRModule:
    mod = mod.clone()
    for name, func in mod.functions_of(PrimFunc).items():
        if "global_symbol" in func.attrs and IS_ENTRY not in func.attrs:
            attrs = {key: value for key, value in func.attrs.items() if key != "global_symbol"}
            mod[f"body.{name}"] = func.replace(attrs=attrs)
            mod[name] = _wrapper(func, f"body.{name}")
    return mod


def _wrapper(func: PrimFunc, callee: str) -> PrimFunc:
    args, count = Var("args", HANDLE), Var("count", INT64)
    wanted = len(func.params)
    checks: list[Stmt] = [
        AssertStmt(count == wanted, f"expected {wanted} arguments, but got {{0}}", shown=(count,))
    ]
    values: dict[Var, PrimExpr] = {}
    tensors: dict[Buffer, PrimExpr] = {}
    for position, param in enumerate(func.params):
        buffer = func.buffer_map.get(param)
        kind, field, held = _passing(param.dtype)
        name = param.name if buffer is None else buffer.name
        message = f"{_quoted(name)} must be {kind.description}"
        checks.append(AssertStmt(_get(INT64, args, Field.KIND, position) == int(kind), message))
        values[param] = op.cast(_get(held, args, field, position), param.dtype)
        if param.dtype.is_integer:
            checks.append(_fits(_get(held, args, field, position), param, _quoted(name)))
        if buffer is not None:
            tensors[buffer] = values[param]
            values[param] = data_of(values[param])
            checks += _check_type(tensors[buffer], _quoted(name), buffer.dtype, len(buffer.shape))

    sources: dict[Var, str] = {}
    for buffer, tensor in tensors.items():
        for axis, extent in enumerate(buffer.shape):
            if isinstance(extent, Var) and extent not in values:
                given = _get(INT64, tensor, Field.EXTENT, axis)
                values[extent] = op.cast(given, extent.dtype)
                sources[extent] = f"dimension {axis} of {_quoted(buffer.name)}"
                checks.append(_fits(given, extent, sources[extent]))
    for var in func.shape_vars:
        if var not in values:
            raise InvalidValueError(
                f"no argument gives the value of {var.name!r}",
                hint="use it alone as a dimension, or make it a parameter", at=func.span,
            )  # fmt: skip
    for buffer, tensor in tensors.items():
        checks += _check_shape(tensor, _quoted(buffer.name), buffer.shape, values, sources)
    passed = (values[var] for var in (*func.params, *func.shape_vars))
    body = sequence([*checks, Evaluate(op.call(INT32, builtin.CALL_KERNEL, callee, "", *passed))])
    return PrimFunc(
        (args, count), body, attrs={"global_symbol": func.attrs["global_symbol"], IS_ENTRY: True}
    )


def _passing(dtype: DataType) -> tuple[Kind, Field, DataType]:
    if dtype is HANDLE:
        return Kind.TENSOR, Field.POINTER, HANDLE
    if dtype.is_float:
        return Kind.REAL, Field.REAL, DataType("float64")
    return Kind.INTEGER, Field.INTEGER, INT64


def bind_output(tensor: PrimExpr, name: str, dtype: DataType, shape: Sequence[PrimExpr]) -> Stmt:
    """Check a result that the caller has given memory for, or else allocate and describe it.

    A caller that gives no memory still gives the dtype, the rank and room for the shape.
    """
    label = f"the output {_quoted(name)}"
    memory = op.call(HANDLE, builtin.ALLOCATE_OUTPUT, op.product(shape) * dtype.itemsize)
    describe = [_set(tensor, Field.EXTENT, axis, op.int64(n)) for axis, n in enumerate(shape)]
    return sequence([
        *_check_type(tensor, label, dtype, len(shape)),
        IfThenElse(
            op.call("bool", builtin.IS_NULL, data_of(tensor)),
            sequence([_set(tensor, Field.DATA, 0, memory), *describe]),
            sequence(_check_shape(tensor, label, shape, {}, {})),
        ),
    ])  # fmt: skip


def data_of(tensor: PrimExpr) -> PrimExpr:
    return _get(HANDLE, tensor, Field.DATA)


def _check_type(tensor: PrimExpr, label: str, dtype: DataType, rank: int) -> list[Stmt]:
    given_dtype, given_rank = _get(INT64, tensor, Field.DTYPE), _get(INT64, tensor, Field.NDIM)
    return [
        AssertStmt(
            given_dtype == dtype.dlpack,
            f"{label} must have dtype {dtype}, not {{0:dtype}}",
            shown=(given_dtype,),
        ),
        AssertStmt(
            given_rank == rank, f"{label} must have rank {rank}, not {{0}}", shown=(given_rank,)
        ),
    ]


def _check_shape(
    tensor: PrimExpr,
    label: str,
    shape: Sequence[PrimExpr],
    values: Mapping[Var, PrimExpr],
    sources: Mapping[Any, str],
) -> list[Stmt]:
    checks: list[Stmt] = []
    for axis, extent in enumerate(shape):
        place = f"dimension {axis} of {label}"
        message = f"{place} must have size {{1}}, not {{0}}"
        if isinstance(extent, Var) and extent in sources:
            if sources[extent] == place:
                continue
            message += f": it is {_quoted(extent.name)}, the same as {sources[extent]}"
        given, wanted = (
            _get(INT64, tensor, Field.EXTENT, axis),
            op.int64(substitute(extent, values)),
        )
        checks.append(AssertStmt(given == wanted, message, shown=(given, wanted)))
    return checks


def _fits(given: PrimExpr, var: Var, label: str) -> Stmt:
    fits = op.const(True) if var.dtype is INT64 else op.int64(op.cast(given, var.dtype)) == given
    check = AssertStmt(fits, f"{label} is {{0}}, which does not fit in {var.dtype}", shown=(given,))
    if var.dtype.is_signed and not isinstance(var, SizeVar):
        return check
    message = f"{label} is {{0}}, but must not be negative"
    return sequence([AssertStmt(given >= 0, message, shown=(given,)), check])


def _get(dtype: DataType, struct: PrimExpr, field: Field, index: int = 0) -> PrimExpr:
    return op.call(dtype, builtin.STRUCT_GET, struct, index, field.value)


def _set(struct: PrimExpr, field: Field, index: int, value: PrimExpr) -> Stmt:
    return Evaluate(op.call(INT32, builtin.STRUCT_SET, struct, index, field.value, value))


def _quoted(name: str) -> str:
    return op.literal(repr(name))
