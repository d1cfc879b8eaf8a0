"""Each form of statement that a kernel writer can use: interpreted, lowered and compiled."""

import shutil

import numpy as np
import pytest
from support.loop_ir import assert_computes, loop, run, script, store

import tensormill
from tensormill import TVMError, tir
from tensormill.ir import IRModule, Span
from tensormill.tir import decl_buffer, op
from tensormill.tir.stmt import make_prim_func, root_block, sequence


def integers(*shape):
    return np.random.default_rng(sum(shape)).integers(1, 50, shape, dtype="int32")


def zeros(*shape):
    return np.zeros(shape, "int32")


def both(func):
    return [lambda *args: tir.interpret(func, *args), tensormill.build(func)]


@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorized", "unroll"])
def test_a_loop_with_a_step_visits_what_range_does(kind):
    func = script(f"""
        def f(Y: T.Buffer((20,), "int32")):
            for i in T.{kind}(2, 19, step=3):
                Y[i] = i
    """)
    assert_computes(func, [zeros(20)], [i * (i in range(2, 19, 3)) for i in range(20)])


def test_a_loop_reads_its_bounds_and_step_once():
    func = script("""
        def f(Y: T.Buffer((12,), "int32")):
            for i in T.serial(Y[0], Y[1], step=Y[2]):
                Y[i] = -1
    """)
    assert_computes(func, [np.int32([0, 9, 2, *[5] * 9])], [-1, 9, *[-1, 5] * 4, 5, 5])
    assert_computes(func, [np.int32([7, 3, 2, *[5] * 9])], [7, 3, 2, *[5] * 9])


@pytest.mark.parametrize("step", [0, -2])
def test_a_step_that_is_not_positive_is_an_error(step):
    func = script("""
        def f(Y: T.Buffer((4,), "int32"), step: T.int32):
            for i in T.serial(0, 4, step=step):
                Y[i] = 1
    """)
    for call in both(func):
        with pytest.raises(TVMError, match=f"must be positive, not {step}"):
            call(zeros(4), step)
    with pytest.raises(TVMError, match="must be positive"):
        tensormill.build(func.with_body(func.body.replace(step=op.const(step))))


def test_a_while_loop_tests_its_condition_each_time():
    func = script("""
        def f(X: T.Buffer((3,), "int32"), Steps: T.Buffer((3,), "int32")):
            n = T.alloc_buffer((1,), "int32", scope="local")
            for i in T.parallel(3):
                n[0] = X[i]
                while n[0] != 1:
                    n[0] = T.if_then_else(n[0] % 2 == 0, n[0] // 2, 3 * n[0] + 1)
                    Steps[i] += 1
    """)
    assert_computes(func, [np.int32([1, 6, 27]), zeros(3)], [0, 8, 111])


def test_the_body_of_an_assertion_or_an_attribute_runs():
    y, n = decl_buffer([2], "int32"), tir.Var("n")
    noted = tir.AttrStmt(y, "unknown_hint", 1, store(y, 1, n))
    func = make_prim_func([y], tir.AssertStmt(n > 0, "too small", noted), [n])
    assert_computes(func, [zeros(2), 3], [0, 3])
    for call in both(func):
        with pytest.raises(TVMError, match="too small"):
            call(zeros(2), 0)


def test_a_binding_keeps_the_value_that_it_loaded_and_wraps_like_it():
    func = script("""
        def f(X: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")):
            for i in range(4):
                x = X[i]
                X[i] = 0
                mixed = x * 1103515245 + 12345
                Y[i] = mixed % 5
    """)
    x = integers(4)
    assert_computes(func, [x, zeros(4)], (x * np.int32(1103515245) + 12345) % 5)


def test_a_block_axis_keeps_the_value_that_it_loaded():
    func = script("""
        def f(Y: T.Buffer((4,), "int32")):
            with T.block("root"):
                with T.block("move"):
                    v = T.axis.spatial(4, Y[0])
                    Y[0] = 1
                    Y[v] = 9
    """)
    assert_computes(func, [np.int32([3, 0, 0, 0])], [1, 0, 0, 9])


def test_a_let_expression_has_a_scope():
    y, x = decl_buffer([2], "int32"), tir.Var("x")
    squared = tir.Let(x, y[0] + 1, x * x)
    assert_computes(make_prim_func([y], store(y, 1, squared)), [np.int32([4, 0])], [4, 25])
    with pytest.raises(TVMError, match="'x' is used outside"):
        tensormill.build(make_prim_func([y], store(y, 1, squared + x)))


def test_ret_leaves_loops_and_storage():
    func = script("""
        def f(X: T.Buffer((5,), "int32")) -> T.int32:
            for i in range(5):
                held = T.decl_buffer((X[i] + 1,), "int32")
                held[X[i]] = i
                if X[i] > 6:
                    T.evaluate(T.ret(held[X[i]]))
            T.evaluate(T.ret(-1))
    """)
    for call in both(func):
        assert call(np.int32([1, 2, 9, 8, 0])) == 2
        assert call(zeros(5)) == -1


def test_ret_is_refused_in_a_parallel_loop():
    body = loop(4, lambda i: tir.Evaluate(tir.ret(i)), tir.ForKind.PARALLEL)
    with pytest.raises(TVMError, match="return from inside a parallel loop"):
        tensormill.build(make_prim_func([], body))


@pytest.mark.parametrize("is_launch", [False, True])
def test_threads_are_interpreted_in_turn_and_refused_on_a_cpu(is_launch):
    y, i = decl_buffer([1], "int32"), tir.Var("i")

    def kernel(tag):
        axis, body = tir.IterVar(None, i, tir.IterVar.ThreadIndex, tag), store(y, 0, y[0] * 10 + i)
        threads = tir.For(i, 0, 4, tir.ForKind.THREAD_BINDING, body, axis)
        threads = tir.AttrStmt(axis, "thread_extent", 4, body) if is_launch else threads
        return make_prim_func([y], threads.replace(span=Span("kernel.py", 7)))

    assert run(lambda y: tir.interpret(kernel("threadIdx.x"), y), [zeros(1)])[0] == [123]
    for target in ("llvm", "c"):
        with pytest.raises(TVMError, match=r"(?s)bound to threadIdx.x.*CPU.*kernel\.py:7"):
            tensormill.build(kernel("threadIdx.x"), target=target)
    assert_computes(kernel("vthread.x"), [zeros(1)], [123])


@pytest.mark.parametrize("kind", ["serial", "parallel"])
@pytest.mark.parametrize("size", ["i + 1", "Sizes[i]"])
def test_a_buffer_may_get_its_size_inside_a_loop(kind, size):
    func = script(f"""
        def f(Sizes: T.Buffer((6,), "int32"), Y: T.Buffer((6,), "int32")):
            for i in T.{kind}(6):
                with T.block("row"):
                    held = T.alloc_buffer(({size}, 2), "int32", scope="shared")
                    for j, k in T.grid({size}, 2):
                        held[j, k] = j + k
                    for j in range({size}):
                        Y[i] += held[{size} - 1 - j, 1]
    """)
    sizes = np.arange(1, 7, dtype="int32")
    assert_computes(func, [sizes, zeros(6)], sizes.cumsum())
    if kind == "serial" and shutil.which("cc"):
        in_c = tensormill.build(func, target="c")
        np.testing.assert_array_equal(run(in_c, [sizes, zeros(6)])[1], sizes.cumsum())


def test_a_loaded_size_is_read_once_and_checked():
    func = script("""
        def f(N: T.Buffer((2,), "int64")):
            held = T.decl_buffer((N[0], N[1]), "int64")
            held[1, 0] = T.int64(7)
            held[0, 1] = T.int64(8)
            N[1] = T.int64(1)
            N[0] = held[1, 0]
    """)
    assert_computes(func, [np.int64([2, 3])], [7, 1])
    for sizes, message in [([2, -3], "would have size -3"), ([2**32, 2**32], "too large")]:
        with pytest.raises(TVMError, match=message):
            tensormill.build(func)(np.int64(sizes))


@pytest.mark.parametrize("outer", ["for t in range(3):", "while Clock[0] < 3:"])
def test_scratch_carries_values_round_a_parallel_loop_with_unknown_indices(outer):
    func = script(f"""
        def f(At: T.Buffer((8,), "int32"), Clock: T.Buffer((1,), "int32"), Y: T.Buffer((8,), "int32")):
            running = T.alloc_buffer((8,), "int32")
            {outer}
                for i in T.parallel(8):
                    running[At[i]] = T.if_then_else(Clock[0] > 0, running[At[i]], 0) + i
                    Y[i] = running[At[i]]
                Clock[0] += 1
    """)  # noqa: E501
    assert_computes(
        func, [np.int32([3, 1, 7, 0, 2, 6, 5, 4]), zeros(1), zeros(8)], np.arange(8) * 3
    )


def test_scratch_carries_a_sum_whose_init_runs_only_once():
    func = script("""
        def f(X: T.Buffer((12,), "int32"), Y: T.Buffer((3,), "int32")):
            total = T.alloc_buffer((1,), "int32")
            for t in range(3):
                for k in range(t * 4, t * 4 + 4):
                    with T.block("sum"):
                        vk = T.axis.reduce(12, k)
                        with T.init():
                            total[0] = 0
                        total[0] += X[vk]
                with T.block("report"):
                    Y[t] = total[0]
    """)
    assert_computes(func, [integers(12), zeros(3)], integers(12).cumsum()[3::4])


def test_scratch_that_is_written_with_a_step_keeps_the_other_elements():
    func = script("""
        def f(Y: T.Buffer((2, 4), "int32")):
            held = T.alloc_buffer((4,), "int32")
            for t in range(2):
                for i in T.serial(0, 4, step=t + 1):
                    with T.block("write"):
                        held[i] = t + 1
                for i in range(4):
                    with T.block("read"):
                        Y[t, i] = held[i]
    """)
    expected = [[1, 1, 1, 1], [2, 1, 2, 1]]
    assert_computes(func, [zeros(2, 4)], expected)
    placed = tir.transform.PlanAndUpdateBufferAllocationLocation()(IRModule({"main": func}))
    assert_computes(placed["main"], [zeros(2, 4)], expected)


def test_scratch_whose_address_escapes_stays_whole_and_private():
    func = script("""
        def f(X: T.Buffer((64, 4), "int32"), Y: T.Buffer((64,), "int32")):
            held = T.alloc_buffer((8,), "int32")
            for i in T.parallel(64):
                T.call_extern("handle", "memcpy", T.address_of(held[2]), T.address_of(X[i, 0]), T.int64(16))
                Y[i] = held[5]
    """)  # noqa: E501
    assert_computes(func, [integers(64, 4), zeros(64)], integers(64, 4)[:, 3])
    lowered = tensormill.lower(func)["main"]
    (parallel,) = tir.stmt.walk_statements(lowered.body, tir.For)
    assert parallel.kind is tir.ForKind.PARALLEL and isinstance(parallel.body, tir.Allocate)


def test_rows_of_any_length_get_their_init():
    func = script("""
        def f(Ends: T.Buffer((5,), "int32"), X: T.Buffer((6,), "int32"), Y: T.Buffer((4,), "int32")):
            for i in range(4):
                count = Ends[i + 1] - Ends[i]
                for k in range(count):
                    with T.block("sum"):
                        vi = T.axis.spatial(4, i)
                        vk = T.axis.reduce(count, k)
                        with T.init():
                            Y[vi] = 100
                        Y[vi] += X[Ends[vi] + vk]
    """)  # noqa: E501
    arguments = [np.int32([0, 2, 2, 6, 6]), np.int32([1, 2, 3, 4, 5, 6]), zeros(4)]
    assert_computes(func, arguments, [103, 100, 118, 100])


REDUCTION = """
    def f(x: T.handle, Y: T.Buffer((3,), "int32")):
        n = T.int32()
        X = T.match_buffer(x, (n,), "int32")
        for k, i in T.grid(n, 3):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    Y[vi] = 5
                Y[vi] += X[{index}]
                {more}
"""


def test_an_empty_reduction_gets_an_init_that_cannot_be_hoisted():
    func = script(REDUCTION.format(index="vk", more="Y[vi] *= 2"))
    assert_computes(func, [zeros(0), zeros(3)], [5, 5, 5])
    assert_computes(func, [np.int32([1]), zeros(3)], [12, 12, 12])


def test_parameters_may_overlap_unless_the_function_says_otherwise():
    func = script(REDUCTION.format(index="n - 1 - vk", more=""))
    expected, actual = np.int32([1, 2, 3]), np.int32([1, 2, 3])
    tir.interpret(func, expected, expected)
    tensormill.build(func)(actual, actual)
    np.testing.assert_array_equal(actual, expected)


def test_a_kernel_may_have_hundreds_of_arguments_buffers_and_bindings():
    inputs, y = [decl_buffer([1], "int32") for _ in range(300)], decl_buffer([1], "int32")
    held = [decl_buffer([1], "int32") for _ in inputs]
    body = sequence(store(y, 0, y[0] + each[0]) for each in held)
    for source, each in zip(inputs, held):
        value = tir.Var("value")
        body = tir.LetStmt(value, source[0], sequence([store(each, 0, value), body]))
    func = make_prim_func([*inputs, y], root_block(body, held))
    for call in both(func):
        assert run(call, [*(np.int32([at]) for at in range(300)), zeros(1)])[-1] == sum(range(300))


def test_the_interpreter_calls_functions_of_the_module_and_of_the_c_library():
    x, y = decl_buffer([2]), decl_buffer([2])
    root = make_prim_func([y], store(y, 0, tir.call_extern("float32", "cbrtf", y[0])))
    main = make_prim_func([x], tir.Evaluate(tir.call_tir("root", tir.address_of(x[1]))))
    mod = IRModule({"main": main, "root": root})
    values = np.float32([8, 27, 64])
    with pytest.raises(TVMError, match="larger than the storage"):
        tir.interpret(main, values[:2], module=mod)
    mod["main"] = main = main.with_body(tir.Evaluate(tir.call_tir("root", x.data)))
    tir.interpret(main, values[:2], module=mod)
    np.testing.assert_array_equal(values, [2, 27, 64])
