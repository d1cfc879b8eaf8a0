"""Kernels as TVM's users write or schedule them for a GPU, each with what NumPy says of it.

A case is a function that gives (function or module, arguments, what the last arguments become).
"""

import numpy as np

import tensormill as tm
from support import gpu_schedules as schedules
from tensormill import te, tir
from tensormill.script import ir as I
from tensormill.script import tir as T

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


def check(name, run):
    """`run(func, *arguments)` gives the arrays as the call leaves them."""
    func, arguments, expected = CASES[name]()
    for actual, wanted in zip(run(func, *arguments)[-len(expected) :], expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def blank(*shape, dtype="float32"):
    return np.full(shape, 77, dtype)


def scheduled(problem, sizes, steps, open_positions=()):
    sch = schedules.schedule_of(problem, sizes, open_positions)
    steps(sch)
    arguments, expected = schedules.arrays_of(problem, sizes)
    return sch.mod, arguments, [expected]


@case
def tiles_with_virtual_threads():
    def steps(sch):
        outer, fetches = schedules.tiled_product(sch, lanes=4)
        sch.storage_align(fetches[0], 0, 0, 8, 4)
        sch.decompose_reduction(sch.get_block("C"), outer)

    return scheduled(schedules.product, (19, 21, 10), steps, (0, 2))


@case
def convolution():
    """After TVM's tutorial: padding in the fetch, and operands in registers too."""
    x, w = te.placeholder((4, 6, 6), name="X"), te.placeholder((5, 4, 3, 3), name="W")
    padded = tm.topi.nn.pad(x, (0, 1, 1), name="P")
    c, r, s = (te.reduce_axis((0, n)) for n in (4, 3, 3))
    y = te.compute(
        (5, 6, 6),
        lambda f, i, j: te.sum(padded[c, i + r, j + s] * w[f, c, r, s], axis=[c, r, s]),
        name="Y",
    )
    sch = tir.Schedule(te.create_prim_func([x, w, y]))
    block = sch.get_block("Y")
    sums = sch.cache_write(block, 0, "local")
    *spatial, c, r, s = sch.get_loops(block)
    tiles = [sch.split(loop, [None, 2, 2, 1]) for loop in spatial]
    levels, (c_outer, c_inner) = list(zip(*tiles)), sch.split(c, [None, 2])
    sch.reorder(*levels[0], *levels[1], *levels[2], c_outer, r, c_inner, s, *levels[3])
    axes = ("blockIdx.x", "vthread.x", "threadIdx.x")
    fused = [sch.fuse(*level) for level in levels[:3]]
    for loop, axis in zip(fused, axes):
        sch.bind(loop, axis)
    sch.reverse_compute_at(sums, fused[2])
    for operand in (0, 1):
        schedules.fetch_together(sch, block, operand, c_outer, {"threadIdx.x": 8})
        sch.compute_at(sch.cache_read(block, operand, "local"), c_inner)
    sch.compute_inline(sch.get_block("P"))
    sch.annotate(fused[0], "pragma_auto_unroll_max_step", 16)
    sch.decompose_reduction(block, c_outer)
    x, w = numbers(4, 6, 6), numbers(5, 4, 3, 3)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return sch.mod, [x, w, blank(5, 6, 6)], [np.einsum("cijrs,fcrs->fij", windows, w)]


@case
def factored_row_sums():
    """After TVM's dlight: partial sums in registers, then a sum across the threads."""

    def steps(sch):
        block = sch.get_block("C")
        sch.set_scope(block, 0, "shared")
        rows, k = sch.get_loops(block)
        _, lanes = sch.split(k, [None, 32])
        partial = sch.rfactor(lanes, 0)
        rows, k, lanes = sch.get_loops(partial)
        sch.reorder(rows, lanes, k)
        sch.bind(rows, "blockIdx.x")
        sch.bind(lanes, "threadIdx.x")
        sch.set_scope(partial, 0, "local")
        sch.decompose_reduction(partial, k)
        sch.reverse_compute_at(block, rows, preserve_unit_loops=True)
        _, lanes, row = sch.get_loops(block)
        sch.reorder(row, lanes)
        sch.bind(lanes, "threadIdx.x")
        sch.reverse_compute_at(last := sch.get_block("D"), rows)
        schedules.spread(sch, sch.get_loops(last)[-1], {"threadIdx.x": 32})

    return scheduled(schedules.centred_rows, (3, 75, 1), steps, (0, 1))


def _across(threads, spatial_axis, rows, reduced_axis):
    def steps(sch):
        i, j, k = sch.get_loops(sch.get_block("C"))
        group, column = sch.split(j, [None, rows])
        _, lane = sch.split(k, [None, threads])
        axes = ("blockIdx.y", "blockIdx.x", spatial_axis, reduced_axis)
        for loop, axis in zip((i, group, column, lane), axes):
            sch.bind(loop, axis)

    return scheduled(schedules.product, (2, 5, 101), steps)


@case
def sums_across_three_warps():
    return _across(96, "threadIdx.y", 2, "threadIdx.x")


@case
def sums_across_rows_of_threads():
    return _across(24, "threadIdx.x", 4, "threadIdx.y")


@case
def sum_of_one_block_from_ten():
    @T.prim_func
    def func(A: T.Buffer((3, 7, 5), "int32"), B: T.Buffer((), "int32")):
        for i in range(3):  # each is a launch
            for j in T.thread_binding(7, "threadIdx.y"):
                for k in T.thread_binding(5, "threadIdx.x"):
                    with T.block("B"):
                        vi, vj, vk = T.axis.remap("RRR", [i, j, k])
                        with T.init():
                            B[()] = 10
                        B[()] += A[vi, vj, vk]

    a = numbers(3, 7, 5, dtype="int32")
    return func, [a, blank(dtype="int32")], [a.sum() + 10]


@case
def place_of_the_maximum():
    def combine(a, b):
        keeps = a[1] >= b[1]
        return tir.Select(keeps, a[0], b[0]), tir.Select(keeps, a[1], b[1])

    argmax = te.comm_reducer(combine, lambda i, v: (tir.const(-1, i), tir.min_value(v)))
    x, k = te.placeholder((3, 45)), te.reduce_axis((0, 45))
    results = te.compute((3,), lambda i: argmax((k.var, x[i, k]), axis=k), name="B")
    sch = tir.Schedule(te.create_prim_func([x, *results]))
    rows, k = sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])
    sch.bind(rows, "blockIdx.x")
    sch.bind(sch.split(k, [None, 32])[1], "threadIdx.x")
    x = np.random.default_rng(0).permutation(135).reshape(3, 45).astype("float32")
    return sch.mod, [x, blank(3, dtype="int32"), blank(3)], [x.argmax(1), x.max(1)]


@case
def tree_with_its_own_barriers():
    @T.prim_func
    def func(A: T.Buffer((2, 16), "float32"), B: T.Buffer((2,), "float32")):
        bx, tx = T.env_thread("blockIdx.x"), T.env_thread("threadIdx.x")
        tree = T.decl_buffer((16,), "float32", scope="shared.dyn")
        half = T.decl_buffer((1,), "int32", scope="local")
        T.launch_thread(bx, 2)
        T.launch_thread(tx, 16)
        with T.launch_thread(tx, 16):
            tree[tx] = A[bx, tx]
        half[0] = 8
        while half[0] > 0:
            T.tvm_storage_sync("shared")
            if tx < half[0]:
                tree[tx] += tree[tx + half[0]]
            half[0] //= 2
        if tx == 0:
            B[bx] = tree[0]

    a = numbers(2, 16)
    return func, [a, blank(2)], [a.sum(1)]


@case
def allreduce():
    @T.prim_func
    def func(A: T.Buffer((2, 20), "float32"), B: T.Buffer((2, 32), "float32")):
        ty = T.launch_thread("threadIdx.y", 2)
        tx = T.launch_thread("threadIdx.x", 32)
        total = T.decl_buffer((1,), "float32", scope="local")
        with T.attr(
            T.comm_reducer(lambda x, y: x + y, [T.float32(0)]),
            "reduce_scope",
            T.reinterpret("handle", T.uint64(0)),
        ):
            T.tvm_thread_allreduce(T.uint32(1), A[ty, tx], tx < 20, total[0], tx)
        B[ty, tx] = total[0]

    a = numbers(2, 20)
    return func, [a, blank(2, 32)], [a.sum(1, keepdims=True).repeat(32, 1)]


@case
def exchange_under_guards():
    """The threads need barriers in a branch, and in a loop whose length differs among them."""

    @T.prim_func
    def func(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        tx = T.launch_thread("threadIdx.x", 8)
        S = T.decl_buffer((8,), "int32", scope="shared")
        S[tx] = 0
        B[tx] = 0
        if A[tx] > 0:
            for i in range(tx):
                S[tx] = i + A[tx]
                B[tx] += S[7 - tx]

    a = np.array([1, 0, 2, 3, 4, 0, 5, 6], "int32")
    shared, b = np.zeros(8, "int32"), np.zeros(8, "int32")
    for i in range(7):
        active = (a > 0) & (i < np.arange(8))
        shared[active] = i + a[active]
        b[active] += shared[::-1][active]
    return func, [a, blank(8, dtype="int32")], [b]


@case
def values_that_pass_through_other_scopes():
    """Through a "local" buffer, a result, and a buffer of open size; and between two launches."""

    @T.prim_func
    def func(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (2, n), "float32"), T.match_buffer(b, (2, 8), "float32")
        L = T.alloc_buffer((2, 8), "float32", scope="local")
        W = T.alloc_buffer((2, n), "float32", scope="shared.dyn")
        G = T.alloc_buffer((2, 8), "float32")
        for row in T.thread_binding(2, "blockIdx.x"):
            for j in range(n):
                W[row, j] = A[row, j] * 2
            for t in T.thread_binding(8, "threadIdx.x"):
                own = T.decl_buffer((n,), "float32", scope="local")
                for j in T.parallel(n):
                    own[j] = W[row, j] + T.float32(t)
                L[row, t] = own[t % n]
            for t in T.thread_binding(8, "threadIdx.x"):
                B[row, t] = L[row, 7 - t]
            for t in T.thread_binding(8, "threadIdx.x"):
                G[row, t] = B[row, (t + 1) % 8]
        for row in T.thread_binding(1, 3, "blockIdx.x"):
            for t in T.thread_binding(8, "threadIdx.x"):
                B[row - 1, t] = G[2 - row, t]

    a, t = numbers(2, 5), np.arange(8)
    return func, [a, blank(2, 8)], [np.roll((a[:, t % 5] * 2 + t)[::-1, ::-1], -1, 1)]


@case
def tiles_through_views():
    @T.prim_func
    def func(A: T.Buffer((4, 16), "float32"), B: T.Buffer((4, 16), "float32")):
        S = T.alloc_buffer((4, 16), "float32", scope="shared")
        for row in T.thread_binding(4, "blockIdx.x"):
            for part in range(2):
                for t in T.thread_binding(8, "threadIdx.x"):
                    with T.block("fetch"):
                        i, j = T.axis.spatial(4, row), T.axis.spatial(16, part * 8 + t)
                        S[i, j] = A[i, j]
                for t in T.thread_binding(4, "threadIdx.x"):
                    with T.block("swap"):
                        i, j = T.axis.spatial(4, row), T.axis.spatial(8, part * 4 + t)
                        pair = T.match_buffer(S[i, j * 2 : j * 2 + 2], (2,), scope="shared")
                        out = T.match_buffer(B[i, j * 2 : j * 2 + 2], (2,))
                        for k in range(2):
                            out[k] = pair[1 - k]

    a = numbers(4, 16)
    return func, [a, blank(4, 16)], [a.reshape(4, 8, 2)[..., ::-1].reshape(4, 16)]


@case
def sums_of_nothing():
    return scheduled(schedules.product, (3, 4, 0), schedules.tiled_product, (2,))


@case
def one_copy_for_each_warp():
    def steps(sch):
        rows, columns = sch.get_loops(last := sch.get_block("D"))
        sch.bind(rows, "threadIdx.y")
        sch.bind(columns, "threadIdx.x")
        sch.compute_inline(sch.get_block("B"))
        fetch = sch.cache_read(last, 0, "warp")
        sch.compute_at(fetch, columns)
        sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
        sch.bind(sch.get_loops("C")[0], "blockIdx.x")

    return scheduled(schedules.window_sums, (3, 8, 1), steps)


@case
def calls_and_small_scalars():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def clipped(x: T.float32, most: T.float32) -> T.float32:
            if x > most:
                return most
            return x

        @T.prim_func(private=True)
        def add_to_pair(pair: T.Buffer((2,), "float32"), amount: T.float32):
            for i in range(2):
                pair[i] += amount

        @T.prim_func
        def main(most: T.float16, step: T.int8, flag: T.bool, A: T.Buffer((4, 2), "float32")):
            for t in T.thread_binding(4, "threadIdx.x"):
                A[t, 0] = Module.clipped(A[t, 0], T.float32(most))
                if flag:
                    Module.add_to_pair(T.address_of(A[t, 0]), T.float32(step))

    a = numbers(4, 2)
    return Module, [1.5, -3, True, a], [np.minimum(a, [1.5, 9]) - 3]


@case
def spare_threads_far_beyond_the_end():
    step = 2**31 - 1

    @T.prim_func
    def func(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        for b in T.thread_binding((n + step * 4 - 1) // (step * 4), "blockIdx.x"):
            for t in T.thread_binding(T.int64(4), "threadIdx.x"):
                if (b * 4 + t) * step < n:
                    A[(b * 4 + t) * step] = 1

    return func, [blank(3)], [[1, 77, 77]]


@case
def wide_values_stay_wide():
    @T.prim_func
    def func(seed: T.int64, b: T.handle):
        n = T.int64()
        B = T.match_buffer(b, (n,), "int64")
        for i in T.thread_binding(n, "blockIdx.x"):
            B[i] = (i * T.int64(2**31 - 5)) % 7 + (seed + i) // 3 + T.Cast("int64", i < seed)

    i = np.arange(5)
    return func, [2**40, blank(5, dtype="int64")], [i * (2**31 - 5) % 7 + (2**40 + i) // 3 + 1]


@T.prim_func
def gather_backwards(
    Table: T.Buffer((5,), "float32"), Places: T.Buffer((4,), "int32"), B: T.Buffer((4,), "float32")
):
    t = T.launch_thread("threadIdx.x", 4)
    S = T.decl_buffer((4,), "float32", scope="shared")
    assert Places[t] >= 0, "a place must not be negative"
    S[t] = Table[Places[t]]
    B[t] = S[3 - t]


@case
def virtual_threads_overwrite_a_local_buffer_in_step():
    @T.prim_func
    def func(A: T.Buffer((3, 8), "int32"), C: T.Buffer((11,), "int32")):
        B = T.alloc_buffer((11,), "int32", scope="local")
        for _ in T.thread_binding(1, "blockIdx.x"):
            for i in range(11):
                B[i] = 0
            for i in range(3):
                for j in T.thread_binding(3, "threadIdx.x"):
                    for v in T.thread_binding(3, "vthread.x"):
                        if j * 3 + v < 8:
                            B[i + j * 3 + v] = A[i, j * 3 + v]
            for i in range(3):
                for j in T.thread_binding(4, "threadIdx.y"):
                    if i * 4 + j < 11:
                        C[i * 4 + j] = B[i * 4 + j] + 1

    a = numbers(3, 8, dtype="int32")
    return func, [a, blank(11, dtype="int32")], [np.r_[a[0, 0], a[1, 0], a[2], 0] + 1]
