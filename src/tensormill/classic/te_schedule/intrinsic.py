"""`te.decl_tensor_intrin`: a small compute, and the statements that carry it out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import UnsupportedError
from tensormill.classic.absent import absent
from tensormill.classic.te_schedule.errors import refusal
from tensormill.ir import Span
from tensormill.te import ComputeOp, PlaceholderOp, Tensor
from tensormill.tir import Buffer, PrimExpr, Stmt, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import stmt_seq


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`buffers` stand for the inputs of `op`, and then its outputs. The statements are trusted.

    `body` does all of `op`. Where a reduction goes on outside the intrinsic, `reduce_init` sets
    the totals and `reduce_update` adds to them.
    """

    name: str
    op: ComputeOp
    buffers: tuple[Buffer, ...]
    body: Stmt | None
    reduce_init: Stmt | None = None
    reduce_update: Stmt | None = None

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.op.input_tensors

    __call__ = absent("an intrinsic inside te.compute", "write the formula, then tensorize it")


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[Any] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """`fcompute(ins, outs)` gives a statement, or the three (body, reset, update)."""
    if not isinstance(op, ComputeOp) or not all(
        isinstance(tensor.op, PlaceholderOp) for tensor in op.input_tensors
    ):
        raise refusal("an intrinsic is described by the `.op` of one compute over placeholders")
    if scalar_params:
        raise UnsupportedError(
            "an intrinsic cannot have scalar_params",
            hint="pass the scalars in a tensor, or use te.extern", at=Span.of_caller(),
        )  # fmt: skip
    tensors = [*op.input_tensors, *op.outputs]
    buffers = [bound_buffer(tensor, binds or {}, default_buffer_params) for tensor in tensors]
    made = fcompute(buffers[: -op.num_outputs], buffers[-op.num_outputs :])
    parts = list(made) if isinstance(made, list | tuple) else [made]
    if not 0 < len(parts) <= 3 or not all(isinstance(p, Stmt | PrimExpr | None) for p in parts):
        raise refusal(
            f"the function of {name!r} must return a statement, or (body, reset, update)",
            "with an ir_builder, return its get()",
        )
    return TensorIntrin(name, op, tuple(buffers), *(p if p is None else stmt_seq(p) for p in parts))


def bound_buffer(
    tensor: Tensor, binds: Mapping[Tensor, Buffer], options: Mapping[str, Any] | None = None
) -> Buffer:
    """The buffer that `binds` gives for `tensor`, or else a new one."""
    if tensor not in binds:
        return op.decl_buffer(tensor.shape, tensor.dtype, tensor.name, **(options or {}))
    buffer, equal = binds[tensor], Analyzer().can_prove_equal
    is_alike = isinstance(buffer, Buffer) and len(buffer.shape) == tensor.ndim
    if not (
        is_alike and buffer.dtype is tensor.dtype and all(map(equal, buffer.shape, tensor.shape))
    ):
        raise refusal(
            f"`binds` must give {tensor.name!r} a buffer of {tensor.dtype}{list(tensor.shape)}"
        )
    return buffer
