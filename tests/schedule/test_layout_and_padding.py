import numpy as np
import pytest
from support.schedule_examples import Example, chain, matmul_relu, row_sums, sums_then_stencil

from fuzz.schedules.runs import compiled, interpreted
from tensormill import te, tir
from tensormill.ir import walk

RUNNERS = (interpreted, compiled)


def shape_of(sch, name):
    return [extent.value for extent in sch.get(sch.get_block(name)).writes[0].buffer.shape]


@pytest.mark.parametrize("pad_value", [None, 0, lambda a, b, c: a + b])
@pytest.mark.parametrize("make", [chain, matmul_relu])
def test_a_scratch_buffer_can_be_tiled_whatever_its_size(make, pad_value):
    sch = make(te.var("m"), 7)
    block = sch.get_child_blocks(sch.get_block("root"))[0]
    sch.transform_layout(block, ("write", 0), lambda i, j: (i // 4, j, i % 4), pad_value)
    sch.check(sizes=(0, 3, 8))


@pytest.mark.parametrize("how", ["position", "name", "buffer"])
def test_a_parameter_changes_its_shape(how):
    sch = chain(6, 7)
    buffer = {"position": ("read", 0), "name": "A", "buffer": sch.func.buffers[0]}[how]
    index_map = tir.IndexMap.from_func(lambda i, j: (j, i // 2, i % 2))
    sch.transform_layout(sch.get_block("B"), buffer, index_map)
    a = np.arange(42, dtype="float32").reshape(6, 7)
    for run in RUNNERS:
        _, c = run(sch.func, [a.T.reshape(7, 3, 2), np.zeros_like(a)])
        np.testing.assert_array_equal(c, a * 2 + 1)


@pytest.mark.parametrize("is_split", [False, True])
def test_the_padding_of_an_output_gets_the_pad_value(is_split):
    sch = chain(2, 7)
    if is_split:
        sch.split(sch.loops("C")[1], [None, 2])
    sch.transform_layout(sch.get_block("C"), "C", lambda i, j: (i, (j + 2) // 4, (j + 2) % 4), -1)
    a = np.arange(14, dtype="float32").reshape(2, 7)
    expected = np.pad(a * 2 + 1, [(0, 0), (2, 3)], constant_values=-1).reshape(2, 3, 4)
    for run in RUNNERS:
        np.testing.assert_array_equal(run(sch.func, [a, np.zeros_like(expected)])[1], expected)


def test_a_map_that_cannot_be_inverted_needs_the_users_word():
    sch = chain(4, 5)

    def rotate(i, j):
        return i, (j * 2 + i) % 5

    with sch.refuses("cannot be inverted"):
        sch.transform_layout(sch.get_block("B"), "B", rotate)
    sch.transform_layout(sch.get_block("B"), "B", rotate, assume_injective_transform=True)
    sch.check()


@pytest.mark.parametrize(
    ("buffer", "index_map", "pad_value", "reason"),
    [
        ("B", lambda i, j: i + j, None, "cannot be inverted"),
        ("B", lambda i, j: (i - 1, j), None, "never negative"),
        ("B", lambda i: i, None, "2 indices"),
        ("B", lambda i, j: (i, tir.IndexMap.AXIS_SEPARATOR, j), None, "flat memory"),
        ("B", lambda i, j: (i, j + tir.Var("stray") % 2), None, "only its indices"),
        ("B", lambda i, j: (i, j + 1), "zero", "must be a number"),
        ("Bb", lambda i, j: (j, i), None, "no buffer 'Bb'"),
        (("read", 1), lambda i, j: (j, i), None, "no read buffer 1"),
    ],
)
def test_transform_layout_refuses(buffer, index_map, pad_value, reason):
    sch = chain()
    with sch.refuses(reason):
        sch.transform_layout(sch.get_block("B"), buffer, index_map, pad_value)


def test_an_open_dimension_must_stay_in_some_parameter():
    sch = row_sums(3, te.var("n"))
    with sch.refuses("no parameter's shape would give n"):
        sch.transform_layout(sch.get_block("B"), "A", lambda i, j: (i, j // 4, j % 4))


def test_transform_block_layout_takes_an_index_map():
    sch = chain(6, 7)
    sch.transform_block_layout(sch.get_block("B"), tir.IndexMap.from_func(lambda i, j: j * 6 + i))
    assert sch.extents("B") == [42]
    sch.check()


def test_pad_einsum_rounds_each_axis_up_and_leaves_a_product_without_branches():
    sch = matmul_relu(5, 6, 7)
    sch.pad_einsum(sch.get_block("C"), [4, 1, 4])
    assert sch.block_names() == ["A_pad", "B_pad", "C", "C_pad", "D"]
    assert sch.extents("C") == [8, 6, 8]
    assert not list(walk(sch.get(sch.get_block("C")), tir.Call))
    sch.check()


@pytest.mark.parametrize("reducer", [te.sum, te.max])
def test_pad_einsum_keeps_a_reduction_that_zeros_would_disturb(reducer):
    sch = row_sums(te.var("m"), 3, reducer)
    sch.pad_einsum(sch.get_block("B"), [2, 4])
    sch.check(sizes=(0, 3))


def test_pad_einsum_does_not_multiply_padding_by_infinity():
    a, scale = te.placeholder((2, 3), name="A"), te.placeholder((2,), name="S")
    k = te.reduce_axis((0, 3), "k")
    b = te.compute((2,), lambda i: te.sum(a[i, k] * scale[i], k), "B")
    sch = Example(te.create_prim_func([a, scale, b]))
    sch.pad_einsum(sch.get_block("B"), [1, 4])
    arrays = [np.ones((2, 3), "float32"), np.float32([np.inf, 2]), np.zeros(2, "float32")]
    np.testing.assert_array_equal(interpreted(sch.func, arrays)[2], [np.inf, 6])


def test_pad_einsum_refuses_a_stencil_a_bad_factor_and_split_loops():
    sch = sums_then_stencil()
    with sch.refuses("not by one axis"):
        sch.pad_einsum(sch.get_block("C"), [3])
    with sch.refuses("positive factor for each of its 2 axes"):
        sch.pad_einsum(sch.get_block("B"), [2, 0])
    sch.split(sch.loops("D")[0], [None, 2])
    with sch.refuses("one loop of its own"):
        sch.pad_einsum(sch.get_block("D"), [3])


def padded_blur(n=6):
    a = te.placeholder((n, 4), name="A")
    pad = te.compute(
        (n + 2, 6),
        lambda i, j: tir.if_then_else(tir.all(i >= 1, i <= n, j >= 1, j < 5), a[i - 1, j - 1], 2.0),
        "P",
    )
    blur = te.compute((n, 4), lambda i, j: pad[i, j] + pad[i + 2, j + 1] * pad[i + 1, j + 2], "B")
    return Example(te.create_prim_func([a, blur]))


def test_decompose_padding_fills_first_and_then_copies_without_a_branch():
    sch = padded_blur()
    block = sch.get_block("P")
    assert sch.decompose_padding(block, sch.loops("P")[0]) == sch.get_block("P_pad_const")
    assert (sch.extents("P_pad_const"), sch.extents("P")) == ([8, 6], [6, 4])
    assert all(realize.predicate.value for realize in walk(sch.func, tir.BlockRealize))
    sch.check()
    with sch.refuses("not if_then_else"):
        sch.decompose_padding(sch.get_block("B"), sch.loops("B")[0])


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_decompose_padding_works_in_uneven_tiles(depth):
    sch = padded_blur(te.var("n"))
    sch.compute_at(sch.get_block("P"), sch.split(sch.loops("B")[0], [None, 4])[0])
    sch.decompose_padding(sch.get_block("P"), sch.loops("P")[depth])
    sch.check(sizes=(0, 5))


@pytest.mark.parametrize("n", [7, te.var("n")])
def test_a_rolling_buffer_holds_one_tile_of_rows(n):
    sch = padded_blur(n)
    (i_0, i_1), (j_0, j_1) = (sch.split(loop, [None, 2]) for loop in sch.loops("B"))
    sch.reorder(i_0, j_0, i_1, j_1)
    sch.compute_at(sch.get_block("P"), j_0)
    sch.rolling_buffer(sch.get_block("P"), 0)
    assert shape_of(sch, "P") == [4, 6]
    with sch.refuses("cannot"):
        sch.parallel(i_0)
    sch.check(sizes=(1, 9))


def test_a_reduction_can_roll():
    sch = sums_then_stencil()
    sch.compute_at(sch.get_block("B"), sch.loops("C")[0])
    sch.rolling_buffer(sch.get_block("B"), 0)
    assert shape_of(sch, "B") == [2]
    sch.check()


def test_rolling_buffer_refuses_tiles_that_do_not_overlap_or_run_at_once():
    sch = sums_then_stencil()
    with sch.refuses("tile by tile"):
        sch.rolling_buffer(sch.get_block("B"), 0)
    sch.compute_at(sch.get_block("C"), sch.loops("D")[0])
    with sch.refuses("no loop moves"):
        sch.rolling_buffer(sch.get_block("C"), 0)
    sch.compute_at(sch.get_block("B"), sch.loops("D")[0])
    sch.parallel(sch.loops("D")[0])
    with sch.refuses("in order"):
        sch.rolling_buffer(sch.get_block("B"), 0)


def test_storage_align_notes_one_alignment_for_each_axis():
    sch = chain()
    block = sch.get_block("B")
    sch.storage_align(block, 0, axis=0, factor=4, offset=0)
    sch.storage_align(block, 0, axis=-2, factor=8, offset=1)
    assert [list(e) for e in sch.get(block).annotations["buffer_dim_align"]] == [[0, 0, 8, 1]]
    sch.check()
    with sch.refuses("no axis 2"):
        sch.storage_align(block, 0, 2, 8, 1)
    with sch.refuses("positive"):
        sch.storage_align(block, 0, 0, 0, 1)
    sch.storage_align(block, 0, axis=1, factor=2, offset=0)
    sch.transform_layout(block, "B", lambda i, j: i * 7 + j)
    assert not sch.get(block).annotations
    sch.check()


def test_set_scope_moves_scratch_only():
    sch = chain()
    sch.set_scope(sch.get_block("B"), 0, "shared")
    assert sch.get(sch.get_block("C")).reads[0].buffer.scope() == "shared"
    sch.check()
    with sch.refuses("caller"):
        sch.set_scope(sch.get_block("C"), 0, "shared")
    with sch.refuses("did you mean 'shared'"):
        sch.set_scope(sch.get_block("B"), 0, "shard")
    with sch.refuses("flat memory"):
        sch.set_axis_separator(sch.get_block("B"), ("write", 0), [1])


def test_unsafe_set_dtype_rounds_what_is_stored():
    sch = chain(1, 3)
    sch.unsafe_set_dtype(sch.get_block("B"), 0, "int8")
    a = np.float32([[0.3, 1.7, -2.9]])
    for run in RUNNERS:
        np.testing.assert_array_equal(run(sch.func, [a, a])[1], np.trunc(a * 2) + 1)
