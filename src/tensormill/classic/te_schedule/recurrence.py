"""`te.scan`: a recurrence along the first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import te
from tensormill.base.dtype import DataType
from tensormill.classic.te_schedule.errors import refusal
from tensormill.te.tensor import Operation, Shape, Tensor, current_tag
from tensormill.tir import IterVar, Range, Var, op
from tensormill.tir.arith import Analyzer

Tensors = Tensor | Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class ScanOp(Operation):
    """Each output is its `init` at the first steps, and its `update` at those of `scan_axis`.

    The updates read earlier steps of the outputs through `state_placeholder`.
    """

    scan_axis: IterVar
    init: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    state_placeholder: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]

    def output_types(self) -> list[tuple[Shape, DataType]]:
        return [(state.shape, state.dtype) for state in self.state_placeholder]

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        return [*self.init, *self.update]


def scan(
    init: Tensors,
    update: Tensors,
    state_placeholder: Tensors,
    inputs: Tensors | None = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The states at every step; a list, if there are several.

    Whatever depends on a state is computed step by step, so `inputs` is only a hint.
    """
    inits, updates, states = map(_listed, (init, update, state_placeholder))
    if not len(inits) == len(updates) == len(states) > 0:
        raise refusal(f"{name!r} needs one init and one update for each state")
    for parts in zip(inits, updates, states):
        _require_alike(*parts, inits[0], states[0])
    if len(set(states)) < len(states):
        raise refusal(f"{name!r} names one of its states twice")
    first, steps = op.matched(inits[0].shape[0], states[0].shape[0])
    span = Range(first, Analyzer().simplify(steps - first))
    axis = IterVar(span, Var(f"{name}.idx", steps.dtype), IterVar.Ordered)
    written = _with_own_stages([*inits, *updates])
    outputs = ScanOp(
        name, axis, written[: len(inits)], written[len(inits) :], states, _listed(inputs or ()),
        tag=current_tag(tag), attrs=dict(attrs or {}),
    ).outputs  # fmt: skip
    return outputs[0] if len(outputs) == 1 else list(outputs)


def _listed(given: Tensors) -> tuple[Tensor, ...]:
    tensors = tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise refusal(f"scan takes tensors, or lists of them, not {given!r}")
    return tensors


def _require_alike(init: Tensor, update: Tensor, state: Tensor, *models: Tensor) -> None:
    """`models` are an init and a state, with which all others agree on the number of steps."""
    if not isinstance(state.op, te.PlaceholderOp) or not state.shape:
        raise refusal(f"the state {state.name!r} must be a placeholder whose first axis is time")
    equal = Analyzer().can_prove_equal
    for tensor, model in ((init, models[0]), (update, models[1]), (state, models[1])):
        shape = [*model.shape[:1], *state.shape[1:]]
        is_alike = tensor.ndim == state.ndim and all(map(equal, tensor.shape, shape))
        if not is_alike or tensor.dtype is not state.dtype:
            raise refusal(
                f"{tensor.name!r} is {tensor.dtype}{list(tensor.shape)}, "
                f"but the state {state.name!r} needs {state.dtype}{shape}"
            )
    if Analyzer().can_prove(init.shape[0] > state.shape[0]):
        raise refusal(f"{init.name!r} has more steps than the state {state.name!r}")


def _with_own_stages(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each is computed straight into a state, so an input or a repeated tensor is copied."""
    own: list[Tensor] = []
    for tensor in tensors:
        is_fit = isinstance(tensor.op, te.ComputeOp) and tensor not in own
        own.append(tensor if is_fit else te.compute(tensor.shape, tensor, f"{tensor.name}.copy"))
    return tuple(own)
