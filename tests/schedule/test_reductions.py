import numpy as np
import pytest
from support.schedule_examples import chain, matmul_relu, row_sums

from fuzz.schedules.runs import compiled, interpreted
from tensormill import te


def test_decompose_reduction_copies_the_spatial_loops():
    sch = matmul_relu(5, 6, 7)
    sch.decompose_reduction(sch.get_block("C"), sch.loops("C")[1])
    assert sch.block_names() == ["C_init", "C_update", "D"]
    assert sch.extents("C_init") == [5, 6]
    sch.check()


def test_decompose_reduction_refuses_a_place_inside_the_reduction():
    sch = row_sums()
    i, k = sch.loops("B")
    sch.reorder(k, i)
    with sch.refuses("starts further out"):
        sch.decompose_reduction(sch.get_block("B"), i)


def test_decompose_reduction_refuses_a_spatial_block():
    sch = chain()
    with sch.refuses("not a reduction"):
        sch.decompose_reduction(sch.get_block("B"), sch.loops("B")[0])


@pytest.mark.parametrize("decompose", [False, True])
def test_an_accumulator_outlives_its_reduction_loop(decompose):
    sch = matmul_relu()
    i, j, k = sch.loops("C")
    sch.reorder(k, j)
    sch.reverse_compute_at(sch.get_block("D"), i)
    if decompose:
        sch.decompose_reduction(sch.get_block("C"), k)
    sch.check()


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_a_reduction_without_steps_gives_its_identity(run):
    sch = row_sums(3, te.var("n"), te.prod)
    sch.split(sch.split(sch.loops("B")[1], [None, 3])[1], [None, 2])
    _, result = run(sch.func, [np.zeros((3, 0), "float32"), np.full(3, 9, "float32")])
    np.testing.assert_array_equal(result, [1, 1, 1])


@pytest.mark.parametrize("reducer", [te.sum, te.max])
@pytest.mark.parametrize("factored", [0, 1])
def test_rfactor_under_a_predicate_skips_the_spare_steps(reducer, factored):
    sch = row_sums(3, te.var("n"), reducer)
    sch.rfactor(sch.split(sch.loops("B")[1], [None, 4])[factored], factor_axis=-1)
    sch.check([0, 1, 6])


def test_rfactor_makes_its_loop_spatial():
    sch = row_sums(3, 10)
    _, lanes = sch.split(sch.loops("B")[1], [None, 4])
    partial = sch.rfactor(lanes, factor_axis=0)
    assert [n.value for n in sch.get(partial).body.buffer.shape] == [4, 3]
    sch.vectorize(lanes)
    sch.check()


def test_rfactor_of_a_range_that_may_be_negative():
    sch = row_sums(3, te.var("n"), start=2)
    sch.rfactor(sch.loops("B")[1], 0)
    sch.check([0, 2, 5])


def test_a_second_rfactor_gets_a_name_of_its_own():
    sch = row_sums(3, 8)
    sch.rfactor(sch.split(sch.loops("B")[1], [None, 4])[1], 0)
    sch.rfactor(sch.split(sch.loops("B")[1], [None, 2])[1], 0)
    assert len(set(sch.block_names())) == 3
    sch.check()


def test_rfactor_refuses_a_spatial_loop_and_a_bad_axis():
    sch = row_sums()
    i, k = sch.loops("B")
    with sch.refuses("not a reduction loop"):
        sch.rfactor(i, 0)
    with sch.refuses(r"\[-2, 1\]"):
        sch.rfactor(k, 2)
