"""Weights in 16, 8 and 4 bits: their values, their products, and the memory that they take."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.machines import WITH_A_GPU, floats, machine
from support.onnx_graphs import Fed, onnxruntime_outputs

import tensormill as tm
from tensormill import relax, tir
from tensormill.base.dtype import INT32
from tensormill.base.errors import ExecutionError, InvalidValueError
from tensormill.relax import Constant, op
from tensormill.relax.op import groups
from tensormill.relax.transform import QuantizeWeights
from tensormill.relax.transform.encode_groups import encode_groups
from tensormill.target.tiling import tile_rows

# The usual error of a weight, as a share of the weights' own size.
ERRORS = {"q8": 0.008, "q4": 0.095}


def module(**functions):
    """Each function is (the shape of its input, its dtype, its body)."""
    builder = relax.BlockBuilder()
    for name, (shape, dtype, body) in functions.items():
        extents = [tir.Var(n, "int64") if isinstance(n, str) else n for n in shape]
        x = relax.Var("x", relax.TensorStructInfo(extents, dtype))
        with builder.function(name, [x]):
            builder.emit_func_output(body(x))
    return builder.get()


def decoded(stored, bits):
    """[columns, depth], by the documented format."""
    words = np.ascontiguousarray(stored.transpose(2, 0, 1)).view("uint32")
    offset, scale = np.moveaxis(words[..., -1:].copy().view(ml_dtypes.bfloat16), -1, 0)
    planes = [words[..., :-1] >> at & (1 << bits) - 1 for at in range(0, 32, bits)]
    values = np.concatenate(planes, -1).astype("int8") * scale.astype("float64")[..., None]
    return (values + offset.astype("float64")[..., None]).reshape(len(words), -1)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("scheme", "bits"), [("q8", 8), ("q4", 4)])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_codes_stand_for_their_weights(scheme, bits, size):
    weights = floats(40, 150) * np.float32(size)
    weights[0], weights[1], weights[2, :64] = 0, size, 0
    values = decoded(encode_groups(weights, bits), bits)[:, :150] / size
    assert relative_error(values, weights.astype("float64") / size) < ERRORS[scheme]
    assert not values[0].any() and not values[2, :64].any()
    np.testing.assert_allclose(values[1], 1, rtol=2**-8)


@pytest.mark.parametrize(
    ("bits", "holds"),
    [
        (4, ("nibble", "int8")),
        (8, ("symmetric", "int8")),
        (8, ("uint8", "int8")),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in itertools.product((4, 8), [("int16", "int16"), ("int8", "int8")])
        ),
    ],
)
def test_each_kind_of_dot_product_is_exact_even_at_the_extremes(bits, holds):
    rng, top, largest = np.random.default_rng(bits), (1 << bits) - 1, np.iinfo(holds[1]).max
    weights = rng.integers(0, top + 1, (16, 128)).astype("float32")
    weights[0], weights[1], weights[:, ::64], weights[:, 1::64] = top, 0, 0, top
    data = rng.integers(-largest, largest, (3, 128)).astype("float32")
    data[0], data[1], data[:, ::64] = largest, -largest, largest
    stored = encode_groups(weights, bits)

    def product(x):
        scales = groups.ScalesOfRows(bits, holds)(x)
        words, sums = groups.WordsOfRows(bits, holds)(x, scales), groups.SumsOfRows()(x, scales)
        return groups.MatmulOfGroups(bits, holds)(words, Constant(stored), scales, sums, (3,))

    mod, expected = module(main=((3, 128), "float32", product)), data @ decoded(stored, bits).T
    for result in (machine(mod)["main"](data).numpy(), relax.evaluate(mod, data)):
        np.testing.assert_allclose(result, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("target", WITH_A_GPU)
@pytest.mark.parametrize(
    ("scheme", "shape", "columns"),
    [
        ("q4", ("rows", 100), 45),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("q8", ("batch", "rows", 130), 96),
                ("q4", (192,), 64),
                ("q8", (1, 64), 33),
                ("q4", (2, 9, 64), 32),
            ]
        ),
    ],
)
def test_a_quantized_layer_is_near_the_float_one(scheme, shape, columns, target):
    weights, bias = floats(shape[-1], columns), floats(columns)
    mod = module(
        main=(shape, "float32", lambda x: op.matmul(x, Constant(weights)) + Constant(bias))
    )
    quantized = QuantizeWeights(scheme)(mod)
    run = machine(quantized, target)["main"]
    for count in (1, 13):
        x = floats(*(count if isinstance(n, str) else n for n in shape))
        result = run(x).numpy()
        assert relative_error(result, x @ weights + bias) < 1.3 * ERRORS[scheme]
        assert relative_error(result, relax.evaluate(quantized, x)) < 0.01
    rows = x.reshape(-1, shape[-1])
    rows[0] = 0
    np.testing.assert_array_equal(run(x).numpy().reshape(-1, columns)[0], bias)
    rows[0, -1] = np.nan
    is_nan = np.isnan(run(x).numpy().reshape(-1, columns))
    assert is_nan[0].all() and not is_nan[1:].any()


def test_small_rows_that_meet_large_data_keep_their_precision():
    weights, x = floats(128, 64), floats(20, 128)
    weights[::16] /= 12
    x[:, ::16] *= 12
    mod = module(main=(x.shape, "float32", lambda x: op.matmul(x, Constant(weights))))
    result = relax.evaluate(QuantizeWeights("q4")(mod), x)
    assert relative_error(result, x @ weights) < 1.1 * ERRORS["q4"]


@pytest.mark.parametrize(
    ("dtype", "scheme", "size"),
    [
        ("bfloat16", None, 2),
        pytest.param("float16", None, 2, marks=pytest.mark.slow),
        pytest.param("float32", None, 4, marks=pytest.mark.slow),
        pytest.param("bfloat16", "q4", 4.5 / 8, marks=pytest.mark.slow),
        pytest.param("float32", "q8", 8.5 / 8, marks=pytest.mark.slow),
    ],
)
def test_functions_and_a_tied_table_share_one_narrow_copy(dtype, scheme, size):
    table = Constant(floats(192, 64).astype(dtype))

    def scores(ids):
        rows = op.astype(op.take(table, ids, 0), "float32")
        return op.matmul(rows, op.permute_dims(op.astype(table, "float32")))

    mod = module(one=((1,), "int64", scores), many=(("n",), "int64", scores))
    executable = relax.build(QuantizeWeights(scheme)(mod) if scheme else mod, "llvm")
    assert executable.mod.constants.nbytes == size * table.array.size
    vm, wide = relax.VirtualMachine(executable, tm.cpu()), table.array.astype("float64")
    for name, ids in (("one", [191]), ("many", [5, 0, 77, 5, 100, 3, 9])):
        error = relative_error(vm[name](np.array(ids)).numpy(), wide[ids] @ wide.T)
        assert error < 1.5 * ERRORS.get(scheme, 1e-6)
    with pytest.raises(ExecutionError, match="192"):
        vm["one"](np.array([192]))


def test_a_vocabulary_and_the_smallest_matrices_keep_8_bits():
    def layers(x):
        for shape in ((128, 32), (32, 512), (512, 256), (256, 256)):
            x = op.matmul(x, Constant(floats(*shape)))
        return x

    mod = QuantizeWeights("q4")(module(main=((1, 128), "float32", layers)))
    operators = (getattr(each.value, "attrs", None) for each in mod["main"].bindings())
    assert [x.bits for x in operators if isinstance(x, groups.DecodeGroups)] == [8, 8, 4, 4]


@pytest.mark.parametrize(("hidden", "slope"), [(-np.inf, 0.1), (-1e4, 0), (-65504, 0), (1, 0)])
def test_a_mask_or_a_matrix_with_an_infinity_stays_as_it_is(hidden, slope):
    mask = np.triu(np.full((32, 32), hidden, "float32"), 1) + slope * floats(32, 32)

    def body(x):
        return relax.Tuple([op.take(Constant(each), x, 0) for each in (mask, floats(32, 32))])

    x, mod = np.array([3, 31]), QuantizeWeights("q8")(module(main=((2,), "int64", body)))
    np.testing.assert_array_equal(relax.evaluate(mod, x)[0], mask[x])


@pytest.mark.slow
def test_exact_leaves_the_data_in_floats():
    g = Fed()
    proto = g.model(g.MatMul(g.drawn(5, 64), g.normal(64, 40)))
    (x,) = g.feeds.values()
    for exact in (True, False):
        model = tm.compile_model(proto, quantize="q8", exact=exact)
        whole, *parts = (
            next(iter(model.run(dict.fromkeys(g.feeds, each)).values()))
            for each in (x, np.maximum(x, 0), np.minimum(x, 0))
        )
        assert (relative_error(sum(parts), whole) < 1e-6) == exact


def test_bad_requests_are_refused():
    with pytest.raises(InvalidValueError, match="'q8' or 'q4', not 'int8'"):
        QuantizeWeights("int8")
    with pytest.raises(InvalidValueError, match="nothing to quantize"):
        QuantizeWeights("q8")(module(main=((4, 4), "float32", lambda x: op.matmul(x, x))))


@pytest.mark.slow
def test_an_onnx_model_is_quantized_on_request_and_cached_apart():
    g = Fed()
    hidden = g.Relu(g.Gemm(g.drawn(5, 64), g.normal(96, 64), g.normal(96), transB=1))
    proto = g.model(g.MatMul(hidden, g.normal(96, 40)))
    (expected,) = onnxruntime_outputs(proto, g.feeds)
    errors = []
    for scheme in (None, "q8", "q4"):
        (result,) = tm.compile_model(proto, quantize=scheme).run(g.feeds).values()
        errors.append(relative_error(result, expected))
    assert errors[0] < 1e-5 < errors[1] < 0.02 < errors[2] < 0.2


@pytest.mark.parametrize("columns", [pytest.param(1536, marks=pytest.mark.slow), 1530])
def test_one_row_meets_large_weights_whether_or_not_that_is_known(columns):
    weights = Constant(floats(300, columns))

    def product(x):
        return op.matmul(x, weights)

    vm = machine(module(one=((1, 300), "float32", product), many=(("n", 300), "float32", product)))
    for name, rows in [("one", 1), *(("many", count) for count in (1, 2, 5, 7, 9, 13))]:
        x = floats(rows, 300)
        assert relative_error(vm[name](x).numpy(), x @ weights.array) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("scheme", [None, "q8"])
def test_projections_into_heads_are_one_product_in_every_function(scheme):
    matrices = [Constant(floats(64, columns)) for columns in (128, 64)]

    def heads(x):
        parts = (
            op.reshape(op.matmul(x, each), (x.struct_info.shape[0], -1, 16)) for each in matrices
        )
        return op.concat([op.nn.softmax(part) for part in parts], axis=1)

    mod = module(one=((1, 64), "float32", heads), many=(("n", 64), "float32", heads))
    mod = QuantizeWeights(scheme)(mod) if scheme else mod
    executable, x = relax.build(mod, "llvm"), floats(5, 64) / 8
    assert sum("matmul" in name for name in executable.mod.code.graphs["sites"]) == 2
    assert executable.mod.constants.nbytes < 64 * 192 * (1.1 if scheme else 4.1)
    powers = np.exp(x @ np.hstack([each.array for each in matrices])).reshape(5, -1, 16)
    result = relax.VirtualMachine(executable, tm.cpu())["many"](x).numpy()
    assert relative_error(result, powers / powers.sum(-1, keepdims=True)) < (
        0.03 if scheme else 1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("ids", [(), (1,), (2, 3)])
def test_an_arena_never_holds_a_decoded_matrix(ids, tmp_path):
    g = Fed()
    rows = g.Gather(g.normal(100, 256), g.input("ids", list(ids), "int64"))
    model = tm.compile_model(g.model(g.MatMul(rows, g.normal(256, 96))), "c", quantize="q4")
    exported = model.export_library(tmp_path / "net")
    assert exported.ram < exported.flash < 256 * 196


def test_a_tile_of_products_that_are_added_apart_fits_in_sixteen_registers():
    target = tm.target.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    for vectors in (1, 2, 3):
        sums = vectors * tile_rows(target, INT32, 8 * vectors, 120)
        assert sums + vectors + 2 <= 16  # with a row of weights, a broadcast and a product
