"""Kernels written statement by statement, with no thought of a GPU. Each takes X and Y, (m, n)."""

import numpy as np

from tensormill import tir
from tensormill.script import tir as T

WRITTEN = {}


def _kernel(body):
    write = T.macro(body)

    @T.prim_func
    def main(x: T.handle, y: T.handle):
        m, n = T.int64(), T.int64()
        X = T.match_buffer(x, (m, n), "int32")
        Y = T.match_buffer(y, (m, n), "int32")
        write(X, Y, m, n)

    WRITTEN[body.__name__.replace("_", " ")] = main


@_kernel
def in_place(X, Y, m, n):
    for i, j in T.grid(m, n):
        X[i, j] = X[i, j] * 2 + Y[i, j]


@_kernel
def running_sum_down(X, Y, m, n):
    for i in range(1, m):
        for j in range(n):
            X[i, j] = X[i - 1, j] + X[i, j]


@_kernel
def wavefront(X, Y, m, n):
    for i, j in T.grid(m - 1, n - 1):
        X[i + 1, j] = X[i, j + 1] - X[i + 1, j]


@_kernel
def steps_of_a_parallel_loop(X, Y, m, n):
    for i in range(1, m):
        for j in T.parallel(n):
            X[i, j] = X[i - 1, (j + 1) % n] + Y[i, j]


@_kernel
def parallel_inside_two_halves(X, Y, m, n):
    for half in range(2):
        for i in range(1, m // 2):
            for j in T.parallel(n):
                Y[i * 2 + half, j] += Y[i * 2 - 2 + half, (j + 1) % n]


@_kernel
def declared_permutation(X, Y, m, n):
    for i in T.parallel(m):
        for j in range(n):
            Y[T.min(T.max(i, 0) * T.max(X[i, 0] // 100 + 1, 1), m - 1), j] = X[i, j]


@_kernel
def histogram(X, Y, m, n):
    for i, j in T.grid(m, n):
        Y[0, X[i, j] % n] += 1


@_kernel
def scatter_rows(X, Y, m, n):
    for i in range(m):
        row: T.int64 = T.int64(X[i, 0]) % m
        for j in range(n):
            Y[row, j] = Y[row, j] * 2 + X[i, j]


@_kernel
def scatter_shifted(X, Y, m, n):
    for i in range(m):
        shift: T.int64 = T.int64(X[i, 0]) % 2
        for j in range(n - 1):
            Y[0, j + shift] = Y[0, j + shift] * 2 + X[i, j]


@_kernel
def overwritten_binding(X, Y, m, n):
    for i in range(m):
        first: T.int32 = Y[0, 0]
        for j in range(n):
            Y[0, j] = first + X[i, j]


@_kernel
def triangle(X, Y, m, n):
    for i in range(m):
        for j in range(T.min(i, n)):
            Y[i, j] = X[i, j]


@_kernel
def loaded_extent(X, Y, m, n):
    if m * n > 0:
        for j in range(T.min(T.int64(X[0, 0]) + 4, n)):
            Y[0, j] = 9


@_kernel
def local_between_stages(X, Y, m, n):
    total = T.decl_buffer((1,), "int32", scope="local")
    total[0] = 0
    for i, j in T.grid(m, n):
        total[0] += X[i, j]
    for i, j in T.grid(m, n):
        Y[i, j] = X[i, j] - total[0]


@_kernel
def scratch_in_each_row(X, Y, m, n):
    for i in range(m):
        row = T.decl_buffer((n,), "int32", scope="shared")
        for j in range(n):
            row[j] = X[i, j] + 1
        for j in range(n):
            Y[i, j] = row[n - 1 - j]


@_kernel
def one_scratch_for_all_rows(X, Y, m, n):
    row = T.alloc_buffer((n,), "int32")
    for i in T.parallel(m):
        for j in range(n):
            with T.block("fill"):
                row[j] = X[i, j] + 1
        for j in range(n):
            with T.block("drain"):
                Y[i, j] = row[n - 1 - j]


@_kernel
def small_scratch_for_all_rows(X, Y, m, n):
    pair = T.alloc_buffer((2,), "int32")
    for i, j in T.grid(m, n):
        for k in range(2):
            with T.block("fill"):
                pair[k] = X[i, j] + k
        with T.block("drain"):
            Y[i, j] = pair[0] * pair[1]


@_kernel
def halving(X, Y, m, n):
    for i, j in T.grid(m, n):
        while X[i, j] > 0:
            X[i, j] = X[i, j] // 2
            Y[i, j] += 1


@_kernel
def with_a_step(X, Y, m, n):
    for i in range(m):
        for j in range(1, n, 2):
            Y[i, j] = X[i, j - 1]


@_kernel
def partly_bound(X, Y, m, n):
    for i in T.thread_binding(m, thread="blockIdx.x"):
        for j in range(n):
            X[i, j] += 1
    for i, j in T.grid(m, n):
        Y[i, j] = X[m - 1 - i, j]


@_kernel
def scheduled_for_a_cpu(X, Y, m, n):
    for i in T.parallel(m):
        for j in range(n // 4):
            for lane in T.vectorized(4):
                Y[i, j * 4 + lane] = X[i, j * 4 + lane] * 3


def check_written(name, run, m, n):
    """`run` takes the arguments, and returns them as the kernel leaves them."""
    given = np.random.default_rng([m, n]).integers(-9, 10, (2, m, n), "int32")
    expected = list(given.copy())
    tir.interpret(WRITTEN[name], *expected)
    np.testing.assert_array_equal(run(*given), expected, err_msg=name)
