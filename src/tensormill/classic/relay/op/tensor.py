"""Elementwise operators, and those that make a tensor."""

from __future__ import annotations

from typing import Any

from tensormill import relax, topi
from tensormill.classic.relay.expr import Call, Constant, Expr, const
from tensormill.classic.relay.op.table import (
    Entry,
    OpPattern,
    Sizes,
    Tensor,
    computes,
    dtype_of,
    extents_of,
    is_call_of,
    listed,
    mirrors,
    number_in,
    reads,
    scalar_like,
    sizes_in,
    translates,
)
from tensormill.relax import op as ops

ELEMWISE, BROADCAST = OpPattern.ELEMWISE, OpPattern.BROADCAST


def _unary(name: str, of: str | None = None) -> Entry:
    def entry(data: Tensor) -> None: ...

    return mirrors(name, ELEMWISE, of=of)(entry)


def _binary(name: str, of: str | None = None) -> Entry:
    def entry(lhs: Tensor, rhs: Tensor) -> None: ...

    return mirrors(name, BROADCAST, of=of)(entry)


def _from_topi(name: str) -> Entry:
    def entry(data: Tensor) -> Any:
        return getattr(topi, name)(data)

    return computes(name, ELEMWISE)(entry)


abs, ceil, floor, trunc, sign = map(_unary, ["abs", "ceil", "floor", "trunc", "sign"])
exp, log, sqrt, rsqrt, erf = map(_unary, ["exp", "log", "sqrt", "rsqrt", "erf"])
sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, sigmoid = map(_unary, ["sinh", "cosh", "tanh", "sigmoid"])
asinh, acosh, atanh = map(_unary, ["asinh", "acosh", "atanh"])
isnan, isinf, isfinite = map(_unary, ["isnan", "isinf", "isfinite"])
negative, logical_not, bitwise_not = map(_unary, ["negative", "logical_not", "bitwise_not"])
# Relay rounds a half away from zero, and Relax to the even number.
log2, log10, round = map(_from_topi, ["log2", "log10", "round"])

add, subtract, multiply, divide = map(_binary, ["add", "subtract", "multiply", "divide"])
floor_divide, mod, floor_mod, power = map(_binary, ["floor_divide", "mod", "floor_mod", "power"])
maximum, minimum, equal, not_equal = map(_binary, ["maximum", "minimum", "equal", "not_equal"])
less, less_equal = map(_binary, ["less", "less_equal"])
greater, greater_equal = map(_binary, ["greater", "greater_equal"])
logical_and, logical_or, logical_xor = map(_binary, ["logical_and", "logical_or", "logical_xor"])
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ["bitwise_and", "bitwise_or", "bitwise_xor"])
left_shift, right_shift = map(_binary, ["left_shift", "right_shift"])


@computes("trunc_divide", BROADCAST)
def trunc_divide(lhs: Tensor, rhs: Tensor) -> Any:
    return topi.trunc_divide(lhs, rhs)


@translates("trunc_mod", BROADCAST)
def trunc_mod(lhs: Tensor, rhs: Tensor) -> Any:
    return ops.mod(lhs, rhs)


@translates("copy", ELEMWISE)
def copy(data: Tensor) -> Any:
    return data


@translates("clip", ELEMWISE)
def clip(a: Tensor, a_min: float, a_max: float) -> Any:
    if a_min > a_max or dtype_of(a) != "float32":
        return ops.clip(a, a_min, a_max)
    # As the ONNX importer writes it, so that an imported model keeps its kernels.
    return ops.minimum(ops.maximum(a, scalar_like(a, a_min)), scalar_like(a, a_max))


@reads("relax.clip")
def _(operator: Any, data: Expr, least: float, most: float) -> Any:
    return clip(data, least, most)


@reads("relax.minimum", is_special=True)
def _(operator: Any, data: Any, most: Expr) -> Any:
    """The importers write a clip as a maximum and a minimum."""
    if not is_call_of(data, "maximum"):
        return None
    bounds = [
        x.array.item() for x in (data.args[1], most) if isinstance(x, Constant) and not x.array.ndim
    ]
    return clip(data.args[0], *bounds) if len(bounds) == 2 and bounds[0] <= bounds[1] else None


@mirrors("cast", ELEMWISE, of="astype")
def cast(data: Tensor, dtype: str) -> None: ...


@translates("cast_like", ELEMWISE)
def cast_like(data: Tensor, dtype_like: Tensor) -> Any:
    return ops.astype(data, dtype_of(dtype_like))


@mirrors("reinterpret", ELEMWISE, of="bitcast")
def reinterpret(data: Tensor, dtype: str) -> None: ...


@translates("where", BROADCAST)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Any:
    if dtype_of(condition) != "bool":
        condition = ops.not_equal(condition, scalar_like(condition, 0))
    return ops.where(condition, x, y)


reads("relax.where")(lambda operator, *operands: where(*operands))


@translates("zeros", ELEMWISE, tidy=listed("shape"))
def zeros(shape: Sizes, dtype: str) -> Any:
    return ops.zeros(shape, dtype)


@translates("ones", ELEMWISE, tidy=listed("shape"))
def ones(shape: Sizes, dtype: str) -> Any:
    return ops.ones(shape, dtype)


@translates("full", ELEMWISE, tidy=listed("shape"))
def full(fill_value: Tensor, shape: Sizes = (), dtype: str = "") -> Any:
    return ops.full(shape, fill_value, dtype)


reads("relax.zeros")(lambda operator, shape: zeros(shape, operator.dtype))
reads("relax.ones")(lambda operator, shape: ones(shape, operator.dtype))
reads("relax.full")(lambda operator, shape, value: full(value, shape, operator.dtype or ""))


@mirrors("zeros_like", ELEMWISE, fixed={"dtype": None})
def zeros_like(data: Tensor) -> None: ...


@mirrors("ones_like", ELEMWISE, fixed={"dtype": None})
def ones_like(data: Tensor) -> None: ...


@mirrors("full_like", ELEMWISE, fixed={"dtype": None})
def full_like(data: Tensor, fill_value: Tensor) -> None: ...


@translates("arange", OpPattern.OPAQUE)
def _arange(start: Tensor, stop: Tensor, step: Tensor, dtype: str) -> Any:
    bounds = start, stop, step
    if all(isinstance(x, relax.Constant) for x in bounds):
        return ops.arange(*(number_in(x, "each bound") for x in bounds), dtype)
    start, stop, step = (ops.astype(ops.reshape(x, [1]), dtype) for x in bounds)
    count = ops.astype(ops.negative(ops.floor_divide(start - stop, step)), "int64")
    each = ops.ones(sizes_in(ops.maximum(count, scalar_like(count, 0))), "int64")
    return start + ops.astype(ops.cumsum(each, 0, exclusive=True), dtype) * step


def arange(start: Any, stop: Any = None, step: Any = None, dtype: str = "float32") -> Call:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    return _arange(*(x if isinstance(x, Expr) else const(x, dtype) for x in bounds), dtype)


@translates("shape_of", OpPattern.OPAQUE)
def shape_of(data: Tensor, dtype: str = "int32") -> Any:
    return ops.astype(ops.shape_to_tensor(extents_of(data)), dtype)


@translates("ndarray_size", OpPattern.INJECTIVE)
def ndarray_size(data: Tensor, dtype: str = "int32") -> Any:
    return ops.astype(ops.size(data), dtype)
