"""A native loop over ONNX values, which can also collect a tensor from each round."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensormill import tir
from tensormill.base.dtype import BOOL, HANDLE, INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx import values as v
from tensormill.frontend.onnx.builder import GraphBuilder, UnknownRank, rank_of, shape_of, simplify
from tensormill.frontend.onnx.forms import Form, TensorForm, form_of, join
from tensormill.frontend.onnx.values import Ragged, Value
from tensormill.relax import Constant, Expr, PrimStructInfo, TensorStructInfo, Var
from tensormill.relax.expr import If, PrimValue, SeqExpr, Tuple, TupleGetItem, While
from tensormill.relax.op.builtin import alloc_tensor, call_tir_inplace
from tensormill.relax.op.nn.padding import Pad
from tensormill.runtime.tensor_spec import SHAPE_COLUMN
from tensormill.tir import PrimExpr, SizeVar, op
from tensormill.tir.stmt import serial_loop


class ChangingRank(UnsupportedError):
    """The body of a loop reads a tensor whose rank is not the same in all rounds."""


class Round(NamedTuple):
    state: Sequence[Value] = ()
    collected: Sequence[Expr] = ()
    goes_on: Expr | None = None  # a bool scalar; None never stops the loop


class Outcome(NamedTuple):
    state: list[Value]
    collected: list[Any]  # stacked, or ragged if the shapes may differ or sequences are asked for


def repeat(
    builder: GraphBuilder,
    count: PrimExpr | None,
    first: Round,
    body: Callable[[PrimExpr, list[Value]], Round],
    as_sequences: bool = False,
) -> Outcome:
    """Run `body(index, state)` at most `count` times.

    The body is converted again, for a more general state, until it gives what it takes.
    """
    forms, outer = [form_of(builder, value) for value in first.state], builder.loop
    known = _Findings() if outer is None else outer.of_next_loop(builder.span)
    if len(known.forms) == len(forms):
        forms = list(map(_as_open_as, forms, known.forms))
    while True:
        try:
            builder.loop, known.forms, known.loops_met = known, forms, 0
            loop = _Loop(builder, forms, body)
        except UnknownRank:
            if any(isinstance(form, TensorForm) and form.dims is None for form in forms):
                raise ChangingRank("a tensor that the loop carries changes its rank") from None
            raise
        finally:
            builder.loop = outer
        following = [join(a, form_of(builder, b)) for a, b in zip(forms, loop.round.state)]
        if following == forms:
            return loop.finish(count, first, as_sequences)
        forms = following


@dataclass
class _Findings:
    """An inner loop starts from the state that it had come to when the body round it was last
    converted. Otherwise each level of nesting would double the work."""

    forms: Sequence[Form] = ()
    loops_met: int = 0
    inner: dict[object, _Findings] = field(default_factory=dict)

    def of_next_loop(self, place: object) -> _Findings:
        self.loops_met += 1
        return self.inner.setdefault((self.loops_met, place), _Findings())


def _as_open_as(form: Form, earlier: Form) -> Form:
    if not (isinstance(form, TensorForm) and isinstance(earlier, TensorForm)):
        return form
    if form.dims is None or earlier.dims is None or len(form.dims) != len(earlier.dims):
        return form
    dims = tuple(None if old is None else new for new, old in zip(form.dims, earlier.dims))
    return TensorForm(form.dtype, dims)


class _Loop:
    def __init__(self, builder: GraphBuilder, forms: Sequence[Form], body: Any) -> None:
        self.builder, self.forms = builder, forms
        self.counter = Var("round", PrimStructInfo(INT64))
        self.carried = [Var("carried", info) for form in forms for info in form.infos()]

        def convert() -> Expr:
            self.index = _named(builder, self.counter)
            self.round: Round = body(self.index, self._unpacked(iter(self.carried)))
            return Tuple(())

        self.draft = builder.sequence(convert)

    def _unpacked(self, tensors: Iterator[Expr]) -> list[Value]:
        return [form.unpack(self.builder, tensors) for form in self.forms]

    def _packed(self, state: Sequence[Value]) -> list[Expr]:
        return [x for form, value in zip(self.forms, state) for x in form.pack(self.builder, value)]

    def finish(self, count: PrimExpr | None, first: Round, as_sequences: bool) -> Outcome:
        builder, last = self.builder, self.round
        can_stop = first.goes_on is not None or last.goes_on is not None
        known = None if can_stop or count is None else simplify(op.max(count, 0))
        logs = [_Log(form_of(builder, x), as_sequences, known) for x in last.collected]
        piles = [pile for log in logs for pile in log.piles]
        goes_on = Var("goes_on", TensorStructInfo((), BOOL))

        def flag(given: Expr | None) -> list[Expr]:
            return [Constant(np.array(True)) if given is None else given] if can_stop else []

        def condition() -> Expr:
            holds = op.const(True) if count is None else _named(builder, self.counter) < count
            if can_stop:
                holds = op.all(holds, builder.elements(goes_on, "the condition")[0])
            return PrimValue(holds)

        def one_round() -> Expr:
            builder.leaf(self.draft)
            grown = [x for log, item in zip(logs, last.collected) for x in log.add(builder, item)]
            state = self._packed(last.state)
            return Tuple((PrimValue(self.index + 1), *state, *grown, *flag(last.goes_on)))

        carried = [self.counter, *self.carried, *(x for pile in piles for x in pile.carried)]
        initial = [PrimValue(op.int64(0)), *self._packed(first.state)]
        initial += [x for pile in piles for x in pile.initial(builder)]
        result = builder.emit(
            While(
                (*carried, *[goes_on] * can_stop),
                (*initial, *flag(first.goes_on)),
                builder.sequence(condition),
                builder.sequence(one_round),
            )
        )
        fields = (TupleGetItem(result, at) for at in range(len(carried)))
        counter = next(fields)
        rounds = _named(builder, counter) if known is None else known
        state = self._unpacked(fields)
        return Outcome(state, [log.result(builder, fields, rounds) for log in logs])


def _named(builder: GraphBuilder, scalar: Expr) -> PrimExpr:
    builder.match_cast(scalar, PrimStructInfo(value=(size := SizeVar("count", INT64))))
    return size


class _Pile:
    """A vector that is appended to in place. Unless it is known, its room doubles as needed."""

    def __init__(self, dtype: DataType, room: int | None = None) -> None:
        self.room = room
        self.form = TensorForm(dtype, (None if room is None else op.int64(room),))
        self.carried = (Var("pile", self.form.infos()[0]), Var("used", PrimStructInfo(INT64)))

    def initial(self, builder: GraphBuilder) -> tuple[Expr, Expr]:
        dtype, used = self.form.dtype, PrimValue(op.int64(0))
        if self.room:  # the rounds fill all of it
            return builder.emit(alloc_tensor([op.int64(self.room)], dtype)), used
        return Constant(np.zeros(0, dtype.numpy)), used

    def add(self, builder: GraphBuilder, item: Expr, used: PrimExpr) -> list[Expr]:
        pile, item = self.form.unpack(builder, iter(self.carried)), v.flat(builder, item)
        needed = used + shape_of(item)[0]
        if self.room is None:
            larger = builder.sequence(lambda: Pad((op.int64(0), needed))(pile))
            roomy = If(PrimValue(needed > shape_of(pile)[0]), larger, SeqExpr((), pile))
            pile = self.form.unpack(builder, iter([roomy]))
        kernel = builder.add_func(_append_kernel(self.form.dtype), "append")
        call = call_tir_inplace(kernel, (item, pile), 1, pile.struct_info, [used])
        return [builder.emit(call), PrimValue(needed)]


def _append_kernel(dtype: DataType) -> tir.PrimFunc:
    item, pile = (op.decl_buffer([SizeVar(n, INT64)], dtype, n) for n in ("item", "pile"))
    buffers = {tir.Var(f"{buffer.name}_handle", HANDLE): buffer for buffer in (item, pile)}
    used, at = SizeVar("used", INT64), tir.Var("at", INT64)
    copy = serial_loop(at, item.shape[0], tir.BufferStore(pile, item[at], (used + at,)))
    return tir.PrimFunc((*buffers, used), copy, buffer_map=buffers)


class _Log:
    """The tensors of all rounds, with a table if their shapes are not known outside the loop."""

    def __init__(self, form: TensorForm, as_sequence: bool, rounds: PrimExpr | None) -> None:
        assert form.dims is not None
        self.dims: Any = form.dims
        has_table = as_sequence or any(extent is None for extent in self.dims)
        shape: Any = [rounds, *self.dims]
        room = None if has_table or rounds is None else op.const_int(op.product(shape))
        self.piles = [_Pile(form.dtype, room), *([_Pile(INT64)] if has_table else [])]

    def add(self, builder: GraphBuilder, item: Expr) -> list[Expr]:
        used = [_named(builder, pile.carried[1]) for pile in self.piles]
        items = [item, v.table_row(builder, used[0], item, SHAPE_COLUMN + rank_of(item))]
        return [
            x for pile, new, at in zip(self.piles, items, used) for x in pile.add(builder, new, at)
        ]

    def result(self, builder: GraphBuilder, fields: Iterator[Expr], rounds: PrimExpr) -> Value:
        def taken(pile: _Pile, shape: Sequence[Any] | None) -> Expr:
            vector, used = pile.form.unpack(builder, fields), next(fields)
            shape = [_named(builder, used)] if shape is None else shape
            return builder.reshape(v.rows(builder, vector, 0, op.product(shape)), shape)

        if len(self.piles) == 1:
            return taken(self.piles[0], [rounds, *self.dims])
        data, rank = taken(self.piles[0], None), len(self.dims)
        table = taken(self.piles[1], [rounds, op.int64(SHAPE_COLUMN + rank)])
        return Ragged(data, table, {rank: self.dims})


def first_shape(builder: GraphBuilder, sequence: Ragged) -> Sequence[PrimExpr]:
    """Of an empty sequence, the extents that are not known are 0."""
    table = builder.apply(Pad(tuple(map(op.int64, (0, 1, 0, 0)))), sequence.table)
    return v.row_of(builder, Ragged(sequence.data, table, sequence.shapes), op.int64(0))[1:]


def require_shape(builder: GraphBuilder, tensor: Expr, shape: Sequence[PrimExpr]) -> Expr:
    for axis, (given, wanted) in enumerate(zip(shape_of(tensor), shape)):
        message = f"the tensors to be joined have sizes {{0}} and {{1}} on axis {axis}"
        builder.check(given == wanted, message, wanted, given)
    return builder.reshape(tensor, shape)


def stacked(builder: GraphBuilder, collected: Expr | Ragged) -> Expr:
    """One tensor with a new first axis."""
    if not isinstance(collected, Ragged):
        return collected
    shape = first_shape(builder, collected)

    def one(index: PrimExpr, state: list[Value]) -> Round:
        return Round(
            collected=[require_shape(builder, v.item_of(builder, collected, index), shape)]
        )

    return repeat(builder, v.length_of(collected), Round(), one).collected[0]
