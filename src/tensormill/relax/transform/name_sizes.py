"""Give kernels a plain variable for each complicated extent, whose value the caller passes.

    f(x: [max(n // 5 - 1, 0), 8])     ->     f(x: [size, 8])

Scheduling then reasons about small polynomials only, and kernels that differ in no more are one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensormill import tir
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Expr, Function, Var
from tensormill.relax.kernel_call import KernelCall, with_symbolic_params
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.struct_info import ShapeExpr
from tensormill.relax.transform.fuse_ops import kernel_stem
from tensormill.tir import PrimExpr, PrimFunc, op
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.analyzer import is_index

_COMPLICATED = (tir.Min, tir.Max, tir.Select, tir.Call)


def NameKernelSizes() -> Pass:
    return mutator_pass("NameKernelSizes", _Namer)


class _Namer(Mutator):
    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._with_names = functools.cache(_with_names)

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        site = KernelCall.match(call)
        kernel = self.builder.mod[site.name] if site else None
        if site is None or not isinstance(kernel, PrimFunc) or "global_symbol" in kernel.attrs:
            return None
        if not (found := self._with_names(kernel, len(site.tir_vars))):
            return None
        (named, sizes), values = found, site.symbolic_values(kernel)
        if not all(each in values for size in sizes for each in walk(size, tir.Var)):
            return None
        callee = self.builder.add_func(named, kernel_stem(site.name))
        passed = tuple(op.int64(substitute(size, values)) for size in sizes)
        return call.replace(args=(callee, call.args[1], *([ShapeExpr(passed)] if passed else [])))


def _with_names(kernel: PrimFunc, tir_vars: int) -> tuple[PrimFunc, list[PrimExpr]] | None:
    """The new kernel, and its `tir_vars` in terms of the old one's variables."""
    analyzer = Analyzer()
    names: dict[Poly, PrimExpr] = {}
    meanings: dict[tir.Var, PrimExpr] = {}
    extents = [extent for buffer in kernel.buffers for extent in buffer.shape]
    polys = list(map(analyzer.poly, extents))
    for part in (x for extent in extents for x in _complicated(extent)):
        if (key := analyzer.poly(part)) in names or not analyzer.is_nonnegative(key + 1):
            continue
        name = tir.SizeVar("size", part.dtype)
        if not analyzer.is_nonnegative(key):  # a last index, which is -1 if the axis is empty
            names[key], meanings[name] = name - 1, part + 1
            continue
        # An extent of `8 - size` might be negative, for all that a schedule could prove.
        totals = [] if key in polys else [(extent + key).constant for extent in polys]
        total = next(filter(None, totals), None)
        names[key], meanings[name] = (name, part) if total is None else (total - name, total - part)
    if not names:
        return None
    parts = ((x, names.get(analyzer.poly(x))) for x in walk(kernel, _COMPLICATED) if is_index(x))
    plain = kernel.replace(params=kernel.params[: len(kernel.params) - tir_vars])
    named, free = with_symbolic_params(
        substitute(
            plain, {part: op.cast(name, part.dtype) for part, name in parts if name is not None}
        )
    )
    return named, [meanings.get(var, var) for var in free]


def _complicated(extent: Node) -> Iterator[PrimExpr]:
    if isinstance(extent, _COMPLICATED):
        yield extent
    else:
        for child in extent.children():
            yield from _complicated(child)
