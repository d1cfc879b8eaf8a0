"""The smallest cases of faults that long runs of random schedules have found."""

import numpy as np
import pytest

import tensormill as tm
from fuzz.schedules.runs import lowered
from fuzz.schedules.written import nest
from tensormill import te, tir
from tensormill.script import from_source
from tensormill.tir.stmt import make_prim_func, root_block


def test_reorder_keeps_a_guarded_init_ahead_of_the_other_steps():
    a = te.placeholder((2, 8), "int32", "A")
    b = te.compute((2, 8), lambda i, j: a[i, j] + 1, "B")
    r, k = te.reduce_axis((0, 2), "r"), te.reduce_axis((1, 8), "k")
    sch = tir.Schedule(
        te.create_prim_func([a, te.compute((), lambda: te.sum(b[r, k], [r, k]), "C")])
    )
    sch.reverse_compute_at("C", sch.get_loops("B")[-1])
    outer, inner = sch.split(sch.fuse(*sch.get_loops("B")), [None, 2])
    with pytest.raises(tir.ScheduleError, match="cannot reorder"):
        sch.reorder(inner, outer)
    tm.build(sch.mod)(np.ones((2, 8), "int32"), total := np.zeros((), "int32"))
    assert total == 28


def test_a_loop_that_never_runs_is_not_fused_into_a_reduction():
    a, k = te.placeholder((2, 3), "int32", "A"), te.reduce_axis((0, 2), "k")
    b = te.compute((0, 3), lambda i, j: te.sum(a[k, j], k), "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    with pytest.raises(tir.ScheduleError, match="cannot fuse i: it never runs"):
        sch.fuse(*sch.get_loops("B"))


def test_a_blockized_reduction_accumulates_in_a_cache():
    a, k = te.placeholder((4, 6), "int32", "A"), te.reduce_axis((0, 6), "k")
    b = te.compute((4,), lambda i: te.sum(a[i, k], k), "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    (rows, row), (steps, step) = (sch.split(loop, [None, 2]) for loop in sch.get_loops("B"))
    sch.reorder(rows, steps, row, step)
    tile = sch.blockize(row)
    sch.reverse_compute_at(sch.cache_write(tile, 0, "local"), rows)
    sch.decompose_reduction(tile, steps)
    values = np.arange(24, dtype="int32").reshape(4, 6)
    tm.build(sch.mod)(values, sums := np.full(4, 99, "int32"))
    np.testing.assert_array_equal(sums, values.sum(axis=1))


def test_a_prefetch_for_a_tile_names_none_of_its_inner_axes():
    a = te.placeholder((8, 8), "int32", "A")
    sch = tir.Schedule(te.create_prim_func([a, te.compute((8, 8), lambda i, j: a[i, j] * 2, "B")]))
    (rows, row), (columns, column) = (sch.split(loop, [None, 2]) for loop in sch.get_loops("B"))
    sch.reorder(rows, columns, row, column)
    sch.prefetch(sch.blockize(row), 0, rows, columns)
    values = np.arange(64, dtype="int32").reshape(8, 8)
    tm.build(sch.mod)(values, doubled := np.zeros_like(values))
    np.testing.assert_array_equal(doubled, values * 2)


def test_an_aligned_buffer_of_no_elements_builds():
    n = te.var("n", "int64")
    a = te.placeholder((1, n), "int32", "A")
    b = te.compute((1, n + 2), lambda i, j: j.astype("int32"), "B")
    none = te.compute((0, n + 2), lambda i, j: b[i, j] + 1, "D")
    c = te.compute((0, n + 2), lambda i, j: none[i, j] * 2, "C")
    sch = tir.Schedule(te.create_prim_func([a, b, c]))
    sch.storage_align("D", 0, -2, 5, 0)
    counted = np.zeros((1, 5), "int32")
    tm.build(sch.mod)(np.zeros((1, 3), "int32"), counted, np.zeros((0, 5), "int32"))
    assert counted.tolist() == [[0, 1, 2, 3, 4]]


def test_an_init_that_reads_the_old_result_is_not_given_a_fresh_cache():
    a, c = tir.decl_buffer((2, 3), "int32", "A"), tir.decl_buffer((2,), "int32", "C")
    total = nest("C", (2, 3), lambda i, k: (c[i], c[i] + a[i, k]), lambda i, k: (c[i], c[i] * 2), 1)
    sch = tir.Schedule(make_prim_func([a, c], root_block(total)))
    with pytest.raises(tir.ScheduleError, match="old contents may be read"):
        sch.cache_write("C", 0, "local")
    sch.cache_inplace("C", c, "local")
    tm.build(sch.mod)(np.ones((2, 3), "int32"), result := np.array([5, 7], "int32"))
    assert list(result) == [13, 17]


def test_wider_indices_keep_prefetches_and_the_wrapping_of_data():
    a, keys = te.placeholder((2, 7), "int32", "A"), te.placeholder((7,), "int32", "K")
    b = te.compute((2, 7), lambda i, j: a[i, keys[j] * 2**30 % 7] + a[i, j], "B")
    sch = tir.Schedule(te.create_prim_func([a, keys, b]))
    sch.prefetch_rows("B", *sch.get_loops("B"))
    sch.widen_indices()
    x, k = np.arange(14, dtype="int32").reshape(2, 7), np.arange(7, dtype="int32")
    tm.build(sch.mod)(x, k, result := np.zeros_like(x))
    np.testing.assert_array_equal(result, x[:, k * 2**30 % 7] + x)


def count_of_steps(*extents):
    """Its first argument only has a shape."""
    axes = [te.reduce_axis((0, extent), "k") for extent in extents]
    count = te.compute((), lambda: te.sum(tir.const(1, "int64"), axes), "count")
    return tir.Schedule(te.create_prim_func([te.placeholder((*extents, 0), "int8"), count]))


@pytest.mark.parametrize("shape", [(65_536, 65_537), (2**31 - 2, 1)])
def test_open_32_bit_loops_are_fused_and_split_past_their_limit(shape):
    sch = count_of_steps(te.var("m"), te.var("n"))
    sch.decompose_reduction("count", sch.get_loops("count")[0])
    sch.split(sch.fuse(*sch.get_loops("count_update")), [None, 1000], tail="peel")
    tm.build(sch.mod)(np.zeros((*shape, 0), "int8"), count := np.zeros((), "int64"))
    assert count == shape[0] * shape[1]


def test_a_last_tile_that_overflows_is_refused():
    sch = count_of_steps(2**31 - 2)
    with pytest.raises(tir.ScheduleError, match="may overflow int32"):
        sch.split(*sch.get_loops("count"), [None, 1000])
    sch.widen_indices()
    tiles, _ = sch.split(*sch.get_loops("count"), [None, 1000])
    assert sch.get(tiles).extent.value == 2_147_484


@pytest.mark.parametrize("way", ["compute_inline", "reverse_compute_inline", "te"])
def test_arithmetic_on_an_inlined_position_still_wraps(way):
    positions = te.compute((37,), lambda i: i, "positions")
    hashes = te.compute((37,), lambda i: positions[i] * 1103515245 % 7, "hashes")
    if way == "te":
        schedule = te.create_schedule(hashes.op)
        schedule[positions].compute_inline()
        built = tm.build(schedule, [hashes])
    else:
        sch = tir.Schedule(te.create_prim_func([hashes]))
        getattr(sch, way)(sch.get_block("positions" if way == "compute_inline" else "hashes"))
        built = tm.build(sch.mod)
    built(result := np.zeros(37, "int32"))
    assert result.tolist() == (np.arange(37, dtype="int32") * np.int32(1103515245) % 7).tolist()


def test_arithmetic_on_an_inlined_position_stays_an_index_if_it_fits():
    table, positions = te.placeholder((99,)), te.compute((37,), lambda i: i, "positions")
    picked = te.compute((37,), lambda i: table[positions[i] * 2 + 1])
    sch = tir.Schedule(te.create_prim_func([table, picked]))
    sch.compute_inline(sch.get_block("positions"))
    assert "uint32" not in sch.mod.script()


def test_a_clamped_tail_keeps_the_guard_of_its_loads():
    n = te.size_var("n")
    a = te.placeholder((n, 2), "int32", "A")
    padded = te.compute((n + 1, 2), lambda i, j: tir.if_then_else(i >= 1, a[i - 1, j], 0), "padded")
    b = te.compute((n + 1, 2), lambda i, j: padded[i, j] + 1, "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    i, j = sch.get_loops(block := sch.get_block("padded"))
    sch.decompose_padding(block, j)
    sch.split(i, [None, 2], tail="clamp")
    _, result = lowered(sch.func, [np.zeros((0, 2), "int32"), np.zeros((1, 2), "int32")])
    assert result.tolist() == [[1, 1]]


def test_a_tail_is_not_clamped_where_it_bounds_an_inner_loop():
    sch = tir.Schedule(
        from_source("""
@T.prim_func
def main(A: T.Buffer((4, 4), "int32")):
    for i in range(4):
        for j in range(i):
            with T.block("mirror"):
                vi, vj = T.axis.spatial(4, i), T.axis.spatial(4, j)
                A[vi, vj] = A[vj, vi] + A[vi, vj]
""")
    )
    sch.split(sch.get_loops(block := sch.get_block("mirror"))[0], [None, 3], tail="clamp")
    sch.cache_inplace(block, 0, "local")
    a = np.arange(16, dtype="int32").reshape(4, 4)
    assert lowered(sch.func, [a])[0].tolist() == (a + np.tril(a.T, -1)).tolist()


def test_a_block_is_not_inlined_into_a_copy_of_more_than_it_computes():
    sch = tir.Schedule(
        from_source("""
@T.prim_func
def main(A: T.Buffer((1,), "int32"), C: T.Buffer((1,), "int32")):
    B = T.alloc_buffer((3,), "int32")
    for i in range(1):
        with T.block("B"):
            vi = T.axis.spatial((2, 3), i + 2)
            B[vi] = A[vi - 2] + 1
    for i in range(1):
        with T.block("C"):
            vi = T.axis.spatial(1, i)
            C[vi] = B[vi + 2] * 3
""")
    )
    sch.copy().compute_inline(sch.get_block("B"))
    sch.cache_read(sch.get_block("C"), 0, "local")
    with pytest.raises(tir.ScheduleError, match="may be read than it computes"):
        sch.compute_inline(sch.get_block("B"))


def test_a_split_sum_over_a_negative_extent_is_still_zero():
    a, k = te.placeholder((3, 2), "int32", "A"), te.reduce_axis((1, 0), "k")
    sch = tir.Schedule(
        te.create_prim_func([a, te.compute((3,), lambda i: te.sum(a[i, k], k), "B")])
    )
    (i0, i1), (k0, k1) = (sch.split(x, [None, 2]) for x in sch.get_loops(sch.get_block("B")))
    sch.reorder(i0, k0, i1, k1)
    tm.build(sch.mod)(np.ones((3, 2), "int32"), result := np.full(3, 7, "int32"))
    assert result.tolist() == [0, 0, 0]


def test_an_outer_block_aligns_a_buffer_that_lives_inside_it():
    a = te.placeholder((2, 4), "int32", "A")
    b = te.compute((2, 4), lambda i, j: a[i, j] + 1, "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    rows, columns = sch.get_loops(block := sch.get_block("B"))
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), columns)
    outer = sch.blockize(rows)
    scopes = [write.buffer.scope() for write in sch.get(outer).writes]
    sch.storage_align(outer, scopes.index("local"), 0, 5, 3)
    x = np.arange(8, dtype="int32").reshape(2, 4)
    tm.build(sch.mod)(x, result := np.zeros_like(x))
    assert result.tolist() == (x + 1).tolist()
