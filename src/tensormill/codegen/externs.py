"""What every back end must know to call a C function."""

from __future__ import annotations

import re

from tensormill.base.dtype import INT32
from tensormill.base.errors import InvalidValueError
from tensormill.runtime.abi import SUPPORT_SYMBOLS
from tensormill.tir import Call, PrimExpr, StringImm, op

# The functions of libc that take any number of arguments, and how many come before those.
_VARIADIC = {"printf": 1, "fprintf": 2, "sprintf": 2, "dprintf": 2, "snprintf": 3, "sscanf": 2}


def extern_call(call: Call) -> tuple[str, list[PrimExpr], int | None]:
    """The callee, its arguments as C passes them, and how many are fixed if it is variadic."""
    symbol, *args = call.args
    name = symbol.value if isinstance(symbol, StringImm) else str(symbol)
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in SUPPORT_SYMBOLS:
        raise InvalidValueError(f"{name!r} is not the name of a C function", at=call.span)
    fixed = _VARIADIC.get(name)
    promoted = [_promoted(arg, fixed is not None and at >= fixed) for at, arg in enumerate(args)]
    return name, promoted, fixed


def _promoted(arg: PrimExpr, is_variadic: bool) -> PrimExpr:
    dtype = arg.dtype
    if dtype.is_float:
        return op.cast(arg, "float64") if is_variadic and dtype.lanes == 1 else arg
    return op.cast(arg, INT32) if dtype.lanes == 1 and dtype.bits < 32 else arg
