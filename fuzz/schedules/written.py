"""Kernels that TE cannot express, on which many steps are illegal. Each takes two extents."""

from collections.abc import Callable, Sequence
from typing import Any

from tensormill import tir
from tensormill.tir import Block, BufferStore, IterVar, Range, Var, op
from tensormill.tir.stmt import loop_nest, make_prim_func, root_block, sequence

Assignment = Callable[..., tuple[tir.BufferLoad, Any]]


def nest(
    name: str,
    extents: Sequence[Any],
    body: Assignment,
    init: Assignment | None = None,
    reductions: int = 0,
) -> tir.Stmt:
    """A block under one loop for each axis, of which the last `reductions` reduce.

    `body` and `init` take the axes, and return (element, value).
    """
    extents = [op.convert(extent) for extent in extents]
    kinds = [IterVar.DataPar] * (len(extents) - reductions) + [IterVar.CommReduce] * reductions
    axes = tuple(
        IterVar(Range.of(extent), Var(f"v_{letter}", extent.dtype), kind)
        for letter, extent, kind in zip("ijkl", extents, kinds)
    )

    def store(assignment: Assignment) -> BufferStore:
        element, value = assignment(*(axis.var for axis in axes))
        return BufferStore(element.buffer, op.cast(value, element.dtype), element.indices)

    return loop_nest(Block(axes, (), (), name, store(body), init and store(init)))


def _buffers(names: str, *shape: Any) -> list[tir.Buffer]:
    return [tir.decl_buffer(shape, "int32", name) for name in names]


def _function(
    arguments: list[tir.Buffer], scratch: list[tir.Buffer], *nests: tir.Stmt
) -> tir.PrimFunc:
    return make_prim_func(arguments, root_block(sequence(nests), scratch))


def running_sum(m: Any, n: Any) -> tir.PrimFunc:
    a, b = _buffers("AB", m, n)
    scan = nest("scan", (m, n - 1), lambda i, j: (a[i, j + 1], a[i, j] + a[i, j + 1]))
    return _function([a, b], [], scan, nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] * 2)))


def wavefront(m: Any, n: Any) -> tir.PrimFunc:
    (a,) = _buffers("A", m, n)
    step = nest("step", (m - 1, n - 1), lambda i, j: (a[i + 1, j], a[i, j + 1] * 2 - a[i + 1, j]))
    return _function([a], [], step)


def overwritten_input(m: Any, n: Any) -> tir.PrimFunc:
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, c], [b],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("clear", (m, n), lambda i, j: (a[i, j], i + j)),
        nest("C", (m, n), lambda i, j: (c[i, j], b[i, j] * a[i, j])),
    )  # fmt: skip


def histogram(m: Any, n: Any) -> tir.PrimFunc:
    (a,), (counts,) = _buffers("A", m, n), _buffers("H", 3)

    def update(i: Var, j: Var) -> tuple[tir.BufferLoad, tir.PrimExpr]:
        return counts[a[i, j] % 3], counts[a[i, j] % 3] * 3 + a[i, j]

    return _function([a, counts], [], nest("H", (m, n), update))


def last_writer_wins(m: Any, n: Any) -> tir.PrimFunc:
    (a,), (b, c) = _buffers("A", m, n), _buffers("BC", m + n)
    return _function(
        [a, c], [b],
        nest("zero", (m + n,), lambda i: (b[i], 0)),
        nest("B", (m, n), lambda i, j: (b[i + j], a[i, j])),
        nest("C", (m + n,), lambda i: (c[i], b[i] + 1)),
    )  # fmt: skip


def sum_from_computed_start(m: Any, n: Any) -> tir.PrimFunc:
    """A reduction whose init reads another stage."""
    a, b = _buffers("AB", m, n + 1)
    (unused,), (start, total, out) = _buffers("N", m, n), _buffers("STO", m)
    return _function(
        [unused, a, out], [b, start, total],
        nest("B", (m, n + 1), lambda i, k: (b[i, k], a[i, k] * 2)),
        nest("S", (m,), lambda i: (start[i], a[i, 0] + 5)),
        nest("T", (m, n + 1), lambda i, k: (total[i], total[i] + b[i, k]),
             init=lambda i, k: (total[i], start[i]), reductions=1),
        nest("O", (m,), lambda i: (out[i], total[i] - 1)),
    )  # fmt: skip


def horner(m: Any, n: Any) -> tir.PrimFunc:
    """It has a reduction axis, but its steps do not commute."""
    (a,), (b,) = _buffers("A", m, n), _buffers("B", m)
    step = nest("B", (m, n, 2), lambda i, j, k: (b[i], b[i] * 2 + a[i, j] + k), reductions=2)
    return _function([a, b], [], step)


def partial_output(m: Any, n: Any) -> tir.PrimFunc:
    """The consumer leaves a part of its output as it was."""
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, c], [b],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("C", (m, n // 2), lambda i, j: (c[i, j], b[i, j] * 2)),
    )  # fmt: skip


def _with_first_nest(func: Any, change: Callable[[tir.For], tir.Stmt]) -> tir.PrimFunc:
    root = func.body.block
    first, *rest = root.body.seq
    body = sequence([change(first), *rest])
    return func.with_body(func.body.replace(block=root.replace(body=body)))


def _copy_then_double(m: Any, n: Any) -> tir.PrimFunc:
    """Its first stage writes an argument, so that whatever it skips can be seen."""
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, b, c], [],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("C", (m, n), lambda i, j: (c[i, j], b[i, j] * 2)),
    )  # fmt: skip


def every_other_row(m: Any, n: Any) -> tir.PrimFunc:
    two = op.const(2, m.dtype)
    return _with_first_nest(_copy_then_double(m, n), lambda loop: loop.replace(step=two))


def from_the_second_row(m: Any, n: Any) -> tir.PrimFunc:
    def shorten(loop: tir.For) -> tir.For:
        return loop.replace(min=loop.min + 1, extent=loop.extent - 1)

    return _with_first_nest(_copy_then_double(m, n), shorten)


def some_rows(m: Any, n: Any) -> tir.PrimFunc:
    def guard(loop: tir.For) -> tir.For:
        return loop.replace(body=tir.IfThenElse(loop.loop_var % 3 > 0, loop.body))

    return _with_first_nest(_copy_then_double(m, n), guard)


def only_if_wide(m: Any, n: Any) -> tir.PrimFunc:
    return _with_first_nest(_copy_then_double(m, n), lambda loop: tir.IfThenElse(n > 3, loop))


def through_an_alias(m: Any, n: Any) -> tir.PrimFunc:
    """Each row is written under one name, and the row before it is read under another."""
    a, b = _buffers("AB", m, n)
    view = b.replace(name="V")
    step = nest("step", (m - 1, n), lambda i, j: (b[i + 1, j], view[i, j] + a[i, j]))
    last = nest("A", (m, n), lambda i, j: (a[i, j], b[i, j] * 2))
    return _function([a, b], [], tir.DeclBuffer(view, step), last)


WRITTEN = [
    every_other_row, from_the_second_row, some_rows, only_if_wide, through_an_alias,
    running_sum, wavefront, overwritten_input, histogram, last_writer_wins,
    sum_from_computed_start, sum_from_computed_start, horner, partial_output,
]  # fmt: skip
