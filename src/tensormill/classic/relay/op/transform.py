"""Operators that change the shape of a tensor, or join and split tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import relax, tir, topi
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.attrs import Attrs
from tensormill.classic.relay.expr import Call, Expr, Tuple, TupleWrapper
from tensormill.classic.relay.op.table import (
    STATIC,
    ByCompute,
    OpPattern,
    Sizes,
    Tensor,
    Tensors,
    by_compute,
    extents_of,
    is_computed,
    listed,
    mirrors,
    reads,
    scalar_like,
    sizes_in,
    translates,
)
from tensormill.ir import Op
from tensormill.relax import op as ops
from tensormill.relax.op.manipulate import Reshape
from tensormill.topi.checks import normalize_axis
from tensormill.topi.utils import prod, simplify

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _spelled_out(codes: Sequence[int], old: Sequence[Any], allows_zero: bool = False) -> list[Any]:
    """The extents that the special values of a `newshape` stand for."""
    left, todo, new = list(old), list(codes), []

    def take(source: list[Any]) -> Any:
        if not source:
            raise InvalidValueError(f"the newshape {list(codes)} asks for more axes than there are")
        return source.pop(0)

    while todo:
        code = todo.pop(0)
        if code == _COPY and not allows_zero:
            new.append(take(left))
        elif code >= _INFER:
            new.append(None if code == _INFER else tir.op.int64(code))
            del left[:1]
        elif code == _COPY_REST:
            new, left = new + left, []
        elif code == _MERGE:
            new.append(simplify(take(left) * take(left)))
        elif code == _SPLIT:
            new += _inferred(
                [None if n == _INFER else n for n in (take(todo), take(todo))], take(left)
            )
        else:
            raise InvalidValueError(f"{code} means nothing in a newshape")
    return _inferred(new, prod(old))


def _inferred(extents: list[Any], total: Any) -> list[Any]:
    known = [tir.op.int64(extent) for extent in extents if extent is not None]
    if len(known) == len(extents):
        return known
    if len(known) < len(extents) - 1 or tir.op.is_const(others := simplify(prod(known)), 0):
        raise InvalidValueError("only one extent can be inferred, and then no other can be 0")
    return [simplify(total // others) if extent is None else extent for extent in extents]


@translates("reshape", tidy=listed("newshape"))
def _reshape(data: Tensor, newshape: Any, allowzero: bool = False) -> Any:
    return Reshape()(data, _spelled_out(newshape, extents_of(data), allowzero))


@translates("dyn.reshape")
def _dynamic_reshape(data: Tensor, newshape: Tensor, allowzero: bool = False) -> Any:
    if isinstance(newshape, relax.Constant):
        return Reshape()(data, _spelled_out(sizes_in(newshape), extents_of(data), allowzero))
    if len(counts := extents_of(newshape)) != 1 or not (rank := tir.op.const_int(counts[0])):
        raise InvalidValueError("a computed newshape must be a vector of known length")
    sizes, old = ops.astype(newshape, "int64"), extents_of(data)
    if not allowzero:
        copied = ops.shape_to_tensor([*old, *[0] * rank][:rank])
        sizes = ops.where(ops.equal(sizes, scalar_like(sizes, _COPY)), copied, sizes)
    one = scalar_like(sizes, 1)
    left = ops.floor_divide(ops.size(data), ops.maximum(ops.abs(ops.prod(sizes)), one))
    return Reshape()(data, sizes_in(ops.where(ops.equal(sizes, -one), left, sizes)))


def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Expr:
    """0 copies an extent, -1 takes what is left, -2 copies all the rest, -3 merges two, and -4
    splits one into the next two. A `newshape` that is computed may hold only 0 and -1 of these."""
    return (_dynamic_reshape if is_computed(newshape) else _reshape)(data, newshape, allowzero)


Op.get("dyn.reshape").set_attr(STATIC, reshape)
reads("relax.reshape")(lambda operator, data, shape: reshape(data, shape, 0 in shape))
reads("relax.flatten")(lambda operator, data: reshape(data, -1))


@translates("contrib_reverse_reshape", tidy=listed("newshape"))
def reverse_reshape(data: Tensor, newshape: Any) -> Any:
    """As `reshape`, but the special values are read from the right."""
    return Reshape()(data, _spelled_out(newshape[::-1], extents_of(data)[::-1])[::-1])


@translates("reshape_like")
def reshape_like(
    data: Tensor,
    shape_like: Tensor,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Any:
    extents = extents_of(data)
    extents[lhs_begin:lhs_end] = extents_of(shape_like)[rhs_begin:rhs_end]
    return Reshape()(data, extents)


@translates("expand_dims", OpPattern.BROADCAST)
def expand_dims(data: Tensor, axis: int, num_newaxis: int = 1) -> Any:
    first = normalize_axis(axis, data.struct_info.ndim + 1)
    return ops.expand_dims(data, list(range(first, first + num_newaxis))) if num_newaxis else data


@reads("relax.expand_dims")
def _(operator: Any, data: Expr) -> Any:
    return expand_dims(data, operator.axis[0]) if len(operator.axis) == 1 else None


@mirrors("squeeze", tidy=listed("axis"))
def squeeze(data: Tensor, axis: Any = None) -> None: ...


@mirrors("transpose", of="permute_dims", tidy=lambda given: {"axes": given["axes"] or None})
def transpose(data: Tensor, axes: Any = None) -> None: ...


@translates("layout_transform")
def layout_transform(data: Tensor, src_layout: str, dst_layout: str) -> Any:
    if src_layout.isalpha() and sorted(src_layout) == sorted(dst_layout):
        return ops.permute_dims(data, [src_layout.index(letter) for letter in dst_layout])
    tiled = by_compute("layout_transform", topi.layout_transform)
    return tiled(data, src_layout=src_layout, dst_layout=dst_layout)


@translates("broadcast_to", OpPattern.BROADCAST, tidy=listed("shape"))
def broadcast_to(data: Tensor, shape: Sizes) -> Any:
    return ops.broadcast_to(data, shape)


@translates("broadcast_to_like", OpPattern.BROADCAST)
def broadcast_to_like(data: Tensor, broadcast_type: Tensor) -> Any:
    return ops.broadcast_to(data, extents_of(broadcast_type))


@translates("collapse_sum_to", OpPattern.COMM_REDUCE, tidy=listed("shape"))
def collapse_sum_to(data: Tensor, shape: Any) -> Any:
    return ops.collapse_sum_to(data, shape)


@mirrors("collapse_sum_like", OpPattern.COMM_REDUCE)
def collapse_sum_like(data: Tensor, collapse_type: Tensor) -> None: ...


reads("relax.broadcast_to")(lambda operator, data, shape: broadcast_to(data, shape))


@mirrors("concatenate", of="concat")
def concatenate(data: Tensors, axis: int = 0) -> None: ...


@mirrors("stack")
def stack(data: Tensors, axis: int = 0) -> None: ...


def _count_of_parts(attrs: Any) -> int:
    cuts = attrs.indices_or_sections
    return int(cuts) if isinstance(cuts, int) else len(cuts) + 1


@translates("split", results=_count_of_parts)
def split(data: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    parts = ops.split(data, indices_or_sections, axis)
    if isinstance(parts.struct_info, relax.TensorStructInfo):
        return relax.Tuple((data,))
    size = tir.op.const_int(extents_of(data)[axis])
    if isinstance(indices_or_sections, int) and (size or 0) % indices_or_sections:
        raise InvalidValueError(f"{size} elements do not make {indices_or_sections} equal parts")
    return parts


@reads("relax.split")
def _(operator: Any, data: Expr) -> Any:
    cuts, extent = operator.indices_or_sections, data.checked_type.shape[operator.axis]
    is_even = isinstance(cuts, int) and (tir.op.const_int(extent) or 1) % cuts == 0
    is_relays = operator.count > 1 and (is_even or isinstance(cuts, tuple))
    return split(data, cuts, operator.axis) if is_relays else None


@mirrors("repeat", OpPattern.BROADCAST)
def repeat(data: Tensor, repeats: int, axis: int | None) -> None: ...


@mirrors("tile", OpPattern.BROADCAST, renamed={"reps": "repeats"}, tidy=listed("reps"))
def tile(data: Tensor, reps: Any) -> None: ...


@mirrors("reverse", of="flip")
def reverse(data: Tensor, axis: int) -> None: ...


@mirrors("meshgrid")
def _meshgrid(data: Tensors, indexing: str = "ij") -> None: ...


def meshgrid(data: Sequence[Expr], indexing: str = "ij") -> TupleWrapper:
    return TupleWrapper(_meshgrid(data, indexing), len(data))


@mirrors("einsum", OpPattern.OPAQUE, renamed={"equation": "subscripts"})
def einsum(data: Tensors, equation: str) -> None: ...


@reads(ByCompute.op.name)
def _(operator: ByCompute, operands: Tuple) -> Any:
    attrs = Attrs(dict(operator.attributes)) if operator.attributes else None
    return Call(Op.get(operator.relay_name), operands.fields, attrs)
