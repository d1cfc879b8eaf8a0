"""Running a definition in tensor expressions on arrays."""

import numpy as np

import tensormill
from tensormill import te, tir


def placeholders(arrays, dtype=None):
    """One for each array. With `dtype`, sizes above 1 are variables, equal sizes the same one."""
    sizes = {}

    def extent(size):
        return sizes.setdefault(size, te.var(f"n{size}", dtype)) if dtype and size > 1 else size

    return [te.placeholder(list(map(extent, a.shape)), a.dtype.name) for a in arrays]


def listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def evaluated(inputs, outputs, arrays, like):
    return [te.evaluate(output, dict(zip(inputs, arrays))) for output in outputs]


def _called(function, arrays, like):
    results = [np.full(np.shape(each), 99, each.dtype) for each in like]
    function(*(np.asarray(array, order="C") for array in arrays), *results)
    return results


def interpreted(inputs, outputs, arrays, like):
    func = te.create_prim_func([*inputs, *outputs])
    tir.verify_well_formed(func)
    return _called(lambda *arguments: tir.interpret(func, *arguments), arrays, like)


def compiled(inputs, outputs, arrays, like, **options):
    func = te.create_prim_func([*inputs, *outputs], **options)
    return _called(tensormill.build(func)["main"], arrays, like)


def check(define, arrays, expected, run=evaluated, open_dtype=None):
    inputs, expected = placeholders(arrays, open_dtype), list(map(np.asarray, listed(expected)))
    results = run(inputs, listed(define(*inputs)), arrays, expected)
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)
