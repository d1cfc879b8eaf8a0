import pytest
from support.schedule_examples import chain, matmul_relu


@pytest.mark.parametrize(
    ("index_map", "extents"),
    [
        (lambda i, j: (j, i), [7, 6]),
        (lambda i, j: i * 7 + j, [42]),
        (lambda i, j: (i // 2, 6 - j, i % 2), [3, 7, 2]),
    ],
)
def test_transform_block_layout_gives_new_loops(index_map, extents):
    sch = chain(6, 7)
    sch.transform_block_layout(sch.get_block("B"), index_map)
    assert sch.extents("B") == extents
    sch.check()


@pytest.mark.parametrize(
    ("index_map", "reason"),
    [
        (lambda i, j, k: (i + j, k), "one-to-one"),
        (lambda i, j, k: (i // 2, i % 2, j, k), "one-to-one"),
        (lambda i, j, k: (i, j * 7 + k), "mixes"),
        (lambda i, j, k: (i + 1, j, k), "onto a box"),
        (lambda i, j: (j, i), "3 indices"),
    ],
)
def test_transform_block_layout_refuses_a_bad_map(index_map, reason):
    sch = matmul_relu(5, 6, 7)
    with sch.refuses(reason):
        sch.transform_block_layout(sch.get_block("C"), index_map)


@pytest.mark.parametrize(
    ("operand", "names"),
    [(("read", 1), ["B_reindex", "C", "D"]), (("write", 0), ["C", "C_reindex", "D"])],
)
def test_reindex_stages_an_operand(operand, names):
    sch = matmul_relu()
    sch.reindex(sch.get_block("C"), operand)
    assert sch.block_names() == names
    sch.check()


@pytest.mark.parametrize("operand", [("read", 2), ("write", 1), ("both", 0), "Z", 0])
def test_reindex_refuses_an_operand_that_is_not_there(operand):
    sch = matmul_relu()
    with sch.refuses("no operand"):
        sch.reindex(sch.get_block("C"), operand)


@pytest.mark.parametrize("operand", ["A", ("read", 1), ("write", 0)])
def test_reindex_takes_a_block_that_is_scheduled_and_placed(operand):
    sch = matmul_relu()
    outer, _ = sch.split(sch.loops("C")[0], [None, 2])
    sch.reverse_compute_at("D", outer)
    sch.reindex("C", operand)
    sch.check()


def test_a_reindexed_cache_has_the_layout_of_its_map():
    sch = matmul_relu(5, 6, 7)
    fetch = sch.reindex_cache_read("C", 1, "shared", lambda i, j, k: (j // 4, k, j % 4))
    sch.reindex_cache_write("C", 0, "local", lambda i, j, k: (j, i))
    assert [int(extent) for extent in sch.get(fetch).writes[0].buffer.shape] == [2, 7, 4]
    assert sch.block_names() == ["B_shared", "C", "C_local", "D"]
    sch.check()
    with sch.refuses("one-to-one"):
        sch.reindex_cache_read("C", 0, "shared", lambda i, j, k: (i + k,))
