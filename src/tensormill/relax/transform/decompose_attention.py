"""Write attention out as two products and a softmax, which is the form that `TileAttention` fuses.

    attention(Q, K, V)     ->     softmax(mask(Q @ Kᵀ * scale + bias)) @ V

Heads that share a key and a value get an axis of their own, along which those broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.ir.transform import Pass
from tensormill.relax import op as ops
from tensormill.relax.expr import Call, Expr, Var
from tensormill.relax.folding import tensor_of
from tensormill.relax.instance import has_instance
from tensormill.relax.mutator import mutator_pass
from tensormill.relax.op.manipulate import Reshape
from tensormill.relax.op.nn.dot_product import Attention, MaskScores
from tensormill.relax.transform.decompose_ops import Decomposer
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import as_extent
from tensormill.topi.nn.attention import keys_ahead, score_factor, sharing_heads

_SWAP_HEADS_AND_SEQUENCE = (0, 2, 1, 3)


def DecomposeAttention() -> Pass:
    return mutator_pass("DecomposeAttention", _AttentionDecomposer)


class _AttentionDecomposer(Decomposer):
    def visit_call(self, var: Var, call: Call) -> Expr | None:
        attention = call.attrs
        if not isinstance(attention, Attention) or not has_instance(call):
            return None
        batch, queries, heads, depth = call.args[0].struct_info.shape
        _, keys, shared, width = call.args[2].struct_info.shape
        is_grouped = not Analyzer().can_prove_equal(heads, shared)
        groups = (shared, as_extent(sharing_heads(heads, shared))) if is_grouped else None
        alone = (shared, op.int64(1)) if is_grouped else None
        if groups and op.const_int(groups[1]) is None:
            return None  # splitting the heads would put divisions into every index
        self.keep_checks(call)

        query, key, value, *bias = map(self.widened, call.args)
        wide = query.struct_info.dtype
        query = self._grouped(ops.permute_dims(query, _SWAP_HEADS_AND_SEQUENCE), groups)
        key = self._grouped(ops.permute_dims(key, (0, 2, 3, 1)), alone)
        value = self._grouped(ops.permute_dims(value, _SWAP_HEADS_AND_SEQUENCE), alone)
        factor = tensor_of([score_factor(depth, attention.scale, wide)], (), wide)
        scores = ops.matmul(query, key) * factor
        if bias:
            scores += self._bias(bias[0], (batch, heads, queries, keys), groups)
        if attention.causal_mask is not None:
            ahead = as_extent(keys_ahead(attention.causal_mask, queries, keys))
            scores = MaskScores(attention.window_size)(scores, ahead)
        result = ops.matmul(ops.nn.softmax(scores), value)
        if is_grouped:
            turned = ops.permute_dims(result, (0, 3, 1, 2, 4))
            result = Reshape()(turned, (batch, queries, heads, width))
        else:
            result = ops.permute_dims(result, _SWAP_HEADS_AND_SEQUENCE)
        return self.cast(result, var.struct_info.dtype)

    def _grouped(self, tensor: Expr, groups: Sequence[PrimExpr] | None) -> Expr:
        """(batch, heads, rows, columns), with `groups` in the place of the heads."""
        batch, _, *matrix = (held := self.builder.leaf(tensor)).struct_info.shape
        return held if groups is None else Reshape()(held, (batch, *groups, *matrix))

    def _bias(
        self, bias: Expr, scores: Sequence[PrimExpr], groups: Sequence[PrimExpr] | None
    ) -> Expr:
        if groups is None or bias.struct_info.ndim < 3:
            return bias
        *batch, heads, rows, columns = bias.struct_info.shape
        if op.is_const(heads, 1):
            return Reshape()(bias, (*batch, 1, 1, rows, columns))
        return self._grouped(ops.broadcast_to(bias, scores), groups)
