import pytest
from support.schedule_examples import Example, chain, matmul_relu, sums_then_stencil

from fuzz.schedules import written
from tensormill import te


def test_compute_at_computes_only_what_an_iteration_reads():
    sch = sums_then_stencil()
    outer, _ = sch.split(sch.loops("C")[0], [None, 3])
    sch.compute_at(sch.get_block("B"), outer)
    assert sch.extents("B") == [3, 4, 3]
    sch.check()


@pytest.mark.parametrize(("preserve", "extents"), [(False, [6, 7]), (True, [6, 1, 7])])
def test_compute_at_keeps_unit_loops_on_request(preserve, extents):
    sch = chain(6, 7)
    sch.compute_at(sch.get_block("B"), sch.loops("C")[0], preserve_unit_loops=preserve)
    assert sch.extents("B") == extents
    sch.check()


def test_compute_at_needs_every_consumer_under_the_loop():
    sch = sums_then_stencil()
    with sch.refuses("all its consumers"):
        sch.compute_at(sch.get_block("B"), sch.loops("D")[0])


@pytest.mark.parametrize("tail", ["guard", "clamp"])
def test_reverse_compute_at_follows_a_symbolic_split(tail):
    sch = chain(te.var("m"), te.var("n"))
    outer, _ = sch.split(sch.loops("B")[1], [None, 4], tail=tail)
    sch.reverse_compute_at(sch.get_block("C"), outer)
    assert sch.loops("C")[1] == outer
    sch.check([0, 1, 4, 9])


def test_reverse_compute_at_waits_for_the_end_of_a_reduction():
    sch = matmul_relu()
    with sch.refuses("inputs ready"):
        sch.reverse_compute_at(sch.get_block("D"), sch.loops("C")[2])


def test_reverse_compute_at_leaves_the_rest_of_an_output_alone():
    sch = Example(written.partial_output(3, 7))
    with sch.refuses("only a part"):
        sch.reverse_compute_inline(sch.get_block("C"))
    sch.reverse_compute_at(sch.get_block("C"), sch.loops("B")[1])
    sch.check()


@pytest.mark.parametrize(
    ("step", "name", "left"), [("compute_inline", "B", "C"), ("reverse_compute_inline", "C", "B")]
)
def test_inlining_removes_a_block_and_its_buffer(step, name, left):
    sch = chain()
    getattr(sch, step)(sch.get_block(name))
    assert sch.block_names() == [left]
    assert not sch.func.body.block.alloc_buffers
    sch.check()


def test_an_output_that_the_caller_sees_is_always_written_in_full():
    sch = chain(visible=True)
    with sch.refuses("caller must see"):
        sch.compute_inline(sch.get_block("B"))
    with sch.refuses("caller must see"):
        sch.reverse_compute_inline(sch.get_block("C"))
    with sch.refuses("caller must see"):
        sch.compute_at(sch.get_block("B"), sch.loops("C")[0])


def test_nothing_is_inlined_across_a_reduction():
    sch = matmul_relu()
    with sch.refuses("is a reduction"):
        sch.compute_inline(sch.get_block("C"))
    with sch.refuses("is a reduction"):
        sch.reverse_compute_inline(sch.get_block("D"))


def test_a_block_does_not_move_past_a_write_to_its_input():
    sch = Example(written.overwritten_input(3, 4))
    with sch.refuses("overwritten"):
        sch.compute_inline(sch.get_block("B"))
    with sch.refuses("overwritten"):
        sch.compute_at(sch.get_block("B"), sch.loops("C")[0])


def test_what_an_init_reads_is_ready_before_it():
    sch = Example(written.sum_from_computed_start(3, 4))
    start, total = sch.get_block("S"), sch.get_block("T")
    i, k = sch.loops("T")
    with sch.refuses("before its reduction starts"):
        sch.compute_at(start, k)
    sch.compute_at(start, i)
    with sch.refuses("input is computed inside"):
        sch.decompose_reduction(total, i)
    sch.decompose_reduction(total, k)
    sch.check()


def test_a_move_cannot_turn_private_scratch_into_a_race():
    sch = sums_then_stencil()
    (loop,) = sch.loops("C")
    sch.compute_at(sch.get_block("B"), loop)
    sch.parallel(loop)
    with sch.refuses("depend on each other"):
        sch.compute_inline(sch.get_block("C"))
    sch.check()
