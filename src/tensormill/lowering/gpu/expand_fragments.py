"""Write each operation of tensor cores as the loops that it stands for, with a mark on them.

    T.tvm_load_matrix_sync(F.data, …, A.access_ptr("r"), …)   ->   for i, j in T.grid(16, 16):
                                                                       F[i, j] = A[i, j]

So buffers are placed, compacted and given barriers as if there were no tensor cores, and no other
pass knows of them. `LowerTensorCores` then makes an operation of each marked nest again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError, UnsupportedError, located
from tensormill.ir import Node, structural_equal, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import (
    Buffer,
    BufferLoad,
    Call,
    Evaluate,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.indirect import buffer_at, views_in
from tensormill.tir.layout import flat_position, is_dense, strides_of
from tensormill.tir.scope import Scope, rewrite_in_scope, scoped_nodes
from tensormill.tir.stmt import sequence, serial_loop, walk_statements

MARK = "pragma_tensor_cores"  # the name of the operation, `m`, `n`, `k`, and the layout
A, B, ACCUMULATOR = SCOPES = "wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"
ROW_MAJOR, COL_MAJOR = "row_major", "col_major"

_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))

Element = Callable[[PrimExpr, PrimExpr], BufferLoad]  # of a matrix, by its row and column


class Form(NamedTuple):
    """What is in a buffer's fragments."""

    m: int
    n: int
    k: int
    layout: str

    def extents(self, scope: str) -> tuple[int, int]:
        return {A: (self.m, self.k), B: (self.k, self.n)}.get(scope, (self.m, self.n))

    def as_stored(self, scope: str, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """A factor's tile lies as it did in memory, and an accumulator's always in rows."""
        return pair[::-1] if self.layout == COL_MAJOR and scope != ACCUMULATOR else pair


def ExpandFragments() -> Pass:
    return function_pass("ExpandFragments", _expand_fragments)


def stores_of_warps(root: Stmt) -> set[tir.BufferStore]:
    """Those that the lanes of a warp make together, each some of the elements."""
    nests = (loop for loop in walk_statements(root, tir.For) if MARK in loop.annotations)
    return {store for nest in nests for store in walk_statements(nest, tir.BufferStore)}


def _expand_fragments(func: PrimFunc) -> PrimFunc:
    if not any(call.op in builtin.ON_FRAGMENTS for call in walk(func.body, Call)):
        return func
    forms: dict[Buffer, Form] = {}
    for stmt, scope in scoped_nodes(func.body, Scope(func)):
        if (call := _operation(stmt)) is not None and call.op is not builtin.MMA_SYNC:
            with located(stmt.span):
                forms.setdefault(_owner(_buffer(call.args[0], scope), scope), _form(call))

    def expand(old: Node, _: Node, scope: Scope) -> Stmt | None:
        if (call := _operation(old)) is None:
            return None
        with located(old.span):
            nest = (
                _product(call, scope, forms) if call.op is builtin.MMA_SYNC else _move(call, scope)
            )
        return nest.replace(span=old.span)

    return func.with_body(rewrite_in_scope(func.body, Scope(func), expand))


def _operation(stmt: Node) -> Call | None:
    call = stmt.value if isinstance(stmt, Evaluate) else None
    return call if isinstance(call, Call) and call.op in builtin.ON_FRAGMENTS else None


def _form(call: Call) -> Form:
    shape = tuple(map(op.const_int, call.args[1:4]))
    if shape not in _SHAPES:
        allowed = ", ".join(map(str, _SHAPES))
        raise UnsupportedError(f"(m, n, k) must be one of {allowed}, not {call.args[1:4]}")
    last = call.args[-1]
    layout = ROW_MAJOR if call.op is builtin.FILL_FRAGMENT else getattr(last, "value", None)
    if not isinstance(layout, str) or layout not in (ROW_MAJOR, COL_MAJOR):
        raise InvalidValueError(f'a layout is "{ROW_MAJOR}" or "{COL_MAJOR}", not {last}')
    return Form(*_SHAPES[_SHAPES.index(shape)], layout)


def _buffer(data: PrimExpr, scope: Scope) -> Buffer:
    owners = (outer.owner for outer in scope.outward())
    declared = (each.buffer for each in owners if isinstance(each, tir.DeclBuffer))
    found = next((buffer for buffer in declared if buffer.data is data), None)
    if found is None and isinstance(data, Var):
        found = buffer_at(data, scope)
    if found is None:
        raise UnsupportedError(f"tensor cores take the `data` of a buffer, and {data} is not one")
    return found


def _owner(buffer: Buffer, scope: Scope) -> Buffer:
    views = views_in(scope)
    while buffer in views:
        buffer = views[buffer].buffer
    return buffer


def _fragment(
    data: PrimExpr, index: PrimExpr, scope: Scope, form: Form, allowed: Sequence[str]
) -> Element:
    buffer = _buffer(data, scope)
    use = _owner(buffer, scope).scope()
    if use not in allowed:
        raise InvalidValueError(
            f"{buffer.name!r} must have the scope {' or '.join(allowed)} here, not {use}"
        )
    rows, columns = form.as_stored(use, form.extents(use))
    tile = [*[1] * len(buffer.shape), rows, columns][-len(buffer.shape) :]
    tile = [rows * columns] if len(buffer.shape) == 1 else tile
    counts = [(op.const_int(extent) or 0) / side for extent, side in zip(buffer.shape, tile)]
    is_one_tile = counts == [1] * len(tile)
    if not (is_one_tile or (buffer not in views_in(scope) and all(n % 1 == 0 < n for n in counts))):
        raise UnsupportedError(
            f"{buffer.name!r} must be a view of one {rows}×{columns} tile, or consist of such tiles"
        )
    index = op.const(0) if is_one_tile else index  # a view's counts in the buffer behind it
    place = op.unflatten_index(index, [op.int64(int(n)) for n in counts])

    def element(row: PrimExpr, column: PrimExpr) -> BufferLoad:
        i, j = form.as_stored(use, (row, column))
        inside = [i * columns + j] if len(tile) == 1 else [*[0] * (len(tile) - 2), i, j]
        return buffer[[at * side + offset for at, side, offset in zip(place, tile, inside)]]

    return element


def _memory(address: PrimExpr, stride: PrimExpr, scope: Scope, layout: str) -> Element:
    match address:
        case Call(op=builtin.ACCESS_PTR, args=(kind, data, start, *_)) if kind.dtype.lanes == 1:
            buffer = _buffer(data, scope)
        case Call(op=builtin.ADDRESS_OF, args=(BufferLoad(buffer=buffer) as first,)):
            start = flat_position(buffer, first.indices)
        case _:
            raise UnsupportedError("tensor cores take an address from access_ptr or address_of")
    start = op.int64(start) - op.int64(0 if buffer.elem_offset is None else buffer.elem_offset)
    equal = scope.analyzer.can_prove_equal
    steps = strides_of(buffer)
    is_tile = len(steps) == 2 and equal(start, 0) and equal(steps[0], stride)
    if not (is_tile or is_dense(buffer.replace(elem_offset=None))):
        raise UnsupportedError(f"tensor cores must take the rows of {buffer.name!r} from its start")

    def element(row: PrimExpr, column: PrimExpr) -> BufferLoad:
        i, j = (row, column) if layout == ROW_MAJOR else (column, row)
        position = start + i * op.int64(stride) + j
        return buffer[[i, j] if is_tile else op.unflatten_index(position, buffer.shape)]

    return element


def _move(call: Call, scope: Scope) -> Stmt:
    form, (data, _, _, _, index, *rest) = _form(call), call.args
    allowed = SCOPES if call.op is builtin.LOAD_MATRIX else [ACCUMULATOR]
    i, j = Var("row", INT64), Var("column", INT64)
    place = _fragment(data, index, scope, form, allowed)(i, j)
    extents = form.extents(_owner(place.buffer, scope).scope())
    if call.op is builtin.FILL_FRAGMENT:
        return _marked(call, form, (i, j), extents, _assign(place, op.cast(rest[0], place.dtype)))
    outside = _memory(rest[0], rest[1], scope, form.layout)(i, j)
    ends = (place, outside) if call.op is builtin.LOAD_MATRIX else (outside, place)
    return _marked(call, form, (i, j), extents, _assign(*ends))


def _product(call: Call, scope: Scope, forms: dict[Buffer, Form]) -> Stmt:
    operands = list(zip(call.args[::2], call.args[1::2], (ACCUMULATOR, A, B, ACCUMULATOR)))
    owners = [_owner(_buffer(data, scope), scope) for data, _, _ in operands]
    for owner in owners[1:]:
        if owner not in forms:
            raise InvalidValueError(
                f"no tensor-core operation loads or fills {owner.name!r}",
                hint="tensorize the block that writes it",
            )
    form_a, form_b, form = own = [forms[owner] for owner in owners[1:]]
    if len({each[:3] for each in own}) > 1:
        raise InvalidValueError("the fragments of one product must have the same (m, n, k)")
    notes = (outer.owner.block.annotations for outer in scope.outward() if _is_block(outer.owner))
    loaded = f"{form_a.layout} {form_b.layout}"
    if (wanted := next(notes, {}).get(builtin.FACTOR_LAYOUTS, loaded)) != loaded:
        raise InvalidValueError(
            f"this product takes its factors as {wanted}, but they were loaded as {loaded}",
            hint="take the intrinsics from one `get_wmma_intrin_group`",
        )
    d, a, b, c = (
        _fragment(data, index, scope, its_form, [use])
        for (data, index, use), its_form in zip(operands, [form, *own])
    )
    i, j, k = (Var(name, INT64) for name in ("row", "column", "depth"))
    total = d(i, j)
    step = _assign(total, total + op.cast(a(i, k), total.dtype) * op.cast(b(k, j), total.dtype))
    start = [] if structural_equal(total, c(i, j)) else [_assign(total, c(i, j))]
    body = sequence([*start, serial_loop(k, op.int64(form.k), step)])
    return _marked(call, form, (i, j), (form.m, form.n), body)


def _is_block(owner: object) -> TypeGuard[tir.BlockRealize]:
    return isinstance(owner, tir.BlockRealize)


def _assign(place: BufferLoad, value: PrimExpr) -> Stmt:
    """In a block of its own, as the analyses expect of a store that fills a buffer."""
    store = tir.BufferStore(place.buffer, value, place.indices)
    return tir.BlockRealize((), op.const(True), tir.Block((), (), (), "element", store))


def _marked(call: Call, form: Form, at: Sequence[Var], extents: Sequence[int], body: Stmt) -> Stmt:
    rows = serial_loop(at[0], op.int64(extents[0]), serial_loop(at[1], op.int64(extents[1]), body))
    return rows.replace(annotations={MARK: " ".join(map(str, (call.op.name, *form)))})
