"""Whether a tile of a kernel does what the description of a tensor intrinsic says.

The two are compared with each block's axes replaced by their values, so the names, the order and
the dtypes of axes do not matter. A buffer of the description may be any region of the kernel's.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from tensormill.ir import Node, substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.tir import (
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferRegion,
    BufferStore,
    FloatImm,
    For,
    LetStmt,
    PrimExpr,
    PrimFunc,
    Range,
    SeqStmt,
    Stmt,
    Var,
    op,
)
from tensormill.tir.access import find_accesses
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.boxes import filled_box
from tensormill.tir.scope import Scope


def match_tile(tile: BlockRealize, known: Analyzer, desc: PrimFunc) -> dict[Buffer, BufferRegion]:
    """The region for each buffer of `desc`. `known` is what holds inside `tile`.

    The refusal names the first difference.
    """
    matcher = _Matcher(known, desc)
    matcher.match(tile.block.body, desc.body)
    return matcher.regions()


class _Matcher:
    def __init__(self, known: Analyzer, desc: PrimFunc) -> None:
        self.desc = desc
        self.known = known.fork()  # for guards, which may hold only thanks to the outer loops
        self.analyzer = Analyzer()  # for indices, which stay in terms of the tile's axes
        self.partners: dict[Var, PrimExpr] = {}
        self.inner: set[Var] = set()
        self.corners: dict[Buffer, tuple[Buffer, list[Poly]]] = {}

    def fail(self, reason: str, hint: str | None = None, **subjects: Any) -> NoReturn:
        raise ScheduleError(reason, hint=hint, **subjects)

    def differ(self, ours: Any, theirs: Any) -> NoReturn:
        self.fail(
            "it has {ours} where the description has {theirs}",
            ours=_summary(ours), theirs=_summary(theirs),
        )  # fmt: skip

    def match(self, ours: Any, theirs: Any) -> None:
        if isinstance(ours, BlockRealize) or isinstance(theirs, BlockRealize):
            self._blocks(ours, theirs)
        elif isinstance(ours, PrimExpr) and isinstance(theirs, PrimExpr) and self._is_index(theirs):
            if ours.dtype != theirs.dtype and not self._is_index(ours):
                self.differ(ours, theirs)
            if self.analyzer.poly(ours) != self._poly(theirs):
                self.differ(ours, theirs)
        elif type(ours) is not type(theirs):
            self.differ(ours, theirs)
        elif isinstance(ours, For):
            self._loops(ours, theirs)
        elif isinstance(ours, LetStmt):
            self.match(ours.value, theirs.value)
            self.partners[theirs.var] = ours.var
            self.inner.add(ours.var)
            self.match(ours.body, theirs.body)
        elif isinstance(ours, Var):
            if self.partners.get(theirs) is not ours:
                self.differ(ours, theirs)
        elif isinstance(ours, BufferLoad | BufferStore):
            self._elements(ours, theirs)
            self._fields(ours, theirs, skipped=("buffer", "indices"))
        else:
            self._fields(ours, theirs)

    def _is_index(self, expr: PrimExpr) -> bool:
        return is_index(expr) and self.analyzer.is_pure(expr)

    def _poly(self, theirs: PrimExpr) -> Poly:
        return self.analyzer.poly(substitute(theirs, self.partners))

    def _fields(self, ours: Node, theirs: Node, skipped: tuple[str, ...] = ()) -> None:
        for field in ours.node_fields:
            if field.is_hint or field.name in skipped:
                continue
            a, b = (getattr(side, field.name) for side in (ours, theirs))
            a, b = (part if isinstance(part, tuple) else (part,) for part in (a, b))
            if len(a) != len(b):
                self.differ(ours, theirs)
            for left, right in zip(a, b):
                if isinstance(left, PrimExpr | Stmt) and isinstance(right, PrimExpr | Stmt):
                    self.match(left, right)
                elif repr(left) != repr(right) if isinstance(ours, FloatImm) else left != right:
                    self.differ(ours, theirs)

    def _loops(self, ours: For, theirs: For) -> None:
        def bounds(loop: For) -> list[PrimExpr]:
            return [loop.min, loop.extent, op.const(1) if loop.step is None else loop.step]

        pairs = zip(bounds(ours), bounds(theirs))
        if any(self.analyzer.poly(a) != self._poly(b) for a, b in pairs):
            self.differ(ours, theirs)
        for analyzer in (self.analyzer, self.known):
            analyzer.bind(ours.loop_var, Range(ours.min, ours.extent))
        self.partners[theirs.loop_var] = op.cast(ours.loop_var, theirs.loop_var.dtype)
        self.inner.add(ours.loop_var)
        self.match(ours.body, theirs.body)

    def _blocks(self, ours: Stmt, theirs: Stmt) -> None:
        for side in (ours, theirs):
            if isinstance(side, BlockRealize):
                if side.block.alloc_buffers or side.block.match_buffers:
                    self.fail("block {inner} has buffers of its own", inner=side)
                if not self.known.can_prove(substitute(side.predicate, self.partners)):
                    self.fail(
                        "block {inner} runs only where {guard}, so a tile may be partial",
                        hint="make the tiles whole with pad_einsum",
                        inner=side, guard=side.predicate,
                    )  # fmt: skip
        (our_body, our_init, our_start), (body, init, start) = _opened(ours), _opened(theirs)
        if (our_init is None) != (init is None):
            self.fail(
                "only {which} has an init", hint="use decompose_reduction first",
                which="the description" if our_init is None else "the kernel",
            )  # fmt: skip
        if init is not None:
            starts = {self.analyzer.poly(value) for value in our_start}, set(map(self._poly, start))
            if starts[0] - {Poly.of(0)} != starts[1] - {Poly.of(0)}:
                self.fail("it reduces over other loops than the description")
            self.match(our_init, init)
        self.match(our_body, body)

    def _elements(self, ours: BufferLoad | BufferStore, theirs: BufferLoad | BufferStore) -> None:
        source, view = ours.buffer, theirs.buffer
        for what, a, b in (
            ("dtype", source.dtype, view.dtype),
            ("scope", source.scope(), view.scope()),
        ):
            if a != b:
                self.fail(
                    "{source} has the {what} {a}, but {view} in the description has {b}",
                    source=source, view=view, what=what, a=a, b=b,
                )  # fmt: skip
        if any(index.dtype.lanes > 1 for index in (*ours.indices, *theirs.indices)):
            self.fail("both must access {source} element by element", source=source)
        extra = len(source.shape) - len(view.shape)
        if extra < 0:
            self.fail("{source} has fewer dimensions than {view}", source=source, view=view)
        offsets = [Poly.of(0)] * extra + [self._poly(index) for index in theirs.indices]
        corner = [
            self.analyzer.poly(index) - offset for index, offset in zip(ours.indices, offsets)
        ]
        is_fixed = all(first.is_pure and self.inner.isdisjoint(first.variables) for first in corner)
        if not is_fixed or self.corners.setdefault(view, (source, corner)) != (source, corner):
            self.differ(source[ours.indices], view[theirs.indices])

    def regions(self) -> dict[Buffer, BufferRegion]:
        written = {store.buffer for store in walk(self.desc.body, BufferStore)}
        for access in find_accesses(self.desc.body, Scope(self.desc)):
            analyzer = access.scope.analyzer
            if not all(
                map(analyzer.is_below, access.indices, map(analyzer.poly, access.buffer.shape))
            ):
                self.fail("the description may index {view} out of bounds", view=access.buffer)
        regions = {}
        for view in self.desc.buffers:
            if view not in self.corners:
                self.fail("the description never uses {view}", view=view)
            source, corner = self.corners[view]
            if view in written and sum(s is source for s, _ in self.corners.values()) > 1:
                self.fail(
                    "{source} would be both {view} and another operand", source=source, view=view
                )
            extents = [op.const(1)] * (len(corner) - len(view.shape)) + list(view.shape)
            ranges = [
                Range(first.to_expr(size.dtype), op.cast(extent, size.dtype))
                for first, extent, size in zip(corner, extents, source.shape)
            ]
            regions[view] = BufferRegion(source, tuple(ranges))
            fits = (op.all(r.min >= 0, r.min + r.extent <= n) for r, n in zip(ranges, source.shape))
            if not all(map(self.known.can_prove, fits)) and not self._is_all_used(view):
                self.fail("{view} may reach beyond the end of {source}", source=source, view=view)
        return regions

    def _is_all_used(self, view: Buffer) -> bool:
        """Whether the description surely touches all of `view`, which is then in bounds."""
        scope = Scope(self.desc)
        accesses = (each for each in find_accesses(self.desc.body, scope) if each.buffer is view)
        boxes = (filled_box(access.indices, access.scope, 0) for access in accesses)
        whole = [(Poly.of(0), scope.analyzer.poly(extent)) for extent in view.shape]
        return any(box is not None and box.covers(whole, scope.analyzer) for box in boxes)


def _opened(stmt: Stmt) -> tuple[Stmt, Stmt | None, list[PrimExpr]]:
    """The body and the init without the axes, and what must be 0 for the init to run."""
    if not isinstance(stmt, BlockRealize):
        return stmt, None, []
    values: Mapping[Var, PrimExpr] = {v: op.cast(x, v.dtype) for v, x in stmt.bindings.items()}
    block = stmt.block
    start = [values[axis.var] - axis.dom.min for axis in block.iter_vars if axis.is_reduction]
    return substitute(block.body, values), block.init and substitute(block.init, values), start


def _summary(part: object) -> str:
    if isinstance(part, For):
        return f"a loop {part.loop_var.name} of {part.extent} iterations from {part.min}"
    if isinstance(part, SeqStmt):
        return f"{len(part.seq)} statements in a row"
    return f"`{str(part).strip().splitlines()[0]}`"
