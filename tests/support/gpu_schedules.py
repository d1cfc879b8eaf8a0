"""Schedules for a GPU as TVM's users write them, and random ones."""

import random
from contextlib import suppress
from functools import partial

import numpy as np

from fuzz.schedules.trial import Trial
from tensormill import te, tir
from tensormill.ir import substitute, walk
from tensormill.lowering.gpu.threads import axis_of, bound_loop
from tensormill.schedule import Schedule, ScheduleError
from tensormill.te.prim_func import create_kernel

SEEDS = [*range(4), 46, 78, 93, 133]  # the last few once raced


def _sizes(sizes, open_positions):
    return [te.var(f"n{at}", "int64") if at in open_positions else n for at, n in enumerate(sizes)]


def product(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")
    return [a, b, c]


def window_sums(m, n, k):
    """A stage, then overlapping windows of it, then a stage that reads them backwards."""
    a = te.placeholder((m, n + 2), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2 + 1, name="B")
    r = te.reduce_axis((0, 3))
    c = te.compute((m, n), lambda i, j: te.sum(b[i, j + r], axis=r), name="C")
    return [a, te.compute((m, n), lambda i, j: c[i, j] - c[i, n - 1 - j] * 3, name="D")]


def centred_rows(m, n, k):
    a, r = te.placeholder((m, n), name="A"), te.reduce_axis((0, n))
    c = te.compute((m,), lambda i: te.sum(a[i, r], axis=r), name="C")
    return [a, te.compute((m, n), lambda i, j: a[i, j] - c[i], name="D")]


def _windows(a):
    c = sum((a * 2 + 1)[:, r : a.shape[1] - 2 + r] for r in range(3))
    return c - c[:, ::-1] * 3


PROBLEMS = {
    product: (lambda m, n, k: [(m, k), (k, n)], np.matmul),
    window_sums: (lambda m, n, k: [(m, n + 2)], _windows),
    centred_rows: (lambda m, n, k: [(m, n)], lambda a: a - a.sum(1, keepdims=True)),
}


def schedule_of(problem, sizes, open_positions=()):
    tensors = problem(*_sizes(sizes, open_positions))
    return Schedule(create_kernel(tensors).with_attr("global_symbol", "main"))


def arrays_of(problem, sizes):
    """The arguments, which hold small whole numbers, and what the last must become."""
    shapes, meaning = PROBLEMS[problem]
    rng = np.random.default_rng(sizes)
    inputs = [rng.integers(-4, 5, shape).astype("float32") for shape in shapes(*sizes)]
    expected = meaning(*inputs)
    return [*inputs, np.full(expected.shape, np.nan, "float32")], expected


def fetch_together(sch, block, operand, loop, threads, lanes=1, scope="shared"):
    """`threads` has the extent of each axis."""
    fetch = sch.cache_read(block, operand, scope)
    sch.compute_at(fetch, loop, preserve_unit_loops=True)
    spread(sch, sch.fuse(*_loops_below(sch, fetch, loop)), threads, lanes)
    return fetch


def _loops_below(sch, block, loop):
    loops = sch.get_loops(block)
    variables = [sch.get(each).loop_var for each in loops]
    return loops[variables.index(sch.get(loop).loop_var) + 1 :]


def spread(sch, loop, threads, lanes=1):
    _, *bound, vector = sch.split(loop, [None, *threads.values(), lanes])
    for each, axis in zip(bound, threads):
        sch.bind(each, axis)
    sch.vectorize(vector)


def tiled_product(sch, rows=(2, 4, 2), columns=(2, 4, 2), depth=4, lanes=1, fetchers=None):
    """Each tiling is (virtual threads, threads, elements of a thread)."""
    block = sch.get_block("C")
    sums = sch.cache_write(block, 0, "local")
    i, j, k = sch.get_loops(block)
    ys, xs = sch.split(i, [None, *rows]), sch.split(j, [None, *columns])
    outer, inner = sch.split(k, [None, depth])
    pairs = [loop for pair in zip(ys, xs) for loop in pair]
    sch.reorder(*pairs[:6], outer, inner, *pairs[6:])
    for y, x, axis in zip(ys, xs, ("blockIdx", "vthread", "threadIdx")):
        sch.bind(y, f"{axis}.y")
        sch.bind(x, f"{axis}.x")
    sch.reverse_compute_at(sums, xs[2])
    threads = fetchers or {"threadIdx.y": rows[1], "threadIdx.x": columns[1]}
    fetches = [fetch_together(sch, block, operand, outer, threads, lanes) for operand in (0, 1)]
    return outer, fetches


def random_schedule(seed):
    """(problem, sizes, schedule). A step that is refused is left out."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    problem = pick(product, product, window_sums, centred_rows)
    sizes = [pick(1, 5, 8, 13, 16, 33) for _ in range(3)]
    sch = schedule_of(problem, sizes, pick((), (), (0,), (0, 2), (0, 1, 2)))
    try:
        if problem is product:
            pick(_random_tiles, _random_tiles, _random_shared_sums)(sch, pick)
        else:
            _random_stages(sch, pick)
    except ScheduleError:
        pass
    for stage in sch.get_child_blocks(sch.get_block("root")):
        _bind_if_unbound(sch, stage)
    return problem, sizes, sch


def _bind_if_unbound(sch, block):
    loops = sch.get_loops(block)
    if not any(sch.get(loop).thread_binding is not None for loop in loops):
        sch.bind(sch.add_unit_loop(loops[0]), "blockIdx.x")


def _random_threads(pick):
    axes = pick(["threadIdx.x"], ["threadIdx.y", "threadIdx.x"], ["threadIdx.x", "threadIdx.z"])
    return {axis: pick(2, 3, 4) for axis in axes}


def _random_tiles(sch, pick):
    rows, columns = ([pick(1, 1, 2), pick(1, 3, 4), pick(1, 2, 4)] for _ in range(2))
    fetchers = pick(None, None, _random_threads(pick))
    outer, fetches = tiled_product(sch, rows, columns, pick(1, 3, 4), pick(1, 2, 4), fetchers)
    block = sch.get_block("C")
    if pick(True, False):
        sch.storage_align(fetches[0], 0, 0, 4, 1)
    if pick(True, False):
        sch.compute_at(sch.cache_read(block, 1, "local"), sch.get_loops(block)[7])
    if pick(True, True, False):
        sch.decompose_reduction(block, pick(outer, outer, *sch.get_loops(block)[1:6]))


def _random_shared_sums(sch, pick):
    block = sch.get_block("C")
    i, j, k = sch.get_loops(block)
    j_outer, j_thread, j_inner = sch.split(j, [None, pick(1, 2, 3), pick(1, 2)])
    k_outer, k_thread = sch.split(k, [None, pick(2, 3, 8, 12, 32)])
    inner = pick(
        (j_thread, j_inner, k_outer, k_thread),
        (k_thread, j_thread, k_outer, j_inner),
        (k_outer, j_thread, k_thread, j_inner),
    )
    sch.reorder(j_outer, *inner)
    axes = pick(
        ("threadIdx.y", "threadIdx.x"), ("threadIdx.x", "threadIdx.y"), ("vthread.x", "threadIdx.x")
    )
    for loop, axis in zip((i, j_outer, j_thread, k_thread), ("blockIdx.y", "blockIdx.x", *axes)):
        sch.bind(loop, axis)
    if pick(True, False):
        fetch_together(sch, block, 0, pick(j_outer, k_outer), {axes[1]: pick(2, 8)})
    if pick(True, False, False):
        sch.decompose_reduction(block, inner[0])


def _random_stages(sch, pick):
    *producers, last = sch.get_child_blocks(sch.get_block("root"))
    i, j = sch.get_loops(last)
    group, row = sch.split(i, [None, pick(1, 2, 3)])
    j_outer, j_thread, _ = sch.split(j, [None, pick(2, 4, 7), pick(1, 2)])
    if pick(True, False):
        sch.reorder(j_thread, j_outer)
    sch.bind(group, "blockIdx.x")
    sch.bind(j_thread, "threadIdx.x")
    if axis := pick(None, "threadIdx.y", "vthread"):
        sch.bind(row, axis)
    for stage in producers[::-1]:
        consumer = sch.get_consumers(stage)[0]
        around = sch.get_loops(consumer)[: len(sch.get_loops(last)) - 1]
        loop, scope = pick(*around), pick("shared", "shared", "local", "global")
        steps = [
            partial(sch.set_scope, stage, 0, scope),
            partial(sch.compute_at, stage, loop, preserve_unit_loops=True),
        ]
        try:
            for step in steps[:: pick(1, 1, -1)]:
                step()
        except ScheduleError:
            sch.set_scope(stage, 0, "global")
            raise
        if own := _loops_below(sch, stage, loop)[pick(0, 1) :]:
            try:
                if pick(True, True, False):
                    _, thread = sch.split(pick(*own), [None, pick(2, 4, 9)])
                    sch.bind(thread, pick("threadIdx.x", "threadIdx.x", "threadIdx.z"))
            except ScheduleError:
                pass


def check(seed, run):
    """`run(func, *arguments)` gives the arrays as the call leaves them."""
    problem, sizes, sch = random_schedule(seed)
    arguments, expected = arrays_of(problem, sizes)
    np.testing.assert_array_equal(run(sch.mod, *arguments)[-1], expected, err_msg=f"seed {seed}")


def random_bindings(seed):
    """A random kernel after random steps, with whichever loops bound that `bind` accepts."""
    trial, rng = Trial.of_seed(seed), random.Random(seed)
    sch, axes = trial.schedule(), ["threadIdx.x"] * 3 + ["threadIdx.y", "vthread.x"]
    is_one_launch = rng.random() < 0.5
    if is_one_launch:
        root = sch.func.body
        body = bound_loop(tir.Var("block"), tir.const(1), "blockIdx.x", root.block.body)
        sch = Schedule(sch.func.with_body(root.replace(block=root.block.replace(body=body))))
    else:  # only device memory lasts from one launch to the next
        buffers = walk(sch.func, tir.Buffer)
        scoped = {b: b.replace(storage_scope="global") for b in buffers if b.scope() != "global"}
        sch = Schedule(substitute(sch.func, scoped))
    blocks = sch.get_child_blocks(sch.get_block("root"))
    for block in blocks:
        if not sch.get_loops(block):
            sch.add_unit_loop(block)
        if sch.get(outermost := sch.get_loops(block)[0]).thread_binding is None:
            with suppress(ScheduleError):
                sch.bind(outermost, "blockIdx.x")
            if sch.get(outermost).thread_binding is None:
                sch.bind(sch.add_unit_loop(outermost), "blockIdx.x")
    for block in rng.choices(blocks, k=2 * len(blocks)):
        loops, axis = [sch.get(loop) for loop in sch.get_loops(block)], rng.choice(axes)
        at = rng.randrange(len(loops))
        near = [*loops[:at], *walk(loops[at], tir.For)]
        is_small = 1 < (tir.op.const_int(loops[at].extent) or 0) <= 16
        if is_small and not axis_of(loops[at]) and axis not in map(axis_of, near):
            with suppress(ScheduleError):
                sch.bind(sch.get_loops(block)[at], axis)
        if is_one_launch and rng.random() < 0.4:
            with suppress(ScheduleError):
                sch.set_scope(block, 0, rng.choice(["shared.dyn", "local"]))
    return trial, sch.func


def check_bindings(seed, run):
    trial, func = random_bindings(seed)
    for actual, wanted in zip(run(func, *trial.arguments), trial.expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, err_msg=f"seed {seed}")
