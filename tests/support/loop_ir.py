"""Short ways to write TensorIR by hand, and to hold lowered code against the interpreter."""

import textwrap

import numpy as np

import tensormill
from tensormill import tir
from tensormill.ir import IRModule
from tensormill.lowering import default_lowering
from tensormill.tir import ForKind, op
from tensormill.tir.stmt import make_prim_func, sequence

# From these passes on, the code calls the runtime, which the interpreter does not have.
_NEEDS_RUNTIME = ("tir.PlanScratch", "tir.MakePackedAPI")


def loop(extent, body_of, kind=ForKind.SERIAL, start=0, dtype="int32"):
    """A loop whose body is `body_of(variable)`: one statement or a list of them."""
    var = tir.Var("i", dtype)
    body = body_of(var)
    body = sequence(body) if isinstance(body, list) else body
    return tir.For(var, op.cast(start, dtype), op.cast(extent, dtype), kind, body)


def store(buffer, index, value):
    return tir.BufferStore(buffer, op.cast(value, buffer.dtype), buffer[index].indices)


def script(text):
    """The function that `text` defines, without its decorator and at any indentation."""
    return tensormill.script.from_source(f"@T.prim_func{textwrap.dedent(text)}").with_attr(
        "global_symbol", "main"
    )


def run(call, arguments):
    """The arrays among `arguments`, after `call` has had copies of them."""
    copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in arguments]
    call(*copies)
    return [arg for arg in copies if isinstance(arg, np.ndarray)]


def interpreted(func, arguments):
    return run(lambda *args: tir.interpret(func, *args), arguments)


def assert_same(actual, expected, rtol=0.0, label=""):
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        message = f"{label}: array {position}"
        if rtol:
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol, err_msg=message)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=message)


def stages(func, skipped=()):
    """The name of each lowering pass, and the module after it."""
    mod = IRModule({"main": func})
    for each in default_lowering().passes:
        if each.info.name not in skipped:
            mod = each(mod)
            yield each.info.name, mod


def assert_lowering_keeps_result(func, *argument_lists, rtol=0.0):
    """After each pass, and as native code, `func` does what the interpreter does with it."""
    built = tensormill.build(func, threads=2)
    versions = {func: "as written"}
    for name, mod in stages(func, _NEEDS_RUNTIME):
        versions.setdefault(mod["main"], name)
    del versions[func]
    for arguments in argument_lists:
        expected = interpreted(func, arguments)
        for version, name in versions.items():
            assert_same(interpreted(version, arguments), expected, rtol, name)
        assert_same(run(built, arguments), expected, rtol, "native code")


def assert_computes(func, arguments, expected):
    """The last array ends up as `expected`: in the interpreter, at each stage, and natively."""
    np.testing.assert_array_equal(interpreted(func, arguments)[-1], expected)
    assert_lowering_keeps_result(func, arguments)


def elementwise(formulas, inputs, lanes=1):
    """A function that applies each formula to 1-D arrays like `inputs`, and its arguments."""
    size = len(inputs[0])
    sources = [tir.decl_buffer([size], array.dtype.name) for array in inputs]
    dtypes = [formula(*(source[0] for source in sources)).dtype for formula in formulas]
    results = [tir.decl_buffer([size], dtype) for dtype in dtypes]

    def at(i):
        operands = [source[i] for source in sources]
        stores = [store(out, i, formula(*operands)) for out, formula in zip(results, formulas)]
        return tir.IfThenElse(i < size, sequence(stores))

    body = loop(
        -(-size // lanes), lambda o: loop(lanes, lambda i: at(o * lanes + i), ForKind.VECTORIZED)
    )
    outputs = [np.zeros(size, dtype.numpy) for dtype in dtypes]
    return make_prim_func([*sources, *results], body), [*inputs, *outputs]


def edge_values(dtype):
    """The values of a dtype at which arithmetic most often goes wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        values = [0.0, -0.0, 1.0, 0.1, -2.5, 300.7, 2.0**31, -3e19, 1e-40, np.inf, -np.inf, np.nan]
        return np.array(values, dtype)
    limits = np.iinfo(dtype)
    values = {0, 1, 2, 7, -1, -2, -7, limits.min, limits.min + 1, limits.max - 1, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def edge_pairs(dtype):
    values = edge_values(dtype)
    return [np.repeat(values, len(values)), np.tile(values, len(values))]


DTYPES = ["bool", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
