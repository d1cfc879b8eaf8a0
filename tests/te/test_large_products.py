import numpy as np
import pytest

from tensormill import te


@pytest.mark.parametrize(
    ("narrow", "wide", "exact"), [("uint8", "int32", "int64"), ("float16", "float32", "float64")]
)
def test_a_large_product_of_narrow_numbers_is_summed_exactly(narrow, wide, exact):
    """So many terms make the sum of bytes wrap."""
    a, b = np.random.default_rng(0).integers(200, 256, (2, 3, 50_000)).astype(narrow)
    x, y = (te.placeholder(a.shape, narrow) for _ in "xy")
    k = te.reduce_axis((0, a.shape[1]))
    out = te.compute((3, 3), lambda i, j: te.sum(x[i, k].astype(wide) * y[j, k].astype(wide), k))
    expected = (a.astype(exact) @ b.astype(exact).T).astype(wide)
    np.testing.assert_array_equal(te.evaluate(out, {x: a, y: b}), expected)
