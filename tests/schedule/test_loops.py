import pytest
from support.schedule_examples import Example, chain, matmul_relu, row_sums, sums_then_stencil

from fuzz.schedules import written
from fuzz.schedules.written import nest
from tensormill import te, tir
from tensormill.tir.stmt import make_prim_func, root_block, sequence, serial_loop


@pytest.mark.parametrize("tail", ["guard", "clamp"])
@pytest.mark.parametrize(
    ("factors", "extents"), [([None, 3], [3, 3]), ([2, None], [2, 4]), ([2, 2, 2], [2, 2, 2])]
)
def test_split_covers_an_uneven_loop(factors, extents, tail):
    sch = chain(6, 7)
    sch.split(sch.loops("B")[1], factors, tail=tail)
    assert sch.extents("B") == [6, *extents]
    sch.check()


@pytest.mark.parametrize("factor", [0, -2, 2.5, "4", 2**32 + 4, te.var("unknown")])
def test_split_refuses_a_bad_factor(factor):
    sch = chain()
    with sch.refuses("each factor for i must be a positive int32"):
        sch.split(sch.loops("B")[0], [None, factor])


@pytest.mark.parametrize(
    ("factors", "reason"),
    [
        ([None, None], "at most one"),
        ([2, 2], "do not cover"),
        (4, "list"),
        ([2**20] * 2, "overflow"),
    ],
)
def test_split_refuses_bad_factors(factors, reason):
    sch = chain()
    with sch.refuses(reason):
        sch.split(sch.loops("B")[0], factors)


@pytest.mark.parametrize("tail", ["guard", "clamp"])
def test_nested_uneven_splits_visit_each_step_once(tail):
    sch = row_sums(7, te.var("n"))
    i, k = sch.loops("B")
    k0, k1 = sch.split(k, [None, 5])
    k10, k11 = sch.split(k1, [None, 3], tail=tail)
    i0, i1 = sch.split(i, [None, 5])
    i10, i11 = sch.split(i1, [None, 4], tail=tail)
    sch.reorder(k11, i0, k0, i10, k10, i11)
    sch.vectorize(i11)
    sch.check([0, 4, 11])


def test_a_clamped_register_tile_serves_every_row_count():
    sch = matmul_relu(te.var("m"), 6, 3)
    i, j, k = sch.loops("C")
    i0, i1 = sch.split(i, [None, 3], tail="clamp")
    j0, j1 = sch.split(j, [None, 4], tail="clamp")
    sch.reorder(i0, j0, k, i1, j1)
    sch.reverse_compute_at(sch.get_block("D"), j0)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.decompose_reduction(sch.get_block("C"), k)
    sch.parallel(sch.fuse(i0, j0))
    sch.check([0, 1, 3, 7])


def test_fuse_multiplies_extents():
    sch = chain(6, 7)
    sch.fuse(*sch.loops("B"))
    assert sch.extents("B") == [42]
    sch.check()


def test_a_fused_loop_of_two_index_types_can_be_parallel():
    A = te.placeholder((te.var("n", "int64"),))
    B = te.compute((2, *A.shape), lambda i, j: A[j], "B")
    sch = tir.Schedule(te.create_prim_func([A, B]))
    fused = sch.fuse(*sch.get_loops(sch.get_block("B")))
    sch.parallel(fused)
    assert sch.get(fused).kind == tir.ForKind.PARALLEL


def test_fuse_refuses_loops_that_are_not_adjacent():
    sch = matmul_relu()
    i, _, k = sch.loops("C")
    with sch.refuses("not the whole body"):
        sch.fuse(i, k)


def test_fuse_keeps_a_place_for_the_init_of_a_reduction_that_may_be_empty():
    sch = row_sums(3, te.var("n"))
    i, k = sch.loops("B")
    with sch.refuses("may be empty"):
        sch.fuse(i, k)
    sch.decompose_reduction(sch.get_block("B"), i)
    sch.fuse(i, k)
    sch.check([0, 2])


def test_vector_lanes_wrap_from_one_row_to_the_next():
    sch = chain(5, 3)
    sch.vectorize(sch.split(sch.fuse(*sch.loops("B")), [None, 4])[1])
    sch.check()


def test_reorder_moves_only_the_loops_that_it_is_given():
    sch = matmul_relu(5, 6, 7)
    i, _, k = sch.loops("C")
    sch.reorder(k, i)
    assert sch.extents("C") == [7, 6, 5]
    sch.check()


def test_reorder_refuses_a_loop_twice_and_separate_nests():
    sch = chain()
    with sch.refuses("twice"):
        sch.reorder(*[sch.loops("B")[0]] * 2)
    with sch.refuses("one nest"):
        sch.reorder(sch.loops("B")[0], sch.loops("C")[1])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (written.wavefront, "step"),
        (written.histogram, "H"),
        (written.horner, "B"),
    ],
)
def test_reorder_and_parallel_respect_dependences(make, name):
    sch = Example(make(4, 5))
    outer, inner = sch.loops(name)[-2:]
    with sch.refuses("reorder the accesses"):
        sch.reorder(inner, outer)
    with sch.refuses("cannot parallelize"):
        sch.parallel(outer)


def test_reorder_does_not_put_a_step_before_its_init():
    sch = row_sums(7, 3)
    outer, inner = sch.split(sch.fuse(*sch.loops("B")), [3, None])
    with sch.refuses("reorder the accesses"):
        sch.reorder(inner, outer)


def test_a_sum_that_is_computed_twice_is_not_added_twice():
    sch = sums_then_stencil()
    sch.compute_at(sch.get_block("B"), sch.loops("C")[0])
    sch.compute_inline(sch.get_block("C"))
    i, _, k = sch.loops("B")
    with sch.refuses("reorder the accesses"):
        sch.reorder(k, i)
    with sch.refuses("more than once"):
        sch.decompose_reduction(sch.get_block("B"), i)
    sch.check()


def test_only_the_loop_that_carries_a_value_must_stay_serial():
    sch = Example(written.running_sum(4, 5))
    i, j = sch.loops("scan")
    with sch.refuses('same element of "A"'):
        sch.vectorize(j)
    sch.parallel(i)
    sch.unroll(j)
    sch.check()


@pytest.mark.parametrize("step", ["parallel", "vectorize"])
def test_a_reduction_loop_cannot_run_concurrently(step):
    sch = row_sums()
    with sch.refuses("not a spatial loop(.|\n)*rfactor"):
        getattr(sch, step)(sch.loops("B")[1])


@pytest.mark.parametrize("step", ["unroll", "vectorize"])
def test_a_symbolic_loop_cannot_be_written_out(step):
    sch = chain(te.var("m"))
    with sch.refuses("not a constant"):
        getattr(sch, step)(sch.loops("B")[0])


def test_lanes_that_need_the_same_sum_do_not_both_add_to_it():
    sch = sums_then_stencil()
    (lanes,) = sch.loops("C")
    sch.compute_at(sch.get_block("B"), lanes)
    sch.reorder(*sch.loops("B")[:0:-1])
    sch.vectorize(lanes)
    sch.check()


def test_lanes_that_reuse_scratch_each_see_their_own_value():
    a, out, scratch = (tir.decl_buffer((8,), "int32", name) for name in ("A", "out", "scratch"))
    i = tir.Var("i", a.dtype)
    fill = nest("fill", (2,), lambda j: (scratch[i % 4 + j], a[i] + i * j))
    use = nest("use", (), lambda: (out[i], scratch[i % 4] + scratch[i % 4 + 1]))
    body = serial_loop(i, tir.const(8), sequence([fill, use]))
    sch = Example(make_prim_func([a, out], root_block(body, [scratch])))
    sch.vectorize(sch.loops("use")[0])
    sch.check()


def test_an_annotated_loop_keeps_its_note_and_is_not_split():
    sch = chain()
    loop = sch.loops("B")[0]
    sch.annotate(loop, "note", 3)
    assert sch.get(loop).annotations["note"] == 3
    with sch.refuses("annotated"):
        sch.split(loop, [None, 2])
