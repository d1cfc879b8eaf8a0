"""The statements of TensorIR, and its functions."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeVar

from tensormill.base.dtype import INT32, DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.base.surface import internal
from tensormill.ir import EMPTY_MAP, BaseFunc, Binds, Derived, Hint, Node, node, walk
from tensormill.ir.nodes import FrozenMap, set_slot
from tensormill.tir import op
from tensormill.tir.expr import Buffer, IntImm, IterVar, PrimExpr, Range, Var
from tensormill.tir.layout import is_dense, reach_of

S = TypeVar("S", bound="Stmt")

# The keys of the `AttrStmt` that `T.launch_thread` makes.
THREAD_KEYS = ("thread_extent", "virtual_thread")
# A block keeps its number in another process, where it must differ from those that are made there.
_block_ids = itertools.count(1 + int.from_bytes(os.urandom(6)))


class Stmt(Node):
    __slots__ = ()


@node
class BufferStore(Stmt):
    """The last index may be a vector. Lanes whose `predicate` is false write nothing."""

    buffer: Buffer
    value: PrimExpr
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None = None

    def __post_init__(self) -> None:
        self.buffer.require_rank(self.indices)
        if self.value.dtype.scalar != self.buffer.dtype.scalar:
            raise InvalidTypeError(
                f"cannot store {self.value.dtype} in {self.buffer.name!r}, "
                f"a buffer of {self.buffer.dtype}",
                at=self.span,
            )


@node
class Evaluate(Stmt):
    value: PrimExpr


@node
class SeqStmt(Stmt):
    seq: tuple[Stmt, ...]

    def __getitem__(self, position: int) -> Stmt:
        return self.seq[position]

    def __len__(self) -> int:
        return len(self.seq)

    def __bool__(self) -> bool:
        return True


@node
class LetStmt(Stmt):
    var: Binds[Var]
    value: PrimExpr
    body: Stmt


@node
class AssertStmt(Stmt):
    """Unless `condition` holds, fail with `message`, a format string over the integers `shown`.

    Then `body` runs, if there is one. Checks in a row are better kept flat, in a sequence.
    """

    condition: PrimExpr
    message: str
    body: Stmt | None = None
    shown: tuple[PrimExpr, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.message, str):  # a StringImm, as TVM has it, is plain text
            set_slot(self, "message", op.literal(self.message.value))


@node
class AttrStmt(Stmt):
    """A note on `body`, such as the "thread_extent" of the thread axis `node`."""

    node: Binds[Node | Any]
    attr_key: str
    value: PrimExpr
    body: Stmt

    def definitions(self) -> list[Var]:
        is_launch = self.attr_key in THREAD_KEYS
        return [self.node.var] if is_launch and isinstance(self.node, IterVar) else []


@node
class While(Stmt):
    condition: PrimExpr
    body: Stmt


@node
class IfThenElse(Stmt):
    condition: PrimExpr
    then_case: Stmt
    else_case: Stmt | None = None


class ForKind(IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


BAD_STEP = "the step of a loop must be positive, not {0}"


@node
class For(Stmt):
    """Run `body` for each `loop_var` in [min, min + extent). The variable identifies the loop."""

    loop_var: Binds[Var]
    min: PrimExpr
    extent: PrimExpr
    kind: ForKind
    body: Stmt
    thread_binding: Binds[IterVar | None] = None
    annotations: Mapping[str, Any] = EMPTY_MAP
    step: PrimExpr | None = None  # None is 1; `extent` is still the length of the range

    def __post_init__(self) -> None:
        if type(self.kind) is not ForKind:  # users and saved IR give its number
            set_slot(self, "kind", ForKind(self.kind))
        if self.min.dtype is not self.loop_var.dtype and self.min.dtype.is_integer:
            set_slot(self, "min", op.cast(self.min, self.loop_var.dtype))
        axis = self.thread_binding
        if axis is not None and axis.var is self.loop_var:  # a variable is defined only once
            set_slot(self, "thread_binding", axis.replace(var=axis.var.replace()))


@node
class Allocate(Stmt):
    """Point `buffer_var` at new storage, with undefined contents, while `body` runs.

    A `DeclBuffer` declares a buffer over it. Where `condition` is false the body must not use it.
    """

    buffer_var: Binds[Var]
    dtype: DataType
    extents: tuple[PrimExpr, ...]
    condition: PrimExpr
    body: Stmt
    annotations: Mapping[str, Any] = EMPTY_MAP
    storage_scope: str = "global"

    def __post_init__(self) -> None:
        set_slot(self, "dtype", DataType(self.dtype))


@node
class DeclBuffer(Stmt):
    """Declare `buffer` as a view of storage that exists already."""

    buffer: Buffer
    body: Stmt


@node
class BufferRegion(Node):
    buffer: Buffer
    region: tuple[Range, ...]


@node
class MatchBufferRegion(Node):
    """Inside its block, `buffer` is a view of `source`. That defines the variables in `buffer`."""

    buffer: Binds[Buffer]
    source: BufferRegion


class _Accessing(Stmt):
    __slots__ = ()

    @property
    def reads(self) -> Sequence[BufferRegion]:
        return self._regions(written=False)

    @property
    def writes(self) -> Sequence[BufferRegion]:
        return self._regions(written=True)

    def _regions(self, written: bool) -> Sequence[BufferRegion]:
        from tensormill.tir.regions import block_regions  # the analysis needs these classes

        return block_regions(self, written)


@node
class Block(_Accessing):
    """A computation over `iter_vars`: the unit that a schedule moves.

    `init` runs before `body` wherever every reduction axis is at its start. `uid` survives
    rewriting, so that a schedule's handle finds its block again. What a block reads and writes
    is derived from its body (see `tir.regions`), so that it cannot go stale.
    """

    iter_vars: Binds[tuple[IterVar, ...]]
    reads: Derived[Sequence[BufferRegion]]
    writes: Derived[Sequence[BufferRegion]]
    name_hint: Hint[str]
    body: Stmt
    init: Stmt | None = None
    alloc_buffers: Binds[tuple[Buffer, ...]] = ()
    match_buffers: Binds[tuple[MatchBufferRegion, ...]] = ()
    annotations: Mapping[str, Any] = EMPTY_MAP
    uid: Hint[int] = 0

    def __post_init__(self) -> None:
        if not self.uid:
            set_slot(self, "uid", next(_block_ids))


@internal("bindings")
@node
class BlockRealize(Stmt):
    """Run `block` with its axes at `iter_values`, if `predicate` holds."""

    iter_values: tuple[PrimExpr, ...]
    predicate: PrimExpr
    block: Block

    @property
    def bindings(self) -> dict[Var, PrimExpr]:
        axes = self.block.iter_vars
        return {axis.var: value for axis, value in zip(axes, self.iter_values, strict=True)}


@node
class PrimFunc(BaseFunc):
    """A loop-level function. A parameter in `buffer_map` is a tensor; the others are scalars."""

    params: Binds[tuple[Var, ...]]
    body: Stmt
    ret_type: str | None = None  # the dtype of what `T.ret` returns
    buffer_map: Binds[Mapping[Var, Buffer]] = EMPTY_MAP
    attrs: Mapping[str, Any] = EMPTY_MAP

    def __post_init__(self) -> None:
        # As in TVM, a buffer among the parameters stands for a handle that maps to it.
        given: dict[Any, Var] = {
            p: Var(f"{p.name}_handle", p.data.dtype) for p in self.params if isinstance(p, Buffer)
        }
        if given:
            mapped = {**self.buffer_map, **{handle: buffer for buffer, handle in given.items()}}
            params = tuple(given.get(param, param) for param in self.params)
            set_slot(self, "params", params)
            set_slot(self, "buffer_map", FrozenMap({p: mapped[p] for p in params if p in mapped}))

    def with_body(self, body: Stmt, span: Any = None) -> PrimFunc:
        return self if body is self.body else self.replace(body=body)

    def definitions(self) -> list[Var]:
        return [*self.params, *(buffer.data for buffer in self.buffers), *self.shape_vars]

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """This function with some parameters or dimensions fixed; see `tir.specialize`."""
        from tensormill.tir.specialize import specialize  # it needs these classes

        return specialize(self, param_map)

    @property
    def buffers(self) -> list[Buffer]:
        """The tensor parameters, in order."""
        return [self.buffer_map[param] for param in self.params if param in self.buffer_map]

    @property
    def shape_vars(self) -> list[Var]:
        """The variables that are not parameters, and get their values from the tensors."""
        explicit = set(self.params)
        extents = [extent for buffer in self.buffers for extent in buffer.shape]
        extents += [stride for buffer in self.buffers for stride in buffer.strides]
        extents += [b.elem_offset for b in self.buffers if b.elem_offset is not None]
        found = dict.fromkeys(var for extent in extents for var in walk(extent, Var))
        return [var for var in found if var not in explicit]


NO_OP = Evaluate(IntImm(INT32, 0))


def is_no_op(stmt: Stmt | None) -> bool:
    return stmt is None or (isinstance(stmt, Evaluate) and isinstance(stmt.value, IntImm))


def statements(stmt: Stmt) -> Sequence[Stmt]:
    return stmt.seq if isinstance(stmt, SeqStmt) else (stmt,)


def walk_statements(root: Stmt, kind: type[S] | tuple[type[S], ...]) -> Iterator[S]:
    """Like `walk`, but quicker, since it enters no expression. A shared statement comes again."""
    stack = [root]
    while stack:
        current = stack.pop()
        if isinstance(current, kind):
            yield current
        stack += [child for child in current.children()[::-1] if isinstance(child, Stmt)]


def sequence(stmts: Iterable[Stmt]) -> Stmt:
    """`stmts` as one statement, flat and without no-ops."""
    flat = tuple(part for stmt in stmts for part in statements(stmt) if not is_no_op(part))
    return SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else NO_OP


def allocate(buffer: Buffer, body: Stmt) -> Allocate:
    """New storage for `buffer`, and its declaration, round `body`."""
    extents = buffer.shape if is_dense(buffer) else (reach_of(buffer),)
    declared = DeclBuffer(buffer, body)
    return Allocate(
        buffer.data, buffer.dtype, extents, op.const(True), declared, storage_scope=buffer.scope()
    )


def stmt_seq(*args: Stmt | PrimExpr) -> Stmt:
    """`sequence`, under TVM's name. An expression among the statements is evaluated."""
    return sequence(arg if isinstance(arg, Stmt) else Evaluate(arg) for arg in args)


def stmt_list(stmt: Stmt) -> list[Stmt]:
    return (
        [leaf for part in stmt.seq for leaf in stmt_list(part)]
        if isinstance(stmt, SeqStmt)
        else [stmt]
    )


def serial_loop(var: Var, extent: PrimExpr, body: Stmt) -> For:
    return For(var, IntImm(var.dtype, 0), op.cast(extent, var.dtype), ForKind.SERIAL, body)


def loop_nest(block: Block) -> Stmt:
    """`block` under one serial loop for each of its axes."""
    axes = block.iter_vars
    loop_vars = [Var(axis.var.name.removeprefix("v_"), axis.var.dtype) for axis in axes]
    values = tuple(var + axis.dom.min for var, axis in zip(loop_vars, axes))
    nest: Stmt = BlockRealize(values, op.const(True), block)
    for var, axis in zip(reversed(loop_vars), reversed(axes)):
        nest = serial_loop(var, axis.dom.extent, nest)
    return nest


def root_block(body: Stmt, alloc_buffers: Iterable[Buffer] = ()) -> BlockRealize:
    """The body of a function that can be scheduled: a block with no axes round everything."""
    block = Block((), (), (), "root", body, alloc_buffers=tuple(alloc_buffers))
    return BlockRealize((), op.const(True), block)


def make_prim_func(buffers: Sequence[Buffer], body: Stmt, scalars: Sequence[Var] = ()) -> PrimFunc:
    """A function of `buffers`, which never overlap, and then of `scalars`."""
    handles = {Var(f"{buffer.name}_handle", buffer.data.dtype): buffer for buffer in buffers}
    return PrimFunc((*handles, *scalars), body, buffer_map=handles, attrs={"tir.noalias": True})
