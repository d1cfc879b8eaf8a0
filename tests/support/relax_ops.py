"""Tables of operator cases, each checked at every stage against its expected result.

    test_flip = checking([Case("flip", lambda x: op.flip(x, 0), [X], X[::-1], symbolic=["n _"])])
    test_refusals = refusing([(lambda x: op.flip(x, 7), [X], "axis 7 is out of range")])

The cases of a table are the functions of one module, which is compiled once. For a device they are
compiled apart, since it may refuse some, and only a share of them may be run.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import tensormill.script
from support.target_option import chosen_target, note_float64
from tensormill import relax, tir
from tensormill.base.errors import TVMError
from tensormill.ir import assert_structural_equal, walk
from tensormill.tir.evaluate import Evaluator


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[..., Any]  # from a variable for each input to an expression
    inputs: Sequence[np.ndarray]
    expected: Any  # an array, a tuple of them, or a function that computes that from the inputs
    # For the first inputs, a word for each of their first axes: its name, or _ to keep its size.
    symbolic: Sequence[str] = ()
    tolerance: float = 1e-5
    is_data_dependent: bool = False  # whether the shape of the result may be unknown


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def integers(low, high, *shape, dtype="int64", seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def variables(inputs, symbolic=()):
    """A variable for each array. A StructInfo among `inputs` is taken as it is."""
    dimension = functools.cache(lambda name: tir.Var(name, "int64"))

    def info(array, names):
        if isinstance(array, relax.StructInfo):
            return array
        pairs = zip(array.shape, [*names.split(), *"_" * array.ndim])
        shape = [size if name == "_" else dimension(name) for size, name in pairs]
        return relax.TensorStructInfo(shape, array.dtype.name)

    infos = map(info, inputs, [*symbolic, *[""] * len(inputs)])
    return [relax.Var(f"x{at}", each) for at, each in enumerate(infos)]


def add_function(builder, name, build, inputs, symbolic=()):
    params = variables(inputs, symbolic)
    with builder.function(name, params):
        with builder.dataflow():
            result = builder.emit_output(build(*params))
        builder.emit_func_output(result)


def module_of(build, inputs, symbolic=()):
    add_function(builder := relax.BlockBuilder(), "main", build, inputs, symbolic)
    return builder.get()


def inferred(build, *inputs, symbolic=()):
    return module_of(build, inputs, symbolic)["main"].ret_struct_info


def as_numpy(value):
    if isinstance(value, tuple | list):
        return tuple(map(as_numpy, value))
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def compiled(mod):
    """A function of a name in `mod` and of arrays, which gives arrays."""
    target = chosen_target()
    if target.gpu:
        note_float64("float64" in mod.script())
    machine = relax.VirtualMachine(relax.build(mod, target), tensormill.device(target.kind.name))
    return lambda name, *arrays: as_numpy(machine[name](*arrays))


def assert_same(actual, expected, tolerance=1e-5):
    """The same nesting, shapes and dtypes, and values that are equal or, for floats, close."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, tolerance)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        wide = (each.astype("float64") for each in (actual, expected))
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance)


def _assert_describes(info, value, sizes, may_be_vague):
    if isinstance(value, tuple):
        for field, part in zip(info.fields, value, strict=True):
            _assert_describes(field, part, sizes, may_be_vague)
        return
    assert (info.ndim, info.dtype) == (value.ndim, value.dtype.name)
    if info.shape is not None or not may_be_vague:
        assert tuple(int(Evaluator(sizes)(extent)) for extent in info.shape) == value.shape


def _check_uncompiled(case, expected):
    mod = module_of(case.build, case.inputs, case.symbolic)
    func = mod["main"]
    sizes = {
        var: np.int64(size)
        for param, array in zip(func.params, case.inputs)
        for extent, size in zip(param.struct_info.shape, array.shape)
        for var in walk(extent, tir.Var)
    }
    _assert_describes(func.ret_struct_info, expected, sizes, case.is_data_dependent)
    if not case.is_data_dependent:
        assert_same(as_numpy(relax.evaluate(func, *case.inputs)), expected, case.tolerance)
    text = mod.script(show_meta=True)
    assert "check_well_formed" not in text
    assert_structural_equal(tensormill.script.from_source(text), mod)


def checking(cases):
    """A test with one parameter for each case."""

    def compile_all(chosen):
        builder = relax.BlockBuilder()
        for at in chosen:
            case = cases[at]
            add_function(builder, f"case{at}", case.build, case.inputs, case.symbolic)
        return compiled(builder.get())

    @functools.cache
    def whole_table():
        try:
            return compile_all(range(len(cases)))
        except Exception:
            return None  # each case is then compiled alone, so that only the wrong one fails

    @pytest.mark.parametrize("at", range(len(cases)), ids=[case.name for case in cases])
    def test(at):
        case = cases[at]
        with np.errstate(all="ignore"):
            given = case.expected(*case.inputs) if callable(case.expected) else case.expected
        expected = as_numpy(given)
        if chosen_target().gpu:
            run = compile_all([at])
        else:
            _check_uncompiled(case, expected)
            run = whole_table() or compile_all([at])
        assert_same(run(f"case{at}", *case.inputs), expected, case.tolerance)

    return test


def refusing(rows):
    """A test that building each (function, inputs, pattern of the message) is an error."""

    @pytest.mark.parametrize(("build", "inputs", "message"), rows, ids=[row[2] for row in rows])
    def test(build, inputs, message):
        with pytest.raises(TVMError, match=message):
            module_of(build, inputs)

    return test


def failing(rows):
    """A test that each (function, inputs, pattern) builds with open first axes, and then fails."""

    @pytest.mark.parametrize(("build", "inputs", "message"), rows, ids=[row[2] for row in rows])
    def test(build, inputs, message):
        run = compiled(module_of(build, inputs, [f"n{at}" for at in range(len(inputs))]))
        with pytest.raises(TVMError, match=message):
            run("main", *inputs)

    return test
