"""In a device function, make an operation of tensor cores of each nest that `ExpandFragments` left.

Afterwards an `Allocate` in a scope "wmma.…" counts fragments, whose type it notes as `FRAGMENT`.
An operation has the arguments of `tir.op.fragments`, and an address is an `ADDRESS_OF`.
"""

from __future__ import annotations

from typing import NamedTuple

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError, UnsupportedError, located
from tensormill.ir import Node, Op, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.device_function import THREADS, is_device_function
from tensormill.lowering.gpu.expand_fragments import ACCUMULATOR, MARK, ROW_MAJOR, A, B, Form
from tensormill.lowering.gpu.threads import current_gpu
from tensormill.schedule.structure import unconverted
from tensormill.target.tensor_cores import FACTORS, ROW_ALIGNMENT, TILE_ALIGNMENT, WARP
from tensormill.tir import BufferLoad, BufferStore, Call, For, PrimExpr, PrimFunc, Var, builtin, op
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.scope import Scope, rewrite_in_scope
from tensormill.tir.stmt import walk_statements

FRAGMENT = "fragment"

Access = BufferLoad | BufferStore
_ACCESSES: tuple[type[Access], ...] = (BufferLoad, BufferStore)


class Fragment(NamedTuple):
    scope: str
    dtype: str
    m: int
    n: int
    k: int
    layout: str  # an accumulator has none


def LowerTensorCores() -> Pass:
    return function_pass("LowerTensorCores", _lower_tensor_cores)


def _lower_tensor_cores(func: PrimFunc) -> PrimFunc:
    allocations = walk_statements(func.body, tir.Allocate)
    scopes = {a.buffer_var: a.storage_scope for a in allocations if a.storage_scope[:5] == "wmma."}
    if not (scopes and is_device_function(func)):
        return func
    if not current_gpu().compute_capability:
        data, scope = next(iter(scopes.items()))
        raise UnsupportedError(f'{data.name!r} has the scope {scope}, which only "cuda" has')
    lowerer = _Lowerer(func, scopes)
    body = rewrite_in_scope(func.body, Scope(func), lowerer.lower)
    for access in walk(body, _ACCESSES):
        if access.buffer.data in scopes:
            raise UnsupportedError(
                f"only tensor cores can reach the elements of {access.buffer.name!r}, which has "
                f"the scope {scopes[access.buffer.data]}",
                hint="tensorize every block that uses it", at=access.span,
            )  # fmt: skip
    return func.with_body(body)


class _Lowerer:
    def __init__(self, func: PrimFunc, scopes: dict[Var, str]) -> None:
        self.scopes = scopes
        self.types: dict[Var, Fragment] = {}
        self.threads_along_x = int(func.attrs[THREADS][0])
        # Index arithmetic puts the value of a binding in place of its variable.
        self.thread_names = {
            call: op.cast(let.var, call.dtype)
            for let in walk_statements(func.body, tir.LetStmt)
            if isinstance(call := unconverted(let.value), Call) and call.op is builtin.THREAD_INDEX
        }

    def lower(self, old: Node, new: Node, scope: Scope) -> Node | None:
        if isinstance(new, tir.Allocate) and (kind := self.types.get(new.buffer_var)):
            rows, columns = Form(*kind[2:]).extents(kind.scope)
            count = op.ceildiv(op.product(new.extents), rows * columns)
            return new.replace(extents=[count], annotations={**new.annotations, FRAGMENT: kind})
        if isinstance(old, For) and MARK in old.annotations:
            guard = op.all(*(each.condition for each in walk_statements(old, tir.IfThenElse)))
            with located(old.span):
                call = self._operation(old, scope)
                self._require_whole_warps([guard, call], scope)
            operation = tir.Evaluate(substitute(call, self.thread_names), span=old.span)
            return operation if op.is_const(guard, 1) else tir.IfThenElse(guard, operation)
        return None

    def _operation(self, nest: For, scope: Scope) -> PrimExpr:
        name, m, n, k, layout = nest.annotations[MARK].split()
        intrinsic, form = Op.get(name), Form(int(m), int(n), int(k), layout)
        loops, stores = list(walk_statements(nest, For)), list(walk_statements(nest, BufferStore))
        is_product = intrinsic is builtin.MMA_SYNC
        if len(loops) != 2 + is_product or any(walk_statements(nest, tir.Evaluate)):
            raise UnsupportedError(
                "tensor cores cannot take a tile that threads share out or race for"
            )
        for loop in loops:
            scope = Scope(loop, scope)
        tile, store = _Tile(loops, scope), stores[-1]
        if intrinsic is builtin.FILL_FRAGMENT:
            data, index = self._fragment(store, tile, form)
            value = op.cast(store.value, store.value.dtype.working)
            return op.tvm_fill_fragment(data, *form[:3], index, value)
        if is_product:
            loads = (load for each in stores[::-1] for load in walk(each.value, BufferLoad))
            by_scope = {self._scope_of(load): load for load in loads}
            _require_dtypes(by_scope[A].dtype, by_scope[B].dtype, store.buffer.dtype)
            operands: list[Access] = [store, *(by_scope[each] for each in (A, B, ACCUMULATOR))]
            return op.tvm_mma_sync(*(x for at in operands for x in self._fragment(at, tile, form)))
        assert isinstance(store.value, BufferLoad)
        held, outside = (store, store.value)[:: 1 if intrinsic is builtin.LOAD_MATRIX else -1]
        data, index = self._fragment(held, tile, form, is_moved=True)
        return op.call("handle", intrinsic, data, *form[:3], index, *tile.address(outside), layout)

    def _scope_of(self, fragment: Access) -> str:
        if fragment.buffer.data not in self.scopes:
            raise UnsupportedError(
                f"a warp must hold a constant number of the fragments of {fragment.buffer.name!r}",
                hint="use compute_at, to bring all that touch it under the loop of the warps",
            )
        return self.scopes[fragment.buffer.data]

    def _fragment(
        self, access: Access, tile: _Tile, form: Form, is_moved: bool = False
    ) -> tuple[Var, PrimExpr]:
        buffer, scope = access.buffer, self._scope_of(access)
        layout = form.layout if is_moved or scope == ACCUMULATOR else None
        known = self.types.get(buffer.data)
        if layout is None:  # a factor of a product, which a load has given its layout
            layout = known.layout if known else ROW_MAJOR
        kind = Fragment(scope, buffer.dtype, *form[:3], "" if scope == ACCUMULATOR else layout)
        if self.types.setdefault(buffer.data, kind) != kind:
            raise InvalidValueError(f"the fragments of {buffer.name!r} differ in shape or layout")
        rows, columns = form._replace(layout=layout).as_stored(scope, form.extents(scope))
        return buffer.data, tile.number(access, rows, columns)

    def _require_whole_warps(self, values: list[PrimExpr], scope: Scope) -> None:
        if self.threads_along_x % WARP:
            raise InvalidValueError(
                f"tensor cores need whole warps, but threadIdx.x counts {self.threads_along_x}",
                hint=f"bind {WARP} threads of a fetch to threadIdx.x, and the warps to threadIdx.y",
            )
        warp, lane, analyzer = Var("warp", INT64), Var("lane", INT64), Analyzer()
        analyzer.bind(lane, tir.Range.of(op.int64(WARP)))
        places = {
            call: op.cast(warp * WARP + lane, call.dtype)
            for call in self.thread_names
            if str(getattr(call.args[0], "value", "")) == "threadIdx.x"
        }
        guards = [outer.guard for outer in scope.outward() if outer.guard is not None]
        bounds = [loop.extent for loop in scope.loops]
        for value in (*guards, *bounds, *values):
            by_lane = substitute(substitute(value, _bindings(scope)), places)
            if lane in set(walk(analyzer.simplify(by_lane), Var)):
                raise InvalidValueError(
                    f"the threads of a warp use tensor cores together, but differ in {value}",
                    hint="give each warp its tiles by threadIdx.y or threadIdx.z",
                )


def _bindings(scope: Scope) -> dict[Var, PrimExpr]:
    values: dict[Var, PrimExpr] = {}
    for outer in reversed(list(scope.outward())):
        if isinstance(outer.owner, tir.LetStmt):
            values[outer.owner.var] = substitute(outer.owner.value, values)
    return values


def _require_dtypes(a: str, b: str, sums: str) -> None:
    if a != b or a not in FACTORS or sums not in FACTORS[a].sums:
        raise UnsupportedError(f"tensor cores cannot sum products of {a} and {b} in {sums}")
    if current_gpu().compute_capability < (least := FACTORS[a].least_capability):
        raise UnsupportedError(
            f'tensor cores for {a} need the target "cuda -arch=sm_{least}" or later'
        )


class _Tile(NamedTuple):
    loops: list[For]
    scope: Scope

    def place(self, access: Access) -> tuple[Poly, Poly]:
        """The offset of the first element that the loops reach, and the stride of their rows."""
        start, steps = self.scope.analyzer.poly(access.indices[0]), []
        for loop in self.loops:
            step, start = start.split(Leaf.of_var(loop.loop_var))
            steps += [step] if step != 0 else []
        inner = {loop.loop_var for loop in self.loops}
        strides = [step for step in steps if step != 1]
        if len(steps) != 2 or len(strides) != 1 or inner & (start.variables | strides[0].variables):
            raise UnsupportedError(f"tensor cores need whole rows of {access.buffer.name!r}")
        return start, strides[0]

    def address(self, access: Access) -> tuple[PrimExpr, PrimExpr]:
        (start, stride), buffer = self.place(access), access.buffer
        itemsize = buffer.dtype.itemsize
        for what, count, alignment in (
            ("its offset", start, min(TILE_ALIGNMENT, 16 * itemsize)),
            ("its stride", stride, ROW_ALIGNMENT),
        ):
            if not self._divides(alignment // itemsize, count):
                raise UnsupportedError(
                    f"tensor cores cannot take this tile of {buffer.name!r}: {what} may not be a "
                    f"multiple of {alignment} bytes",
                    hint="stage it in shared memory, with rows of whole tiles",
                )
        dtype = access.indices[0].dtype
        return op.address_of(buffer[start.to_expr(dtype)]), stride.to_expr(dtype)

    def number(self, access: Access, rows: int, columns: int) -> PrimExpr:
        start, stride = self.place(access)
        width, poly = stride.constant or 1, self.scope.analyzer.poly
        row, column = (
            poly(each(start.to_expr(INT64), width)) for each in (op.floordiv, op.floormod)
        )
        if width % columns or not (self._divides(rows, row) and self._divides(columns, column)):
            raise UnsupportedError(f"the fragments of {access.buffer.name!r} must be whole tiles")
        number = row.to_expr(INT64) // rows * (width // columns) + column.to_expr(INT64) // columns
        return poly(number).to_expr(access.indices[0].dtype)

    def _divides(self, divisor: int, count: Poly) -> bool:
        return self.scope.analyzer.can_prove(count.to_expr(INT64) % divisor == 0)
