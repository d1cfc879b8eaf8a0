"""Checks that a PrimFunc makes sense: scopes, dtypes and constant indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NoReturn

from tensormill.base.dtype import BOOL
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, walk
from tensormill.runtime.abi import SHOWN_VALUES
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir import stmt as s
from tensormill.tir.definitions import THREAD_KEYS, defined_by, view_vars
from tensormill.tir.expr import Buffer, BufferLoad, Call, PrimExpr, ProducerLoad, Select, Var
from tensormill.tir.layout import reach_of
from tensormill.tir.nesting import allow_nesting


def verify_well_formed(func: s.PrimFunc, assert_mode: bool = True) -> bool:
    """Raise an error that names the first fault; without `assert_mode`, answer False instead."""
    allow_nesting(func)
    try:
        for buffer in func.buffers:
            if any(True for _ in walk(buffer, BufferLoad)):
                _fail(f"the size of {buffer.name!r} must not be loaded from memory", func)
        storage = {buffer.data: _byte_count(buffer) for buffer in func.buffers}
        defined = frozenset((*func.params, *func.shape_vars, *storage))
        _Verifier(storage).statement(func.body, defined, func)
    except InvalidValueError:
        if assert_mode:
            raise
        return False
    return True


class _Verifier:
    def __init__(self, storage: dict[Var, int | None]) -> None:
        self._storage = storage  # the bytes behind an address, where that is a constant
        self._loop_vars: set[Var] = set()

    def statement(self, stmt: s.Stmt, defined: frozenset[Var], place: Node) -> None:
        place = stmt if stmt.span else place
        introduced = defined_by(stmt)
        if not isinstance(stmt, s.AttrStmt):  # a thread axis may be launched again
            _require_new(introduced, defined, place)
        if isinstance(stmt, s.Block):
            for view in stmt.match_buffers:
                _verify_view(view, view if view.span else place)
                introduced += view_vars(view)
        inner = defined.union(introduced) if introduced else defined
        _verify_fields(stmt, place)
        self._track(stmt, place)
        children = stmt.children()
        if isinstance(stmt, s.AttrStmt):  # its node may be anything
            children = [stmt.value, stmt.body]
        if isinstance(stmt, s.For) and stmt.thread_binding is not None:  # it only names an axis
            children = [child for child in children if child is not stmt.thread_binding]
        for child in children[isinstance(stmt, s.For | s.LetStmt | s.Allocate) :]:
            if isinstance(child, s.Stmt):
                self.statement(child, inner, place)
            else:
                _verify_uses(child, defined if isinstance(child, PrimExpr) else inner, place)

    def _track(self, stmt: s.Stmt, place: Node) -> None:
        match stmt:
            case s.For(loop_var=var):
                if var in self._loop_vars:
                    _fail(f"two loops share the variable {var.name!r}", place)
                self._loop_vars.add(var)
            case s.Allocate(buffer_var=var):
                self._storage[var] = _byte_count(Buffer(var, stmt.dtype, stmt.extents))
            case s.Block():
                self._storage |= {buffer.data: _byte_count(buffer) for buffer in stmt.alloc_buffers}
            case s.DeclBuffer(buffer=buffer):
                needed, there = _byte_count(buffer), self._storage.get(buffer.data)
                if needed is not None and there is not None and needed > there:
                    _fail(
                        f"{buffer.name!r} needs {needed} bytes, but its storage has {there}", place
                    )


def _byte_count(buffer: Buffer) -> int | None:
    if not all(isinstance(extent, e.IntImm) for extent in buffer.shape):
        return None
    return op.const_int(reach_of(buffer) * buffer.dtype.itemsize)


def _require_new(variables: Sequence[Var], defined: frozenset[Var], place: Node) -> None:
    for var in variables:
        if var in defined:
            _fail(f"{var.name!r} is defined again inside its own scope", place)


def _verify_fields(stmt: s.Stmt, place: Node) -> None:
    match stmt:
        case s.For():
            _verify_loop(stmt, place)
        case s.BlockRealize():
            if len(stmt.iter_values) != len(stmt.block.iter_vars):
                _fail(f"block {stmt.block.name_hint!r} needs one value for each axis", place)
            _require_condition(stmt.predicate, place)
        case s.IfThenElse() | s.While():
            _require_condition(stmt.condition, place)
        case s.AssertStmt():
            _require_condition(stmt.condition, place)
            _verify_message(stmt.message, len(stmt.shown), place)
        case s.LetStmt(var, value) if var.dtype != value.dtype:
            _fail(f"{var.name!r} is {var.dtype}, but is given {value.dtype}", place)
        case s.Allocate():
            _require_integers(stmt.extents, f"the size of {stmt.buffer_var.name!r}", place)
            _require_condition(stmt.condition, place)
        case s.AttrStmt() if stmt.attr_key in THREAD_KEYS:
            if not isinstance(stmt.node, e.IterVar):
                _fail(f"the node of {stmt.attr_key!r} must be a thread axis", place)
            _require_integers((stmt.value,), "a count of threads", place)
        case s.BufferStore():
            _verify_access(stmt, stmt, place)
            lanes = stmt.buffer.dtype.lanes * (stmt.indices[-1].dtype.lanes if stmt.indices else 1)
            if stmt.value.dtype.lanes != lanes:
                _fail(f"{stmt.value.dtype} is stored to {lanes} of {stmt.buffer.name!r}", place)


def _verify_loop(loop: s.For, place: Node) -> None:
    step = op.const(1) if loop.step is None else loop.step
    bounds = (loop.loop_var, loop.min, loop.extent, step)
    _require_integers(bounds, "a loop's range", place)
    if any(bound.dtype.lanes > 1 for bound in bounds):
        _fail("a loop's range must not be a vector", place)
    if isinstance(step, e.IntImm) and step.value <= 0:
        _fail(s.BAD_STEP.format(step.value), place)
    if loop.kind is s.ForKind.PARALLEL:
        for stmt in s.walk_statements(loop.body, s.Evaluate):
            if isinstance(stmt.value, Call) and stmt.value.op is builtin.RET:
                _fail("cannot return from inside a parallel loop", stmt if stmt.span else place)


def _verify_view(view: s.MatchBufferRegion, place: Node) -> None:
    buffer, source, region = view.buffer, view.source.buffer, view.source.region
    mismatch = f"{buffer.name!r} cannot match this part of {source.name!r}"
    if buffer.dtype != source.dtype:
        _fail(f"{mismatch}: it holds {buffer.dtype}, not {source.dtype}", place)
    dropped = len(region) - len(buffer.shape)
    if len(region) != len(source.shape) or dropped < 0:
        _fail(f"{mismatch}: their ranks do not fit", place)
    for axis, (wanted, part) in enumerate(zip([*[op.const(1)] * dropped, *buffer.shape], region)):
        size, extent = op.const_int(wanted), op.const_int(part.extent)
        if size is not None and extent is not None and size != extent:
            _fail(f"{mismatch}: dimension {axis} has size {extent}, not {size}", place)


def _in_scope(root: Node) -> Iterator[Node]:
    """Like `walk`, but it does not enter a `Let`."""
    seen, stack = set(), [root]
    while stack:
        current = stack.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            if not isinstance(current, e.Let):
                stack += current.children()[::-1]


def _verify_uses(root: Node, defined: frozenset[Var], place: Node) -> None:
    for current in _in_scope(root):
        match current:
            case Var() if current not in defined:
                _fail(f"{current.name!r} is used outside the scope that defines it", place)
            case e.Let(var, value, body):
                _require_new([var], defined, place)
                _verify_uses(value, defined, place)
                _verify_uses(body, defined | {var}, place)
            case Buffer() if current.strides and len(current.strides) != len(current.shape):
                _fail(f"{current.name!r} needs one stride for each dimension", place)
            case BufferLoad():
                _verify_access(current, root, place)
            case Select(condition, a, b) | Call(op=builtin.IF_THEN_ELSE, args=(condition, a, b)):
                if a.dtype != b.dtype:
                    _fail("the two sides of a select have different dtypes", place)
                by_lane = isinstance(current, Select) and condition.dtype.lanes > 1
                _require_condition(condition, place, a.dtype.lanes if by_lane else 1)
            case e.And() | e.Or() | e.Not():
                _require_condition(current.a, place, current.dtype.lanes)
            case e.Sub() | e.Div() | e.Mod() | e.FloorDiv() | e.FloorMod() if current.dtype.is_bool:
                _fail(f"{type(current).__name__} takes numbers, not {current.dtype}", place)
            case Call(dtype, builtin.REINTERPRET, (bits,)) if bits.dtype.itemsize != dtype.itemsize:
                _fail(f"cannot reinterpret {bits.dtype} as {dtype}: their sizes differ", place)
            case Call(op=builtin.CHECKED, args=(_, condition, e.StringImm(message), *shown)):
                _require_condition(condition, place)
                _verify_message(message, len(shown), place)
            case ProducerLoad():
                _fail(f"the tensor {current.producer.name!r} has no buffer", place)


def _verify_access(access: BufferLoad | s.BufferStore, root: Node, place: Node) -> None:
    buffer = access.buffer
    _require_integers(access.indices, f"an index of {buffer.name!r}", place)
    if any(index.dtype.lanes > 1 for index in access.indices[:-1]):
        _fail(f"only the last index of {buffer.name!r} may be a vector", place)
    if access.predicate is not None:
        lanes = access.indices[-1].dtype.lanes if access.indices else 1
        if lanes == 1:
            _fail(f"a scalar access to {buffer.name!r} cannot have a predicate", place)
        _require_condition(access.predicate, place, lanes)
    for index, extent in zip(access.indices, buffer.shape):
        position, size = op.const_int(index), op.const_int(extent)
        if position is not None and size and not 0 <= position < size:
            if _is_conditional(access, root):
                continue
            _fail(f"index {position} is out of bounds for {buffer.name!r} (size {size})", place)


def _is_conditional(access: Node, root: Node) -> bool:
    """Whether `access` may never happen: it is a mere address, or a side of an `if_then_else`."""
    calls = list(walk(root, Call))
    if any(call.op is builtin.ADDRESS_OF and call.args[0] is access for call in calls):
        return True
    sides = (side for call in calls if call.op is builtin.IF_THEN_ELSE for side in call.args[1:])
    return any(load is access for side in sides for load in walk(side, BufferLoad))


def _require_integers(values: tuple[PrimExpr, ...], what: str, place: Node) -> None:
    for value in values:
        if not value.dtype.is_integer:
            _fail(f"{what} must be an integer, not {value.dtype}", place)


def _require_condition(condition: PrimExpr, place: Node, lanes: int = 1) -> None:
    if condition.dtype != BOOL.with_lanes(lanes):
        _fail(f"a condition must be {BOOL.with_lanes(lanes)}, not {condition.dtype}", place)


def _verify_message(message: str, shown: int, place: Node) -> None:
    if shown > SHOWN_VALUES:
        _fail(f"a check can show at most {SHOWN_VALUES} values, not {shown}", place)
    try:
        message.replace(":dtype}", "}").replace(":device}", "}").format(*[0] * shown)
    except (AttributeError, LookupError, TypeError, ValueError):
        _fail(f"{message!r} is not a format string over {shown} values; double its braces", place)


def _fail(message: str, place: Node) -> NoReturn:
    raise InvalidValueError(message, at=place.span)
