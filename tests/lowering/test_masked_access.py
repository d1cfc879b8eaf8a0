import numpy as np
import pytest

import tensormill as tm
from tensormill import te, tir, topi


@pytest.mark.parametrize(
    ("dtype", "columns", "before", "after", "lanes"),
    [
        ("float32", 7, 1, 1, 16),
        ("float32", 6, 2, 3, 24),
        ("float32", 5, 9, 2, 32),
        ("float64", 3, 1, 1, 8),
        ("int32", 7, 1, 2, 12),
        ("int8", 30, 2, 2, 64),
    ],
)
def test_a_register_of_a_wide_vector_may_lie_wholly_in_padding(
    dtype, columns, before, after, lanes
):
    x = te.placeholder((7, columns), dtype)
    padded = topi.nn.pad(x, (1, before), (1, after), name="padded")
    sch = tir.Schedule(te.create_prim_func([x, padded]))
    _, inner = sch.split(sch.get_loops(sch.get_block("padded"))[1], [None, lanes])
    sch.vectorize(inner)
    sch.annotate(inner, "tail", "peel")
    a = np.random.default_rng(0).integers(1, 100, (7, columns)).astype(dtype)
    expected = np.pad(a, ((1, 1), (before, after)))
    out = np.full_like(expected, -1)
    tm.build(sch.mod, target="llvm")(a, out)
    np.testing.assert_array_equal(out, expected)
