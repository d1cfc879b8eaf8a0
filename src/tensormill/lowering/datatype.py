"""Registering a data type, and how each operation on it is lowered: TVM's `target.datatype`.

A lowering function is given one scalar operation whose operands are already their bits, as unsigned
integers of the type's width. It returns an expression for the result: bits again, if the result has
a registered type.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensormill import tir
from tensormill.base.dtype import CUSTOM_CODES, DataType, register_custom_type
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.registry import register_global_func
from tensormill.ir import Op
from tensormill.tir import PrimExpr, op

__all__ = [
    "create_lower_func", "create_min_lower_func", "get_type_code", "get_type_name",
    "get_type_registered", "lower_call_pure_extern", "lower_ite", "register", "register_max_func",
    "register_min_func", "register_op",
]  # fmt: skip

LowerFunc = Callable[[Any], Any]

_OPERATIONS = (
    "Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max",
    "EQ", "NE", "LT", "LE", "GT", "GE", "Cast", "FloatImm", "Call",
)  # fmt: skip
_FAMILIES = ("float", "bfloat", "int", "uint", "bool")


def register(type_name: str, type_code: int) -> None:
    """Make "custom[type_name]8", and so on up to 64 bits, dtypes. The code is from 129 to 255."""
    register_custom_type(type_name, type_code)


def get_type_code(type_name: str) -> int:
    if type_name not in CUSTOM_CODES:
        hint = did_you_mean(str(type_name), CUSTOM_CODES)
        raise InvalidValueError(f"no data type is registered as {type_name!r}", hint=hint)
    return CUSTOM_CODES[type_name]


def get_type_name(type_code: int) -> str:
    for name, code in CUSTOM_CODES.items():
        if code == type_code:
            return name
    raise InvalidValueError(f"no data type is registered with the code {type_code!r}")


def get_type_registered(type_code: int) -> bool:
    return type_code in CUSTOM_CODES.values()


def register_op(
    lower_func: LowerFunc,
    op_name: str,
    target: str,
    src_type_name: str,
    dest_type_name: str | None = None,
    intrinsic_name: str | None = None,
) -> None:
    """Lower the nodes of the class `op_name` by `lower_func`, for the kind of target `target`.

    A type is named without its width: "posit", or "float" and "int" at the other end of a "Cast".
    A "Call" needs `intrinsic_name`, such as "tir.sqrt". A later registration replaces an earlier.
    """
    if op_name not in _OPERATIONS:
        hint = did_you_mean(str(op_name), _OPERATIONS) or f"use one of {', '.join(_OPERATIONS)}"
        raise InvalidValueError(f"{op_name!r} is not an operation on a data type", hint=hint)
    if not isinstance(target, str):
        raise InvalidTypeError(f'the target is the name of a kind, such as "llvm", not {target!r}')
    if op_name == "Cast" and dest_type_name is None:
        raise InvalidValueError('a "Cast" needs a dest_type_name')
    if (op_name == "Call") != (intrinsic_name is not None):
        raise InvalidValueError('a "Call" needs an intrinsic_name, and nothing else takes one')
    types = [src_type_name, dest_type_name] if op_name == "Cast" else [src_type_name]
    for name in [name for name in types if name not in _FAMILIES] or types:
        get_type_code(str(name))
    intrinsic = None if intrinsic_name is None else Op.get(intrinsic_name).name
    key = lowering_key(op_name, target, src_type_name, dest_type_name, intrinsic)
    register_global_func(key, lower_func, override=True)


def lowering_key(
    op_name: str, target: str, source: str, dest: str | None = None, intrinsic: str | None = None
) -> str:
    """The name of a lowering among the global functions, which is the same as in TVM."""
    detail = f".{dest}" if op_name == "Cast" else f".intrin.{intrinsic}" if intrinsic else ""
    return f"tvm.datatype.lower.{target}.{op_name}{detail}.{source}"


def register_min_func(func: Callable[[int], PrimExpr], type_name: str) -> None:
    """`func(bits)` gives the least value, as an expression of the type. A maximum starts there."""
    get_type_code(type_name)
    register_global_func(f"tvm.datatype.min.{type_name}", func, override=True)


def register_max_func(func: Callable[[int], PrimExpr], type_name: str) -> None:
    """`func(bits)` gives the greatest value. A minimum starts there."""
    get_type_code(type_name)
    register_global_func(f"tvm.datatype.max.{type_name}", func, override=True)


def create_lower_func(extern_func_map: Mapping[Any, str]) -> LowerFunc:
    """A lowering that calls the C function listed for the width of the type.

    The key of a cast is (source bits, result bits). A constant is passed as a C float.
    """

    def lower(node: Any) -> PrimExpr:
        operands: Any = [node.value] if isinstance(node, tir.FloatImm) else node.children()
        width: Any = (operands[0] if node.dtype.is_bool else node).dtype.bits
        if isinstance(node, tir.Cast):
            width = node.value.dtype.bits, node.dtype.bits
        function = _listed(extern_func_map, width)
        if node.dtype.is_bool:  # C defines only the low byte of a bool
            return op.call_pure_extern("uint8", function, *operands) != 0
        return op.call_pure_extern(node.dtype.storage, function, *operands)

    return lower


def create_min_lower_func(
    extern_func_map: Mapping[int, str], type_name: str
) -> Callable[[int], PrimExpr]:
    """For `register_min_func`: call the C function listed for the width, with no arguments."""
    return lambda bits: op.call_pure_extern(
        DataType(f"custom[{type_name}]{bits}"), _listed(extern_func_map, bits)
    )


def _listed(functions: Mapping[Any, str], width: object) -> str:
    if width not in functions:
        raise UnsupportedError(f"no C function for {width} bits is among {dict(functions)}")
    return functions[width]


def lower_ite(ite_op: tir.Call) -> PrimExpr:
    """The same call, with bits as its result. This is what happens if nothing is registered."""
    return ite_op.replace(dtype=ite_op.dtype.storage)


def lower_call_pure_extern(op: tir.Call) -> PrimExpr:
    return lower_ite(op)
