"""Subgraphs that libraries commonly offer. Each comes with names for its parts, for a check."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Op
from tensormill.relax.backend.attention import make_attention_rewrite_pattern
from tensormill.relax.dpl.classes import DFPattern
from tensormill.relax.dpl.pattern import is_gv, is_op, is_tuple, is_tuple_get_item, wildcard

__all__ = [
    "make_attention_pattern", "make_attention_rewrite_pattern", "make_conv2d_pattern",
    "make_fused_bias_activation_pattern", "make_layer_norm_pattern", "make_matmul_pattern",
    "make_residual_block_pattern", "make_rms_norm_pattern", "make_stacked_attention_pattern",
]  # fmt: skip

Annotated = tuple[DFPattern, dict[str, DFPattern]]


def _inputs(*names: str) -> dict[str, DFPattern]:
    return {name: wildcard() for name in names}


def _with_epilogue(
    root: DFPattern, parts: dict[str, DFPattern], with_bias: bool, activation: str | None
) -> Annotated:
    parts = {**parts, "root": root, **(_inputs("bias") if with_bias else {})}
    out = root + parts["bias"] if with_bias else root
    return is_op(activation)(out) if activation else out, parts


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> Annotated:
    parts = _inputs("lhs", "rhs")
    return _with_epilogue(is_op(op_name)(*parts.values()), parts, with_bias, activation)


def make_conv2d_pattern(with_bias: bool = False, activation: str | None = None) -> Annotated:
    parts = _inputs("input", "weight")
    return _with_epilogue(is_op("relax.nn.conv2d")(*parts.values()), parts, with_bias, activation)


def make_matmul_pattern(
    with_bias: bool = False, activation: str | None = None, transposed_rhs: bool = False
) -> Annotated:
    parts = _inputs("lhs", "rhs")
    rhs = is_op("relax.permute_dims")(parts["rhs"]) if transposed_rhs else parts["rhs"]
    return _with_epilogue(is_op("relax.matmul")(parts["lhs"], rhs), parts, with_bias, activation)


def make_residual_block_pattern(
    node_output: DFPattern | Annotated, binary_op: str = "relax.add", activation: str | None = None
) -> Annotated:
    branch, parts = node_output if isinstance(node_output, tuple) else (node_output, {})
    residual, combine = wildcard(), is_op(binary_op)
    out = combine(branch, residual) | combine(residual, branch)
    return is_op(activation)(out) if activation else out, {**parts, "residual": residual}


def _attention(heads: list[DFPattern], parts: dict[str, DFPattern], with_bias: bool) -> Annotated:
    if not with_bias:
        return is_op("relax.nn.attention")(*heads), parts
    bias = wildcard()
    name = "relax.nn.attention_bias"
    callee = is_op(name if name in Op.list_op_names() else "relax.nn.attention")
    return callee(*heads, bias), {**parts, "bias": bias}


def make_attention_pattern(with_bias: bool = False) -> Annotated:
    parts = _inputs("query", "key", "value")
    return _attention(list(parts.values()), parts, with_bias)


def make_stacked_attention_pattern(start_op: str, with_bias: bool = False) -> Annotated:
    """Attention whose three operands are cut from one tensor by "split" or "strided_slice"."""
    if start_op not in ("split", "strided_slice"):
        raise InvalidValueError(f"start_op must be 'split' or 'strided_slice', not {start_op!r}")
    parts, heads = _inputs("stacked_qkv"), []
    for at, role in enumerate(("query", "key", "value")):
        cut = is_op(f"relax.{start_op}")(parts["stacked_qkv"], varg_default_wildcard=True)
        if start_op == "split":
            piece: DFPattern = is_tuple_get_item(parts.setdefault("split", cut), at)
        else:
            piece = parts[f"strided_slice_{role}"] = cut
        shape = parts[f"{role}_reshape_list"] = wildcard()
        heads.append(is_op("relax.reshape")(piece, shape))
    return _attention(list(heads), parts, with_bias)


def make_layer_norm_pattern() -> Annotated:
    return is_op("relax.nn.layer_norm")(wildcard(), wildcard(), wildcard()), {}


def make_rms_norm_pattern() -> Annotated:
    """Any kernel of two tensors: a check tells by "gv" whether it is the norm."""
    kernel, data = is_gv(), wildcard()
    out = is_op("relax.call_tir")(kernel, is_tuple([data, wildcard()]))
    return out, {"gv": kernel, "inp": data, "rms_norm": out}
