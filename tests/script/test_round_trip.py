"""Whatever prints parses back structurally equal, at every stage of lowering."""

import functools
import random

import numpy as np
import pytest
from support.loop_ir import loop, store

from fuzz.schedules.trial import Trial
from tensormill import IRModule, dlight, driver, tir
from tensormill.cli.demo_network import demo_network
from tensormill.frontend.onnx import from_onnx
from tensormill.ir import assert_structural_equal, structural_hash
from tensormill.lowering import default_lowering
from tensormill.relax.host import lower_to_host
from tensormill.script import from_source
from tensormill.target import Target
from tensormill.tir import Var, op
from tensormill.tir.expr import Range
from tensormill.tir.stmt import NO_OP, make_prim_func

PROGRAMS = {
    "loops": """
        @T.prim_func
        def f(A: T.Buffer((64,), "int32"), n: T.int32, m: T.int64(is_size_var=True)):
            for i in T.serial(n, 20, step=3, annotations={"a": 1, "b": T.int32(1), "c": [1, "x"]}):
                A[i] = 1
            for i in T.parallel(2, 6):
                for j in T.vectorized(i * 8, i * 8 + 8):
                    A[j] = i
            for i in T.unroll(2):
                for j in range(m):
                    A[j] = i
            for i, j in T.grid(4, T.int64(4)):
                for k in range(i):
                    A[k + j] = 2
    """,
    "threads": """
        @T.prim_func
        def f(A: T.Buffer((4, 8), "float32")):
            for i in T.thread_binding(4, thread="blockIdx.x"):
                for j in T.thread_binding(0, 8, "threadIdx.x"):
                    A[i, j] = 1
            tx = T.env_thread("threadIdx.x")
            with T.launch_thread(tx, 8):
                A[0, tx] = 2
            bx = T.launch_thread("blockIdx.x", 4)
            T.launch_thread(tx, 8)
            A[bx, tx] = 3
    """,
    "control": """
        @T.prim_func
        def f(A: T.Buffer((8,), "int32"), n: T.int32) -> T.int32:
            assert n > 0, "braces {are} text"
            assert n < 9, T.message("n is {0}", n)
            with T.Assert(n != 3, "three"):
                A[0] = 0
            with T.LetStmt(n + 1) as m:
                A[1] = m
            unused = n * 2
            while A[0] < n and not A[1] == 4:
                A[0] += 1
            if 0 < n <= 2:
                A[2] = 1 if n == 1 else 2
            elif T.bool(False):
                T.evaluate(0)
            else:
                with T.attr(None, "note", 1):
                    A[3] = T.Select(n > 4, n // 2, T.truncdiv(n, 3)) % 5
            T.attr(A.data, "note", "text")
            T.ret(A[0] >> 1 & n)
    """,
    "buffers": """
        @T.prim_func
        def f(a: T.handle, B: T.Buffer((), "float64"), C: T.Buffer((16,), "float32")):
            T.func_attr({"tir.noalias": T.bool(True), "target": T.target("llvm"), "x": 0.1})
            n = T.int64()
            A = T.match_buffer(a, (n, 4), "float32", strides=("s", 1))
            with T.decl_buffer((4,), "float32", scope="local") as D:
                D[0:4] = A[0, 0:4] * 2
                C[0:8:2] = T.Shuffle([D[0:4]], [3, 2, 1, 0])
            storage = T.allocate([8], "float32", "shared", annotations={"k": 1})
            E = T.decl_buffer((2, 2), "float32", data=storage, elem_offset=4)
            F = T.Buffer((4, 4), "float32", data=C.data)
            E[1, 1] = F[3, 3]
            B[()] = T.Cast("float64", E[1, 1]) + T.float64(0.1)
    """,
    "blocks": """
        @T.prim_func(private=True)
        def f(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8,), "float32")):
            S = T.alloc_buffer((8, 8), "float32", scope="shared")
            for i in range(3):
                with T.block("outer"):
                    vi = T.axis.spatial(2, i)
                    T.where(i < 2)
                    T.block_attr({"note": "text"})
                    row = T.alloc_buffer((8,))
                    tile = T.match_buffer(A[vi * 4 : vi * 4 + 4, 0:8], (4, 8), offset_factor=1)
                    for j, k in T.grid(4, 8):
                        with T.block("copy"):
                            vj, vk = T.axis.remap("SS", [j, k])
                            row[vk] = tile[vj, vk]
                            S[vi * 4 + vj, vk] = row[vk]
            for i, k in T.grid(8, 7):
                with T.block("sum"):
                    vi = T.axis.S(8, i)
                    vk = T.axis.R((1, 8), k + 1)
                    with T.init():
                        B[vi] = 0
                    B[vi] += S[vi, vk]
            for i in range(1, 8):
                with T.block("scan"):
                    vi = T.axis.scan((1, 8), i)
                    length = vi + 1
                    own = T.decl_buffer((8,))
                    own[length - 1] = B[length - 2]
                    B[vi] += own[vi]
    """,
    "calls": """
        @I.ir_module
        class Calls:
            I.module_attrs({"name": "calls", "version": T.int32(2)})

            @T.prim_func
            def main(A: T.Buffer((4,), "float32"), N: T.Buffer((1,), "int64")):
                cls = Calls
                cls.fill(A.data, 2)
                N[0] = Calls.twice(3)
                A[0] = T.call_extern("cbrtf", A[1], dtype="float32") + T.exp(A[2], dtype="float32")
                A[1] = T.reinterpret("float32", T.popcount(T.uint32(7))) + T.pow(A[2], 2)
                T.call_packed("report", A, 1.5, "text")
                T.call_extern("handle", "memset", A.access_ptr("w"), 0, T.int64(4))
                T.call_extern("handle", "memset", T.address_of(A[1]), 0, T.int64(4))

            @T.prim_func(private=True)
            def fill(A: T.Buffer((4,), "float32"), value: T.float32):
                for i in range(4):
                    A[i] = value

            @T.prim_func(private=True)
            def twice(n: T.int64) -> T.int64:
                return n * 2
    """,
}


def assert_round_trip(original, **options):
    parsed = from_source(original.script(**options))
    assert_structural_equal(parsed, original)
    assert structural_hash(parsed) == structural_hash(original)


def assert_round_trip_while_lowering(mod):
    assert_round_trip(mod)
    for each in default_lowering().passes:
        before, mod = mod, each(mod)
        if any(name not in before or mod[name] is not before[name] for name in mod):
            assert_round_trip(mod)


@pytest.mark.thinned
@pytest.mark.parametrize("seed", range(12))
def test_random_schedules_parse_back_at_every_stage(seed):
    sch = Trial.of_seed(seed).schedule()
    func = sch.mod["main"].with_attr("global_symbol", "main")
    assert_round_trip_while_lowering(IRModule({"main": func}))


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_statement_form_parses_back_at_every_stage(name):
    parsed = from_source(PROGRAMS[name])
    assert_round_trip(parsed, syntax_sugar=False, indent_spaces=1)
    with Target("llvm"):
        mod = parsed if isinstance(parsed, IRModule) else IRModule({"f": parsed})
        assert_round_trip_while_lowering(mod)


def test_the_kernels_and_the_host_function_of_a_model_parse_back():
    target = Target("llvm")
    fused = driver.graph_pipeline(target)(from_onnx(demo_network()))
    host = lower_to_host(fused)
    assert_round_trip_while_lowering(IRModule({"main": host.func}))
    kernels = IRModule({name: fused[name] for name in host.sites[:1]})
    schedule = dlight.ApplyDefaultSchedule(*dlight.CPU_RULES, target=target)
    assert_round_trip_while_lowering(schedule(kernels))


def test_expressions_that_could_be_folded_are_not():
    rng, out = random.Random(0), tir.decl_buffer([1], "int64")
    x, y = Var("x", "int64"), tir.SizeVar("y", "int64")
    numeric = [tir.Add, tir.Sub, tir.Mul, tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod, tir.Min]
    comparisons = [tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE]

    def number(depth):
        if depth <= 0:
            return rng.choice([x, y, *map(op.int64, (0, 1, -1, 7, -(2**63)))])
        if rng.random() < 0.3:
            return tir.Select(truth(depth - 1), number(depth - 2), tir.Cast("int64", 1))
        return rng.choice(numeric)(number(rng.randrange(depth)), number(rng.randrange(depth)))

    def truth(depth):
        if depth <= 0:
            return op.const(rng.random() < 0.5)
        if rng.random() < 0.5:
            return rng.choice(comparisons)(number(depth - 1), number(depth - 1))
        kind = rng.choice([tir.And, tir.Or, tir.EQ, lambda a, b: tir.Not(a)])
        return kind(truth(rng.randrange(depth)), truth(rng.randrange(depth)))

    body = tir.SeqStmt([store(out, 0, number(5)) for _ in range(200)])
    assert_round_trip(make_prim_func([out], body, [x, y]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_keep_every_bit(dtype):
    out = tir.decl_buffer([1], dtype)
    bits = np.random.default_rng(0).bytes(100 * out.dtype.itemsize)
    drawn = [float(value) for value in np.frombuffer(bits, out.dtype.numpy)]
    numbers = [*drawn, 0.0, -0.0, 0.1, 1 / 3, 5e-324, np.inf, -np.inf, np.nan]
    body = tir.SeqStmt([store(out, 0, op.const(float(each), dtype)) for each in numbers])
    assert_round_trip(make_prim_func([out], body))


def odd_trees():
    a, n, wide = tir.decl_buffer([8], "int32"), Var("n"), Var("wide", "int64")
    write, true = store(a, 0, n), op.const(True)
    v, size = Var("v"), tir.SizeVar("size")
    let = tir.LetStmt(v, n, store(a, 0, v))
    lanes = (tir.Ramp(0, 1, 4),)
    mask = lanes[0] < n
    axis = tir.IterVar(Range(op.const(1), op.int64(4)), wide, tir.IterVar.Opaque)
    block = tir.BlockRealize((n,), true, tir.Block((axis,), (), (), "b", write))
    shifted = loop(4, lambda i: store(a, i, op.if_then_else(n > i, a[i - 1], 0)))
    bodies = {
        "sequences": tir.SeqStmt([tir.SeqStmt([write]), tir.SeqStmt([]), tir.SeqStmt([let] * 2)]),
        "long sum": store(a, 0, functools.reduce(tir.Add, [n] * 400)),
        "narrow loop": tir.For(Var("i", "int8"), 0, op.const(4, "int8"), tir.ForKind.SERIAL, write),
        "region below zero": tir.BlockRealize((), true, tir.Block((), (), (), "b", shifted)),
        "no-ops": tir.SeqStmt([NO_OP, write, NO_OP]),
        "size variable": tir.LetStmt(size, n, store(a, 0, size)),
        "let expression": store(a, 0, tir.Let(v, n + 1, v * v)),
        "mixed loop": tir.For(wide, op.int64(1), n, tir.ForKind.SERIAL, write, step=op.const(1)),
        "mixed axis": block,
        "no root": loop(2, lambda i: block),
        "empty root": tir.BlockRealize((), true, tir.Block((), (), (), "root", write)),
        "undeclared buffer": store(a.replace(shape=[2, 4]), (1, 1), n),
        "predicate": tir.BufferStore(a, tir.BufferLoad(a, lanes, mask), lanes, mask),
        "unfolded call": store(a, 0, tir.Call("int32", tir.builtin.IF_THEN_ELSE, (true, n, n))),
        "out of bounds": store(a, 8, n),
    }  # fmt: skip
    return {name: make_prim_func([a], body, [n]) for name, body in bodies.items()}


@pytest.mark.parametrize("name", odd_trees())
def test_trees_that_no_short_form_builds_parse_back(name):
    assert_round_trip(odd_trees()[name])


@pytest.mark.parametrize(
    "name", ["", "for", "T", "cls", "3d", 'a"b\\', "x\ny", "é😀\0", "{0}"], ids=ascii
)
def test_any_name_parses_back(name):
    a, b = (tir.decl_buffer([1], name=name) for _ in range(2))
    block = tir.Block((), (), (), name, store(a, 0, b[0]), annotations={name: name})
    func = make_prim_func([a, b], tir.BlockRealize((), op.const(True), block), [Var(name)])
    public = func.with_attr("global_symbol", name)
    assert_round_trip(public)
    assert_round_trip(IRModule({name: public, "v": func, f"{name}.": public}))
