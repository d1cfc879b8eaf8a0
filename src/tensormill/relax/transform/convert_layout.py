"""Put convolutions and pools in other layouts, and cancel transposes.

They take their input transposed and give their result transposed back. Each transpose is then put
off for as long as operators can work in the other layout, so that most meet their inverse. Those
that are left stand where the graph really needs the original order.

    conv(relu(conv(x)))     ->     to_nchw(conv_nhwc(relu(conv_nhwc(to_nhwc(x)))))
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Op
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Tuple, Var
from tensormill.relax.instance import fields_of, has_instance, tensor_operands
from tensormill.relax.mutator import Mutator, all_bindings, mutator_pass
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.manipulate import PermuteDims, Reshape
from tensormill.relax.op.nn.windows import Conv, Convolution, Spatial, Windowed
from tensormill.relax.operator import Order, operator_of
from tensormill.relax.struct_info import ShapeExpr, TensorStructInfo, TupleStructInfo
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.layout import axes_of

# By the name of an operator: the layout of its input, and optionally of its weights and result.
Layouts = Mapping[str, Sequence[str]]
_TILE = re.compile(r"\d+[a-z]")  # as in "NCHW16c"


def ConvertToChannelsLast(moves_weights: bool = False) -> Pass:
    """The layout that the default schedules are made for.

    With `moves_weights`, the filters of a convolution become the columns of a matrix, as in HWIO.
    """

    def channels_last(call: Call) -> Sequence[str] | None:
        if not isinstance(call.attrs, Windowed):
            return None
        letters, moves = call.attrs.letters, moves_weights and isinstance(call.attrs, Conv)
        return [f"N{letters}C", f"{letters}IO"] if moves else [f"N{letters}C"]

    make = partial(_LayoutConverter, channels_last)
    return mutator_pass("ConvertToChannelsLast", make, opt_level=2)


def ConvertLayout(
    desired_layouts: Layouts | None, layout_cb: Callable[[Call], Layouts] | None = None
) -> Pass:
    """For example `{"relax.nn.conv2d": ["NHWC", "OHWI"]}`. `layout_cb` gives that for each call."""
    table = _checked(desired_layouts or {})

    def desired(call: Call) -> Sequence[str] | None:
        return (table if layout_cb is None else _checked(layout_cb(call) or {})).get(call.op.name)

    return mutator_pass("ConvertLayout", partial(_LayoutConverter, desired))


def _checked(table: Layouts) -> Layouts:
    for name, layouts in table.items():
        Op.get(name)  # refuses a name that is misspelt
        if isinstance(layouts, str) or not 1 <= len(layouts) <= 3:
            raise InvalidValueError(
                f"{name} needs a list of the layouts of its input, its weights and its result",
                hint='for example ["NHWC", "OHWI"]',
            )
        if any(map(_TILE.search, layouts)):
            warnings.warn(
                f"{name} takes the order of {list(layouts)} without the tiles: "
                "relax.build chooses those for the target",
                stacklevel=3,
            )
    return {name: [_TILE.sub("", each) for each in layouts] for name, layouts in table.items()}


class _LayoutConverter(Mutator):
    """A tensor in another layout is bound to a transpose of it, which is dropped if unused."""

    def __init__(
        self,
        layouts_of: Callable[[Call], Sequence[str] | None],
        builder: BlockBuilder,
        func: Function,
    ) -> None:
        super().__init__(builder, func)
        self._layouts_of = layouts_of
        self._ages: dict[Expr, int] = {
            binding.var: age for age, binding in enumerate(all_bindings(func))
        }

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        operator = operator_of(call)
        if operator is None or not has_instance(call) or not (tensors := tensor_operands(call)):
            return None
        data, *others = tensors
        held, order = self._source(data)
        match operator:
            case PermuteDims() if var in self.written:
                return None  # two that cancel would leave one tensor in place of two
            case PermuteDims():
                return _view(held, tuple(order[axis] for axis in operator.order(len(order))))
            case Spatial() if layouts := self._layouts_of(call):
                return self._converted(operator, call.args, layouts)
            case Reshape():
                return _merge_axes(held, order, var.struct_info.shape)
            case Matmul():
                return self._absorb_flatten(operator, data, others[0])
        count = operator.operands_in_layout or len(call.args)
        order = self._leading_layout(tensors[: operator.operands_in_layout])
        permuted = None if _is_identity(order) else operator.permuted(order)
        if permuted is None:
            return None
        operands = [self._operand(arg, order) for arg in call.args[:count]]
        return self._viewed(permuted[0](*operands, *call.args[count:]), permuted[1])

    def _converted(self, old: Spatial, args: Sequence[Expr], layouts: Sequence[str]) -> Expr:
        data, *others = args
        data = self._in_layout(data, axes_of(layouts[0], old.input_layout))
        new = old.in_layout(layouts[0])
        if isinstance(old, Convolution) and len(layouts) > 1:
            others = [self._in_layout(others[0], axes_of(layouts[1], old.kernel_layout))]
            result = layouts[2] if len(layouts) > 2 else layouts[0]
            new = new.replace(kernel_layout=layouts[1], out_layout=result)
        return _view(new(data, *others), axes_of(new.output_layout, old.output_layout))

    def _viewed(self, result: Expr, order: Order) -> Expr:
        """Of a tuple, the fields that have the rank of `order` are in that layout."""
        held = self.builder.leaf(result)
        if isinstance(held.struct_info, TupleStructInfo):
            return Tuple(tuple(self._viewed(field, order) for field in fields_of(held)))
        return _view(held, order) if held.struct_info.ndim == len(order) else held

    def _operand(self, operand: Expr, order: Order) -> Expr:
        if isinstance(operand.struct_info, TupleStructInfo):
            return Tuple(tuple(self._operand(field, order) for field in fields_of(operand)))
        is_tensor = isinstance(operand.struct_info, TensorStructInfo)
        return self._in_layout(operand, order) if is_tensor else operand

    def _source(self, tensor: Expr) -> tuple[Expr, Order]:
        """The tensor that holds the data of `tensor`, and the layout that it is in there."""
        match self.builder.lookup_binding(tensor):
            case Call(args=(held,), attrs=PermuteDims() as transpose) if self.builder.is_visible(
                held
            ):
                return held, transpose.order(held.struct_info.ndim)
        return tensor, tuple(range(tensor.struct_info.ndim))

    def _leading_layout(self, args: Sequence[Expr]) -> Order:
        """The layout of the operand that is dearest to transpose: the largest, then the newest."""

        def weight(arg: Expr) -> tuple[int, bool, int, int]:
            shape = arg.struct_info.shape
            spread = sum(not op.is_const(extent, 1) for extent in shape)
            return len(shape), not isinstance(arg, Constant), spread, self._ages.get(arg, -1)

        return self._source(max(args, key=weight))[1]

    def _in_layout(self, tensor: Expr, order: Order) -> Expr:
        """A tensor that holds `tensor` in layout `order`. A lower rank is padded with ones."""

        def transposed() -> Expr:
            held, present = self._source(tensor)
            missing = len(order) - len(present)
            if missing:
                held = Reshape()(held, (*[1] * missing, *held.struct_info.shape))
                present = (*range(missing), *(axis + missing for axis in present))
            axes = tuple(present[order.index(axis)] for axis in range(len(order)))
            return self.builder.leaf(_view(held, axes))

        return self.builder.once((tensor, order), transposed)

    def _absorb_flatten(self, matmul: Matmul, data: Expr, weights: Expr) -> Expr | None:
        """matmul(flatten(transpose(x)), W) is matmul(flatten(x), W with its rows reordered)."""
        match self.builder.lookup_binding(data), weights:
            case Call(args=(tensor, ShapeExpr((batch, _)) as flat), attrs=Reshape()), Constant(
                array
            ) if (
                self.builder.is_visible(tensor)
                and tensor.struct_info.is_known
                and tensor.struct_info.ndim
            ):
                held, order = self._source(tensor)
                sizes = [op.const_int(extent) or 0 for extent in tensor.struct_info.shape[1:]]
                if _is_identity(order) or order[0] != 0 or array.ndim != 2 or not all(sizes):
                    return None
                # Empty batches are equal however the other axes are grouped.
                is_whole = math.prod(sizes) == len(array)
                if is_whole and Analyzer().can_prove_equal(batch, tensor.struct_info.shape[0]):
                    rows = [order.index(axis) - 1 for axis in range(1, len(order))]
                    moved = array.reshape(*sizes, array.shape[1]).transpose(*rows, len(rows))
                    return matmul(Reshape()(held, flat), Constant(moved.reshape(array.shape)))
        return None


def _is_identity(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def _view(held: Expr, order: Order) -> Expr:
    return held if _is_identity(order) else PermuteDims(order)(held)


def _merge_axes(held: Expr, order: Order, shape: Sequence[PrimExpr]) -> Expr | None:
    """A reshape that only merges axes which are neighbours in `held` too can be done there."""
    if _is_identity(order):
        return None
    equal = Analyzer().can_prove_equal
    pending, starts = list(order), []
    for extent in shape:
        if not pending:
            return None
        starts.append(axis := pending.pop(0))
        size = held.struct_info.shape[axis]
        while not equal(size, extent):
            if not pending or pending.pop(0) != (axis := axis + 1):
                return None
            size = size * held.struct_info.shape[axis]
    if pending:
        return None
    merged = tuple(shape[starts.index(start)] for start in sorted(starts))
    return _view(Reshape()(held, merged), tuple(map(sorted(starts).index, starts)))
