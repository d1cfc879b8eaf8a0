"""Turn kernels back into operators, where their loops are those of a convolution or a product.

A module that a user has legalized and fused has lost its operators, and with them every choice of
layout, packing and algorithm. Each stage of such a kernel becomes the operator that it computes,
or else a kernel of its own, and the pipeline fuses them anew. The kernels that follow a convolution
are raised too, so that its layout can pass through them and their scales can fold into it.

    call_tir(fused_conv_add_relu, x, w, b)     ->     maximum(conv2d(pad(x), w) + b, 0)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from tensormill import te, tir
from tensormill.ir.transform import Pass
from tensormill.lowering.custom_datatypes import has_custom_types
from tensormill.relax import op as ops
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Expr, Function, Var, const
from tensormill.relax.kernel_call import Kernel, KernelCall
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.nn.windows import CONVS, MAX_POOLS, Windowed
from tensormill.relax.struct_info import TensorStructInfo
from tensormill.relax.transform.fuse_ops import kernel_stem
from tensormill.relax.transform.user_kernels import is_transparent
from tensormill.schedule.block_axes import match_reduction
from tensormill.schedule.structure import Stage
from tensormill.te.from_kernel import kernel_results, specialized_stages, stage_tensor
from tensormill.tir import Buffer, BufferLoad, PrimExpr, PrimFunc, builtin, op
from tensormill.tir.arith.polynomial import Leaf

Values = Mapping[Buffer, Expr]

_BINARY = {
    tir.Add: "add", tir.Sub: "subtract", tir.Mul: "multiply", tir.Div: "divide",
    tir.Max: "maximum", tir.Min: "minimum",
}  # fmt: skip
_UNARY = {
    builtin.EXP: "exp", builtin.ERF: "erf", builtin.TANH: "tanh", builtin.SIGMOID: "sigmoid",
    builtin.SQRT: "sqrt",
}  # fmt: skip


def RaiseKernels() -> Pass:
    return mutator_pass("RaiseKernels", _Raiser, opt_level=2)


class _Raiser(Mutator):
    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._images: set[Expr] = set()  # what comes of a convolution or of a pool
        self._rebuilt: dict[Hashable, tuple[list[te.Tensor], Kernel]] = {}  # layers repeat

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        found = KernelCall.match(call)
        kernel = found and self.builder.mod[found.name]
        if not (found and kernel and is_transparent(found, kernel)) or has_custom_types(kernel):
            return None
        if self._images.isdisjoint(found.args) and found.signature in self._rebuilt:
            return self._call_rebuilt(found)
        sizes = found.symbolic_values(kernel)
        buffers, stages = specialized_stages(kernel, sizes)
        operators = [_match_reduction(stage) for stage in stages]
        is_image = any(each and isinstance(each[0], Windowed) for each in operators)
        if not self._images.isdisjoint(found.args):
            operators = [known or _match_sum(stage) for stage, known in zip(stages, operators)]
            is_simple = all(known or not x.is_reduction for x, known in zip(stages, operators))
            is_image |= is_simple and bool(stages) and found.result.ndim > 2
        if not (is_image or any(operators)):
            inputs = list(map(_placeholder, found.args))
            if not (results := kernel_results(kernel, inputs, sizes) if stages else None):
                return None
            self._rebuilt[found.signature] = inputs, Kernel.of(inputs, results)
            return self._call_rebuilt(found)
        values = dict(zip(buffers, found.args))
        for stage, applied in zip(stages, operators):
            values[stage.store.buffer] = self._raised(stage, applied, values)
        self._images.update([var, values[buffers[-1]]] if is_image else [])
        return values[buffers[-1]]

    def _call_rebuilt(self, call: KernelCall) -> Call:
        inputs, kernel = self._rebuilt[call.signature]
        return kernel.call(self.builder, kernel_stem(call.name), dict(zip(inputs, call.args)))

    def _raised(self, stage: Stage, applied: Any, values: Values) -> Expr:
        target = stage.store.buffer
        if applied:
            operator, *operands = applied
            result = operator(*(values[buffer] for buffer in operands))
        else:
            result = _padding(stage, values) or _pointwise(stage, stage.store.value, values)
        if result is not None and result.struct_info == TensorStructInfo(
            target.shape, target.dtype
        ):
            return self.builder.leaf(result)
        read = {load.buffer: None for load in stage.loads if load.buffer is not target}
        tensors = {buffer: _placeholder(values[buffer]) for buffer in read}
        inputs = {tensor: values[buffer] for buffer, tensor in tensors.items()}
        return self.builder.leaf(self._call(inputs, [stage_tensor(stage, tensors)], target.name))

    def _call(self, inputs: Mapping[te.Tensor, Expr], results: list[te.Tensor], name: str) -> Call:
        return Kernel.of(list(inputs), results).call(self.builder, name, inputs)


def operators_in(call: KernelCall, kernel: PrimFunc) -> list[Any]:
    """The products, convolutions and pools that this call would be raised to."""
    if not is_transparent(call, kernel) or has_custom_types(kernel):
        return []
    _, stages = specialized_stages(kernel, call.symbolic_values(kernel))
    return [found[0] for found in map(_match_reduction, stages) if found]


def _placeholder(value: Expr) -> te.Tensor:
    return te.placeholder(value.struct_info.shape, value.struct_info.dtype, "x")


def _pointwise(stage: Stage, value: PrimExpr, values: Values) -> Expr | None:
    """Floating-point arithmetic on operands that are only transposed and broadcast."""
    match value:
        case _ if stage.is_reduction or not value.dtype.is_float:
            return None
        case tir.FloatImm():
            return const(value.value, value.dtype)
        case BufferLoad():
            return _aligned(stage, value, values[value.buffer])
        case tir.BinaryOp() if type(value) in _BINARY:
            name, parts = _BINARY[type(value)], [value.a, value.b]
        case tir.Call() if value.op in _UNARY:
            name, parts = _UNARY[value.op], list(value.args)
        case _:
            return None
    operands = [_pointwise(stage, part, values) for part in parts]
    return None if None in operands else getattr(ops, name)(*operands)


def _aligned(stage: Stage, load: BufferLoad, tensor: Expr) -> Expr | None:
    """`tensor` in the order and rank of the result of `stage`."""
    axes, stored = stage.plain_axes(load), stage.store.indices
    extents = [n for n in load.buffer.shape if not op.is_const(n, 1)]
    if axes is None or stage.extents(axes) != list(map(stage.analyzer.poly, extents)):
        return None
    places = [next(at for at, index in enumerate(stored) if index is axis.var) for axis in axes]
    if places != sorted(places):
        order = sorted(range(len(places)), key=places.__getitem__)
        tensor = ops.permute_dims(_reshaped(tensor, extents), order)
    sizes = dict(zip(places, extents))
    return _reshaped(tensor, [sizes.get(at, op.int64(1)) for at in range(len(stored))])


def _reshaped(tensor: Expr, shape: Sequence[PrimExpr]) -> Expr:
    info = tensor.struct_info
    return tensor if info == TensorStructInfo(shape, info.dtype) else ops.reshape(tensor, shape)


def _padding(stage: Stage, values: Values) -> Expr | None:
    if not stage.is_padding or len(stage.loads[0].indices) != len(stage.store.indices):
        return None
    condition, load, filler = stage.store.value.args  # type: ignore[attr-defined]
    poly, widths = stage.analyzer.poly, []
    for axis, (inner, outer) in enumerate(zip(load.indices, stage.store.indices)):
        before = (poly(outer) - poly(inner)).constant
        added = (poly(stage.store.buffer.shape[axis]) - poly(load.buffer.shape[axis])).constant
        if before is None or added is None or not 0 <= before <= added:
            return None
        widths += [before, added - before]
    bounds = (op.all(index >= 0, index < n) for index, n in zip(load.indices, load.buffer.shape))
    if not stage.analyzer.assuming(op.all(*bounds)).can_prove(condition):
        return None
    return ops.nn.pad(values[load.buffer], widths, pad_value=filler.value)


def _match_reduction(stage: Stage) -> tuple[Any, ...] | None:
    """The operator that `stage` computes, and then the buffers that are its operands."""
    found = match_reduction(stage.block) if stage.is_reduction else None
    if found is None or not found.source.dtype.is_float or not stage.starts_from(found.identity):
        return None
    match found.source:
        case tir.Mul(BufferLoad() as a, BufferLoad() as b) if found.combiner is tir.Add:
            candidates = (match(stage, x, y) for x, y in ((a, b), (b, a)) for match in _PRODUCTS)
            return next((each for found in candidates for each in found), None)
        case BufferLoad() as load if found.combiner is tir.Max:
            return next(_max_pools(stage, load), None)
    return None


def _match_sum(stage: Stage) -> tuple[Any, ...] | None:
    """A sum over whole axes that leaves the others in their order."""
    found = match_reduction(stage.block) if stage.is_reduction else None
    if found is None or found.combiner is not tir.Add or not stage.starts_from(found.identity):
        return None
    load, shape = found.source, stage.store.buffer.shape
    if not isinstance(load, BufferLoad) or not load.dtype.is_float or not stage.reads_once(load):
        return None
    if [x for x in stage.plain_axes(load) or () if not x.is_reduction] != stage.plain_axes(
        stage.store
    ):
        return None
    summed = {axis.var for axis in stage.axes if axis.is_reduction}
    axes = [at for at, index in enumerate(load.indices) if index in summed]

    def total(tensor: Expr) -> Expr:
        return _reshaped(ops.sum(tensor, axes, keepdims=True), shape)

    return (total, load.buffer) if axes else None


def _is_whole_reduction(stage: Stage, load: BufferLoad, dimensions: Sequence[int]) -> bool:
    """Whether the stage sums over just these dimensions of `load`, each from end to end."""
    poly, axes = stage.analyzer.poly, (axis for axis in stage.axes if axis.is_reduction)
    wide = (at for at in dimensions if not op.is_const(load.buffer.shape[at], 1))
    given = [(poly(load.indices[at]), poly(load.buffer.shape[at])) for at in wide]
    wanted = {(poly(axis.var), poly(axis.dom.extent)) for axis in axes}
    return len(given) == len(wanted) and set(given) == wanted


def _matmuls(stage: Stage, a: BufferLoad, b: BufferLoad) -> Iterator[tuple[Any, ...]]:
    """`a` times a matrix, or times its transpose."""
    poly, stored = stage.analyzer.poly, stage.store.indices
    if len(b.indices) != 2 or not stored or len(a.indices) != len(stored):
        return
    for depth, columns in ((0, 1), (1, 0)):
        pairs = zip((*a.indices, b.indices[columns]), (*stored[:-1], b.indices[depth], stored[-1]))
        is_aligned = poly(a.buffer.shape[-1]) == poly(b.buffer.shape[depth])
        is_aligned &= all(poly(x) == poly(y) for x, y in pairs)
        if is_aligned and _is_whole_reduction(stage, b, [depth]):
            yield ops.linear if depth else ops.matmul, a.buffer, b.buffer


def _layouts(rank: int) -> Iterator[tuple[str, str]]:
    letters = "DHW"[-rank:]
    if 1 <= rank <= 3:
        yield f"NC{letters}", f"OI{letters}"
        yield from ((f"N{letters}C", own) for own in (f"{letters}IO", f"O{letters}I"))


def _window(
    stage: Stage, index: PrimExpr, place: PrimExpr, tap: PrimExpr
) -> tuple[int, int] | None:
    """The stride and dilation, if `index` is `place * stride + tap * dilation`."""
    rest, steps = stage.analyzer.poly(index), []
    for part in (place, tap):
        step, rest = rest.split(Leaf.of_var(part)) if isinstance(part, tir.Var) else (None, rest)
        is_fixed = step is None or stage.analyzer.poly(part).constant is not None
        steps.append(1 if is_fixed else step.constant or 0)  # type: ignore[union-attr]
    return (steps[0], steps[1]) if rest.constant == 0 and min(steps) > 0 else None


def _convolutions(stage: Stage, data: BufferLoad, weight: BufferLoad) -> Iterator[tuple[Any, ...]]:
    poly, rank = stage.analyzer.poly, len(stage.store.indices) - 2
    if not len(data.indices) == len(weight.indices) == rank + 2:
        return
    for layout, kernel_layout in _layouts(rank):
        out, x = (dict(zip(layout, each.indices)) for each in (stage.store, data))
        w, extents = dict(zip(kernel_layout, weight.indices)), weight.buffer.shape
        filters, depth = (op.const_int(extents[kernel_layout.index(axis)]) for axis in "OI")
        channels = op.const_int(data.buffer.shape[layout.index("C")])
        if (
            not (filters and depth and channels)
            or channels % depth
            or filters % (channels // depth)
        ):
            continue
        groups = channels // depth
        channel = out["C"] // (filters // groups) * depth + w["I"]
        pairs = ((x["N"], out["N"]), (w["O"], out["C"]), (x["C"], channel))
        summed = [at for at, axis in enumerate(kernel_layout) if axis != "O"]
        steps = [_window(stage, x[axis], out[axis], w[axis]) for axis in "DHW"[-rank:]]
        fits = all(poly(a) == poly(b) for a, b in pairs) and _is_whole_reduction(
            stage, weight, summed
        )
        if fits and None not in steps:
            strides, dilation = zip(*filter(None, steps))
            conv = CONVS[rank](strides, (0,), dilation, groups, layout, kernel_layout)
            yield conv, data.buffer, weight.buffer


def _max_pools(stage: Stage, data: BufferLoad) -> Iterator[tuple[Any, ...]]:
    poly, rank = stage.analyzer.poly, len(stage.store.indices) - 2
    taps = [axis for axis in stage.block.iter_vars if axis.is_reduction]
    size = [op.const_int(tap.dom.extent) for tap in taps]
    if not len(data.indices) - 2 == len(taps) == rank or not all(size):
        return
    for layout, _ in _layouts(rank):
        out, x = (dict(zip(layout, each.indices)) for each in (stage.store, data))
        steps = [_window(stage, x[a], out[a], tap.var) for a, tap in zip("DHW"[-rank:], taps)]
        if None not in steps and all(poly(x[axis]) == poly(out[axis]) for axis in "NC"):
            strides, dilation = zip(*filter(None, steps))
            yield MAX_POOLS[rank](tuple(size), strides, (0,), dilation, layout=layout), data.buffer


_PRODUCTS = (_matmuls, _convolutions)
