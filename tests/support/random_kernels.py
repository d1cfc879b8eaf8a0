"""Small random kernels, with arguments on which every order of summation is exact."""

import math
from dataclasses import dataclass

import numpy as np

from tensormill import te, tir
from tensormill.ir import substitute
from tensormill.tir import Block, BufferStore, IterVar, Range, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import loop_nest, make_prim_func, root_block, sequence


@dataclass
class Kernel:
    func: tir.PrimFunc
    sizes: dict  # a value for each open dimension

    def arguments(self, seed=0):
        """Small whole numbers, in the outputs too, so that a missed init shows."""
        rng = np.random.default_rng(seed)
        values = {var: op.const(size, var.dtype) for var, size in self.sizes.items()}
        return [
            rng.integers(-3, 4, [_size(n, values) for n in buffer.shape]).astype(buffer.dtype.numpy)
            for buffer in self.func.buffers
        ]


def _size(extent, values):
    return Analyzer().simplify(substitute(extent, values)).value


def random_kernel(rng):
    """A chain of TE stages, or one time in five a kernel that TE cannot express."""
    dtype, sizes = rng.choice(["int32", "int64"]), {}

    def extent():
        if rng.random() < 0.25:
            var = rng.choice([te.var, te.size_var])(f"n{len(sizes)}", dtype)
            sizes[var] = rng.choice([0, 1, 2, 3, 4, 5, 5, 7])
            return var
        return op.const(rng.choice([1, 2, 3, 4, 4, 5, 6, 7, 8]), dtype)

    if rng.random() < 0.2:
        return Kernel(rng.choice(HAND_BUILT)(extent(), extent()), sizes)
    inputs = [te.placeholder((extent(), extent()), rng.choice(["float32", "int32"]), "A")]

    def new_input(*shape):
        inputs.append(te.placeholder(shape, inputs[0].dtype, f"I{len(inputs)}"))
        return inputs[-1]

    stages = [inputs[0]]
    for name in "BCDE"[: rng.randint(1, 4)]:
        make = rng.choice(_STAGES if stages[-1].ndim == 2 else [_broadcast])
        stages.append(make(stages, name, rng, extent, new_input))
    visible = [stage for stage in stages[1:-1] if rng.random() < 0.12]
    return Kernel(te.create_prim_func([*inputs, *visible, stages[-1]]), sizes)


def _elementwise(stages, name, rng, extent, new_input):
    x = stages[-1]
    return te.compute(x.shape, lambda i, j: x[i, j] * 2 + 1, name)


def _residual(stages, name, rng, extent, new_input):
    x, equal = stages[-1], Analyzer().can_prove_equal
    y = rng.choice([s for s in stages if s.ndim == 2 and all(map(equal, s.shape, x.shape))])
    return te.compute(x.shape, lambda i, j: tir.max(x[i, j], 1) - y[i, j], name)


def _bias(stages, name, rng, extent, new_input):
    x, bias = stages[-1], new_input(stages[-1].shape[1])
    doubled = te.compute(bias.shape, lambda j: bias[j] * 2, f"{name}_bias")
    return te.compute(x.shape, lambda i, j: x[i, j] + doubled[j], name)


def _transpose(stages, name, rng, extent, new_input):
    x = stages[-1]
    return te.compute(x.shape[::-1], lambda i, j: x[j, i] + 1, name)


def _flip(stages, name, rng, extent, new_input):
    x = stages[-1]
    return te.compute(x.shape, lambda i, j: x[i, x.shape[1] - 1 - j], name)


def _rotate(stages, name, rng, extent, new_input):
    x = stages[-1]
    return te.compute(x.shape, lambda i, j: x[i, (j - 2) % x.shape[1]], name)


def _resample(stages, name, rng, extent, new_input):
    x = stages[-1]
    rows, columns = x.shape
    if rng.random() < 0.5 and math.prod(op.const_int(n) or 7 for n in x.shape) < 40:
        return te.compute((rows, columns * 2), lambda i, j: x[i, j // 2], name)
    return te.compute((rows, (columns + 1) // 2), lambda i, j: x[i, j * 2], name)


def _pool(stages, name, rng, extent, new_input):
    x, k = stages[-1], te.reduce_axis((0, 2), "k")
    shape = x.shape[0] // 2, x.shape[1]
    return te.compute(shape, lambda i, j: te.sum(x[i * 2 + k, j], k), name)


def _padded(x, name):
    rows, columns = x.shape
    return te.compute(
        (rows, columns + 2),
        lambda i, j: tir.if_then_else(tir.all(j >= 1, j <= columns), x[i, j - 1], 0),
        name,
    )


def _pad(stages, name, rng, extent, new_input):
    return _padded(stages[-1], name)


def _stencil(stages, name, rng, extent, new_input):
    x = _padded(stages[-1], f"{name}_pad") if rng.random() < 0.4 else stages[-1]
    rows, columns = x.shape
    shape = rows, tir.max(columns - 2, 0)
    if rng.random() < 0.5:
        return te.compute(shape, lambda i, j: x[i, j] - x[i, j + 2], name)
    weights, k = new_input(3), te.reduce_axis((0, 3), "k")
    return te.compute(shape, lambda i, j: te.sum(x[i, j + k] * weights[k], k), name)


def _matmul(stages, name, rng, extent, new_input):
    x = stages[-1]
    y, k = new_input(x.shape[1], extent()), te.reduce_axis((0, x.shape[1]), "k")
    return te.compute((x.shape[0], y.shape[1]), lambda i, j: te.sum(x[i, k] * y[k, j], k), name)


def _reduce(stages, name, rng, extent, new_input):
    x = stages[-1]
    r = te.reduce_axis((0, x.shape[0]), "r")
    k = te.reduce_axis((rng.choice([0, 0, 1]), x.shape[1]), "k")
    match rng.randrange(4):
        case 0:
            return te.compute((), lambda: te.sum(x[r, k], [r, k]), name)
        case 1:
            return te.compute(x.shape[1:], lambda j: te.sum(x[r, j], r), name)
        case 2 if op.const_int(k.dom.extent):
            return te.compute(x.shape[:1], lambda i: te.max(x[i, k], k), name)
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k), name)


def _center(stages, name, rng, extent, new_input):
    x = stages[-1]
    k = te.reduce_axis((0, x.shape[1]), "k")
    total = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k), f"{name}_total")
    return te.compute(x.shape, lambda i, j: x[i, j] - total[i], name)


def _broadcast(stages, name, rng, extent, new_input):
    x = stages[-1]
    y = new_input(x.shape[0] if x.ndim else extent(), extent())
    return te.compute(y.shape, lambda i, j: y[i, j] + x(*[i][: x.ndim]), name)


_STAGES = [
    _elementwise, _elementwise, _residual, _residual, _bias, _transpose, _flip, _rotate,
    _resample, _pad, _stencil, _stencil, _matmul, _matmul, _reduce, _reduce, _center,
    _pool,
]  # fmt: skip


def nest(name, extents, body, init=None, reductions=0):
    """A block under one loop for each axis, of which the last `reductions` reduce.

    `body` and `init` take the axes, and return (element, value).
    """
    extents = [op.convert(extent) for extent in extents]
    kinds = [IterVar.DataPar] * (len(extents) - reductions) + [IterVar.CommReduce] * reductions
    axes = tuple(
        IterVar(Range.of(extent), Var(f"v_{letter}", extent.dtype), kind)
        for letter, extent, kind in zip("ijkl", extents, kinds)
    )

    def store(assignment):
        element, value = assignment(*(axis.var for axis in axes))
        return BufferStore(element.buffer, op.cast(value, element.dtype), element.indices)

    return loop_nest(Block(axes, (), (), name, store(body), init and store(init)))


def _buffers(names, *shape):
    return [tir.decl_buffer(shape, "int32", name) for name in names]


def _function(arguments, scratch, *nests):
    return make_prim_func(arguments, root_block(sequence(nests), scratch))


def running_sum(m, n):
    a, b = _buffers("AB", m, n)
    scan = nest("scan", (m, n - 1), lambda i, j: (a[i, j + 1], a[i, j] + a[i, j + 1]))
    return _function([a, b], [], scan, nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] * 2)))


def wavefront(m, n):
    (a,) = _buffers("A", m, n)
    step = nest("step", (m - 1, n - 1), lambda i, j: (a[i + 1, j], a[i, j + 1] * 2 - a[i + 1, j]))
    return _function([a], [], step)


def overwritten_input(m, n):
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, c], [b],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("clear", (m, n), lambda i, j: (a[i, j], i + j)),
        nest("C", (m, n), lambda i, j: (c[i, j], b[i, j] * a[i, j])),
    )  # fmt: skip


def histogram(m, n):
    (a,), (counts,) = _buffers("A", m, n), _buffers("H", 3)

    def update(i, j):
        return counts[a[i, j] % 3], counts[a[i, j] % 3] * 3 + a[i, j]

    return _function([a, counts], [], nest("H", (m, n), update))


def last_writer_wins(m, n):
    (a,), (b, c) = _buffers("A", m, n), _buffers("BC", m + n)
    return _function(
        [a, c], [b],
        nest("zero", (m + n,), lambda i: (b[i], 0)),
        nest("B", (m, n), lambda i, j: (b[i + j], a[i, j])),
        nest("C", (m + n,), lambda i: (c[i], b[i] + 1)),
    )  # fmt: skip


def sum_from_computed_start(m, n):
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


def horner(m, n):
    """It has a reduction axis, but its steps do not commute."""
    (a,), (b,) = _buffers("A", m, n), _buffers("B", m)
    step = nest("B", (m, n, 2), lambda i, j, k: (b[i], b[i] * 2 + a[i, j] + k), reductions=2)
    return _function([a, b], [], step)


def partial_output(m, n):
    """The consumer leaves a part of its output as it was."""
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, c], [b],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("C", (m, n // 2), lambda i, j: (c[i, j], b[i, j] * 2)),
    )  # fmt: skip


def _with_first_nest(func, change):
    root = func.body.block
    first, *rest = root.body.seq
    body = sequence([change(first), *rest])
    return func.with_body(func.body.replace(block=root.replace(body=body)))


def _copy_then_double(m, n):
    """Its first stage writes an argument, so that whatever it skips can be seen."""
    a, b, c = _buffers("ABC", m, n)
    return _function(
        [a, b, c], [],
        nest("B", (m, n), lambda i, j: (b[i, j], a[i, j] + 1)),
        nest("C", (m, n), lambda i, j: (c[i, j], b[i, j] * 2)),
    )  # fmt: skip


def every_other_row(m, n):
    two = op.const(2, m.dtype)
    return _with_first_nest(_copy_then_double(m, n), lambda loop: loop.replace(step=two))


def from_the_second_row(m, n):
    def shorten(loop):
        return loop.replace(min=loop.min + 1, extent=loop.extent - 1)

    return _with_first_nest(_copy_then_double(m, n), shorten)


def some_rows(m, n):
    def guard(loop):
        return loop.replace(body=tir.IfThenElse(loop.loop_var % 3 > 0, loop.body))

    return _with_first_nest(_copy_then_double(m, n), guard)


def only_if_wide(m, n):
    return _with_first_nest(_copy_then_double(m, n), lambda loop: tir.IfThenElse(n > 3, loop))


def through_an_alias(m, n):
    """Each row is written under one name, and the row before it is read under another."""
    a, b = _buffers("AB", m, n)
    view = b.replace(name="V")
    step = nest("step", (m - 1, n), lambda i, j: (b[i + 1, j], view[i, j] + a[i, j]))
    last = nest("A", (m, n), lambda i, j: (a[i, j], b[i, j] * 2))
    return _function([a, b], [], tir.DeclBuffer(view, step), last)


HAND_BUILT = [
    every_other_row, from_the_second_row, some_rows, only_if_wide, through_an_alias,
    running_sum, wavefront, overwritten_input, histogram, last_writer_wins,
    sum_from_computed_start, sum_from_computed_start, horner, partial_output,
]  # fmt: skip
