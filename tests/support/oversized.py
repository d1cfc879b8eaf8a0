"""Tiny inputs that ask for a great deal. Run as a program, it tries each under a cap.

A case returns whether its result is right, unless it is refused.
"""

import json
import os
import resource
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import tensormill as tm
from benchmarks.large_graphs import Graph
from tensormill import relax, te, tir
from tensormill.script import from_source

CPU_SECONDS, MORE_BYTES = 30, 1 << 30
X = np.float32([0.5])
_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]


def run(build, *feeds, functions=(), extra_inputs=()):
    """`build` takes a graph and its input, and gives its output."""
    g = Graph(0)
    model = g.model([build(g, g.input(1))])
    model.graph.output[0].ClearField("type")
    model.graph.input.extend(extra_inputs)
    model.functions.extend(functions)
    model.opset_import.append(_OPSETS[1])
    compiled = tm.compile_model(model, threads=1)
    return next(
        iter(compiled.run(dict(zip([x.name for x in compiled.inputs], [X, *feeds]))).values())
    )


def filled(*shape):
    return run(lambda g, x: g("Add", x, g("ConstantOfShape", g.constant(shape))))


def repeated(step, times, first):
    for _ in range(times):
        first = step(first)
    return first


def doubling_constant():
    def build(g, _):
        return repeated(lambda c: g("Concat", g("Neg", c), g("Abs", c), axis=0), 60, g.weight(4))

    return run(build)


def widely_padded_constant():
    def build(g, _):
        ones = g.constant(np.ones((1, 1, 1, 1), "float32"))
        return g("Conv", ones, ones, strides=[10**5] * 2, pads=[10**5] * 4)

    return np.array_equal(run(build)[0, 0], np.pad([[1]], 1))


def sparse():
    parts = (
        helper.make_tensor("s", kind, [1], [0]) for kind in (TensorProto.FLOAT, TensorProto.INT64)
    )
    return run(
        lambda g, _: g("Constant", sparse_value=helper.make_sparse_tensor(*parts, [10**5] * 2))
    )


def calls(levels, each):
    """Each function calls the one below it `each` times."""
    names = ["a", *(f"t{at}" for at in range(1, each)), "b"]
    bodies = [[helper.make_node("Neg", ["a"], ["b"])]] + [
        [helper.make_node(f"F{level}", [a], [b], domain="own") for a, b in pairwise(names)]
        for level in range(levels)
    ]
    functions = [
        helper.make_function("own", f"F{level}", ["a"], ["b"], body, _OPSETS)
        for level, body in enumerate(bodies)
    ]
    return run(lambda g, x: g(f"F{levels}", x, domain="own"), functions=functions) == -X


def nested_loops(levels):
    """Each level makes what it carries longer, so its body is converted twice."""
    info = helper.make_empty_tensor_value_info

    def build(g, x):
        inner, once = helper.make_node("Neg", [x], ["r0"]), g.constant(1)
        for at in range(levels):
            nodes = [inner, helper.make_node("Concat", [f"r{at}", x], [f"g{at}"], axis=0)]
            inputs = [info(f"{name}{at}") for name in "icv"]
            body = helper.make_graph(nodes, "body", inputs, [info(f"c{at}"), info(f"g{at}")])
            inner = helper.make_node("Loop", [once, "", x], [f"r{at + 1}"], body=body)
        return g("Loop", *inner.input, body=body)

    return np.array_equal(run(build), [-0.5] + [0.5] * levels)


def squared_sizes():
    def build(g, _):
        return repeated(lambda s: g("Sub", g("Mul", s, s), s), 40, g("Shape", "open"))

    declared = [helper.make_tensor_value_info("open", TensorProto.FLOAT, ["n"])]
    return run(build, np.ones(2, "float32"), extra_inputs=declared) == 2


def mirrored_slices():
    def build(g, x):
        def step(y):
            padded = g("Pad", y, g.constant([2, 1]), mode="reflect")
            return g("Slice", padded, g.constant([1]), g.constant([9]))

        return repeated(step, 16, g("Add", x, g.constant(np.arange(8, dtype="float32"))))

    expected = repeated(lambda y: np.pad(y, (2, 1), "reflect")[1:9], 16, X + np.arange(8))
    return np.array_equal(run(build), expected)


def formula(step, times, dtype="int64"):
    """A kernel that applies `step` to each index, again and again."""
    out = te.compute((8,), lambda i: repeated(step, times, i.astype(dtype)))
    result = np.zeros(8, dtype)
    tm.build(te.create_prim_func([out]))(result)
    return np.array_equal(result, repeated(step, times, np.arange(8, dtype=dtype)))


def script(body, count=8):
    func = from_source(f"@T.prim_func\ndef f(A: T.Buffer(({count},), 'int32')):\n    {body}")
    tm.build(func)(result := np.arange(count, dtype="int32"))
    return np.array_equal(result, np.arange(count) + 1)


def loop(kind, count):
    return script(f"for i in T.{kind}({count}): A[i] = A[i] + 1", count)


def grid(depth):
    names = ", ".join(f"i{at}" for at in range(depth))
    return script(f"for {names} in T.grid(8{', 1' * (depth - 1)}): A[i0] = A[i0] + 1")


def bindings(count):
    lines = [f"v{at}: T.int32 = A[0]" for at in range(count)]
    return script("\n    ".join([*lines, "A[0] = v0"]))


def nested_graph(step, times):
    x, builder = relax.Var("x", relax.TensorStructInfo((1,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(repeated(step, times, x))
    return relax.VirtualMachine(relax.build(builder.get(), "llvm"), tm.cpu())["main"](X).numpy()


def unbound_calls():
    x = relax.Var("x", relax.TensorStructInfo((1,), "float32"))
    body = repeated(lambda y: y + y, 40, repeated(relax.op.negative, 300, x))
    executable = relax.build(relax.Function([x], body), "llvm")
    return relax.VirtualMachine(executable, tm.cpu())["main"](X).numpy() == X * 2.0**40


def many_transposes():
    def build(g, x):
        matrix = g("Reshape", x, g.constant([1, 1]))
        return g("MatMul", matrix, repeated(partial(g, "Transpose"), 1100, matrix))

    return run(build) == X * X


def branches(levels):
    def step(y):
        return relax.If(relax.const(True, "bool"), y, relax.const(X))

    return nested_graph(step, levels) == X


CASES = {
    "ConstantOfShape": partial(filled, 10**9, 10**9),
    "ConstantOfShape, past memory": partial(filled, 10**6, 10**6),
    "Expand": partial(run, lambda g, _: g("Expand", g.weight(1), g.constant([10**9] * 2))),
    "Range": partial(run, lambda g, _: g("Range", *map(g.constant, (0, 10**18, 1)))),
    "Range, past memory": partial(run, lambda g, _: g("Range", *map(g.constant, (0, 10**11, 1)))),
    "Tile": partial(run, lambda g, _: g("Tile", g.weight(2, 2), g.constant([10**9] * 2))),
    "declared": partial(run, lambda g, _: g("Neg", g.input(2**40, 2**40))),
    "rank": partial(run, lambda g, x: g("Reshape", x, g.constant([1] * 1000))),
    "rank 32": lambda: run(lambda g, x: g("Neg", g("Reshape", x, g.constant([1] * 32)))) == -X,
    "doubling constant": doubling_constant,
    "padded constant": widely_padded_constant,
    "sparse": sparse,
    "doubling functions": partial(calls, 40, 2),
    "deep functions": partial(calls, 1000, 1),
    "99 functions": partial(calls, 99, 1),
    "growing loops": partial(nested_loops, 12),
    "squared sizes": squared_sizes,
    "mirrored slices": mirrored_slices,
    "long formula": partial(formula, lambda y: y + 1, 2400, "float32"),
    "too long a formula": partial(formula, lambda y: y + 1, 10**6, "float32"),
    "doubling index": partial(formula, lambda y: y // 3 + y % 5 * 7, 40),
    "doubling text": lambda: str(repeated(lambda y: y * y, 40, tir.Var("y", "float32"))),
    "wide loop": partial(loop, "vectorized", 100_003),
    "wide dtype": partial(script, "A[T.Ramp(0, 1, 30000)] = T.Broadcast(1, 30000)", 30000),
    "unrolled": partial(loop, "unroll", 16_000),
    "deep loops": partial(grid, 300),
    "bindings": partial(bindings, 2600),
    "unbound calls": unbound_calls,
    "transposes": many_transposes,
    "nested tuples": partial(nested_graph, lambda y: relax.Tuple([y]), 2000),
    "doubling tuples": partial(nested_graph, lambda y: relax.Tuple([y, y]), 40),
    "deep branches": partial(branches, 2000),
}


def outcome_of(case):
    try:
        return "right" if np.all(case()) else "wrong"
    except tm.TVMError as error:
        return f"refused: {error}"
    except Exception as error:
        return f"raised {error!r}"


def capped(case):
    """The outcome in a process of its own, which may crash."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        most = pages * resource.getpagesize() + MORE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        os.write(writer, outcome_of(case)[:4000].encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        outcome = pipe.read()
    status = os.waitpid(child, 0)[1]
    return f"ended with status {status}" if status else outcome


if __name__ == "__main__":
    run(lambda g, x: g("Neg", x))  # the children find the compiler loaded
    json.dump({name: capped(CASES[name]) for name in sys.argv[1:] or CASES}, sys.stdout)
