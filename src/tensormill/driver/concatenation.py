"""Concatenate without copying: the kernel that makes a piece writes it where it belongs.

    a = f(x); b = g(a); c = concat(a, b)     ->     c[:n] = f(x); c[n:] = g(c[:n])

The first writer allocates the whole tensor, and the others are calls in place. A piece that has no
writer to redirect, such as an input, gets a kernel that copies it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from tensormill import te, tir
from tensormill.driver import tuned
from tensormill.driver.subtensors import Window, widened
from tensormill.ir import IRModule, rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.relax import BlockBuilder, DataflowBlock, DataflowVar, Expr, Function, VarBinding
from tensormill.relax.analysis.calls import overwriting_functions, possibly_overwritten
from tensormill.relax.expr import Binding, operands
from tensormill.relax.kernel_call import Kernel, KernelCall
from tensormill.relax.mutator import is_group
from tensormill.relax.op.builtin import call_tir_inplace
from tensormill.relax.transform.fuse_ops import kernel_stem
from tensormill.relax.transform.user_kernels import is_transparent
from tensormill.schedule.structure import Stage, match_stages
from tensormill.target import Target
from tensormill.te.from_kernel import specialized_stages, stage_tensor
from tensormill.te.tensor import ComputeOp, producers_first
from tensormill.tir import Buffer, BufferLoad, PrimFunc, builtin, op

_Scheduler = Callable[[str], PrimFunc]  # given the name of a kernel

_LEAST_BYTES = 1 << 12  # a smaller piece is copied in less time than a kernel takes to start
# Adjacent bytes. Cache lines come in pairs, and readers of less lost more than the copy had cost.
_LEAST_RUN = 128


def ConcatenateInPlace(target: Target) -> Pass:
    """For fused kernels. Those that it redirects may get their schedules here, tuned or not."""

    def transform(mod: IRModule) -> IRModule:
        builder, overwriting = BlockBuilder(mod), overwriting_functions(mod)
        if not any(map(_ends_in_concat, mod.functions_of(PrimFunc).values())):
            return mod

        @functools.cache
        def scheduled(name: str) -> PrimFunc:
            return tuned.scheduled(name, builder.mod[name], target)

        def in_place(func: Function) -> Function:
            written = possibly_overwritten(func, overwriting)

            @rule
            def house_pieces(block: DataflowBlock) -> DataflowBlock | None:
                housing = _Housing(builder, block.bindings, written)
                bindings = list(housing.rebuilt(scheduled))
                return DataflowBlock(tuple(bindings)) if housing.windows else None

            return rewrite(func, [house_pieces])

        for name, func in mod.functions_of(Function).items():
            if not is_group(func):
                builder.update_func(name, in_place(func))
        return builder.get()

    return Pass("ConcatenateInPlace", transform, opt_level=2)


@dataclass(frozen=True)
class _Concat:
    axis: int
    pieces: list[tuple[Buffer, int]]  # each with its offset


def _match_concat(stage: Stage) -> _Concat | None:
    """A tree of comparisons of one axis with numbers, whose leaves are whole buffers."""
    store, poly = stage.store, stage.analyzer.poly
    match store.value:
        case tir.Call(op=builtin.IF_THEN_ELSE, args=(tir.LT(a=var), _, _)):
            axis = next((at for at, index in enumerate(store.indices) if index is var), None)
        case _:
            return None
    if axis is None or (length := op.const_int(store.buffer.shape[axis])) is None:
        return None
    pieces = []
    waiting: list[tuple[tir.PrimExpr, int, int]] = [(store.value, 0, length)]
    while waiting:
        value, start, end = waiting.pop()
        match value:
            case tir.Call(op=builtin.IF_THEN_ELSE, args=(tir.LT(index, tir.IntImm() as cut), a, b)):
                if index is not var or not start < cut.value < end:
                    return None
                waiting += [(b, cut.value, end), (a, start, cut.value)]
            case BufferLoad() if len(value.indices) == len(store.indices):
                shape, indices = list(store.buffer.shape), list(store.indices)
                shape[axis], indices[axis] = op.int64(end - start), var - start
                pairs = zip((*shape, *indices), (*value.buffer.shape, *value.indices))
                if any(poly(wanted) != poly(given) for wanted, given in pairs):
                    return None
                pieces.append((value.buffer, start))
            case _:
                return None
    return _Concat(axis, pieces)


def _ends_in_concat(kernel: PrimFunc) -> bool:
    stages = match_stages(kernel)
    return bool(stages and _match_concat(stages[-1]))


class _Housing:
    """Gives the tensors of one block their windows, from the last concat to the first."""

    def __init__(
        self, builder: BlockBuilder, bindings: Sequence[Binding], written: Set[Any]
    ) -> None:
        self._builder, self._written = builder, written
        self.windows: dict[Expr, Window] = {}
        self._calls: dict[Expr, KernelCall] = {}
        self._dense = set(written)  # what something uses that cannot be given a window
        for binding in bindings:
            call = KernelCall.match(binding.value)
            if (
                call
                and isinstance(binding, VarBinding)
                and is_transparent(call, builder.mod[call.name])
            ):
                self._calls[binding.var] = call
            else:
                self._dense.update(operands(binding.value))
        self._dissolved: set[Expr] = set()
        self._bindings: list[Binding] = []
        waiting = list(bindings)
        while waiting:
            self._bindings.append(waiting.pop())
            waiting += self._dissolve(self._bindings[-1])
        self._bindings.reverse()

    def _dissolve(self, binding: Binding) -> list[Binding]:
        """Give windows to the pieces of a concat. New bindings make those that had no kernel."""
        var, call = binding.var, self._calls.get(binding.var)
        kernel = call and self._builder.mod[call.name]
        if not (call and kernel and _ends_in_concat(kernel)) or var in self._written:
            return []
        buffers, stages = specialized_stages(kernel, call.symbolic_values(kernel))
        if not stages or (concat := _match_concat(stages[-1])) is None:
            return []
        args = dict(zip(buffers, call.args))
        starts = {args.get(buffer): start for buffer, start in concat.pieces}
        housed = {start: x for x, start in starts.items() if x and self._can_house(x, concat.axis)}
        others = [(buffer, start) for buffer, start in concat.pieces if start not in housed]
        if not housed or len(others) > len(housed) + 1:
            return []
        tensors = {each: te.placeholder(each.shape, each.dtype, "x") for each in args}
        values = {tensors[each]: arg for each, arg in args.items()}
        for stage in stages[:-1]:
            tensors[stage.store.buffer] = stage_tensor(stage, tensors)
        steps = [x for each, _ in others for x in producers_first([tensors[each]])]
        computed = [step for step in steps if isinstance(step, ComputeOp)]
        if len(set(computed)) < len(computed):  # two pieces share their work
            return []
        made: list[Binding] = []
        for buffer, start in others:
            piece, name = tensors[buffer], kernel_stem(call.name).replace("_concat", "")
            if buffer in args:
                piece, name = _copy_of(piece), "copy"
            value = Kernel.of(list(values), [piece]).call(self._builder, name, values)
            made.append(self._bound(value, binding))
            housed[start] = made[-1].var
            self._calls[made[-1].var] = KernelCall.match(value)  # type: ignore[assignment]
        own = self.windows.get(var) or Window(var, (0,) * var.struct_info.ndim)
        self.windows.update((x, own.moved(concat.axis, start)) for start, x in housed.items())
        self._dissolved.add(var)
        return made

    def _can_house(self, piece: Expr, axis: int) -> bool:
        is_private = isinstance(piece, DataflowVar) and piece not in self._dense
        if not is_private or piece not in self._calls or piece in self.windows:
            return False
        shape, itemsize = piece.struct_info.shape, piece.struct_info.dtype.itemsize
        sizes = (op.const_int(op.product(shape[start:])) for start in (0, axis))
        leasts = (_LEAST_BYTES, _LEAST_RUN)
        return all(size is None or size * itemsize >= least for size, least in zip(sizes, leasts))

    def _bound(self, value: Expr, origin: Binding) -> VarBinding:
        value = self._builder.normalize(value.replace(span=origin.value.span))
        return VarBinding(DataflowVar(origin.var.name_hint, value.struct_info), value)

    def rebuilt(self, scheduled: _Scheduler) -> Iterator[Binding]:
        latest: dict[Any, Expr] = {}  # of each whole tensor, after the writes so far
        for binding in self._bindings:
            var, call = binding.var, self._calls.get(binding.var)
            if var in self._dissolved:
                yield from [] if var in self.windows else [VarBinding(var, latest.pop(var))]
            elif call and any(each in self.windows for each in (*call.args, var)):
                value, own = self._redirected(var, call, latest, scheduled), self.windows.get(var)
                new = self._bound(value, binding)
                if own:
                    latest[own.whole] = new.var
                yield new if own else VarBinding(var, new.value)
            else:
                yield binding

    def _redirected(
        self, var: Expr, call: KernelCall, latest: Mapping[Any, Expr], scheduled: _Scheduler
    ) -> Expr:
        kernel, own = self._builder.mod[call.name], self.windows.get(var)
        # The rules take a window that is only read for a slice, but they want dense operands for a
        # reduction, and a dense result.
        if own or any(stage.is_reduction for stage in match_stages(kernel) or ()):
            kernel = scheduled(call.name)
        wide = widened(kernel, call, [self.windows.get(each) for each in (*call.args, var)])
        callee = self._builder.add_func(wide.func, kernel_stem(call.name))
        *read, result = wide.tensors
        args, info = [latest.get(x, x) for x in read if x is not None], (result or var).struct_info
        if result not in latest:
            return KernelCall(callee.name_hint, args, info, wide.tir_vars).to_call()
        return call_tir_inplace(
            callee, [*args, latest[result]], len(args), info, wide.tir_vars or None
        )


def _copy_of(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *at: tensor[at], "copy")
