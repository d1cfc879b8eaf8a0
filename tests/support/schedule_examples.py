"""Kernels for the examples of schedule steps, and the two things that a step may do."""

from contextlib import contextmanager

import pytest

from fuzz.schedules.kernels import Kernel
from fuzz.schedules.runs import assert_same_result
from tensormill import te, tir
from tensormill.schedule import Schedule, ScheduleError


class Example(Schedule):
    """A schedule that remembers where it started."""

    def __init__(self, func):
        super().__init__(func)
        self.original = func

    def loops(self, name):
        return self.get_loops(self.get_block(name))

    def extents(self, name):
        return [self.get(loop).extent.value for loop in self.loops(name)]

    def block_names(self):
        blocks = self.get_child_blocks(self.get_block("root"))
        return [self.get(block).name_hint for block in blocks]

    def check(self, sizes=(5,)):
        """Compare with the original, with the open dimensions at each of `sizes`."""
        for size in sizes:
            kernel = Kernel(self.original, dict.fromkeys(self.original.shape_vars, size))
            assert_same_result(self.original, self.func, kernel.arguments())

    @contextmanager
    def refuses(self, match):
        before = self.func
        with pytest.raises(ScheduleError, match=match):
            yield
        assert self.func is before


def chain(m=6, n=7, visible=False):
    a = te.placeholder((m, n), name="A")
    b = te.compute((m, n), lambda i, j: a[i, j] * 2, "B")
    c = te.compute((m, n), lambda i, j: b[i, j] + 1, "C")
    return Example(te.create_prim_func([a, b, c] if visible else [a, c]))


def matmul_relu(m=5, n=6, depth=7):
    a, b = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    d = te.compute((m, n), lambda i, j: tir.max(c[i, j], -2), "D")
    return Example(te.create_prim_func([a, b, d]))


def row_sums(m=7, n=3, reducer=te.sum, start=0):
    a, k = te.placeholder((m, n), name="A"), te.reduce_axis((start, n), "k")
    b = te.compute((m,), lambda i: reducer(a[i, k] - 5, k), "B")
    return Example(te.create_prim_func([a, b]))


def sums_then_stencil():
    """Neighbouring elements of C both need one sum, so `compute_at` computes it twice."""
    a, k = te.placeholder((9, 3), name="A"), te.reduce_axis((0, 3), "k")
    b = te.compute((9,), lambda i: te.sum(a[i, k], k), "B")
    c = te.compute((8,), lambda i: b[i] * 3 + b[i + 1], "C")
    d = te.compute((8,), lambda i: c[i] + 1, "D")
    return Example(te.create_prim_func([a, d]))
