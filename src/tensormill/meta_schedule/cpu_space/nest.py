"""A stage in plain numbers, from which a plan for it can be judged with no IR at hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill import tir
from tensormill.base.dtype import FLOAT32
from tensormill.dlight.inlining import top_blocks
from tensormill.ir import walk
from tensormill.meta_schedule.cpu_space.outline import Form, Size, forms_of
from tensormill.schedule import Schedule
from tensormill.schedule.block_axes import match_reduction
from tensormill.schedule.structure import Element, Stage
from tensormill.schedule.tree import access_key
from tensormill.target import Target
from tensormill.tir import BufferLoad, PrimExpr, builtin, op
from tensormill.tir.arith.polynomial import Leaf

_GUARDS = (builtin.IF_THEN_ELSE, builtin.CHECKED)
_INSTRUCTIONS = (builtin.FABS, builtin.FLOOR, builtin.CEIL, builtin.FMA)
_DIVISIONS = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)
# In additions.
_EXTREMUM_COST = 2  # it passes a NaN on
_DIVISION_COST = 8
_FUNCTION_COST = 16


class Reach(NamedTuple):
    """How many places along one axis of its buffer a tile reads: `least`, and `slopes` more for
    each further step along each axis of the tile."""

    least: int
    slopes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Operand:
    """The accesses to one buffer that move alike."""

    strides: tuple[int | None, ...]  # in elements, along each axis; None where that is uneven
    itemsize: int
    count: int
    read: int | None  # its number for `reindex`, if it can be copied ahead
    producer: int | None  # the nest that writes it
    reaches: tuple[Reach, ...]  # along each spatial axis of that nest

    def uses(self, axis: int) -> bool:
        return self.strides[axis] != 0


@dataclass(frozen=True, eq=False)
class Formula:
    operands: tuple[Operand, ...]
    operations: tuple[tuple[frozenset[int], float], ...]  # costs, by the axes that they vary with

    @property
    def cost(self) -> float:
        return sum(cost for _, cost in self.operations)


@dataclass(frozen=True, eq=False)
class Nest:
    """Its first `rank` axes are spatial, and the others reduce."""

    form: Form
    extents: tuple[int, ...]
    is_open: tuple[bool, ...]
    rank: int
    lanes: int
    step: Formula  # of the reduction; or of an element, where there is none
    epilogue: Formula
    result: Operand
    is_output: bool

    @property
    def reduces(self) -> bool:
        return len(self.extents) > self.rank

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.step.operands, *self.epilogue.operands)


def nests_of(sch: Schedule, target: Target, size: Size) -> list[Nest]:
    """The stages of an outline's schedule, which is used up."""
    blocks, forms = top_blocks(sch), forms_of(sch)
    stores = [form.impose(sch, blocks, range(len(form.groups))) for form in forms]
    writers: dict[tir.Buffer, tuple[int, Stage]] = {}
    nests = []
    for at, (form, store) in enumerate(zip(forms, stores)):
        stage, last = Stage(sch.get(blocks[form.position])), Stage(sch.get(store))
        axes = stage.block.iter_vars[: len(form.groups)]
        own, after = (_Reader(each, len(axes), size, writers) for each in (stage, last))
        reduction = match_reduction(stage.block) if stage.is_reduction else None
        dtypes = [stage.store.buffer.dtype, *(load.dtype for load in stage.loads)]
        dtypes += [FLOAT32] * any(each.is_float for each in dtypes)  # narrower ones are widened
        nest = Nest(
            form,
            extents=tuple(size(axis.dom.extent) for axis in axes),
            is_open=tuple(op.const_int(axis.dom.extent) is None for axis in axes),
            rank=sum(not axis.is_reduction for axis in axes),
            lanes=target.vector_lanes(max(dtypes, key=lambda x: (x.is_float, x.bits))),
            step=own.formula(stage.store.buffer),
            epilogue=after.formula(stage.store.buffer) if reduction else Formula((), ()),
            result=after.operand([last.store]),
            is_output=last.store.buffer in sch.func.buffers,
        )
        nests.append(nest)
        writers[last.store.buffer] = at, last
    return nests


class _Reader:
    """Describes a stage along `rank` axes, of which it may lack those that reduce."""

    def __init__(
        self, stage: Stage, rank: int, size: Size, writers: Mapping[tir.Buffer, tuple[int, Stage]]
    ) -> None:
        self.stage, self.size, self.writers = stage, size, writers
        self.axes = stage.block.iter_vars[:rank]
        self.missing = (0,) * (rank - len(self.axes))

    def formula(self, sums: tir.Buffer) -> Formula:
        alike: dict[object, list[Element]] = {}
        for load in self.stage.loads:
            if load.buffer is not sums:
                alike.setdefault((load.buffer, self._strides(load)), []).append(load)
        return Formula(tuple(map(self.operand, alike.values())), self._operations())

    def operand(self, elements: Sequence[Element]) -> Operand:
        first = elements[0]
        producer, writer = self.writers.get(first.buffer, (None, None))
        dimensions = [] if writer is None else _dimensions(writer)
        is_copyable = len(elements) == 1 and isinstance(first, BufferLoad) and self._is_plain(first)
        keys = list(map(access_key, self.stage.loads))
        return Operand(
            self._strides(first),
            first.buffer.dtype.itemsize,
            len(elements),
            keys.index(access_key(first)) if is_copyable else None,
            producer,
            tuple(self._reach(elements, at) for at in dimensions),
        )

    def _strides(self, element: Element) -> tuple[int | None, ...]:
        stage = self.stage
        found = (stage.stride(element, axis) for axis in self.axes)
        sizes = (None if x is None else self.size(x.to_expr(op.int64(0).dtype)) for x in found)
        return (*sizes, *self.missing)

    def _reach(self, elements: Sequence[Element], dimension: int) -> Reach:
        indices = [self.stage.analyzer.poly(each.indices[dimension]) for each in elements]
        slopes = []
        for axis in self.axes:
            slope, rest = indices[0].split(Leaf.of_var(axis.var))
            slopes.append(abs(slope.constant or 0) + (axis.var in rest.variables))
        offsets = [index.offset for index in indices]
        least = max(offsets) - min(offsets) + 1
        whole = self.size(elements[0].buffer.shape[dimension])
        return Reach(least if indices[0].is_pure else whole, (*slopes, *self.missing))

    def _is_plain(self, load: BufferLoad) -> bool:
        """Whether it is always made, and is no index, for which a copy's padding would not do."""
        if self.stage.block.init and access_key(load) in map(
            access_key, walk(self.stage.block.init, BufferLoad)
        ):
            return False
        for part in walk(self.stage.store.value, (tir.Call, tir.And, tir.Or, BufferLoad)):
            is_delicate = not isinstance(part, tir.Call) or part.op in _GUARDS
            inner = (x for child in part.children() for x in walk(child, BufferLoad))
            if is_delicate and any(access_key(x) == access_key(load) for x in inner):
                return False
        return self.stage.offset(load).is_pure

    def _operations(self) -> tuple[tuple[frozenset[int], float], ...]:
        places = {axis.var: at for at, axis in enumerate(self.axes)}
        distinct: dict[object, int] = {}  # what is written twice is computed once
        numbers: dict[PrimExpr, int] = {}
        costs: Counter[frozenset[int]] = Counter()

        def number(expr: Any) -> int:
            if expr in numbers:
                return numbers[expr]
            if isinstance(expr, BufferLoad | tir.Var):
                key: object = access_key(expr) if isinstance(expr, BufferLoad) else id(expr)
            else:
                parts = (child for child in expr.children() if isinstance(child, PrimExpr))
                key = (type(expr), getattr(expr, "op", None), *map(number, parts))
            if key not in distinct:
                costs[frozenset(places[v] for v in walk(expr, tir.Var) if v in places)] += _cost(
                    expr
                )
            numbers[expr] = distinct.setdefault(key, len(distinct))
            return numbers[expr]

        number(self.stage.store.value)
        reduction = match_reduction(self.stage.block) if self.stage.is_reduction else None
        if reduction and reduction.combiner is tir.Add and isinstance(reduction.source, tir.Mul):
            costs[frozenset(places.values())] -= reduction.source.dtype.is_float  # one instruction
        return tuple((axes, max(cost, 0)) for axes, cost in costs.items() if cost)


def _dimensions(stage: Stage) -> list[int]:
    """The dimension of its buffer that each axis of a stage runs along."""
    places = {index: at for at, index in enumerate(stage.store.indices)}
    return [places[axis.var] for axis in stage.block.iter_vars if axis.var in places]


def _cost(expr: PrimExpr) -> int:
    if isinstance(expr, BufferLoad | tir.Var | tir.IntImm | tir.FloatImm):
        return 0
    if isinstance(expr, tir.Call) and expr.op.get_attr("libm") and expr.op not in _INSTRUCTIONS:
        return _FUNCTION_COST
    if isinstance(expr, tir.Min | tir.Max) and expr.dtype.is_float:
        return _EXTREMUM_COST
    return _DIVISION_COST if isinstance(expr, _DIVISIONS) else 1
