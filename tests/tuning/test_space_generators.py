"""Spaces that a user composes from TVM's rules, postprocessors and functions."""

from random import Random

import cloudpickle
import numpy as np
import pytest
from support.tuning_kernels import EXAMPLES, Example, blur, product, total

import tensormill as tm
from fuzz.schedules.runs import compiled
from tensormill import meta_schedule as ms
from tensormill import te, tir
from tensormill.base.errors import TVMError
from tensormill.ir import walk
from tensormill.target import Target

TARGET = Target("llvm -num-cores=2")
PRODUCT = Example([(16, 24), (24, 32)], product, np.matmul)
rules, spaces = ms.schedule_rule, ms.space_generator


def check(example, func, sketch, seed=0):
    sch = cloudpickle.loads(cloudpickle.dumps(sketch)).apply(func, sketch.sample(Random(seed)))
    inputs = example.inputs({})
    expected = np.asarray(example.reference(*inputs), example.dtype)
    result = compiled(sch.func, [*inputs, np.full_like(expected, 99)])[-1]
    np.testing.assert_array_equal(result, expected)
    return sch


def kinds_in(sch):
    return {loop.kind for loop in walk(sch.func, tir.For)}


def designs(func, *given, **options):
    space = spaces.PostOrderApply(sch_rules=given, **options)
    return ms.TuneContext(func, target=TARGET, space_generator=space).generate_design_space()


def split_rows(sch):
    rows = sch.get_loops("C")[0]
    sch.split(rows, sch.sample_perfect_tile(rows, 2))


@pytest.mark.parametrize(
    "example", [PRODUCT, EXAMPLES["blur"], Example([(16, 32)], total, np.sum)], ids=range(3)
)
def test_the_usual_rules_keep_the_result(example):
    func = example.func()
    sketches = spaces.PostOrderApply(sch_rules="llvm").sketches(func, TARGET)
    kinds = [kinds_in(check(example, func, x, seed)) for seed, x in enumerate(sketches)]
    assert any(tir.ForKind.PARALLEL in each for each in kinds)


def test_tiling_branches_at_each_level_of_reuse():
    tiling = rules.MultiLevelTiling(
        "SSRS",
        reuse_read=rules.ReuseType("must", [3], "local"),
        reuse_write=rules.ReuseType("may", [1, 2], "local"),
    )
    func = PRODUCT.func()
    sketches = spaces.PostOrderApply(sch_rules=[tiling]).sketches(func, TARGET)
    schedules = [check(PRODUCT, func, sketch) for sketch in sketches]
    assert [len(x.func.body.block.alloc_buffers) for x in schedules] == [3, 3, 2]


@pytest.mark.parametrize(("barred", "left"), [(None, 1), (["tir.exp"], 2)])
def test_inlining_spares_what_it_is_told_to(barred, left):
    a = te.placeholder((8,))
    two = te.compute((), lambda: te.const(2, "float32"))
    b = te.compute((8,), lambda i: te.exp(a[i]))
    func = te.create_prim_func([a, te.compute((8,), lambda i: b[i] * two())])
    inline = rules.AutoInline(False, True, False, True, True, True, barred)
    (sch,) = designs(func, rules.InlineConstantScalars(), inline)
    assert len(sch.get_child_blocks("root")) == left


def test_a_users_rule_sees_consumers_first_and_may_branch():
    seen = []

    @ms.derived_object
    class Unroll(rules.PyScheduleRule):
        def _initialize_with_tune_context(self, context):
            self.cores = context.target.cores

        def apply(self, sch, block):
            seen.append((len(sch.get(block).iter_vars), self.cores))
            other = sch.copy()
            other.unroll(other.get_loops(block)[-1])
            return [sch, other]

    func = Example([(6, 6)], blur, None).func()
    schedules = designs(func, Unroll(), f_block_filter=lambda block: block.name_hint != "root")
    assert len({sch.func.script() for sch in schedules}) == 8
    assert seen[:3] == [(2, 2), (3, 2), (3, 2)]


def test_a_block_names_its_own_rule():
    sch = tir.Schedule(PRODUCT.func())
    sch.annotate("C", "schedule_rule", "by_rows")
    with pytest.raises(TVMError, match=r"(?s)rule 'by_rows'.*meta_schedule\.cpu\.by_rows"):
        spaces.PostOrderApply().sketches(sch.func, TARGET)
    tm.register_global_func("meta_schedule.cpu.by_rows", lambda s, _: [split_rows(s) or s])
    try:
        (sketch,) = spaces.PostOrderApply().sketches(sch.func, TARGET)
        assert (4, 4) in sketch.choices[0] and len(sketch.choices) == 2  # the other is unrolling
        check(PRODUCT, sch.func, sketch)
    finally:
        tm.remove_global_func("meta_schedule.cpu.by_rows")


def test_a_postprocessor_turns_candidates_down():
    func = EXAMPLES["open product"].func()
    space = spaces.ScheduleFn(split_rows, postprocs=[ms.postproc.DisallowDynamicLoop()])
    (sketch,) = space.sketches(func, TARGET)
    with pytest.raises(tir.ScheduleError, match="DisallowDynamicLoop turned the schedule down"):
        sketch.apply(func, sketch.sample(Random(0)))


def test_a_union_holds_each_of_its_spaces():
    class Mine(spaces.PySpaceGenerator):
        def generate_design_space(self, mod):
            split_rows(sch := tir.Schedule(mod))
            return [sch]

    func = PRODUCT.func()
    sketches = spaces.SpaceGeneratorUnion([Mine(), split_rows]).sketches(func, TARGET)
    assert len({sketch.name for sketch in sketches}) == 2
    for sketch in sketches:
        assert sketch.count == 5 and check(PRODUCT, func, sketch).has_block("C_init")


def test_a_kernel_that_is_no_sequence_of_stages_gets_the_usual_rules():
    def keep_greater(a, b):
        return [tir.Select(b[1] > a[1], new, old) for old, new in zip(a, b)]

    argmax = te.comm_reducer(keep_greater, lambda i, x: (te.const(-1, i), te.min_value(x)))
    x, k = te.placeholder((64, 9)), te.reduce_axis((0, 9))
    places, _ = te.compute((64,), lambda i: argmax((k, x[i, k]), axis=k))
    func = te.create_prim_func([x, places])
    sketch, *_ = spaces.PostOrderApply(default_rules=False).sketches(func, TARGET)
    sch = sketch.apply(func, sketch.sample(Random(0)))
    values = np.random.default_rng(0).random((64, 9), "float32")
    result = compiled(sch.func, [values, np.zeros(64, func.buffers[1].dtype.numpy)])[1]
    np.testing.assert_array_equal(result, values.argmax(1))
    assert tir.ForKind.PARALLEL in kinds_in(sch)


class Forgetful(rules.PyScheduleRule):
    def apply(self, sch, block):
        return sch


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rules.MultiLevelTiling("SSX"), "made of S and R"),
        (
            lambda: rules.MultiLevelTiling("SR", reuse_read=rules.ReuseType("may", [3], "")),
            "levels",
        ),
        (lambda: spaces.PostOrderApply(sch_rules=[split_rows]), "list of ScheduleRule"),
        (lambda: spaces.ScheduleFn("rows"), "must be a function"),
        (lambda: ms.SpaceGenerator.create("pre-order"), "is not a space"),
        (lambda: designs(PRODUCT.func(), Forgetful()), "Forgetful.apply must return a list"),
    ],
)
def test_a_badly_made_space_is_refused(make, message):
    with pytest.raises(TVMError, match=message):
        make()
