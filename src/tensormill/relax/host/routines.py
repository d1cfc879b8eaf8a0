"""The routines that host functions share. They are TensorIR, so every back end has them.

Each takes int64 words, and first the address of the `Run`. A `place` is the address of the word
that receives a result. One that needs to know where tensors lie is given `placement` as it is
written. A module gets only the routines that it calls.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.base import limits
from tensormill.base.dtype import INT32, INT64, DataType
from tensormill.lowering import structures
from tensormill.lowering import words as w
from tensormill.lowering.placement import Placement
from tensormill.runtime import graph_abi
from tensormill.runtime.graph_abi import WORD, Box, Holds, Run, Source, Tally
from tensormill.tir import AssertStmt, PrimExpr, PrimFunc, Stmt, Var, builtin, op
from tensormill.tir.arith.sizes import TOO_LARGE
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import sequence, serial_loop

MOST_ELEMENTS = float(limits.ELEMENTS.most)
NEGATIVE = "a tensor would have a dimension of size {0}"
_TIME_UTC = 1
_OF_BOXES = Placement()


@dataclass(frozen=True)
class Routine:
    """Calling it gives the statement that calls it."""

    name: str
    body: Callable[..., Stmt]

    def __call__(self, *args: Any) -> Stmt:
        return w.effect(builtin.CALL_KERNEL, self.name, "", *map(w.as_word, args))

    def func(self, placement: Placement) -> PrimFunc:
        names = inspect.signature(self.body).parameters
        args = [placement if name == "placement" else Var(name, INT64) for name in names]
        return PrimFunc(tuple(arg for arg in args if isinstance(arg, Var)), self.body(*args))


ROUTINES: dict[str, Routine] = {}


def _routine(body: Callable[..., Stmt]) -> Routine:
    routine = Routine(f"host.{body.__name__}", body)
    return ROUTINES.setdefault(routine.name, routine)


def _each_item(box: PrimExpr, body: Callable[[Var], Stmt]) -> Stmt:
    at, count = Var("at", INT64), Var("count", INT64)
    return tir.LetStmt(count, w.get(box, Box.count), serial_loop(at, count, body(at)))


def holds(box: PrimExpr, first: Holds, last: Holds | None = None) -> PrimExpr:
    held = w.get(box, Box.holds)
    return held == int(first) if last is None else op.all(held >= int(first), held <= int(last))


def _is_from(box: PrimExpr, source: Source) -> PrimExpr:
    return w.get(box, Box.source) == int(source)


@_routine
def new_box(run: Var, place: Var, held: Var, payload: Var, count: Var) -> Stmt:
    """A box with one reference, whose items are not set."""
    box = Var("box", INT64)
    fields: list[tuple[Any, Any]] = [
        (Box.tensor, 0), (Box.references, 1), (Box.holds, held), (Box.payload, payload),
        (Box.source, Source.NONE), (Box.is_read_only, 0), (Box.count, count),
        (Box.previous, run), (Box.next, w.get(run, Box.next)),
    ]  # fmt: skip
    steps = [w.put(box, member, value) for member, value in fields]
    steps += [w.put(w.get(run, Box.next), Box.previous, box), w.put(run, Box.next, box)]
    body = sequence([*steps, w.store(place, 0, box)])
    return tir.LetStmt(box, w.as_word(_OF_BOXES.allocate(count * WORD + w.HEADER)), body)


@_routine
def describe(run: Var, box: Var, dtype: Var, source: Var, data: Var, placement: Placement) -> Stmt:
    """Complete the box of a tensor, which has its extents. A view keeps its base alive."""
    fields = {
        Field.DEVICE_TYPE: placement.device_type, Field.DEVICE_ID: placement.device_id,
        Field.NDIM: w.get(box, Box.count), Field.DTYPE: dtype, Field.BYTE_OFFSET: 0,
        Field.SHAPE: w.pointer(box + w.HEADER), Field.STRIDES: w.pointer(op.int64(0)),
    }  # fmt: skip
    base = w.get(box, Box.payload)
    return sequence([
        *(tir.Evaluate(structures.put(w.pointer(box), key, 0, x)) for key, x in fields.items()),
        w.put(box, Box.tensor, data),
        w.put(box, Box.source, source),
        w.put(box, Box.is_read_only, source == int(Source.CONSTANT)),
        w.when(
            source == int(Source.VIEW),
            # A loop must not make a chain of views.
            w.when(_is_from(base, Source.VIEW), w.put(box, Box.payload, w.get(base, Box.payload))),
            w.retain(base),
            w.put(box, Box.is_read_only, w.get(base, Box.is_read_only)),
        ),
    ])  # fmt: skip


@_routine
def measure(run: Var, place: Var, box: Var, dtype: Var) -> Stmt:
    """The bytes that a tensor with the extents of `box` takes."""
    bound = op.decl_buffer([1], INT64, "bound")
    elements = w.from_word(bound[0], DataType("float64"))

    def multiply(at: Var) -> Stmt:
        extent = w.item(box, at)
        return sequence([
            AssertStmt(extent >= 0, NEGATIVE, shown=(extent,)),
            w.assign(bound, 0, elements * extent.astype("float64")),
            w.store(place, 0, w.load(place) * extent),
        ])  # fmt: skip

    bits, lanes = op.truncmod(op.truncdiv(dtype, 2**8), 2**8), op.truncdiv(dtype, 2**16)
    steps = [
        w.assign(bound, 0, op.const(1, "float64")),
        w.store(place, 0, op.truncdiv(bits + 7, 8) * lanes),
        _each_item(box, multiply),
        AssertStmt(elements <= MOST_ELEMENTS, TOO_LARGE),
    ]
    return w.on_stack(bound, sequence(steps))


@_routine
def allocate(run: Var, box: Var, dtype: Var, placement: Placement) -> Stmt:
    """`describe`, with new memory."""
    size = w.get(box, Box.payload)
    return sequence([
        measure(run, box + Box.payload.offset, box, dtype),
        describe(run, box, dtype, Source.OWN, placement.allocate(size)),
    ])  # fmt: skip


@_routine
def writable(run: Var, place: Var, box: Var, placement: Placement) -> Stmt:
    """A new reference to a tensor, or to a copy if that is read-only."""
    copy = w.load(place)
    to, source = (w.pointer(w.get(each, Box.tensor)) for each in (copy, box))
    return w.when(
        w.get(box, Box.is_read_only) != 0,
        new_box(run, place, Holds.TENSOR, 0, w.get(box, Box.count)),
        _each_item(box, lambda at: w.put_item(copy, at, w.item(box, at))),
        allocate(run, copy, w.dtype_of(box)),
        placement.copy(to, source, w.get(copy, Box.payload)),
        otherwise=sequence([w.retain(box), w.store(place, 0, box)]),
    )


@_routine
def release(run: Var, first: Var, placement: Placement) -> Stmt:
    """Give up one reference. The boxes that die wait in a list, since they may nest deeply."""
    dying, box = op.decl_buffer([1], INT64, "dying"), Var("box", INT64)

    def drop(address: PrimExpr) -> Stmt:
        each = Var("each", INT64)
        before, after = w.get(each, Box.previous), w.get(each, Box.next)
        lower = w.put(each, Box.references, w.get(each, Box.references) - 1)
        leave = [w.put(before, Box.next, after), w.put(after, Box.previous, before)]
        wait = [w.put(each, Box.next, dying[0]), w.assign(dying, 0, each)]
        is_last = w.get(each, Box.references) == 0
        return tir.LetStmt(each, address, sequence([lower, w.when(is_last, *leave, *wait)]))

    free_data = w.when(_is_from(box, Source.OWN), placement.free(w.pointer(w.get(box, Box.tensor))))
    destroy = sequence([
        w.assign(dying, 0, w.get(box, Box.next)),
        w.when(
            holds(box, Holds.TUPLE, Holds.CLOSURE),
            _each_item(box, lambda at: drop(w.item(box, at))),
        ),
        w.when(_is_from(box, Source.VIEW), drop(w.get(box, Box.payload))),
        w.when(
            _is_from(box, Source.PYTHON),
            w.put(box, Box.next, w.get(run, Run.dropped)),
            w.put(run, Run.dropped, box),
            otherwise=sequence([free_data, _OF_BOXES.free(w.pointer(box))]),
        ),
    ])  # fmt: skip
    loop = tir.While(dying[0] != 0, tir.LetStmt(box, dying[0], destroy))
    return w.on_stack(dying, sequence([w.assign(dying, 0, 0), drop(first), loop]))


@_routine
def concatenate(run: Var, place: Var, first: Var, second: Var) -> Stmt:
    """A tuple of the items of two boxes."""
    counts = [w.get(each, Box.count) for each in (first, second)]

    def copy(box: Var, start: PrimExpr) -> Stmt:
        def take(at: Var) -> Stmt:
            field = w.item(box, at)
            return sequence([w.retain(field), w.put_item(w.load(place), start + at, field)])

        return _each_item(box, take)

    new = new_box(run, place, Holds.TUPLE, 0, counts[0] + counts[1])
    return sequence([new, copy(first, op.int64(0)), copy(second, counts[0])])


@_routine
def call_python(run: Var, place: Var, lookup: Var, callee: Var, arguments: Var) -> Stmt:
    call = tir.Evaluate(op.call_packed(graph_abi.CALL, run, lookup, callee, arguments))
    take = [w.store(place, 0, w.get(run, Run.result)), w.put(run, Run.result, 0)]
    return sequence([call, *take])


def _tell(run: Var, site: Var, arguments: Var, is_before: bool) -> Stmt:
    call = op.call_packed(graph_abi.WATCH, run, site, arguments, int(is_before))
    return w.when(w.get(run, Run.has_instrument) != 0, tir.Evaluate(call))


def _at_time_of_day(body: Callable[[PrimExpr], Stmt]) -> Stmt:
    now = op.decl_buffer([2], INT64, "now")
    read = tir.Evaluate(op.call_extern(INT32, "timespec_get", now.data, _TIME_UTC))
    return w.on_stack(now, sequence([read, body(now[0] * 10**9 + now[1])]))


@_routine
def heed_signals(run: Var) -> Stmt:
    """Each round of a loop calls this, so that Ctrl-C can end it."""

    def heed(now: PrimExpr) -> Stmt:
        later = w.put(run, Run.heeds_at, now + graph_abi.HEED_NANOSECONDS)
        call = tir.Evaluate(op.call_packed(graph_abi.HEED))
        return w.when(now >= w.get(run, Run.heeds_at), later, call)

    return w.when(w.get(run, Run.heeds_at) != 0, _at_time_of_day(heed))


def _tick(run: Var, site: Var, sign: int, more: Mapping[Tally, Any]) -> Stmt:
    """The time of a site loses the time of day before the kernel, and gains it after."""
    row = w.get(run, Run.clock) + site * (len(Tally) * WORD)

    def add(now: PrimExpr) -> Stmt:
        gains = {Tally.NANOSECONDS: now * sign, **more}.items()
        return sequence([w.store(row, at.value, w.load(row, at.value) + x) for at, x in gains])

    return w.when(w.get(run, Run.clock) != 0, _at_time_of_day(add))


@_routine
def before_kernel(run: Var, site: Var, arguments: Var, placement: Placement) -> Stmt:
    start = w.when(w.get(run, Run.skips) == 0, placement.wait(), _tick(run, site, -1, {}))
    return sequence([_tell(run, site, arguments, True), start])


@_routine
def after_kernel(
    run: Var, site: Var, arguments: Var, operations: Var, size: Var, placement: Placement
) -> Stmt:
    has_run = w.get(run, Run.skips) == 0
    counts = {Tally.CALLS: 1, Tally.OPERATIONS: operations, Tally.BYTES: size}
    steps = [placement.wait(), _tick(run, site, 1, counts), _tell(run, site, arguments, False)]
    return w.when(has_run, *steps, otherwise=w.put(run, Run.skips, 0))
