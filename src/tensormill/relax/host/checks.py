"""Matching values against StructInfo at run time, which also gives dimensions their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Span, substitute
from tensormill.lowering import words as w
from tensormill.lowering.structures import check_fit, quoted, read_argument
from tensormill.relax.base import StructInfo
from tensormill.relax.host.frame import Frame, Owned
from tensormill.relax.host.routines import holds
from tensormill.relax.host.values import Fields, Held, Scalar, Sizes, Value, box_of, shared
from tensormill.relax.struct_info import (
    UNKNOWN_RANK,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.runtime.graph_abi import Box, Holds
from tensormill.tir import AssertStmt, PrimExpr, SizeVar, Var, op
from tensormill.tir.arith import Analyzer


def placed(check: AssertStmt, span: Span | None) -> AssertStmt:
    return check.replace(message=check.message + op.literal(f"\n  at {span}")) if span else check


def conform(
    frame: Frame, value: Value, info: StructInfo, label: str, span: Span | None = None
) -> Value:
    """`value`, checked and taken apart as far as `info` goes."""
    matcher = Matcher(frame, span)
    result = matcher.match(value, info, label)
    matcher.finish()
    return result


class Matcher:
    """Matches several values together, since one may give a dimension that another is checked by.

    A label is part of a format string.
    """

    def __init__(self, frame: Frame, span: Span | None = None) -> None:
        self._frame, self._span = frame, span
        # What the StructInfo says, what the value says, and the place of that.
        self._sizes: list[tuple[PrimExpr, PrimExpr, str]] = []
        self._sources: dict[Var, str] = {}

    def _require(self, condition: PrimExpr, message: str, *shown: PrimExpr) -> None:
        if not op.is_const(condition, 1):
            self._frame.emit(placed(AssertStmt(condition, message, shown=shown), self._span))

    def match(self, value: Value, info: Any, label: str) -> Value:
        match info:
            case TensorStructInfo():
                return self._tensor(value, info, label)
            case TupleStructInfo():
                given = self._fields(value, len(info.fields), label)
                labels = [f"field {at} of {label}" for at in range(len(given))]
                return Fields(list(map(self.match, given, info.fields, labels)))
            case ShapeStructInfo():
                return self._shape(value, info, label)
            case PrimStructInfo():
                return self._scalar(value, info, label)
        return value  # a function is checked when it is called

    def _box(self, value: Value, held: Holds, message: str) -> PrimExpr:
        self._require(holds(box := box_of(self._frame, value), held), message)
        return box

    def _fields(self, value: Value, count: int, label: str) -> Sequence[Value]:
        if isinstance(value, Fields) and len(value.fields) == count:
            return value.fields
        box = self._box(value, Holds.TUPLE, f"{label} must be a tuple")
        given = w.get(box, Box.count)
        self._require(given == count, f"{label} must have {count} fields, not {{0}}", given)
        return [shared(self._frame, w.item(box, at)) for at in range(count)]

    def _extents(self, box: PrimExpr, rank: int, label: str) -> list[PrimExpr]:
        given = w.get(box, Box.count)
        self._require(given == rank, f"{label} must have rank {rank}, not {{0}}", given)
        return [w.item(box, axis) for axis in range(rank)]

    def _agree(self, wanted: Any, given: Sequence[PrimExpr], label: str) -> None:
        for axis, pair in enumerate(zip(wanted or (), given)):
            self._sizes.append((*pair, f"dimension {axis} of {label}"))

    def _tensor(self, value: Value, info: TensorStructInfo, label: str) -> Value:
        is_tensor = isinstance(value, Held) and isinstance(value.info, TensorStructInfo)
        own = value.info if isinstance(value, Held) and is_tensor else TensorStructInfo(dtype=None)
        if not is_tensor:
            box = self._box(value, Holds.TENSOR, f"{label} must be a tensor")
            is_boxed = isinstance(value, Held) and isinstance(value.memory, Owned)
            value = value if is_boxed else shared(self._frame, box)
        assert isinstance(value, Held)
        if info.dtype not in ("", own.dtype):
            given = w.dtype_of(box_of(self._frame, value))
            message = f"{label} must have dtype {info.dtype}, not {{0:dtype}}"
            self._require(given == info.dtype.dlpack, message, given)
        if own.shape is not None and info.ndim in (UNKNOWN_RANK, own.ndim):
            self._agree(info.shape, own.shape.values, label)
            return value if own.dtype else Held(own.replace(dtype=info.dtype), value.memory)
        dtype, shape = own.dtype or info.dtype, info.shape
        if info.ndim != UNKNOWN_RANK:
            extents = self._extents(box_of(self._frame, value), info.ndim, label)
            self._agree(shape, extents, label)
            if shape is None:
                shape = [self._frame.pinned(extent, "extent") for extent in extents]
        return Held(TensorStructInfo(shape, dtype), value.memory, value.is_view)

    def _shape(self, value: Value, info: ShapeStructInfo, label: str) -> Value:
        if not isinstance(value, Sizes) or info.ndim not in (UNKNOWN_RANK, len(value.extents)):
            box = self._box(value, Holds.SHAPE, f"{label} must be a shape")
            if info.ndim == UNKNOWN_RANK:
                return value
            extents = self._extents(box, info.ndim, label)
            value = Sizes([self._frame.pinned(extent, "extent") for extent in extents])
        self._agree(info.values, value.extents, label)
        return value

    def _scalar(self, value: Value, info: PrimStructInfo, label: str) -> Value:
        dtype = info.dtype
        if not isinstance(value, Scalar) or value.value.dtype is not dtype:
            argument = w.as_argument(box_of(self._frame, value))
            number, checks = read_argument(argument, 0, dtype, label)
            self._frame.emit(*(placed(check, self._span) for check in checks))
            value = Scalar(self._frame.pinned(number))
        if info.value is not None:
            self._sizes.append((info.value, value.value, label))
        return value

    def require_fit(self, given: PrimExpr, dtype: Any, label: str, is_size: bool) -> None:
        checks = check_fit(op.int64(given), dtype, label, is_size)
        self._frame.emit(*(placed(check, self._span) for check in checks))

    def expect(self, wanted: PrimExpr, given: PrimExpr, place: str) -> None:
        self._sizes.append((wanted, given, place))

    def finish(self) -> None:
        """Variables that stand alone get their values first, and then those such as in `n * 4`."""
        pending = []
        for wanted, given, place in self._sizes:
            if isinstance(wanted, Var) and wanted not in self._frame.dimensions:
                self._define(wanted, given, place)
            else:
                pending.append((wanted, given, place))
        while pending:
            waiting = [each for each in pending if not self._settle(*each)]
            if len(waiting) == len(pending):
                wanted, _, place = waiting[0]
                raise InvalidValueError(
                    f"nothing gives {self._frame.unbound(wanted)[0].name!r} a value: "
                    f"{place} is {wanted}",
                    hint="use it alone as a dimension, or pass it in an R.Shape", at=self._span,
                )  # fmt: skip
            pending = waiting

    def _define(self, var: Var, value: PrimExpr, place: str) -> None:
        if var.dtype.is_integer:
            self.require_fit(value, var.dtype, place, isinstance(var, SizeVar))
        self._frame.define(var, op.cast(value, var.dtype))
        self._sources[var] = place

    def _settle(self, wanted: PrimExpr, given: PrimExpr, place: str) -> bool:
        """Check one size, unless it needs a variable that has no value yet."""
        analyzer, unbound = Analyzer(), self._frame.unbound(wanted)
        if len(unbound) == 1 and wanted.dtype.is_integer:
            return self._solve(unbound[0], op.int64(wanted), op.int64(given), place)
        if unbound:
            return False
        if wanted.dtype.is_float:
            self._require(wanted == given, f"{place} must be {op.literal(str(wanted))}")
        elif not (analyzer.is_pure(given) and analyzer.can_prove_equal(wanted, given)):
            verb = "have size" if place.startswith("dimension") else "be"
            message = f"{place} must {verb} {{1}}, not {{0}}"
            if isinstance(wanted, Var) and wanted in self._sources:
                message += f": it is {quoted(wanted.name)}, the same as {self._sources[wanted]}"
            elif not isinstance(wanted, tir.IntImm):
                message += f": it is {op.literal(str(wanted))}"
            self._require(wanted == given, message, op.int64(given), op.int64(wanted))
        return True

    def _solve(self, var: Var, wanted: PrimExpr, given: PrimExpr, place: str) -> bool:
        """Where `wanted` is `var * step + start` with a constant step."""
        analyzer = Analyzer()
        start, second = (substitute(wanted, {var: op.const(n, var.dtype)}) for n in (0, 1))
        step = analyzer.poly(second - start).constant
        if not step or not analyzer.can_prove_equal(wanted, op.cast(var, INT64) * step + start):
            return False
        value = op.floordiv(given - start, step)
        message = f"{place} is {{0}}, which is not of the form {op.literal(str(wanted))}"
        self._require(op.all(value * step + start == given, value >= 0), message, given)
        self._define(var, value, place)
        return True
