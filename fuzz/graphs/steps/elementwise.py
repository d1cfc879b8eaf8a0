"""Arithmetic, activations, logic and casts."""

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Tensor, element_type, is_float

_ANY_NUMBER = "Abs Neg Relu Sign Identity"
_FLOATS = """
    Ceil Floor Round Exp Expm1 Log Log1p Sqrt Reciprocal Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
    Tanh Asinh Acosh Atanh Sigmoid Softplus Softsign Mish HardSwish IsNaN Dropout
"""
_CASTS = """
    float32 float32 float32 float32 float16 float64 bfloat16 int32 int64 int8 uint8 int16 uint16
    uint32 uint64 bool
"""
_NUMBERS = 0, 1, -1, 2, 0.5, 3, -2.5


def unary(g: Builder, x: Tensor) -> Tensor:
    if x.dtype == "bool":
        return g.Not(x)
    kinds = _ANY_NUMBER + (_FLOATS if is_float(x.dtype) else " BitwiseNot")
    kind = g.one_of(*kinds.split())
    return g.add(kind, g.Abs(x) if kind in ("Log", "Sqrt") and g.chance(0.7) else x)


def activation(g: Builder, x: Tensor) -> Tensor:
    require(is_float(x.dtype))
    alpha = g.maybe(0.25, 1.0, 1.5)
    return g.one_way(
        lambda: g.add(g.one_of("Relu", "Sigmoid", "Tanh"), x),
        lambda: g.add(g.one_of("Elu", "Celu", "ThresholdedRelu", "Swish"), x, alpha=alpha),
        lambda: g.LeakyRelu(x, alpha=g.maybe(0.0, -0.5, 2.0)),
        lambda: g.Selu(x, alpha=alpha, gamma=g.maybe(2.0)),
        lambda: g.HardSigmoid(x, alpha=alpha, beta=g.maybe(0.25)),
        lambda: g.Gelu(x, approximate=g.maybe("tanh")),
        lambda: g.Shrink(x, bias=g.maybe(0.5), lambd=alpha),
        lambda: g.PRelu(x, g.weights(g.within(x.shape), x.dtype)),
        lambda: g.add(g.one_of("SwiGLU", "GeGLU"), x, g.data(x.shape, x.dtype)),
        lambda: g.IsInf(x, detect_negative=g.maybe(0), detect_positive=g.maybe(0)),
        lambda: clip(g, x),
    )()


def clip(g: Builder, x: Tensor) -> Tensor:
    return g.Clip(x, min=g.maybe(0.0, 1.0, 3.0), max=g.maybe(6.0, 2.0, 1.0))


def binary(g: Builder, x: Tensor) -> Tensor:
    if x.dtype == "bool":
        return g.add(g.one_of("And", "Or", "Xor", "Equal"), x, g.partner(x))
    other = g.one_of(*_NUMBERS) if g.chance(0.25) else g.partner(x)
    kind = g.one_of("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Div" * is_float(x.dtype))
    return g.add(kind or "Sub", *g.r.sample([x, other], 2))


def variadic(g: Builder, x: Tensor) -> Tensor:
    others = [g.partner(x) for _ in range(g.r.randrange(4))]
    return g.add(g.one_of("Sum", "Mean", "Max", "Min"), x, *others)


def division(g: Builder, x: Tensor) -> Tensor:
    """No divisor is 0, or the -1 that overflows."""
    require(x.dtype != "bool")
    choices = [1, 2, 3, 4, 7, 8] + [-2, -3, -4] * (x.dtype.kind != "u")
    divisor = g.drawn(g.within(x.shape), lambda at: g.numbers.choice(choices, at).astype(x.dtype))
    if g.chance(0.5):
        return g.Div(x, divisor)
    return g.Mod(x, divisor, fmod=1 if is_float(x.dtype) and g.opset < 28 else g.maybe(1))


def power(g: Builder, x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return g.Pow(g.Clip(x, min=-9.0, max=9.0), g.between(g.within(x.shape), x.dtype, 0, 4))
    if g.chance(0.3):
        return g.Pow(g.Abs(x), g.partner(x))
    dtype = g.usually(x.dtype, "int64", "float32")
    return g.Pow(x, g.literal(g.one_of(2, 2, 3, 0.5, -1, 0, 1, -0.5, 4, -2), dtype))


def bits(g: Builder, x: Tensor) -> Tensor:
    require(x.dtype.kind in "iu")
    if g.chance(0.6):
        return g.add(g.one_of("BitwiseAnd", "BitwiseOr", "BitwiseXor"), x, g.partner(x))
    counts = g.between(g.within(x.shape), x.dtype, 0, 8 * x.dtype.itemsize)
    return g.BitShift(x, counts, direction=g.one_of("LEFT", "RIGHT"))


def comparison(g: Builder, x: Tensor) -> Tensor:
    kind = g.one_of("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    return g.add(kind, x, g.one_of(*_NUMBERS) if g.chance(0.3) else g.partner(x))


def where(g: Builder, x: Tensor) -> Tensor:
    if x.dtype == "bool":
        return g.Where(x, g.partner(x, "float32"), g.partner(x, "float32"))
    condition = comparison(g, x) if g.chance(0.6) else g.partner(x, "bool")
    return g.Where(condition, *g.r.sample([x, g.partner(x)], 2))


def cast(g: Builder, x: Tensor) -> Tensor:
    dtype = g.one_of(*_CASTS.split())
    if g.chance(0.15) and dtype not in ("float16", "bfloat16"):
        return g.CastLike(x, g.weights((), dtype))
    return g.Cast(x, to=element_type(dtype))


def as_float(g: Builder, x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else g.Cast(x, to=element_type("float32"))


STEPS = {
    unary: 8, activation: 7, clip: 1, binary: 14, variadic: 2, division: 3, power: 2, bits: 4,
    comparison: 2, where: 4, cast: 6,
}  # fmt: skip
