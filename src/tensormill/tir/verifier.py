"""Checks that a PrimFunc makes sense: scopes, dtypes and constant indices."""

from __future__ import annotations

from typing import NoReturn

from tensormill.base.dtype import BOOL
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, walk
from tensormill.runtime.abi import SHOWN_VALUES
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir import stmt as s
from tensormill.tir.expr import Buffer, BufferLoad, Call, PrimExpr, ProducerLoad, Select, Var


def verify_well_formed(func: s.PrimFunc, assert_mode: bool = True) -> bool:
    """Raise an error that names the first fault; without `assert_mode`, answer False instead."""
    try:
        defined = {*func.params, *func.shape_vars, *(buffer.data for buffer in func.buffers)}
        _verify(func.body, frozenset(defined), func, set())
    except InvalidValueError:
        if assert_mode:
            raise
        return False
    return True


def _verify(stmt: s.Stmt, defined: frozenset[Var], place: Node, loop_vars: set[Var]) -> None:
    place = stmt if stmt.span else place
    introduced = _introduced_by(stmt)
    for var in introduced:
        if var in defined:
            _fail(f"{var.name!r} is defined again inside its own scope", place)
    inner = defined.union(introduced)
    match stmt:
        case s.For():
            if stmt.loop_var in loop_vars:
                _fail(f"two loops share the variable {stmt.loop_var.name!r}", place)
            loop_vars.add(stmt.loop_var)
            _require_integers((stmt.loop_var, stmt.min, stmt.extent), "a loop's range", place)
        case s.BlockRealize():
            if len(stmt.iter_values) != len(stmt.block.iter_vars):
                _fail(f"block {stmt.block.name_hint!r} needs one value for each axis", place)
            _require_condition(stmt.predicate, place)
        case s.IfThenElse():
            _require_condition(stmt.condition, place)
        case s.AssertStmt():
            _require_condition(stmt.condition, place)
            _verify_message(stmt.message, len(stmt.shown), place)
        case s.LetStmt() if stmt.var.dtype != stmt.value.dtype:
            _fail(f"{stmt.var.name!r} is {stmt.var.dtype}, but is given {stmt.value.dtype}", place)
        case s.BufferStore():
            _verify_access(stmt, stmt, place)
            lanes = stmt.indices[-1].dtype.lanes if stmt.indices else 1
            if stmt.value.dtype.lanes != lanes:
                _fail(f"{stmt.value.dtype} is stored to {lanes} of {stmt.buffer.name!r}", place)
    binds_first_child = isinstance(stmt, s.For | s.LetStmt | s.Allocate)
    for child in stmt.children()[binds_first_child:]:
        if isinstance(child, s.Stmt):
            _verify(child, inner, place, loop_vars)
        else:
            _verify_uses(child, defined if isinstance(child, PrimExpr) else inner, place)


def _introduced_by(stmt: s.Stmt) -> set[Var]:
    match stmt:
        case s.For(loop_var=var) | s.LetStmt(var=var) | s.Allocate(buffer_var=var):
            return {var}
        case s.Block():
            return {axis.var for axis in stmt.iter_vars} | {b.data for b in stmt.alloc_buffers}
    return set()


def _verify_uses(root: Node, defined: frozenset[Var], place: Node) -> None:
    for current in walk(root, Node):
        match current:
            case Var() if current not in defined:
                _fail(f"{current.name!r} is used outside the scope that defines it", place)
            case Buffer() if any(True for n in current.shape for _ in walk(n, BufferLoad)):
                _fail(f"the size of {current.name!r} must not be loaded from memory", place)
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
            case e.IntImm(dtype, value) if not dtype.limits[0] <= value <= dtype.limits[1]:
                _fail(f"the constant {value} does not fit in {dtype}", place)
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
    """Whether `access` lies on one side of an `if_then_else`, which may never be taken."""
    choices = (call for call in walk(root, Call) if call.op is builtin.IF_THEN_ELSE)
    sides = (side for call in choices for side in call.args[1:])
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
        message.replace(":dtype}", "}").format(*[0] * shown)
    except (AttributeError, LookupError, TypeError, ValueError):
        _fail(f"{message!r} is not a format string over {shown} values; double its braces", place)


def _fail(message: str, place: Node) -> NoReturn:
    raise InvalidValueError(message, at=place.span)
