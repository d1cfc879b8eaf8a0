"""Passes that put simpler operators in the place of others."""

from __future__ import annotations

from typing import Any

from tensormill.classic.relay import expr as e
from tensormill.classic.relay import op
from tensormill.classic.relay.op.op import LEGALIZE
from tensormill.classic.relay.op.table import STATIC, is_call_of
from tensormill.classic.relay.transform.folding import FoldConstantExpr
from tensormill.classic.relay.transform.infer_type import rule_pass
from tensormill.classic.relay.ty import is_dynamic
from tensormill.ir import Op
from tensormill.ir.transform import Pass

_RESHAPES = ("reshape", "contrib_reverse_reshape", "squeeze", "expand_dims", "nn.batch_flatten")
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def _along(vector: e.Expr, axis: int, rank: int) -> e.Expr:
    later = rank - 1 - axis % rank
    return op.expand_dims(vector, 1, later) if later else vector


def SimplifyInference() -> Pass:
    """Drop dropout, and write batch, layer and instance norms as arithmetic."""
    return rule_pass("SimplifyInference", 0, _for_inference)


def _for_inference(expr: Any, old: Any) -> Any:
    if is_call_of(expr, "nn.layer_norm", "nn.instance_norm"):
        return _norm(expr, old.checked_type)
    if isinstance(expr, e.TupleGetItem) and expr.index == 0:
        call: Any = expr.tuple_value
        if is_call_of(call, "nn.dropout"):
            return call.args[0]
        if is_call_of(call, "nn.batch_norm"):
            return _batch_norm(call, old.checked_type)
    return None


def _batch_norm(call: Any, result: Any) -> e.Expr:
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    scale = e.const(1, result.dtype) / op.sqrt(variance + e.const(attrs.epsilon, result.dtype))
    scale = scale * gamma if attrs.scale else scale
    shift = -mean * scale + beta if attrs.center else -mean * scale
    scale, shift = (_along(x, attrs.axis, len(result.shape)) for x in (scale, shift))
    return data * scale + shift


def _norm(call: Any, result: Any) -> e.Expr:
    (data, gamma, beta), attrs, rank = call.args, call.attrs, len(result.shape)
    others = [axis for axis in range(1, rank) if axis != attrs.axis % rank]
    axes = [attrs.axis] if is_call_of(call, "nn.layer_norm") else others
    spread = op.sqrt(op.variance(data, axes, True) + e.const(attrs.epsilon, result.dtype))
    data = (data - op.mean(data, axes, True)) / spread
    data = data * _along(gamma, attrs.axis, rank) if attrs.scale else data
    return data + _along(beta, attrs.axis, rank) if attrs.center else data


def CanonicalizeOps() -> Pass:
    """Write `nn.bias_add` as `add`."""

    def as_add(expr: Any, old: Any) -> Any:
        if not is_call_of(expr, "nn.bias_add"):
            return None
        return expr.args[0] + _along(expr.args[1], expr.attrs.axis, len(old.checked_type.shape))

    return rule_pass("CanonicalizeOps", 3, as_add)


def SimplifyExpr() -> Pass:
    """Merge runs of reshapes and of transposes, and drop calls that change nothing."""
    return rule_pass("SimplifyExpr", 0, _simplified)


def _simplified(call: Any, old: Any) -> Any:
    if is_call_of(call, "transpose"):
        return _one_transpose(call, len(old.checked_type.shape))
    if not is_call_of(call, *_RESHAPES, *_NEUTRAL, "cast", "copy", "broadcast_to"):
        return None
    found, name = old.checked_type, call.op.name
    if is_dynamic(found):
        return None
    if name in _NEUTRAL:
        for kept, other in ((0, 1), (1, 0))[: 2 if name in ("add", "multiply") else 1]:
            is_neutral = (
                isinstance(call.args[other], e.Constant)
                and (call.args[other].array == _NEUTRAL[name]).all()
            )
            if is_neutral and old.args[kept].checked_type == found:
                return call.args[kept]
        return None
    if old.args[0].checked_type == found:
        return call.args[0]
    if name in _RESHAPES and is_call_of(call.args[0], *_RESHAPES):
        return op.reshape(call.args[0].args[0], found.concrete_shape, 0 in found.concrete_shape)
    return None


def _one_transpose(call: Any, rank: int) -> Any:
    order, source, count = list(range(rank)), call, 0
    while is_call_of(source, "transpose"):
        axes = source.attrs.axes or range(rank)[::-1]
        order, source, count = [axes[at] % rank for at in order], source.args[0], count + 1
    return source if order == sorted(order) else op.transpose(source, order) if count > 1 else None


def DynamicToStatic() -> Pass:
    """A call whose sizes or bounds have become constants takes them as attributes."""

    def static(call: Any, old: Any) -> Any:
        if isinstance(call, e.Function) and call is not old:
            return call.replace(ret_type=None)  # more of it may be known now
        if not (isinstance(call, e.Call) and isinstance(call.op, Op) and call.op.has_attr(STATIC)):
            return None
        folded = zip(map(FoldConstantExpr, call.args), call.args)
        args = [new if isinstance(new, e.Constant) else arg for new, arg in folded]
        return call.op.get_attr(STATIC)(*args, **(call.attrs.entries if call.attrs else {}))

    return rule_pass("DynamicToStatic", 2, static)


def Legalize(legalize_map_attr_name: str = LEGALIZE) -> Pass:
    """Apply the rules of `op.register_legalize`, or those under another attribute."""

    def legalized(call: Any, old: Any) -> Any:
        if not isinstance(call, e.Call) or not isinstance(call.op, Op):
            return None
        rule = call.op.get_attr(legalize_map_attr_name)
        return rule and rule(call.attrs, call.args, [x.checked_type for x in (*old.args, old)])

    return rule_pass("Legalize", 1, legalized)
