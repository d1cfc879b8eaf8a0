"""Kernels as users write them, with every kind of statement. Each takes two extents."""

from typing import Any

from tensormill.script import tir as T
from tensormill.tir import PrimFunc


def shared_outer_loop(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((n,), "int32")
        for i in range(m):
            for j in range(n):
                with T.block("B"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    B[vj] = A[vi, vj] * 2
            for j in range(n):
                with T.block("C"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = B[n - 1 - vj] + B[vj]

    return main


def odd_bindings(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((m + 2, n), "int32")
        for i, j in T.grid(m, n):
            with T.block("B"):
                vi, vj = T.axis.spatial((2, m + 2), i + 2), T.axis.spatial(n, n - 1 - j)
                B[vi, vj] = A[vi - 2, vj] + 1
        for i, j in T.grid(m, n):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                T.where((i + j) % 3 != 1)
                C[vi, vj] = B[vi + 2, vj] * 3

    return main


def conditional_store(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((m, n), "int32")
        for i, j in T.grid(m, n):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = 7
        for i, j in T.grid(m, n):
            with T.block("patch"):
                vi, vj = T.axis.remap("SS", [i, j])
                if A[vi, vj] > 0:
                    B[vi, vj] = A[vi, vj]
        for i, j in T.grid(m, n):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                if B[vi, vj] != 2:
                    C[vi, vj] = B[vi, vj] + 1

    return main


def bound_values(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n + 1), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((m,), "int32")
        for i in range(m):
            with T.block("B"):
                vi = T.axis.remap("S", [i])
                B[vi] = A[vi, n] * 2
        for i in range(m):
            scale = B[i]
            for j in range(n):
                with T.block("C"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    old = C[vi, vj]
                    C[vi, vj] = A[vi, vj] * scale
                    A[vi, vj] = old

    return main


def ragged_rows(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), L: T.Buffer((m,), "int32"), C: T.Buffer((m,), "int32")):
        B, ends = T.alloc_buffer((m, n), "int32"), T.alloc_buffer((m,), "int32")
        for i, j in T.grid(m, n):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + 1
        for i in range(m):
            with T.block("ends"):
                vi = T.axis.remap("S", [i])
                ends[vi] = T.min(L[vi] + 2, n)
        for i in range(m):
            with T.block("row"):
                vi = T.axis.remap("S", [i])
                C[vi] = 0
                for k in range(ends[vi]):
                    with T.block("C"):
                        vk = T.axis.reduce(n, k)
                        C[vi] = C[vi] + B[vi, vk]

    return main


def rows_through_views(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((m, n), "int32")
        for i in range(m):
            with T.block("row"):
                vi = T.axis.remap("S", [i])
                row = T.match_buffer(B[vi, 0:n], (n,), "int32", offset_factor=1)
                own = T.alloc_buffer((n,), "int32")
                for j in range(n):
                    with T.block("own"):
                        vj = T.axis.remap("S", [j])
                        own[vj] = A[vi, vj] * 2
                for j in range(n):
                    with T.block("B"):
                        vj = T.axis.remap("S", [j])
                        row[vj] = own[n - 1 - vj]
        for i, j in T.grid(m, n):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[vi, vj] - 1

    return main


def sums_that_start_elsewhere(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m,), "int32"), D: T.Buffer((n,), "int32")):
        B = T.alloc_buffer((m,), "int32")
        for i, k in T.grid(m, n):
            with T.block("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 5
                B[vi] = B[vi] * (A[vi, vk] % 2 + 1)
        for i, k in T.grid(m, n):
            with T.block("C"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    C[vi] = C[vi] * 2
                C[vi] = C[vi] - A[vi, vk]
        for k, j in T.grid(m, n):
            with T.block("D"):
                vk, vj = T.axis.remap("RS", [k, j])
                D[vj] = D[vj] + B[vk] * A[vk, vj]

    return main


def in_place(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, m), "int32"), B: T.Buffer((m, n), "int32")):
        for i in range(m):
            for j in range(i):
                with T.block("mirror"):
                    vi, vj = T.axis.spatial(m, i), T.axis.spatial(m, j)
                    A[vi, vj] = A[vj, vi] + A[vi, vj]
        for i, j in T.grid(m, n):
            with T.block("flip"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = B[vi, n - 1 - vj] + A[vi, vi]

    return main


def scatter(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(
        A: T.Buffer((m, n), "int32"), P: T.Buffer((n,), "int32"), C: T.Buffer((m, n), "int32")
    ):
        B = T.alloc_buffer((m, n), "int32")
        for i, j in T.grid(m, n):
            with T.block("zero"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = 0
        for i, j in T.grid(m, n):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, P[vj] % n] = A[vi, vj]
        for i, j in T.grid(m, n):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[vi, vj]
                while C[vi, vj] < P[vj]:
                    C[vi, vj] = C[vi, vj] + 2

    return main


def scratch_used_twice(m: Any, n: Any) -> PrimFunc:
    @T.prim_func
    def main(A: T.Buffer((m, n), "int32"), C: T.Buffer((m, n), "int32")):
        B = T.alloc_buffer((m, n), "int32")
        for i, j in T.grid(m, n):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + 1
        for i, j in T.grid(m, n):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[m - 1 - vi, vj] * 2
        for i, j in T.grid(m, n):
            B[i, j] = C[i, j] - B[i, j]
        for i, j in T.grid(m, n):
            with T.block("A"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = B[vi, vj] * 3

    return main


SCRIPTS = [
    shared_outer_loop, odd_bindings, conditional_store, bound_values, ragged_rows,
    rows_through_views, sums_that_start_elsewhere, in_place, scatter, scratch_used_twice,
]  # fmt: skip
