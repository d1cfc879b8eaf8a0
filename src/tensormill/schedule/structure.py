"""The structure of a kernel that has not been scheduled: what fusion and the default rules match.

Nothing here looks at a name. An axis of extent 1 is ignored throughout.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.base.memo import cached_property, until_built
from tensormill.ir import structural_equal, walk
from tensormill.schedule.block_axes import has_reduction, match_reduction
from tensormill.schedule.hazards import opaque_call
from tensormill.schedule.pure_blocks import is_plain_nest
from tensormill.schedule.tree import Tree, access_key, distinct_loads
from tensormill.target.tiling import USUAL_SIDE
from tensormill.tir import (
    Block,
    BufferLoad,
    BufferStore,
    For,
    ForKind,
    IterVar,
    PrimExpr,
    PrimFunc,
    builtin,
    op,
)
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.stmt import statements, walk_statements

Element = BufferLoad | BufferStore

_LONGEST_PERIOD = 8
_PANEL_WIDTHS = (8, 16, 32)


@dataclass(frozen=True, eq=False)
class Stage:
    """A block whose body is one store."""

    block: Block

    @property
    def store(self) -> BufferStore:
        assert isinstance(self.block.body, BufferStore)
        return self.block.body

    @cached_property
    def loads(self) -> list[BufferLoad]:
        return distinct_loads(self.block)

    @cached_property
    def axes(self) -> list[IterVar]:
        return [axis for axis in self.block.iter_vars if not op.is_const(axis.dom.extent, 1)]

    @property
    def spatial(self) -> list[IterVar]:
        return [axis for axis in self.axes if not axis.is_reduction]

    @property
    def is_reduction(self) -> bool:
        return has_reduction(self.block)

    @property
    def is_copy(self) -> bool:
        """Whether it only moves elements, by indices that are not themselves loaded."""
        return (
            isinstance(self.store.value, BufferLoad)
            and len(self.loads) == 1
            and self.offset(self.loads[0]).is_pure
        )

    @property
    def is_padding(self) -> bool:
        match self.store.value:
            case tir.Call(
                op=builtin.IF_THEN_ELSE, args=(_, BufferLoad(), tir.IntImm() | tir.FloatImm())
            ):
                return len(self.loads) == 1
        return False

    @cached_property
    def switch(self) -> tuple[IterVar, int] | None:
        """The axis, and its period, if the stage has a formula for each place in a short period.

        With that axis unrolled, the choice costs nothing and the formulas share their parts.
        """
        by_var: dict[PrimExpr, IterVar] = {axis.var: axis for axis in self.spatial}
        for choice in walk(self.store.value, tir.Select):
            match choice.condition:
                case tir.EQ(tir.FloorMod(var, tir.IntImm(value=period)), tir.IntImm()):
                    pass
                case tir.EQ(var, tir.IntImm()) if var in by_var:
                    period = op.const_int(by_var[var].dom.extent) or 0
                case _:
                    continue
            if var in by_var and 0 < period <= _LONGEST_PERIOD and len(self.loads) > 1:
                return by_var[var], period
        return None

    @cached_property
    def rows_of_panels(self) -> list[Poly] | None:
        """If it reduces over the rows of panels X[rows..., k, lanes], the extents of `rows`."""
        if not self.spatial or op.const_int(self.spatial[-1].dom.extent) not in _PANEL_WIDTHS:
            return None
        *leading, lanes = self.spatial
        for axes in filter(None, map(self.plain_axes, self.loads)):
            rows = axes[:-2]
            if (
                rows
                and rows == leading[: len(rows)]
                and axes[-1] is lanes
                and axes[-2].is_reduction
            ):
                return self.extents(rows)
        return None

    def starts_from(self, value: PrimExpr) -> bool:
        return structural_equal(getattr(self.block.init, "value", None), value)

    @cached_property
    def analyzer(self) -> Analyzer:
        analyzer = Analyzer()
        for axis in self.block.iter_vars:
            analyzer.bind(axis.var, axis.dom)
        return analyzer

    def extents(self, axes: Sequence[IterVar]) -> list[Poly]:
        return [Analyzer().poly(axis.dom.extent) for axis in axes]

    def offset(self, element: Element) -> Poly:
        """Where in its buffer an element lies, in terms of the axes."""
        return self.analyzer.poly(op.flat_index(element.indices, element.buffer.shape))

    def uses(self, element: Element, axis: IterVar) -> bool:
        return axis.var in self.offset(element).variables

    def stride(self, element: Element, axis: IterVar) -> Poly | None:
        """How far an element moves with each step along `axis`, if that is always the same."""
        stride, rest = self.offset(element).split(Leaf.of_var(axis.var))
        return None if axis.var in stride.variables | rest.variables else stride

    def can_merge(self, outer: IterVar, inner: IterVar, elements: Sequence[Element]) -> bool:
        """Whether each of `elements` moves along the two axes as it would along one."""
        extent = self.analyzer.poly(inner.dom.extent)
        strides = [(self.stride(each, outer), self.stride(each, inner)) for each in elements]
        conditions = (c for c in walk(self.store.value, tir.Comparison) if self.analyzer.is_pure(c))
        tested = {var for condition in conditions for var in walk(condition, tir.Var)}
        return {outer.var, inner.var}.isdisjoint(tested) and all(
            step is not None and big == step * extent for big, step in strides
        )

    def plain_axes(self, load: Element) -> list[IterVar] | None:
        """The axes that index `load`, if each index is just one of them, and none comes twice."""
        by_var: dict[PrimExpr, IterVar] = {axis.var: axis for axis in self.axes}
        indices = [i for i, n in zip(load.indices, load.buffer.shape) if not op.is_const(n, 1)]
        axes = [by_var.pop(index) for index in indices if index in by_var]
        return axes if len(axes) == len(indices) else None

    def reads_once(self, load: BufferLoad) -> bool:
        """Whether the stage reads each element of a buffer exactly once."""
        axes = self.plain_axes(load)
        sizes = [self.analyzer.poly(n) for n in load.buffer.shape if not op.is_const(n, 1)]
        return (
            axes is not None
            and len(axes) == len(self.axes)
            and sizes == [self.analyzer.poly(a.dom.extent) for a in axes]
        )


def usual_bytes(buffer: tir.Buffer) -> int:
    """Its size, with a guess for each open dimension."""
    return math.prod(op.const_int(n) or USUAL_SIDE for n in buffer.shape) * buffer.dtype.itemsize


@until_built(maxsize=256)
def match_stages(func: PrimFunc) -> list[Stage] | None:
    """The stages of a kernel that is a sequence of plain loop nests, each of which fills a dense
    buffer of its own from those that are filled already."""
    if not isinstance(func.body, tir.BlockRealize):
        return None
    if any(x.kind is not ForKind.SERIAL or x.annotations for x in walk_statements(func.body, For)):
        return None
    tree = Tree(func)
    blocks = list(tree.blocks.values())[1:]
    if [tree.own_nest(realize) for realize in blocks] != list(statements(func.body.block.body)):
        return None
    if not all(isinstance(r.block.body, BufferStore) and is_plain_nest(tree, r) for r in blocks):
        return None
    stages = [Stage(realize.block) for realize in blocks]
    pending = {*func.body.block.alloc_buffers, *(stage.store.buffer for stage in stages)}
    known = {*func.buffers, *func.body.block.alloc_buffers}
    if any(
        each.strides or (each.elem_offset is not None and not op.is_const(each.elem_offset, 0))
        for each in known
    ):
        return None
    for stage, realize in zip(stages, blocks):
        own, read = stage.store.buffer, {load.buffer for load in stage.loads}
        if own not in pending or not known >= {own, *read} or (read - {own}) & pending:
            return None
        if not _fills_its_buffer(stage) or not _is_self_contained(stage, tree, realize):
            return None
        pending.remove(own)
    return stages


def _fills_its_buffer(stage: Stage) -> bool:
    block, store = stage.block, stage.store
    axes = stage.plain_axes(store)
    sizes = [Analyzer().poly(n) for n in store.buffer.shape if not op.is_const(n, 1)]
    if axes is None or set(axes) != set(stage.spatial) or stage.extents(axes) != sizes:
        return False
    own_reads = [load for load in walk(store, BufferLoad) if load.buffer is store.buffer]
    if not stage.is_reduction:
        return not own_reads and block.init is None
    if not isinstance(block.init, BufferStore) or access_key(block.init) != access_key(store):
        return False
    is_alone = all(x.buffer is not store.buffer for x in walk(block.init.value, BufferLoad))
    return is_alone and match_reduction(block) is not None


def _is_self_contained(stage: Stage, tree: Tree, realize: tir.BlockRealize) -> bool:
    """Whether the block computes from its axes alone, which start at 0, and has no other effect."""
    block = stage.block
    checks = {call for call in walk(block, tir.Call) if call.op is builtin.CHECKED}
    if block.match_buffers or block.alloc_buffers or opaque_call(block, checks) is not None:
        return False
    loops = {loop.loop_var for loop in tree.own_loops(realize)}
    starts = all(op.is_const(axis.dom.min, 0) for axis in block.iter_vars)
    return starts and loops.isdisjoint(walk(block, tir.Var))


@dataclass(frozen=True)
class Contraction:
    """C[batch..., m..., n] += A[batch..., m..., k...] * B[batch..., k..., n].

    `A` may depend on `n` as well, as it does in a grouped or a depthwise convolution.
    """

    a: BufferLoad
    b: BufferLoad
    batch: list[IterVar]
    m: list[IterVar]
    n: IterVar


def match_contraction(stage: Stage, may_convert: bool = False) -> Contraction | None:
    """A sum of products in which some operand is used more than once."""
    reduction = match_reduction(stage.block) if stage.is_reduction else None
    if reduction is None or reduction.combiner is not tir.Add or not stage.spatial:
        return None
    factors = match_factors(stage) if may_convert else None
    match tuple(map(unconverted, factors)) if factors else reduction.source:
        case tir.Mul(BufferLoad() as a, BufferLoad() as b) | (BufferLoad() as a, BufferLoad() as b):
            pass
        case tir.Call(op=dot, args=(BufferLoad() as a, BufferLoad() as b, tir.IntImm())) if (
            dot.has_attr("holds")
        ):
            pass
        case _:
            return None
    *others, n = stage.spatial

    def spread(load: BufferLoad) -> tuple[bool, int]:
        return not stage.uses(load, n), sum(stage.uses(load, axis) for axis in others)

    b, a = sorted((b, a), key=spread)
    m = [axis for axis in others if not stage.uses(b, axis)]
    if not stage.uses(b, n) or (stage.uses(a, n) and not m):
        return None
    return Contraction(a, b, [axis for axis in others if stage.uses(b, axis)], m, n)


def match_grouped_product(stages: Sequence[Stage]) -> Contraction | None:
    """The second of two sums, if it scales and adds the dot products that the first has made.

    Its `a` is a load of the data's scales, and its `b` one of the matrix.
    """
    match [stage for stage in stages if stage.is_reduction]:
        case [dots, total] if any(x.op.has_attr("holds") for x in walk(dots.store, tir.Call)):
            pass
        case _:
            return None
    if len(dots.block.iter_vars) != 4 or not total.spatial:
        return None
    *m, n = total.spatial
    loads = [load for load in total.loads if load.buffer is not dots.store.buffer]
    a = next((load for load in loads if not total.uses(load, n)), None)
    b = next((load for load in loads if total.uses(load, n)), None)
    if a is None or b is None or len(loads) == len(total.loads):
        return None
    return None if any(total.uses(b, axis) for axis in m) else Contraction(a, b, [], m, n)


def match_factors(stage: Stage) -> tuple[PrimExpr, PrimExpr] | None:
    """The two values whose products it sums."""
    reduction = match_reduction(stage.block) if stage.is_reduction else None
    if reduction is None or reduction.combiner is not tir.Add:
        return None
    product = unconverted(reduction.source)
    return (product.a, product.b) if isinstance(product, tir.Mul) else None


def unconverted(value: PrimExpr) -> PrimExpr:
    return unconverted(value.value) if isinstance(value, tir.Cast) else value


@dataclass(frozen=True)
class Depthwise:
    """A contraction that slides a window over an image, each channel by itself."""

    rows: IterVar  # of the result; the columns and the channels follow, perhaps after more
    stride: int
    reach: int  # the rows of the image that one row of the result reads
    row_size: int  # the pixels in a row of the image
    channels: int


def match_depthwise(stage: Stage) -> Depthwise | None:
    product = match_contraction(stage)
    if product is None or product.batch or product.a.indices[-1] is not product.n.var:
        return None
    image, taps = product.a, {axis.var for axis in stage.axes if axis.is_reduction}
    indices = list(map(stage.analyzer.poly, image.indices))
    at = next((at for at, index in enumerate(indices) if index.variables & taps), None)
    channels = op.const_int(product.n.dom.extent)
    if at is None or channels is None:
        return None
    for rows in product.m[:-1]:
        stride, rest = indices[at].split(Leaf.of_var(rows.var))
        least, most = stage.analyzer.interval(rest)
        if (stride.constant or 0) > 0 and least == 0 and isinstance(most, int):
            size = op.const_int(op.product(image.buffer.shape[at + 1 : -1])) or USUAL_SIDE
            return Depthwise(rows, stride.constant or 1, most + 1, size, channels)
    return None
