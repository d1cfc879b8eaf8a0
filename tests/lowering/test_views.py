"""Buffers with strides and offsets, and the views that blocks declare."""

import numpy as np
import pytest
from support.loop_ir import assert_computes, script

import tensormill
from tensormill import TVMError, tir
from tensormill.ir import walk

GRID = np.arange(48, dtype="int32").reshape(6, 8)


def test_a_buffer_may_have_strides_and_an_offset():
    func = script("""
        def f(X: T.Buffer((6, 8), "int32"), Y: T.Buffer((3, 4), "int32")):
            Turned = T.decl_buffer((3, 4), "int32", data=X.data, strides=[2, 8], elem_offset=9)
            for i in range(3):
                Y[i, 0:4] = Turned[i, 0:4]
    """)
    assert_computes(func, [GRID, np.zeros((3, 4), "int32")], GRID[1:5, 1:7:2].T)


def test_a_buffer_that_is_larger_than_its_storage_is_refused():
    with pytest.raises(TVMError, match="needs 196 bytes, but its storage has 192"):
        tensormill.build(script("""
            def f(X: T.Buffer((6, 8), "int32")):
                Flat = T.decl_buffer((48,), "int32", data=X.data, elem_offset=1)
                Flat[47] = 0
        """))  # fmt: skip


def test_the_interpreter_reads_strides_from_an_argument():
    func = script("""
        def f(x: T.handle, Y: T.Buffer((3,), "int32")):
            stride = T.int32()
            X = T.match_buffer(x, (3,), "int32", strides=[stride], offset_factor=1)
            for i in range(3):
                Y[i] = X[i] + stride
    """)
    for version in (func, tensormill.lower(func)["main"]):
        result = np.zeros(3, "int32")
        tir.interpret(version, GRID[::2, 3], result)
        np.testing.assert_array_equal(result, GRID[::2, 3] + 16)


def test_views_nest_and_define_their_variables():
    func = script("""
        def f(X: T.Buffer((6, 8), "int32"), Y: T.Buffer((3, 5), "int32")):
            rows, stride, offset = T.int32(), T.int32(), T.int32()
            for i in range(3):
                with T.block("tile"):
                    vi = T.axis.spatial(3, i)
                    Tile = T.match_buffer(
                        X[vi * 2 : vi * 2 + 2, 4:8], (rows, 4), "int32",
                        strides=[stride, 1], elem_offset=offset,
                    )
                    with T.block("row"):
                        Row = T.match_buffer(Tile[1, 1:3], (2,), "int32")
                        Y[vi, 0:2] = Row[0:2]
                    Y[vi, 2] = rows
                    Y[vi, 3] = stride
                    Y[vi, 4] = offset
    """)
    expected = [[*GRID[2 * i + 1, 5:7], 2, 8, 16 * i + 4] for i in range(3)]
    assert_computes(func, [GRID, np.zeros((3, 5), "int32")], expected)


def test_a_view_stays_where_it_was_when_its_block_started():
    func = script("""
        def f(X: T.Buffer((6, 8), "int32")):
            for i in range(1):
                with T.block("row"):
                    Row = T.match_buffer(X[X[0, 2], 0:8], (8,), "int32")
                    X[0, 2] = 5
                    Row[1] = -1
    """)
    expected = GRID.copy()
    expected[0, 2], expected[2, 1] = 5, -1
    assert_computes(func, [GRID], expected)


COPY = """
    def f(X: T.Buffer((6, 8), "int32"), Y: T.Buffer((6, 4), "int32")):
        for i in range(3):
            with T.block("copy"):
                Part = T.match_buffer(X[i * 2 : i * 2 + 2, 4:8], (2, 4), "int32", {options})
                for j in range(2):
                    T.call_extern(
                        "handle", "memcpy", T.address_of(Y[i * 2 + j, 0]),
                        Part.access_ptr("r", offset=j * 8), T.int64(16),
                    )
"""


@pytest.mark.parametrize("options", ["strides=[8, 1]", "strides=[8, 1], offset_factor=1"])
def test_the_address_of_a_view_is_that_of_its_first_element(options):
    assert_computes(script(COPY.format(options=options)), [GRID, GRID[:, :4].copy()], GRID[:, 4:])


def test_the_address_of_a_view_that_only_claims_to_be_dense_is_refused():
    with pytest.raises(TVMError, match="stride of dimension 0 is 8, not 4"):
        tensormill.build(script(COPY.format(options="offset_factor=1")))


STAGED = """
    def f(X: T.Buffer((6, 8), "int32"), Y: T.Buffer((6, 8), "int32")):
        Held = T.alloc_buffer((6, 8), "int32")
        for o in range(3):
            for i, j in T.grid(2, 8):
                with T.block("fill"):
                    T.block_attr({{"buffer_dim_align": {alignment}}})
                    Held[o * 2 + i, j] = X[o * 2 + i, j]
            for i in range(2):
                with T.block("drain"):
                    Row = T.match_buffer(Held[o * 2 + i, 0:8], (8,), "int32")
                    Y[o * 2 + i, 0:8] = Row[0:8]
"""


@pytest.mark.parametrize(("alignment", "size"), [([], 16), ([[0, 0, 16, 3]], 19 + 8)])
def test_scratch_that_is_read_by_vectors_is_compacted_and_aligned(alignment, size):
    func = script(STAGED.format(alignment=alignment))
    assert_computes(func, [GRID, np.zeros_like(GRID)], GRID)
    (storage,) = walk(tensormill.lower(func)["main"], tir.Allocate)
    assert int(storage.extents[0]) == size


@pytest.mark.parametrize("entry", [[1, 0, 4, 0], [0, 2, 4, 0], [0, 0, 0, 0], [0, 0]])
def test_a_bad_alignment_is_refused(entry):
    with pytest.raises(TVMError, match="'buffer_dim_align' of block 'fill'"):
        tensormill.build(script(STAGED.format(alignment=[entry])))
