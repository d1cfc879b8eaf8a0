"""Random hand-written programs, whose scratch may carry values anywhere, keep their result."""

import random

import numpy as np
import pytest
from support.loop_ir import interpreted, run, store

import tensormill
from tensormill import tir
from tensormill.ir import IRModule
from tensormill.tir import ForKind, op, transform
from tensormill.tir.stmt import (
    BufferRegion,
    MatchBufferRegion,
    make_prim_func,
    root_block,
    sequence,
)

SIZE = 6
PASSES = [
    transform.CanonicalizeLoop, transform.CompactBufferAllocation, transform.ConvertSSA,
    transform.HoistIfThenElse, transform.InstrumentBoundCheckers, transform.LoopPartition,
    transform.LowerInitBlock, transform.LowerMatchBuffer, transform.RemoveNoOp,
    transform.PlanAndUpdateBufferAllocationLocation, transform.Simplify, transform.UnrollLoop,
]  # fmt: skip


class Writer(random.Random):
    def program(self):
        self.n, self.at = tir.Var("n"), tir.decl_buffer([SIZE], "int32", "at")
        self.x, self.y = (tir.decl_buffer([SIZE], name=name) for name in "xy")
        self.scratch = [tir.decl_buffer([SIZE], name=name) for name in "abc"]
        body = sequence(self.statement([], 3) for _ in range(self.randint(1, 3)))
        return make_prim_func([self.at, self.x, self.y], root_block(body, self.scratch), [self.n])

    def index(self, known):
        """Always in [0, SIZE), as are all the variables in `known`."""
        a, b = (self.choice([*known[-2:] * 3, *known, self.n, op.const(1)]) for _ in range(2))
        return self.choice([a, a, a, (a + b) % SIZE, SIZE - 1 - a, a // 2, self.at[a]])

    def value(self, known):
        return self.choice([self.x, *self.scratch[:2] * 2, self.scratch[2]])[self.index(known)] + 1

    def block(self, body, **fields):
        return tir.BlockRealize((), True, tir.Block((), (), (), "b", body, **fields))

    def loop(self, var, known, body):
        first = self.choice([0, 0, 0, self.index(known)])
        end = self.choice([SIZE, SIZE, 3, self.index(known)])
        kind = self.choice([ForKind.SERIAL, ForKind.SERIAL, ForKind.UNROLLED])
        step = self.choice([None, None, None, 2, self.index(known) + 1])
        return tir.For(var, first, end - first, kind, body, step=step)

    def statement(self, known, depth):
        var = tir.Var("v")

        def inner(*more):
            count = self.randint(1, 3)
            return sequence(self.statement([*known, *more], depth - 1) for _ in range(count))

        target = self.choice([self.y, *self.scratch])
        match self.randrange(10) if depth else self.randrange(4):
            case 0:
                return self.block(store(target, self.index(known), self.value(known)))
            case 1 | 2:
                value = self.choice([self.x[var], self.value([*known, var])])
                return self.loop(var, known, self.block(store(target, var, value)))
            case 3:
                return self.reduction(var, known, target)
            case 4:
                condition = self.index(known) < self.index(known)
                return tir.IfThenElse(condition, inner(), self.choice([None, inner()]))
            case 5:
                return tir.LetStmt(var, self.index(known), inner(var))
            case 6:
                view, start = tir.decl_buffer([2]), op.min(self.index(known), SIZE - 2)
                match = MatchBufferRegion(view, BufferRegion(target, [tir.Range(start, 2)]))
                return self.block(store(view, 1, self.value(known)), match_buffers=[match])
        return self.loop(var, known, inner(var))

    def reduction(self, var, known, target):
        extent = self.choice([op.const(SIZE), self.n])
        step = tir.IterVar(tir.Range.of(extent), tir.Var("k"), tir.IterVar.CommReduce)
        row = tir.IterVar(tir.Range.of(op.const(SIZE)), tir.Var("i"), tir.IterVar.DataPar)
        update = store(target, row.var, target[row.var] + self.x[step.var])
        block = tir.Block([row, step], (), (), "sum", update, store(target, row.var, 0.0))
        realize = tir.BlockRealize([self.index(known), var], True, block)
        whole = tir.For(var, 0, extent, ForKind.SERIAL, realize)
        return self.choice([whole, whole, self.loop(var, known, realize)])


@pytest.mark.parametrize("seed", range(20))
def test_lowering_keeps_what_does_not_depend_on_unwritten_scratch(seed):
    writer = Writer(seed)
    func = writer.program()
    mod = IRModule({"main": func})
    for each in writer.sample(PASSES, writer.randrange(3)):
        mod = each()(mod)
    built, lowered = tensormill.build(mod), tensormill.lower(mod)["main"]
    for n in (0, 4):
        x = np.arange(SIZE, dtype="float32") * 100
        arguments = [np.int32(writer.choices(range(SIZE), k=SIZE)), x, -x, n]
        expected = interpreted(func, arguments)[-1]
        is_known = ~np.isnan(expected)
        for result in (interpreted(lowered, arguments), run(built, arguments)):
            np.testing.assert_array_equal(result[-1][is_known], expected[is_known])
