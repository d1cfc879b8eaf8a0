"""A stage: the record of what was asked for one operation. `InferBound` gives it a meaning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensormill.base.dtype import INT32, INT64
from tensormill.base.surface import internal
from tensormill.classic.absent import absent
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.intrinsic import TensorIntrin
from tensormill.classic.te_schedule.recurrence import ScanOp
from tensormill.classic.te_schedule.relations import Fuse, Relation, Singleton, Split, derived_from
from tensormill.classic.te_schedule.threads import is_virtual, tag_of
from tensormill.ir import Span
from tensormill.lowering.gpu.threads import THREAD_AXES
from tensormill.te import ComputeOp, Operation, PlaceholderOp, Tensor
from tensormill.tir import ForKind, IterVar, PrimExpr, Var, op

if TYPE_CHECKING:
    from tensormill.tir import Range

_NO_DOMAIN: Range = None  # type: ignore[assignment]  # a derived axis has none until `InferBound`


@dataclass
class IterVarAttr:
    """What was asked for one loop."""

    kind: ForKind = ForKind.SERIAL
    bind_thread: IterVar | None = None
    pragmas: dict[str, Any] = field(default_factory=dict)
    tensor_intrin: TensorIntrin | None = None
    span: Span | None = None


@dataclass(frozen=True)
class Attachment:
    """Inside the loop `axis` of `parent`."""

    parent: Stage
    axis: IterVar
    span: Span | None = None


class Placed:
    """A stage, or a group of them. Without an attachment it is computed at its group's place."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attachment: Attachment | None = None
        self.group: Placed | None = None

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, in each iteration of the loop `scope` of `parent`, what that iteration needs."""
        if not isinstance(parent, Stage):
            raise refusal(f"compute_at takes a stage, such as s[C], not {parent!r}")
        if parent is self:
            raise refusal(f"cannot compute {self.name!r} inside itself")
        if any(scope is thread for thread in parent.launched):
            self.attachment = None  # each stage launches its own threads
            return
        parent.position(scope, f"compute {self.name!r} at")
        self.attachment = Attachment(parent, scope, Span.of_caller())

    def compute_root(self) -> None:
        """Compute all that is needed at once, before the consumers."""
        self.attachment = None


@internal(
    "__init__ alignments attachment inlined_at is_inlined is_untouched launched position "
    "redefine roots_in spatial_axes threads"
)
class Stage(Placed):
    """`op` is `origin_op` as caching and factoring have left it. `leaf_iter_vars` are its loops."""

    def __init__(self, operation: Operation, is_output: bool = False) -> None:
        super().__init__(operation.name)
        self.origin_op, self.is_output = operation, is_output
        self.scope = ""
        self.is_inlined = False
        self.inlined_at: Span | None = None
        self.store_predicate: PrimExpr | None = None
        self.alignments: dict[IterVar, tuple[int, int]] = {}
        self.launched: list[IterVar] = []
        self.redefine(operation)

    def redefine(self, operation: Operation) -> None:
        """Compute the same tensors by `operation`, with its plain loops."""
        self.op: Any = operation
        self.leaf_iter_vars = root_axes(operation)
        self.all_iter_vars = list(self.leaf_iter_vars)
        self.relations: list[Relation] = []
        self.iter_var_attrs: dict[IterVar, IterVarAttr] = {}

    def __repr__(self) -> str:
        return f"stage({self.name}: {_names(self.leaf_iter_vars)})"

    def same_as(self, other: object) -> bool:
        return self is other

    @property
    def is_untouched(self) -> bool:
        is_in_order = all(a is b for a, b in zip(self.leaf_iter_vars, self.all_iter_vars))
        changes = (self.relations, self.iter_var_attrs, self.attachment, self.scope)
        return is_in_order and not any(changes) and self.store_predicate is None

    @property
    def threads(self) -> list[IterVar]:
        bound = (attr.bind_thread for attr in self.iter_var_attrs.values())
        return [*self.launched, *(thread for thread in bound if thread is not None)]

    def roots_in(self, operation: Operation) -> dict[IterVar, IterVar]:
        """Each recorded axis as `operation` has it: one whose range reads a tensor gets rebuilt."""
        return dict(zip(self.all_iter_vars, root_axes(operation)))

    def position(self, axis: IterVar, action: str) -> int:
        """Where `axis` is among the loops. If it is none, the error says "cannot `action` it"."""
        if not isinstance(axis, IterVar):
            raise refusal(f"cannot {action} {axis!r}: it is not an axis, such as C.op.axis[0]")
        for at, leaf in enumerate(self.leaf_iter_vars):
            if leaf is axis:
                return at
        is_gone = axis in set(self.all_iter_vars)
        reason = "it has been split or fused" if is_gone else f"it is no axis of {self.name!r}"
        loops = f"the loops of {self.name!r} are: {_names(self.leaf_iter_vars) or 'none'}"
        raise refusal(f"cannot {action} {axis.var.name!r}: {reason}", loops)

    def _replace(self, at: int, count: int, axes: Sequence[IterVar], relation: Relation) -> None:
        self.leaf_iter_vars = [*self.leaf_iter_vars[:at], *axes, *self.leaf_iter_vars[at + count :]]
        self.all_iter_vars += axes
        self.relations.append(relation)

    def split(
        self, parent: IterVar, factor: Any = None, nparts: Any = None, disable_predication: Any = 0
    ) -> tuple[IterVar, IterVar]:
        """(outer, inner). The inner has `factor` iterations, or else the outer has `nparts`.

        A tail is always guarded, so `disable_predication` is only a hint.
        """
        at = self.position(parent, "split")
        if (factor is None) == (nparts is None):
            raise refusal("split takes either `factor` or `nparts`")
        count = _positive(factor if nparts is None else nparts, "the size of a split")
        outer, inner = (
            IterVar(_NO_DOMAIN, Var(f"{parent.var.name}.{part}", parent.dtype), parent.iter_type)
            for part in ("outer", "inner")
        )
        sizes = (count, None) if nparts is None else (None, count)
        self._replace(at, 1, [outer, inner], Split(parent, outer, inner, *sizes))
        return outer, inner

    def fuse(self, *args: IterVar) -> IterVar:
        """One loop for several adjacent ones."""
        if not args:
            axis = IterVar(_NO_DOMAIN, Var("singleton"), IterVar.DataPar)
            self._replace(0, 0, [axis], Singleton(axis))
            return axis
        places = sorted(self.position(axis, "fuse") for axis in args)
        if places != list(range(places[0], places[0] + len(args))):
            raise refusal(
                f"cannot fuse {_names(args)}: they are not adjacent loops",
                f"reorder them first; the loops are: {_names(self.leaf_iter_vars)}",
            )
        fused, *inners = axes = [self.leaf_iter_vars[at] for at in places]
        is_mixed = len({axis.is_reduction for axis in axes}) > 1
        if is_mixed and (self.op.is_ragged or not all(map(_has_steps, self.op.reduce_axis))):
            raise refusal(f"cannot fuse {_names(axes)}: the reduction among them may be empty")
        points = math.prod(op.const_int(axis.dom.extent) or 1 for axis in root_axes(self.op))
        is_wide = points >= 1 << 30 or any(axis.dtype is INT64 for axis in axes)
        for inner in inners:
            outer, dtype = fused, INT64 if is_wide else INT32
            var = Var(f"{outer.var.name}.{inner.var.name}.fused", dtype)
            fused = IterVar(_NO_DOMAIN, var, max(outer.iter_type, inner.iter_type))
            self._replace(places[0], 2, [fused], Fuse(outer, inner, fused))
        return fused

    def reorder(self, *args: IterVar) -> None:
        """Put these loops in this order, in the places that they have now."""
        places = [self.position(axis, "reorder") for axis in args]
        if len(set(places)) < len(places):
            raise refusal(f"cannot reorder {_names(args)}: one of them is named twice")
        if isinstance(self.op, ScanOp) and places != sorted(places):
            raise refusal(f"cannot reorder {_names(args)}: the steps of a scan run in order")
        moved = dict(zip(sorted(places), args))
        self.leaf_iter_vars = [moved.get(at, axis) for at, axis in enumerate(self.leaf_iter_vars)]

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split both, and order the loops as they are returned: the two outer, the two inner."""
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _attr(self, axis: IterVar, action: str, is_concurrent: bool = False) -> IterVarAttr:
        self.position(axis, action)
        if is_concurrent and axis.iter_type != IterVar.DataPar:
            kind, hint = ("reduction", "rfactor it first") if axis.is_reduction else ("scan", None)
            message = f"cannot {action} {axis.var.name!r}: it is a {kind} axis of {self.name!r}"
            raise refusal(message, hint)
        return self.iter_var_attrs.setdefault(axis, IterVarAttr())

    def parallel(self, var: IterVar) -> None:
        self._attr(var, "parallelize", is_concurrent=True).kind = ForKind.PARALLEL

    def vectorize(self, var: IterVar) -> None:
        self._attr(var, "vectorize", is_concurrent=True).kind = ForKind.VECTORIZED

    def unroll(self, var: IterVar) -> None:
        self._attr(var, "unroll").kind = ForKind.UNROLLED

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Give each iteration to a thread. The threads of a block can share a reduction."""
        tag = tag_of(thread_ivar)
        self.position(ivar, "bind")
        is_shared = ivar.is_reduction and tag in THREAD_AXES and ivar not in self.spatial_axes()
        for axis in self.leaf_iter_vars:
            other = self.iter_var_attrs.get(axis, IterVarAttr()).bind_thread
            if other is None or (axis is ivar and other is thread_ivar):
                continue
            if axis is ivar or (other.thread_tag == tag and not is_virtual(tag)):
                raise refusal(f"{axis.var.name!r} is bound to {other.thread_tag} already")
        attr = self._attr(ivar, f"bind to {tag}", is_concurrent=not is_shared)
        attr.bind_thread, attr.span = thread_ivar, Span.of_caller()

    def spatial_axes(self) -> set[IterVar]:
        """Every axis that has a part in choosing the element."""
        roots = (axis for axis in root_axes(self.op) if not axis.is_reduction)
        return derived_from(roots, self.relations)

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate a loop, as with "auto_unroll_max_step", "import_llvm" or "import_c"."""
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
        elif pragma_value is None or isinstance(pragma_value, int | str | PrimExpr):
            value = 1 if pragma_value is None else pragma_value
            self._attr(var, "annotate").pragmas[f"pragma_{pragma_type}"] = value
        else:
            raise refusal(f"a pragma takes an integer or a string, not {pragma_value!r}")

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace the loop `var`, and those inside it, by an intrinsic that computes the same."""
        if not isinstance(tensor_intrin, TensorIntrin) or not isinstance(self.op, ComputeOp):
            raise refusal("tensorize takes a loop of a compute, and a te.decl_tensor_intrin")
        attr = self._attr(var, "tensorize")
        attr.tensor_intrin, attr.span = tensor_intrin, Span.of_caller()

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        if isinstance(self.op, PlaceholderOp):
            raise refusal(f"{self.name!r} is an input, and is not computed", "cache_read it first")
        super().compute_at(parent, scope)
        self.is_inlined = False

    def compute_root(self) -> None:
        self.attachment, self.is_inlined = None, False

    def compute_inline(self) -> None:
        """Write the formula out wherever the tensor is read."""
        if isinstance(self.op, PlaceholderOp):
            return
        if self.is_output:
            raise refusal(f"cannot inline {self.name!r}: it is an output of the schedule")
        if not isinstance(self.op, ComputeOp) or self.op.reduction is not None:
            raise refusal(f"cannot inline {self.name!r}: it is no plain formula", "use compute_at")
        self.attachment, self.is_inlined, self.inlined_at = None, True, Span.of_caller()

    def set_scope(self, scope: str) -> None:
        """Where the tensor lies, such as "shared" or "local"."""
        if not isinstance(scope, str):
            raise refusal(f'a scope is a string, such as "shared", not {scope!r}')
        self.scope = scope

    def set_store_predicate(self, predicate: Any) -> None:
        """Store only where `predicate` holds. Of threads with one result, one stores anyway."""
        condition = op.convert(predicate)
        if not condition.dtype.is_bool:
            raise refusal(f"a store predicate is a condition, not {condition.dtype}")
        self.store_predicate = condition

    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pad the tensor, so that the stride of `axis` is `offset` modulo `factor`."""
        if axis not in set(getattr(self.op, "axis", ())):
            raise refusal(f"storage_align takes one of s[{self.name}].op.axis, not {axis!r}")
        self.alignments[axis] = int(_positive(factor, "an alignment")), int(offset)  # type: ignore[call-overload]

    def env_threads(self, threads: IterVar | Sequence[IterVar]) -> None:
        """A hint: each step of a scan is launched on its own, which needs no global barrier."""
        self.launched = list(threads) if isinstance(threads, Sequence) else [threads]
        for thread in self.launched:
            tag_of(thread)

    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """A hint, of which no use is made."""
        self.position(var, "prefetch at")

    def double_buffer(self) -> None:
        """A hint, of which no use is made."""

    rolling_buffer = double_buffer
    transform_layout = absent(
        "Stage.transform_layout", "use tir.Schedule's, or split and reorder before cache_write"
    )


def root_axes(operation: Operation) -> list[IterVar]:
    if isinstance(operation, ComputeOp):
        return [*operation.axis, *operation.reduce_axis]
    return [operation.scan_axis] if isinstance(operation, ScanOp) else []


def _names(axes: Sequence[IterVar]) -> str:
    return ", ".join(axis.var.name for axis in axes)


def _has_steps(axis: IterVar) -> bool:
    return (op.const_int(axis.dom.extent) or 0) > 0


def _positive(given: Any, what: str) -> PrimExpr:
    count = op.convert(given) if op.is_operand(given) else None
    if count is None or not count.dtype.is_integer or op.is_const(count > 0, 0):
        raise refusal(f"{what} must be a positive integer, not {given!r}")
    return count
