import pytest
from support.schedule_examples import chain, matmul_relu, sums_then_stencil

from tensormill import TVMError
from tensormill.ir import assert_structural_equal
from tensormill.schedule import Schedule


def test_a_handle_outlives_steps_round_it_but_not_its_loop():
    sch = chain(6, 7)
    i, j = sch.loops("B")
    sch.split(i, [None, 2])
    assert sch.get(j).extent.value == 7
    with sch.refuses("loop is gone"):
        sch.parallel(i)


def test_the_handle_of_an_inlined_block_is_stale():
    sch = chain()
    block = sch.get_block("B")
    sch.compute_inline(block)
    with sch.refuses("block is gone"):
        sch.get_loops(block)


def test_a_handle_of_another_function_is_refused():
    sch = chain()
    with sch.refuses("gone"):
        sch.unroll(chain().loops("B")[0])


def test_a_wrong_kind_of_argument_is_named():
    sch = chain()
    block = sch.get_block("B")
    with pytest.raises(TVMError, match="handle of a loop"):
        sch.split(block, [None, 2])
    with pytest.raises(TVMError, match="handle of a loop"):
        sch.unroll(sch.get(sch.get_loops(block)[0]))
    with pytest.raises(TVMError, match="handle of a block or a loop"):
        sch.annotate(3, "note", 1)
    with pytest.raises(TVMError, match="cannot schedule a list"):
        Schedule([sch.func])


def test_a_mistyped_block_name_gets_a_suggestion():
    sch = chain()
    with sch.refuses("did you mean 'root'"):
        sch.get_block("rot")


def test_producers_and_consumers_are_the_direct_neighbours():
    sch = sums_then_stencil()
    b, c, d = map(sch.get_block, "BCD")
    assert (sch.get_producers(c), sch.get_consumers(c)) == ([b], [d])
    assert sch.get_producers(b) == sch.get_consumers(d) == []


def test_a_trace_leaves_out_refusals_and_later_edits_of_its_arguments():
    sch = chain()
    i, j = sch.loops("B")
    factors = [None, 4]
    sch.split(j, factors, tail="clamp")
    factors[1] = 2
    with sch.refuses("cover"):
        sch.split(i, [1, 1])
    assert str(sch.trace).splitlines() == [
        "b0 = sch.get_block('B')",
        "[l1, l2] = sch.get_loops(b0)",
        "[l3, l4] = sch.split(l2, [None, 4], tail='clamp')",
    ]


def test_a_trace_and_its_text_replay_on_an_equal_function():
    sch = matmul_relu()
    i, j, k = sch.loops("C")
    sch.reverse_compute_at(sch.get_block("D"), j)
    sch.rfactor(sch.split(k, [None, 2])[1], factor_axis=0)
    sch.parallel(sch.fuse(i, j))
    replayed, executed = matmul_relu(), matmul_relu()
    sch.trace.apply_to_schedule(replayed)
    exec(str(sch.trace), {"sch": executed})
    assert_structural_equal(replayed.func, sch.func)
    assert_structural_equal(executed.func, sch.func)
