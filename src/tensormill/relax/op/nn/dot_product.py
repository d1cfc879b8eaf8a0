"""Attention. A module of that name would hide the operator `relax.op.nn.attention`."""

from __future__ import annotations

from typing import Any

from tensormill import te, topi
from tensormill.ir.nodes import set_slot
from tensormill.relax.expr import Call
from tensormill.relax.operator import Operator, define_op
from tensormill.tir import PrimExpr
from tensormill.topi.nn.attention import causal_score
from tensormill.topi.utils import get_const_int


@define_op("relax.nn.attention")
class Attention(Operator):
    """See `topi.nn.attention`. As in TVM, a call with a bias is one of `attention_bias`."""

    scale: float | None = None
    causal_mask: str | None = None
    window_size: int | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            set_slot(self, "scale", float(getattr(self.scale, "value", self.scale)))
        if self.window_size is not None:
            set_slot(self, "window_size", get_const_int(self.window_size))

    def __call__(self, *operands: Any) -> Call:
        kind = AttentionBias if len(operands) == 4 else Attention
        return Operator.__call__(kind(self.scale, self.causal_mask, self.window_size), *operands)

    def compute(
        self, query: te.Tensor, key: te.Tensor, value: te.Tensor, bias: te.Tensor | None = None
    ) -> te.Tensor:
        settings = self.scale, self.causal_mask, self.window_size
        return topi.nn.attention(query, key, value, bias, *settings)


@define_op("relax.nn.attention_bias")
class AttentionBias(Attention):
    pass


@define_op("relax.mask_scores")
class MaskScores(Operator):
    """The causal mask of attention, where the first query sees `ahead` keys before its own.

    It compares indices and reads no tensor of flags, so a schedule can tell what is hidden.
    The scores are [..., queries, keys], or `in_panels` [..., panels, keys, queries of a panel].
    """

    window_size: int | None = None
    in_panels: bool = False

    def compute(self, scores: te.Tensor, ahead: PrimExpr) -> te.Tensor:
        def element(*at: PrimExpr) -> PrimExpr:
            query, key = at[-2:]
            if self.in_panels:
                query, key = at[-3] * scores.shape[-1] + at[-1], at[-2]
            return causal_score(scores[at], key, query + ahead, self.window_size)

        return te.compute(scores.shape, element, "masked")
