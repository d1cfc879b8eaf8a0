"""The rewrites of `quantize` and `dequantize`: when they fire, and when they must not."""

import numpy as np
import pytest
from support.graph_stages import operator_names
from support.relax_ops import compiled, integers, module_of, normal

from tensormill import relax
from tensormill.driver import graph_pipeline
from tensormill.relax import const, op
from tensormill.relax.host import lower_to_host
from tensormill.target import Target

VNNI = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake")
IMAGE, ROWS, PIXELS = normal(2, 8, 7, 6), normal(5, 8), normal(1, 5, 4, 8)


def rounded(x, scale=0.03, zero=-7, dtype="int8", axis=-1):
    parameters = const(np.float32(scale)), const(np.asarray(zero, dtype))
    return op.dequantize(op.quantize(x, *parameters, axis, dtype), *parameters, axis)


def weights(*shape, axis=0, dtype="int8", zero=0, scale=None, seed=0):
    scale = 0.004 + 0.001 * np.arange(shape[axis]) if scale is None else scale
    values = const(integers(0, 256, *shape, dtype=dtype, seed=seed))
    return op.dequantize(values, const(np.float32(scale)), const(np.asarray(zero, dtype)), axis)


def rewritten(build, *inputs):
    """The graph after the pass, which is checked to give the same, and its integer products."""
    before = module_of(build, inputs)
    after = relax.transform.UseIntegerProducts(VNNI)(before)
    actual, expected = (relax.evaluate(mod, *inputs) for mod in (after, before))
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    calls = [binding.value for binding in after["main"].bindings()]
    products = [x for x in calls if getattr(getattr(x, "attrs", None), "out_dtype", "") == "int32"]
    return after, len(products)


def padded(x, value=0.0):
    return op.nn.pad(x, [0, 0, 0, 0, 1, 0, 2, 1], pad_value=value)


FIRES = {
    "matmul": (ROWS, lambda x: op.matmul(rounded(x), weights(8, 3, axis=1))),
    "linear": (ROWS, lambda x: op.linear(rounded(x), weights(8, 8), const(normal(8)))),
    "vector": (ROWS[0], lambda x: op.matmul(rounded(x), weights(8, 3, scale=0.1, zero=4))),
    "unsigned": (
        ROWS,
        lambda x: op.linear(
            rounded(x, zero=9, dtype="uint8"), weights(3, 8, dtype="uint8", zero=[1, 128, 255])
        ),
    ),
    "padding": (
        IMAGE,
        lambda x: op.nn.conv2d(rounded(x), weights(4, 8, 3, 3), padding=(1, 0, 2, 1)),
    ),
    "pad": (IMAGE, lambda x: op.nn.conv2d(padded(rounded(x)), weights(4, 8, 3, 3), padding=1)),
    "groups": (
        IMAGE,
        lambda x: op.nn.conv2d(rounded(x), weights(6, 4, 3, 3, zero=5), padding=1, groups=2),
    ),
    "layouts": (
        IMAGE,
        lambda x: op.nn.conv2d(
            rounded(x),
            weights(3, 3, 6, 4, axis=3, zero=[1, 2, 3, 4]),
            padding=(1, 2),
            data_layout="NHWC",
            kernel_layout="HWIO",
            out_layout="NCHW",
        ),
    ),
    "pooled": (
        IMAGE,
        lambda x: op.linear(
            op.reshape(op.nn.max_pool2d(rounded(x), 3, 3, 1), (2, 48)), weights(3, 48)
        ),
    ),
    "folded weights": (ROWS, lambda x: op.matmul(rounded(x), rounded(const(normal(8, 3))))),
}
MISSES = {
    "scales along the sum": (ROWS, lambda x: op.matmul(rounded(x), weights(8, 8, axis=0))),
    "zeros along the sum": (
        ROWS,
        lambda x: op.matmul(rounded(x), weights(8, 8, scale=0.1, zero=range(8))),
    ),
    "scales by channel": (
        IMAGE,
        lambda x: op.nn.conv2d(rounded(x, 0.02 + np.arange(8) / 99, axis=1), weights(4, 8, 1, 1)),
    ),
    "16 bits": (ROWS, lambda x: op.linear(rounded(x, 1e-3, dtype="int16"), weights(3, 8))),
    "float data": (ROWS, lambda x: op.linear(x, weights(3, 8))),
    "padded with one": (
        IMAGE,
        lambda x: op.nn.conv2d(padded(rounded(x), 1.0), weights(4, 8, 3, 3)),
    ),
    "negative scale": (IMAGE, lambda x: op.nn.max_pool2d(rounded(x, -0.03), 2)),
    "window in the padding": (IMAGE, lambda x: op.nn.max_pool2d(rounded(x), 2, padding=2)),
    "other zero point": (ROWS, lambda x: rounded(rounded(x, 0.01), 0.01, zero=90)),
    "other dtype": (ROWS, lambda x: rounded(rounded(x, zero=7), zero=7, dtype="uint8")),
    "tiny scales": (
        ROWS * 1e-30,
        lambda x: op.linear(rounded(x, 1e-31), weights(3, 8, scale=1e30)),
    ),
    "could overflow": (
        np.full((1, 40000), 9, "float32"),
        lambda x: (
            op.matmul(
                rounded(x, 2**-5, -128),
                op.dequantize(
                    const(np.full((40000, 1), 127, "int8")), const(1 / 255), const(np.int8(-128))
                ),
            )
            > const(0.0)
        ),
    ),
}


@pytest.mark.parametrize("name", FIRES)
def test_a_product_of_dequantized_bytes_runs_on_integers(name):
    x, build = FIRES[name]
    assert rewritten(build, x)[1] >= 1


@pytest.mark.parametrize("name", MISSES)
def test_near_misses_keep_their_result(name):
    x, build = MISSES[name]
    assert rewritten(build, x)[1] == 0


def test_pools_and_reshapes_between_equal_pairs_stay_in_bytes():
    def build(x):
        pooled = rounded(op.nn.max_pool2d(rounded(x), 2))
        return rounded(op.permute_dims(rounded(op.reshape(pooled, (16, 30)))))

    names = operator_names(rewritten(build, IMAGE)[0])
    assert names == ["quantize", "max_pool2d", "reshape", "permute_dims", "dequantize"]


@pytest.mark.parametrize("settings", [{"scale": 0.1}, {"axis": 0}, {"axis": 1}])
def test_an_embedding_table_stays_in_bytes(settings):
    indices = integers(-9, 9, 2, 3)
    after, _ = rewritten(lambda at: op.take(weights(9, 4, **settings), at, axis=0), indices)
    names = operator_names(relax.transform.FoldConstant()(after))
    assert names.index("take") < names.index("dequantize")


def residual_network(x):
    def layer(x, seed, size=3):
        filters = weights(16, x.struct_info.shape[1].value, size, size, seed=seed)
        return op.nn.conv2d(x, filters, padding=size // 2) + const(normal(16, 1, 1))

    x = rounded(op.permute_dims(x, (0, 3, 1, 2)))
    both = rounded(layer(x, 1), 0.3171) + rounded(layer(x, 2, 1), 0.2039)
    first = rounded(op.nn.relu(both), 0.1913, -128)
    last = op.quantize(rounded(layer(first, 3), 2.113) + first, const(2.377), const(np.int8(0)))
    return op.permute_dims(last, (0, 2, 3, 1))


def test_a_residual_network_is_one_kernel_for_each_convolution_and_stores_only_bytes():
    fused = graph_pipeline(VNNI)(module_of(residual_network, [PIXELS]))
    kernels = lower_to_host(fused).sites
    assert len(kernels) == 1 + 3
    assert all(fused[name].buffers[-1].dtype.bits == 8 for name in kernels)


def test_a_compiled_residual_network_is_within_a_step_of_its_definition():
    mod = module_of(residual_network, [PIXELS])
    steps = np.abs(compiled(mod)("main", PIXELS) - relax.evaluate(mod, PIXELS).astype(int))
    assert steps.max() <= 1 and steps.mean() < 0.02
