"""Formulas as kernels for a GPU, with an element in each thread, against the interpreter."""

import numpy as np

import tensormill as tm
from support.formulas import formulas_for
from support.loop_ir import assert_same, edge_pairs, edge_values
from tensormill import te, tir
from tensormill.base.dtype import DataType
from tensormill.tir import builtin, op
from tensormill.tir.evaluate import Evaluator
from tensormill.tir.stmt import make_prim_func, sequence, serial_loop


def in_threads(buffers, size, body_of, lanes=1):
    """A kernel in which each thread takes `lanes` of `size` places."""
    block, thread, lane = (tir.Var(name, "int32") for name in ("block", "thread", "lane"))
    at = (block * 8 + thread) * lanes + lane
    body = serial_loop(lane, op.const(lanes), tir.IfThenElse(at < size, sequence(body_of(at))))
    body = body.replace(kind=tir.ForKind.VECTORIZED)
    for var, extent, tag in ((thread, 8, "threadIdx.x"), (block, -(-size // 8), "blockIdx.x")):
        loop = serial_loop(var, op.const(extent), body)
        body = loop.replace(kind=tir.ForKind.THREAD_BINDING, thread_binding=te.thread_axis(tag))
    return make_prim_func(buffers, body)


def applying(formulas, inputs, lanes=1):
    """A kernel with a tensor for each dtype of the results, in which each formula has a row."""
    size, sources = len(inputs[0]), [tir.decl_buffer(x.shape, x.dtype.name) for x in inputs]
    rows = {}
    for formula in formulas:
        rows.setdefault(formula(*(source[0] for source in sources)).dtype, []).append(formula)
    results = [tir.decl_buffer([len(own), size], dtype) for dtype, own in rows.items()]

    def stores(at):
        for result, own in zip(results, rows.values()):
            for row, formula in enumerate(own):
                yield tir.BufferStore(result, formula(*(x[at] for x in sources)), (row, at))

    return in_threads([*sources, *results], size, stores, lanes), rows


def assert_agrees(run, formulas, inputs, lanes=1, rtol=0.0):
    func, rows = applying(formulas, inputs, lanes)
    blanks = [np.zeros([len(own), len(inputs[0])], dtype.numpy) for dtype, own in rows.items()]
    results = run(func, *inputs, *blanks)[len(inputs) :]
    operands = {tir.Var("x", array.dtype.name): array for array in inputs}
    for result, own in zip(results, rows.values(), strict=True):
        for actual, formula in zip(result, own, strict=True):
            with np.errstate(all="ignore"):
                expected = np.broadcast_to(Evaluator(operands)(formula(*operands)), actual.shape)
            if DataType(actual.dtype).is_emulated:
                actual, expected = (x.astype("float32") for x in (actual, expected))
            assert_same([actual], [expected], rtol, str(formula(*operands)))


def operations(dtype, has_float64=True):
    formulas = formulas_for(dtype)
    if "int" in dtype:
        least, greatest = (op.const(int(n), dtype) for n in edge_values(dtype)[[0, -1]])
        formulas += [op.bitwise_and, op.bitwise_xor, lambda a, b: ~a, lambda a, b: op.popcount(a)]
        formulas += [lambda a, b: op.clz(a), lambda a, b: tir.Sub(least, a), lambda a, b: a << 3]
        formulas += [lambda a, b: tir.Mul(op.select(a < b, greatest, least), greatest)]
    formulas += [lambda a, b, to=to: a.astype(to) for to in ("float16", "bfloat16")]
    x = tir.Var("x", dtype)
    return [each for each in formulas if has_float64 or each(x, x).dtype != "float64"]


def math_functions(dtype):
    formulas = [lambda a, b: op.call(dtype, builtin.LDEXP, a, op.const(3, "int32"))]
    formulas += [lambda a, b: op.sigmoid(a), lambda a, b: op.rsqrt(a), lambda a, b: op.fma(a, 2, b)]
    for function in vars(builtin).values():
        is_libm = isinstance(function, tm.ir.Op) and function.get_attr("libm")
        if is_libm and function is not builtin.LDEXP:
            count = getattr(function.get_attr("numpy"), "nin", 1)
            formulas.append(lambda *x, f=function, n=count: op.call(dtype, f, *x[:n]))
    return formulas


def pairs(dtype):
    with np.errstate(over="ignore"):
        return edge_pairs(dtype)
