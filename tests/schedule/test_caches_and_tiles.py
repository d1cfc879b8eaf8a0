import itertools

import pytest
from support.schedule_examples import Example, chain, matmul_relu, row_sums

import tensormill
from fuzz.schedules.kernels import Kernel
from fuzz.schedules.runs import assert_same_result, interpreted
from fuzz.schedules.written import horner, partial_output, running_sum
from tensormill import te, tir
from tensormill.ir import walk
from tensormill.tir import op


def tiled_product(sch):
    i, j, k = sch.loops("C")
    (i0, i1), (j0, j1) = sch.split(i, factors=[None, 2]), sch.split(j, factors=[None, 4])
    sch.reorder(i0, j0, k, i1, j1)
    return i0, j0, k


def consumer_of_copy(m, n, shape, element):
    a = te.placeholder((m, n), name="A")
    b = te.compute((m, n), lambda i, j: a[i, j] * 2, "B")
    c = te.compute(shape, lambda i, j: element(b, i, j), "C")
    return Example(te.create_prim_func([a, c]))


@pytest.mark.parametrize(
    "order", [o for o in itertools.permutations("wrd") if o.index("w") < o.index("r")]
)
def test_a_register_tile_can_be_made_in_any_order(order):
    sch = matmul_relu(te.var("m"), 6, 3)
    block = sch.get_block("C")
    i0, j0, k = tiled_product(sch)
    steps = {
        "w": lambda: sch.cache_write(block, 0, "local"),
        "r": lambda: sch.reverse_compute_at("C_local", j0),
        "d": lambda: sch.decompose_reduction(block, k),
    }
    for step in order:
        steps[step]()
    sch.reverse_compute_at("D", j0)
    sch.parallel(sch.fuse(i0, j0))
    assert sch.block_names() == ["C_init", "C_update", "C_local", "D"]
    sch.check(sizes=(0, 5))


def test_caches_stack_and_move_further_in():
    sch = matmul_relu()
    i0, j0, k = tiled_product(sch)
    shared = sch.cache_read("C", 0, "shared")
    sch.compute_at(shared, i0)
    local = sch.cache_read("C", read_buffer_index=0, storage_scope="local")
    sch.compute_at(local, k)
    sch.compute_at(shared, j0)
    assert sch.get(local).writes[0].buffer.name == "A_shared_local"
    assert sch.extents("A_shared_local") == [3, 2, 7, 2]
    sch.check()


def test_a_shared_cache_holds_what_the_whole_group_of_threads_reads():
    sch = matmul_relu(5, 6, 3)
    i, j, k = sch.loops("C")
    group, thread = sch.split(i, [None, 4])
    sch.reorder(group, thread, k, j)
    sch.bind(group, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    fetch = sch.cache_read("C", 0, "shared")
    sch.compute_at(fetch, k)
    assert sch.extents("A_shared") == [2, 4, 3, 4]
    assert sch.get(thread).thread_binding.thread_tag == "threadIdx.x"
    with sch.refuses("not a spatial loop"):
        sch.bind(k, "blockIdx.y")
    with sch.refuses("not a thread axis"):
        sch.bind(j, "warp")
    arguments = Kernel(sch.original, {}).arguments()
    assert_same_result(sch.original, sch.func, arguments, [interpreted])


def test_cache_write_copies_back_only_what_was_written():
    sch = Example(partial_output(op.const(3), op.const(5)))
    sch.cache_write("C", 0, "local")
    assert sch.extents("C_local") == [3, 2]
    sch.check()


@pytest.mark.parametrize(("kernel", "name"), [(running_sum, "scan"), (horner, "B")])
def test_a_buffer_that_is_updated_needs_cache_inplace(kernel, name):
    sch = Example(kernel(op.const(3), op.const(4)))
    with sch.refuses("cache_inplace"):
        sch.cache_write(name, 0, "local")
    with sch.refuses("cache_inplace"):
        sch.cache_read(name, 0, "local")
    assert len(sch.cache_inplace(name, 0, "local")) == 2
    sch.check()


CONSUMERS = {
    "stencil": (lambda m, n: (m - 2, n - 1), lambda b, i, j: b[i, j + 1] - b[i + 2, j]),
    "stride": (lambda m, n: (m // 2, n), lambda b, i, j: b[i * 2 + 1, j] + b[i * 2, j]),
    "flip": (lambda m, n: (m, n), lambda b, i, j: b[b.shape[0] - 1 - i, j]),
}


@pytest.mark.parametrize("kind", CONSUMERS)
@pytest.mark.parametrize("is_open", [False, True])
def test_a_consumer_follows_tiles_once_all_its_inputs_are_there(kind, is_open):
    shape, element = CONSUMERS[kind]
    m = te.var("m") if is_open else 7
    sch = consumer_of_copy(m, 5, shape(m, 5), element)
    i, j = sch.loops("B")
    (i0, i1), (j0, j1) = sch.split(i, [None, 3]), sch.split(j, [None, 2])
    sch.reorder(i0, j0, i1, j1)
    tile = sch.fuse(i0, j0)
    sch.reverse_compute_at("C", tile)
    sch.check(sizes=(2, 8))
    if kind == "stencil":
        with sch.refuses("same element"):
            sch.parallel(tile)


@pytest.mark.parametrize("depth", range(3))
@pytest.mark.parametrize("m", [10, te.var("m")], ids=["fixed", "open"])
def test_a_consumer_follows_nested_uneven_splits(m, depth):
    sch = chain(m, 2)
    outer, inner = sch.split(sch.loops("B")[0], [None, 4])
    loops = [outer, *sch.split(inner, [None, 3])]
    sch.reverse_compute_at("C", loops[depth])
    sch.check(sizes=(1, 9))


@pytest.mark.parametrize("depth", range(2))
def test_a_consumer_follows_an_uneven_split_of_a_fused_loop(depth):
    sch = chain(5, 3)
    loops = sch.split(sch.fuse(*sch.loops("B")), [None, 4])
    sch.reverse_compute_at("C", loops[depth])
    sch.check()


def test_a_reduction_advances_with_the_tiles_of_its_input():
    a, k = te.placeholder((3, 7), name="A"), te.reduce_axis((0, 7), "k")
    b = te.compute((3, 7), lambda i, j: a[i, j] * 2, "B")
    sch = Example(te.create_prim_func([a, te.compute((3,), lambda i: te.sum(b[i, k], k), "C")]))
    sch.reverse_compute_at("C", sch.split(sch.loops("B")[1], [None, 3])[0])
    assert sch.extents("C") == [3, 3, 3]
    sch.check()


def test_a_blockized_tile_takes_caches_and_gives_up_its_init():
    sch = matmul_relu(4, 4, 4)
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, 2]) for loop in sch.loops("C"))
    sch.reorder(i0, j0, k0, i1, j1, k1)
    tile = sch.blockize(i1)
    sch.compute_at(sch.cache_read(tile, 0, "local"), k0)
    sch.reverse_compute_at(sch.cache_write(tile, 0, "local"), j0)
    sch.decompose_reduction(tile, k0)
    *_, k = sch.loops("C")
    assert len(sch.loops("C")) == 3
    sch.compute_at(sch.cache_read("C", 2, "local"), k)
    sch.parallel(i0)
    sch.check()


@pytest.mark.parametrize("factors", [[2, 3], [None, 2], [1, None, 2]])
def test_the_parts_of_nested_uneven_splits_cover_each_iteration_once(factors):
    sch = row_sums(3, 23, start=1)
    outer, inner = sch.split(sch.loops("B")[1], [None, 4])
    sch.split(inner, [None, 3])
    parts = sch.loop_partition(outer, factors)
    assert sum(int(sch.get(part).extent) for part in parts) == 6
    assert sch.block_names()[0] == "B_k_00"
    sch.check()


def test_an_open_loop_may_be_shorter_than_its_parts():
    sch = chain(te.var("m"), 2)
    sch.loop_partition(sch.loops("C")[0], [2, None, 3])
    sch.check(sizes=(0, 1, 4, 9))


def test_merged_loops_may_pass_on_only_what_one_iteration_made():
    sch = chain(4, 3)
    merged = sch.merge(sch.loops("B")[1], sch.loops("C")[1])
    assert sch.loops("B")[1] == sch.loops("C")[1] == merged
    sch.check()
    sch = consumer_of_copy(4, 3, (4, 3), CONSUMERS["flip"][1])
    with sch.refuses("from another"):
        sch.merge(sch.loops("B")[0], sch.loops("C")[0])


def test_a_peeled_split_leaves_no_guard_in_its_full_tiles():
    sch = chain(te.var("m"), 1)
    sch.compute_inline("B")
    sch.split(sch.loops("C")[0], [None, 4], tail="peel")
    sch.check(sizes=(3, 8, 9))
    lowered = tensormill.lower(sch.mod)["main"]
    (branch,) = (s for s in walk(lowered, tir.IfThenElse) if isinstance(s.else_case, tir.For))
    assert not list(walk(branch.then_case, tir.IfThenElse))
    assert list(walk(branch.else_case, tir.IfThenElse))


def test_a_prefetch_stays_inside_the_loops_that_it_names():
    sch = matmul_relu()
    i, j, k = sch.loops("C")
    sch.prefetch("C", 0, i, j)
    with sch.refuses("its annotation"):
        sch.reorder(j, i)
    sch.reorder(k, j)
    sch.check()


def test_a_fused_loop_is_wide_enough_for_its_extent():
    sch = chain(2**16, 2**16)
    assert int(sch.get(sch.fuse(*sch.loops("B"))).extent) == 2**32
