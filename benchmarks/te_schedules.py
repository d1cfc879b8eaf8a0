"""The same schedules, written with TE's stages and with `tir.Schedule`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.engines import Feeds, Runner
from benchmarks.race import race, started
from benchmarks.worker import Loader
from tensormill import build, te, tir
from tensormill.topi.utils import get_const_tuple

Tensors = list[te.Tensor]


def _gemm(m: int, n: int, depth: int) -> Tensors:
    a, b = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    packed = te.compute((n // 16, depth, 16), lambda p, k, j: b[k, p * 16 + j], "packed")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * packed[j // 16, k, j % 16], k), "C")
    return [a, b, c]


def _gemm_by_stages(c: te.Tensor) -> Any:
    s, packed = te.create_schedule(c.op), c.op.input_tensors[1]
    sums = s.cache_write(c, "local")
    jo, io, ji, ii = s[c].tile(*s[c].op.axis[::-1], 16, 6)
    s[c].reorder(jo, io, ii, ji)
    s[sums].compute_at(s[c], io)
    rows, columns = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, rows, columns)
    s[sums].unroll(rows)
    s[sums].vectorize(columns)
    s[c].vectorize(ji)
    s[c].parallel(jo)
    s[packed].parallel(s[packed].op.axis[0])
    s[packed].vectorize(s[packed].op.axis[2])
    return s


def _gemm_by_blocks(sch: tir.Schedule) -> None:
    sums = sch.get_block("C")
    copy = sch.cache_write(sums, 0, "local")
    i, j = sch.get_loops(copy)
    (io, ii), (jo, ji) = sch.split(i, [None, 6]), sch.split(j, [None, 16])
    sch.reorder(jo, io, ii, ji)
    sch.compute_at(sums, io)
    rows, columns, k = sch.get_loops(sums)[-3:]
    sch.reorder(k, rows, columns)
    sch.unroll(rows)
    sch.vectorize(columns)
    sch.vectorize(ji)
    sch.parallel(jo)
    sch.decompose_reduction(sums, k)
    panels, _, lanes = sch.get_loops(sch.get_block("packed"))
    sch.parallel(panels)
    sch.vectorize(lanes)


def _blur(height: int, width: int) -> Tensors:
    x = te.placeholder((height + 2, width + 2), name="X")
    rows = te.compute((height + 2, width), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], "rows")
    y = te.compute((height, width), lambda i, j: rows[i, j] + rows[i + 1, j] + rows[i + 2, j], "Y")
    return [x, y]


def _blur_by_stages(y: te.Tensor) -> Any:
    s, (rows,) = te.create_schedule(y.op), y.op.input_tensors
    io, jo, _, ji = s[y].tile(*s[y].op.axis, 32, 256)
    s[rows].compute_at(s[y], jo)
    s[rows].vectorize(s[rows].split(s[rows].op.axis[1], 8)[1])
    s[y].vectorize(s[y].split(ji, 8)[1])
    s[y].parallel(io)
    return s


def _blur_by_blocks(sch: tir.Schedule) -> None:
    rows = sch.get_block("rows")
    i, j = sch.get_loops(sch.get_block("Y"))
    (io, ii), (jo, ji) = sch.split(i, [None, 32]), sch.split(j, [None, 256])
    sch.reorder(io, jo, ii, ji)
    sch.compute_at(rows, jo)
    for loop in (sch.get_loops(rows)[-1], ji):
        sch.vectorize(sch.split(loop, [None, 8])[1])
    sch.parallel(io)


def _row_sums(rows: int, columns: int) -> Tensors:
    x, k = te.placeholder((rows, columns), name="X"), te.reduce_axis((0, columns), "k")
    return [x, te.compute((rows,), lambda i: te.sum(x[i, k] * x[i, k], k), "S")]


def _row_sums_by_stages(sums: te.Tensor) -> Any:
    s = te.create_schedule(sums.op)
    parts = s.rfactor(sums, s[sums].split(*s[sums].op.reduce_axis, 32)[1], factor_axis=1)
    s[parts].compute_at(s[sums], s[sums].op.axis[0])
    s[parts].reorder(*parts.op.reduce_axis, parts.op.axis[1])
    s[parts].vectorize(parts.op.axis[1])
    s[sums].parallel(s[sums].op.axis[0])
    return s


def _row_sums_by_blocks(sch: tir.Schedule) -> None:
    sums = sch.get_block("S")
    row, k = sch.get_loops(sums)
    steps, lanes = sch.split(k, [None, 32])
    parts = sch.rfactor(lanes, factor_axis=1)
    row, steps, lanes = sch.get_loops(parts)
    sch.reverse_compute_at(sums, row)
    sch.vectorize(lanes)
    sch.parallel(row)
    sch.decompose_reduction(parts, steps)


KERNELS: dict[str, tuple[Callable[[], Tensors], Callable[..., Any], Callable[..., None]]] = {
    "GEMM 768×768×768": (partial(_gemm, 768, 768, 768), _gemm_by_stages, _gemm_by_blocks),
    "GEMM 500×512×300": (partial(_gemm, 500, 512, 300), _gemm_by_stages, _gemm_by_blocks),
    "blur 500×1001": (partial(_blur, 500, 1001), _blur_by_stages, _blur_by_blocks),
    "row sums 256×2001": (partial(_row_sums, 256, 2001), _row_sums_by_stages, _row_sums_by_blocks),
}


def scheduled(name: str, by_stages: bool) -> tir.PrimFunc:
    define, with_stages, with_blocks = KERNELS[name]
    tensors = define()
    if by_stages:
        return with_stages(tensors[-1]).as_prim_func(tensors)
    with_blocks(sch := tir.Schedule(te.create_prim_func(tensors)))
    return sch.func


def runner(name: str, by_stages: bool) -> Runner:
    func = scheduled(name, by_stages)
    kernel, result = build(func), np.empty(get_const_tuple(func.buffers[-1].shape), "float32")

    def run(feeds: Feeds) -> list[np.ndarray]:
        kernel(*feeds.values(), result)
        return [result]

    return run


def inputs(name: str) -> Feeds:
    normal = np.random.default_rng(0).standard_normal
    return {x.name: normal(get_const_tuple(x.shape), "float32") for x in KERNELS[name][0]()[:-1]}


def speed_ratios(rounds: int = 7, seconds: float = 0.1) -> dict[str, float]:
    """For each kernel, the time with `tir.Schedule` over the time with TE's stages."""
    ratios = {}
    for name in KERNELS:
        loaders: dict[str, Loader] = {
            "TE": partial(runner, name, True),
            "tir.Schedule": partial(runner, name, False),
        }
        with started(loaders) as workers:
            ratios[name] = race(workers, inputs(name), rounds, seconds).speed()
    return ratios
