"""The arguments of a template or a workload, in a form that is hashable and fits in JSON."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill import te
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.tir import FloatImm, IntImm, StringImm

_TENSOR = "TENSOR"


def serialize_args(args: Any) -> Any:
    match args:
        case DataType():
            return str(args)
        case None | bool() | int() | float() | str():
            return args
        case list() | tuple():
            return tuple(map(serialize_args, args))
        case np.generic():
            return args.item()
        case IntImm() | FloatImm() | StringImm():
            return args.value
        case te.Tensor():
            return _TENSOR, serialize_args(args.shape), str(args.dtype)
    raise InvalidTypeError(
        f"a log cannot name a task by an argument such as {args!r}",
        hint="give numbers, strings, tensors of constant shape, and tuples of those",
    )


def deserialize_args(args: Any) -> list[Any]:
    def restored(each: Any) -> Any:
        is_tensor = isinstance(each, tuple) and each[:1] == (_TENSOR,)
        return te.placeholder(each[1], each[2]) if is_tensor else each

    return list(map(restored, serialize_args(args)))
