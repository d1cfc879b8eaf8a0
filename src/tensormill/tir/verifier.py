"""Checks that a PrimFunc makes sense: scopes, dtypes and constant indices."""

from __future__ import annotations

from typing import NoReturn

from tensormill.base.dtype import BOOL
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, walk
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.expr import Buffer, BufferLoad, PrimExpr, ProducerLoad, Select, Var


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
        case s.IfThenElse() | s.AssertStmt():
            _require_condition(stmt.condition, place)
        case s.LetStmt() if stmt.var.dtype != stmt.value.dtype:
            _fail(f"{stmt.var.name!r} is {stmt.var.dtype}, but is given {stmt.value.dtype}", place)
        case s.BufferStore():
            _verify_access(stmt, place)
            lanes = stmt.indices[-1].dtype.lanes if stmt.indices else 1
            if stmt.value.dtype.lanes != lanes:
                _fail(f"{stmt.value.dtype} is stored to {lanes} of {stmt.buffer.name!r}", place)
    for child in stmt.children():
        if isinstance(child, s.Stmt):
            _verify(child, inner, place, loop_vars)
        elif child not in introduced:
            _verify_uses(child, defined if isinstance(child, PrimExpr) else inner, place)


def _introduced_by(stmt: s.Stmt) -> set[Var]:
    match stmt:
        case s.For(loop_var=var) | s.LetStmt(var=var) | s.Allocate(buffer=Buffer(data=var)):
            return {var}
        case s.Block():
            return {axis.var for axis in stmt.iter_vars} | {b.data for b in stmt.alloc_buffers}
    return set()


def _verify_uses(root: Node, defined: frozenset[Var], place: Node) -> None:
    for current in walk(root, Node):
        match current:
            case Var() if current not in defined:
                _fail(f"{current.name!r} is used outside the scope that defines it", place)
            case BufferLoad():
                _verify_access(current, place)
            case Select() if current.true_value.dtype != current.false_value.dtype:
                _fail("the two sides of a select have different dtypes", place)
            case ProducerLoad():
                _fail(f"the tensor {current.producer.name!r} has no buffer", place)


def _verify_access(access: BufferLoad | s.BufferStore, place: Node) -> None:
    buffer = access.buffer
    _require_integers(access.indices, f"an index of {buffer.name!r}", place)
    for index, extent in zip(access.indices, buffer.shape):
        position, size = op.const_int(index), op.const_int(extent)
        if position is not None and size and not 0 <= position < size:
            _fail(f"index {position} is out of bounds for {buffer.name!r} (size {size})", place)


def _require_integers(values: tuple[PrimExpr, ...], what: str, place: Node) -> None:
    for value in values:
        if not value.dtype.is_integer:
            _fail(f"{what} must be an integer, not {value.dtype}", place)


def _require_condition(condition: PrimExpr, place: Node) -> None:
    if condition.dtype != BOOL:
        _fail(f"a condition must be bool, not {condition.dtype}", place)


def _fail(message: str, place: Node) -> NoReturn:
    raise InvalidValueError(message, at=place.span)
