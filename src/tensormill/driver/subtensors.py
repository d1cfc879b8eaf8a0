"""Making a kernel read and write windows of larger tensors, in place of dense ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.ir import rewrite, rule, substitute
from tensormill.relax import Expr, Var
from tensormill.relax.kernel_call import KernelCall, with_symbolic_params
from tensormill.tir import Buffer, BufferLoad, BufferStore, PrimExpr, PrimFunc, op
from tensormill.tir.stmt import make_prim_func


@dataclass(frozen=True)
class Window:
    """Where a tensor lies in `whole`."""

    whole: Var
    offsets: tuple[int, ...]

    def moved(self, axis: int, distance: int) -> Window:
        steps = (offset + distance * (at == axis) for at, offset in enumerate(self.offsets))
        return Window(self.whole, tuple(steps))


@dataclass(frozen=True)
class Widened:
    """`func` takes each of `tensors` once, the one that it writes last, and then `tir_vars`."""

    func: PrimFunc
    tensors: list[Expr | None]  # None is a dense result
    tir_vars: list[PrimExpr]


def widened(kernel: PrimFunc, call: KernelCall, windows: Sequence[Window | None]) -> Widened:
    """`windows` has an entry for each argument of `call`, and one for its result.

    An offset is a parameter, so that calls which differ in nothing else still share their code.
    """
    tensors_only = kernel.replace(params=[p for p in kernel.params if p in kernel.buffer_map])
    kernel = substitute(tensors_only, call.symbolic_values(kernel))
    buffers: dict[Expr | None, Buffer] = {}
    places: dict[Buffer, tuple[Buffer, list[PrimExpr]]] = {}
    offsets: dict[tir.Var, PrimExpr] = {}

    def start(offset: int, slack: PrimExpr) -> PrimExpr:
        if offset == 0:
            return op.int64(0)
        offsets[var := tir.Var("offset", INT64)] = op.int64(offset)
        return op.min(op.max(var, 0), slack)  # which proves that every access is in bounds

    for own, tensor, window in zip(kernel.buffers, [*call.args, None], windows, strict=True):
        key = window.whole if window else tensor
        shape = window.whole.struct_info.shape if window else own.shape
        # The last use decides the place of a parameter, and the result is the last of all.
        wide = buffers[key] = buffers.pop(key, op.decl_buffer(shape, own.dtype, own.name))
        given = window.offsets if window else [0] * len(shape)
        places[own] = wide, [start(x, n - m) for x, n, m in zip(given, shape, own.shape)]

    @rule
    def shift(element: BufferLoad | BufferStore) -> Any:
        if element.buffer not in places:
            return None
        wide, starts = places[element.buffer]
        indices = (i if op.is_const(x, 0) else i + x for i, x in zip(element.indices, starts))
        return element.replace(buffer=wide, indices=tuple(indices))

    func = make_prim_func(list(buffers.values()), rewrite(kernel.body, [shift]), list(offsets))
    func, sizes = with_symbolic_params(func.replace(attrs=kernel.attrs))
    return Widened(func, list(buffers), [*offsets.values(), *sizes])
