import numpy as np
import pytest
from support.schedule_examples import Example, chain, matmul_relu, row_sums, sums_then_stencil

from fuzz.schedules.runs import compiled
from fuzz.schedules.written import wavefront
from tensormill import te, tir
from tensormill.base.errors import TVMError
from tensormill.ir import walk
from tensormill.script import tir as T


@T.prim_func
def update(A: T.Buffer((2, 4)), B: T.Buffer((4, 4)), C: T.Buffer((2, 4))):
    for i, j, k in T.grid(2, 4, 4):
        with T.block("update"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


@T.prim_func
def update_by_rows(a: T.handle, b: T.handle, c: T.handle):
    stride = T.int32()
    A = T.match_buffer(a, (2, 4), offset_factor=1)
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[stride, 1])
    C = T.match_buffer(c, (2, 4), offset_factor=1)
    for i, k in T.grid(2, 4):
        C[i, 0:4] = C[i, 0:4] + T.Broadcast(A[i, k], 4) * B[k, 0:4]


@T.prim_func
def update_packed(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, (2, 4), offset_factor=1)
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[4, 1])
    C = T.match_buffer(c, (2, 4), offset_factor=1)
    for i, j, k in T.grid(2, 4, 4):
        C[i, j] = C[i, j] + A[i, k] * B[k, j]


@T.prim_func
def row_sum(A: T.Buffer((3,)), B: T.Buffer((1,))):
    for k in range(3):
        with T.block("sum"):
            vk = T.axis.reduce(3, k)
            with T.init():
                B[0] = T.float32(0)
            B[0] = B[0] + (A[vk] - T.float32(5))


tir.TensorIntrin.register("test.rows", update, update_by_rows)
tir.TensorIntrin.register("test.packed", update, update_packed)
tir.TensorIntrin.register("test.row_sum", row_sum, row_sum)


def tiled(sch, sizes=(2, 4, 4), name="C"):
    """The loops over tiles, and those within one."""
    pairs = [sch.split(loop, [None, size]) for loop, size in zip(sch.loops(name), sizes)]
    outer, inner = zip(*pairs)
    sch.reorder(*outer, *inner)
    return outer, inner


def extents_of_axes(block):
    return [axis.dom.extent.value for axis in block.iter_vars]


def test_blockize_counts_tiles_outside_and_moves_the_init_there():
    sch = matmul_relu(6, 8, 12)
    outer = sch.get(sch.blockize(tiled(sch)[1][0]))
    inner = sch.get(sch.get_block("C"))
    assert (outer.name_hint, extents_of_axes(outer)) == ("C_o", [3, 2, 3])
    assert extents_of_axes(inner) == [2, 4, 4]
    assert inner.init is None
    assert extents_of_axes(sch.get(sch.get_block("C_init"))) == [2, 4]
    assert [r.extent.value for r in outer.writes[0].region] == [2, 4]
    sch.check()


@pytest.mark.parametrize("decomposed", [False, True])
def test_blockize_takes_uneven_open_and_empty_extents(decomposed):
    sch = matmul_relu(te.var("m"), 7, te.var("k"))
    outer, inner = tiled(sch)
    block = sch.blockize(inner[0])
    if decomposed:
        sch.decompose_reduction(block, outer[2])
    sch.check(sizes=(1, 4, 5))
    sch = matmul_relu(3, 7, te.var("k"))
    sch.blockize(tiled(sch)[1][0])
    sch.check(sizes=(0,))


def test_a_blockized_reduction_is_not_parallel():
    sch = matmul_relu(4, 8, 8)
    outer, inner = tiled(sch)
    sch.blockize(inner[0])
    with sch.refuses("spatial"):
        sch.parallel(outer[2])
    sch.parallel(outer[0])
    sch.check()


def test_a_wavefront_cannot_be_cut_into_tiles():
    sch = Example(wavefront(7, 4))
    (i_0, i_1), (j_0, j_1) = (sch.split(loop, [None, 2]) for loop in sch.loops("step"))
    with sch.refuses("cannot reorder"):
        sch.reorder(i_0, j_0, i_1, j_1)


def test_blockize_takes_tiles_that_overlap():
    sch = sums_then_stencil()
    sch.compute_at(sch.get_block("B"), sch.split(sch.loops("C")[0], [None, 3])[0])
    sch.blockize(sch.loops("B")[1])
    sch.check()


def test_blockize_refuses_an_axis_that_mixes_the_two_levels():
    sch = chain(6, 7)
    _, inner = sch.split(sch.fuse(*sch.loops("B")), [None, 4])
    with sch.refuses("not an outer plus an inner part"):
        sch.blockize(inner)


def test_blockize_groups_neighbours_only():
    sch = sums_then_stencil()
    b, c, d = map(sch.get_block, "BCD")
    with sch.refuses("neighbours"):
        sch.blockize([b, d])
    sch.compute_at(c, sch.split(sch.loops("D")[0], [None, 3])[0])
    outer = sch.blockize([c, d])
    assert sch.get_child_blocks(outer) == [c, d]
    assert extents_of_axes(sch.get(outer)) == [3]
    sch.check()


@pytest.mark.parametrize("order", ["loop", "decomposed loop", "block", "decomposed block"])
def test_tensorize_puts_the_implementation_in_place(order):
    sch = matmul_relu(4, 8, 12)
    outer, inner = tiled(sch)
    target = sch.blockize(inner[0]) if "block" in order else inner[0]
    if "decomposed" in order:
        sch.decompose_reduction(target if "block" in order else sch.get_block("C"), outer[2])
    sch.tensorize(target, "test.rows")
    assert list(walk(sch.func, tir.Broadcast))
    sch.check()


def test_padding_makes_an_open_product_fit_an_intrinsic():
    sch = matmul_relu(te.var("m"), 7, te.var("k"))
    sch.pad_einsum(sch.get_block("C"), [2, 4, 4])
    sch.tensorize(tiled(sch)[1][0], "test.rows")
    sch.check(sizes=(1, 5))


def test_an_operand_may_have_more_dimensions_and_the_description_an_init():
    sch = row_sums(7, 3)
    sch.tensorize(sch.loops("B")[1], "test.row_sum")
    sch.check()


def test_a_cached_tile_can_be_tensorized():
    sch = matmul_relu(4, 8, 8)
    outer, inner = tiled(sch)
    block = sch.blockize(inner[0])
    sch.compute_at(sch.cache_read(block, 0, "global"), outer[2])
    sch.reverse_compute_at(sch.cache_write(block, 0, "global"), outer[1])
    sch.decompose_reduction(block, outer[2])
    sch.tensorize(block, "test.rows")
    sch.check()


def product(term, dtype="float32"):
    a, b = te.placeholder((8, 8), dtype, "A"), te.placeholder((8, 8), dtype, "B")
    k = te.reduce_axis((0, 8), "k")
    c = te.compute((8, 8), lambda i, j: te.sum(term(a, b, i, j, k), k), "C")
    return Example(te.create_prim_func([a, b, c]))


def test_one_input_may_be_two_operands():
    sch = product(lambda a, b, i, j, k: a[i, k] * a[k, j])
    sch.tensorize(tiled(sch)[1][0], "test.rows")
    sch.check()


@pytest.mark.parametrize(
    ("make", "sizes", "name", "reason"),
    [
        (lambda: matmul_relu(4, 8, 8), (2, 8, 4), "test.rows", "8 iterations.*4 iterations"),
        (lambda: matmul_relu(5, 8, 8), (2, 4, 4), "test.rows", "may be partial"),
        (lambda: matmul_relu(4, 8, 8), (2, 4, 4), "test.packed", "stride 4.*has 8"),
        (lambda: matmul_relu(4, 8, 8), (2, 4, 4), "test.row", "did you mean 'test.rows'"),
        (lambda: product(lambda a, b, i, j, k: a[i, k] * b[j, k]), (2, 4, 4), "test.rows", "`B"),
        (lambda: product(lambda a, b, i, j, k: a[i, k] - b[k, j]), (2, 4, 4), "test.rows", " - "),
        (
            lambda: product(lambda a, b, i, j, k: a[i, k] * b[k, j], "int32"),
            (2, 4, 4), "test.rows", "dtype int32",
        ),
    ],
)  # fmt: skip
def test_tensorize_names_the_first_difference(make, sizes, name, reason):
    sch = make()
    loop = tiled(sch, sizes)[1][0]
    with sch.refuses(reason):
        sch.tensorize(loop, name)


def test_an_access_through_a_view_counts_as_one_to_its_source():
    a, b = te.placeholder((4, 8), name="A"), te.placeholder((8, 8), name="B")
    twice, k = te.compute((4, 8), lambda i, j: a[i, j] * 2, "T"), te.reduce_axis((0, 8), "k")
    c = te.compute((4, 8), lambda i, j: te.sum(twice[i, k] * b[k, j], k), "C")
    sch = Example(te.create_prim_func([a, b, c]))
    outer, inner = tiled(sch)
    sch.tensorize(inner[0], "test.rows")
    block = sch.get_block("C_o")
    assert [read.buffer.name for read in sch.get(block).reads] == ["T", "B"]
    with sch.refuses("view"):
        sch.compute_inline(sch.get_block("T"))
    with sch.refuses("view"):
        sch.transform_layout(block, "B", lambda i, j: (j, i))
    sch.decompose_reduction(block, outer[2])
    with sch.refuses("cannot parallelize"):
        sch.parallel(outer[2])
    sch.parallel(outer[0])
    sch.check()


def test_an_implementation_may_call_c_on_the_addresses_of_contiguous_tiles():
    @T.prim_func
    def copy(A: T.Buffer((2, 4)), B: T.Buffer((2, 4))):
        for i, j in T.grid(2, 4):
            B[i, j] = A[i, j]

    @T.prim_func
    def copy_in_c(a: T.handle, b: T.handle):
        A = T.match_buffer(a, (2, 4), offset_factor=1)
        B = T.match_buffer(b, (2, 4), offset_factor=1)
        size = T.int64(32)
        T.evaluate(T.call_extern("handle", "memcpy", B.access_ptr("w"), A.access_ptr("r"), size))

    def copying(width):
        a = te.placeholder((6, width), name="A")
        return Example(te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j], "C")]))

    tir.TensorIntrin.register("test.copy", copy, copy_in_c)
    sch = copying(4)
    sch.tensorize(tiled(sch, (2, 4))[1][0], "test.copy")
    block = sch.get(sch.get_block("C_o"))
    assert [[each.buffer.name for each in side] for side in (block.reads, block.writes)] == [
        ["A"], ["C"],
    ]  # fmt: skip
    a = np.arange(24, dtype="float32").reshape(6, 4)
    np.testing.assert_array_equal(compiled(sch.func, [a, np.zeros_like(a)])[1], a)
    sch = copying(8)
    loop = tiled(sch, (2, 4))[1][0]
    with sch.refuses("stride 4.*has 8"):
        sch.tensorize(loop, "test.copy")


def test_a_view_may_not_reach_past_its_source_even_where_it_is_not_read():
    @T.prim_func
    def padded(A: T.Buffer((4,)), B: T.Buffer((4,))):
        for i in range(4):
            B[i] = T.if_then_else(i < 3, A[i], T.float32(0))

    a = te.placeholder((3,), name="A")
    b = te.compute((4,), lambda i: tir.if_then_else(i < 3, a[i], 0), "B")
    sch = Example(te.create_prim_func([a, b]))
    tir.TensorIntrin.register("test.padded", padded, padded)
    with sch.refuses("beyond the end"):
        sch.tensorize(sch.loops("B")[0], "test.padded")


def test_a_description_must_keep_inside_its_own_buffers():
    @T.prim_func
    def shifted(A: T.Buffer((4,)), B: T.Buffer((4,))):
        for i in range(4):
            B[i] = A[i] + A[i + 1]

    a = te.placeholder((5,), name="A")
    sch = Example(te.create_prim_func([a, te.compute((4,), lambda i: a[i] + a[i + 1], "B")]))
    tir.TensorIntrin.register("test.shifted", shifted, shifted)
    with sch.refuses("out of bounds"):
        sch.tensorize(sch.loops("B")[0], "test.shifted")


def test_the_registry_refuses_a_second_name_and_unlike_buffers():
    assert tir.TensorIntrin.get("test.rows").impl is update_by_rows
    assert tir.TensorIntrin.get("absent", allow_missing=True) is None
    with pytest.raises(TVMError, match="registered already"):
        tir.TensorIntrin.register("test.rows", update, update)
    with pytest.raises(TVMError, match="takes 3 buffers"):
        tir.TensorIntrin.register("test.unlike", update, row_sum)
