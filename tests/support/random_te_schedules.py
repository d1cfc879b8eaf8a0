"""Random pipelines of tensor expressions, their values by NumPy, and random TE schedules.

All values are small integers, so every order of a sum gives the very same result.
"""

import random
from dataclasses import dataclass, field

import numpy as np

import tensormill as tm
from tensormill import te


@dataclass
class Pipeline:
    """Matrices, each with its value. With `rows`, the first dimension of the input is open."""

    rng: random.Random
    rows: object = None
    values: dict = field(default_factory=dict)
    inputs: list = field(default_factory=list)

    def placeholder(self, shape, declared=None):
        tensor = te.placeholder(declared or shape, "int32", f"in{len(self.inputs)}")
        data = np.random.default_rng(self.rng.getrandbits(32)).integers(-4, 5, shape, "int32")
        self.inputs.append(tensor)
        self.values[tensor] = data
        return tensor

    def add(self, shape, formula, value):
        tensor = te.compute(shape, formula, f"t{len(self.values)}")
        self.values[tensor] = np.asarray(value, "int32")
        return tensor


def _stencil(p, x, v, n, m):
    if m < 3:
        return _padded(p, x, v, n, m)
    return p.add((n, m - 2), lambda i, j: x[i, j] - x[i, j + 2], v[:, :-2] - v[:, 2:])


def _padded(p, x, v, n, m):
    def element(i, j):
        return te.if_then_else(te.all(i >= 1, j >= 2, j < m + 2), x[i - 1, j - 2], 1)

    return p.add((n + 1, m + 3), element, np.pad(v, ((1, 0), (2, 1)), constant_values=1))


def _strided(p, x, v, n, m):
    return p.add(((n + 1) // 2, m), lambda i, j: x[2 * i, m - 1 - j] + 1, v[::2, ::-1] + 1)


def _upsampled(p, x, v, n, m):
    columns = np.arange(m + 5) // 3 % m
    return p.add((n, m + 5), lambda i, j: x[i, j // 3 % m] * 2, v[:, columns] * 2)


def _gathered(p, x, v, n, m):
    picked = np.take_along_axis(v, v % m, axis=1)
    return p.add((n, m), lambda i, j: x[i, x[i, j] % m], picked)


def _product(p, x, v, n, m):
    weights, k = p.placeholder((m, p.rng.randint(1, 9))), te.reduce_axis((0, m), "k")
    value = v @ p.values[weights]
    return p.add((n, value.shape[1]), lambda i, j: te.sum(x[i, k] * weights[k, j], k), value)


def _windows(p, x, v, n, m):
    width = min(m, 3)
    a, b = te.reduce_axis((1, 3), "a"), te.reduce_axis((0, width), "b")
    tall = (
        np.lib.stride_tricks.sliding_window_view(np.repeat(v, 2, 0), (2, width), (0, 1))
        if len(v)
        else None
    )
    value = np.zeros((0, m - width + 1)) if tall is None else tall[::2].max((2, 3))
    shape = (n, m - width + 1)
    return p.add(shape, lambda i, j: te.max(x[(2 * i + a - 1) // 2, j + b], [a, b]), value)


def _column_sums(p, x, v, n, m):
    """Over the open dimension, with a condition and a start."""
    k = te.reduce_axis((0, n), "k")
    value = 7 + np.stack([v[np.arange(len(v)) % 3 != i].sum(0) for i in range(3)])
    return p.add((3, m), lambda i, j: te.sum(x[k, j], k, where=k % 3 != i, init=7), value)


def _running_sums(p, x, v, n, m):
    def element(i, j):
        k = te.reduce_axis((0, j + 1), "k")
        return te.sum(x[i, k], k)

    return p.add((n, m), element, v.cumsum(1))


def _diamond(p, x, v, n, m):
    """Two consumers of `x`."""
    k = te.reduce_axis((0, m), "k")
    top = p.add((n, 1), lambda i, _: te.max(x[i, k], k), v.max(1, keepdims=True))
    return p.add((n, m), lambda i, j: x[i, j] - top[i, 0], v - p.values[top])


_STEPS = [
    _stencil, _stencil, _padded, _strided, _upsampled, _gathered, _product, _product, _windows,
    _column_sums, _running_sums, _diamond,
]  # fmt: skip


def random_pipeline(rng):
    """The pipeline and its result."""
    is_open = rng.random() < 0.3
    shape = rng.randint(0 if is_open else 1, 13), rng.randint(1, 17)
    p = Pipeline(rng)
    x = p.placeholder(shape, (te.var("n"), shape[1]) if is_open else None)
    for _ in range(rng.randint(2, 4)):
        x = rng.choice(_STEPS)(p, x, p.values[x], x.shape[0], int(x.shape[1]))
    return p, x


def _computed(s):
    return [stage for stage in s.stages if isinstance(stage.op, te.ComputeOp)]


def _attempt(step, *args, **options):
    try:
        return step(*args, **options)
    except tm.TVMError:
        return None


def _change_loops(rng, stage, count):
    for _ in range(count):
        loops = stage.leaf_iter_vars
        at = rng.randrange(len(loops))
        match rng.choice(["split", "split", "nparts", "fuse", "fuse", "reorder"]):
            case "split":
                stage.split(loops[at], rng.choice([1, 2, 3, 4, 5, 8]))
            case "nparts":
                stage.split(loops[at], nparts=rng.choice([1, 2, 3, 4]))
            case "fuse":
                _attempt(stage.fuse, *loops[at : at + 2])
            case "reorder" if not stage.op.is_ragged:
                stage.reorder(*rng.sample(loops, len(loops)))


def _add_stages(rng, s, scopes):
    for _ in range(rng.randint(0, 2)):
        stage = rng.choice(_computed(s))
        tensor, kind = stage.op.output(0), rng.choice(["read", "write", "rfactor"])
        if kind == "read":
            s.cache_read(rng.choice(stage.op.input_tensors), rng.choice(scopes), [tensor])
            continue
        _change_loops(rng, stage, rng.randint(0, 2))
        steps = [axis for axis in stage.leaf_iter_vars if axis.is_reduction]
        if kind == "write":
            _attempt(s.cache_write, tensor, rng.choice(scopes))
        elif steps:
            _attempt(s.rfactor, tensor, rng.choice(steps), rng.choice([0, 1, -1]))


def _legal_places(s, stage, paths):
    """The loops round all that read `stage`, through inlined stages too."""

    def readers(of):
        for each in _computed(s):
            if any(s[tensor] is of for tensor in each.op.input_tensors):
                yield from readers(each) if each.is_inlined else [each]

    nests = [
        paths[each] + [(each, axis) for axis in each.leaf_iter_vars] for each in readers(stage)
    ]
    shared = []
    for first, *others in zip(*nests):
        if any(other[0] is not first[0] or other[1] is not first[1] for other in others):
            break
        shared.append(first)
    return shared


def _bind(rng, stage, tags):
    """Threads for some loops. A reduction takes them too, now and then."""
    for tag in tags:
        free = [a for a in stage.leaf_iter_vars if a not in stage.iter_var_attrs]
        free = [a for a in free if not (a.is_reduction and stage.op.is_ragged)]
        if free:
            _, inner = stage.split(rng.choice(free), rng.choice([2, 3, 4]))
            _attempt(stage.bind, inner, te.thread_axis(tag))


def _launch(rng, stage):
    blocks, _ = stage.split(stage.op.axis[0], rng.choice([1, 2, 4, 5]))
    stage.bind(blocks, te.thread_axis("blockIdx.x"))
    _bind(rng, stage, rng.sample(["threadIdx.x", "threadIdx.y", "vthread", "vthread"], 2))


def random_schedule(rng, result, is_gpu=False):
    s = te.create_schedule(result.op)
    _add_stages(rng, s, ["local", "shared"] if is_gpu else ["local", "global"])
    paths = {}
    for stage in reversed(_computed(s)):
        places = [] if stage.is_output else _legal_places(s, stage, paths)
        if not stage.is_output and stage.op.reduction is None and rng.random() < 0.2:
            stage.compute_inline()
            continue
        paths[stage] = places[: rng.randint(rng.random() < 0.8, len(places))] if places else []
        if paths[stage]:
            stage.compute_at(*paths[stage][-1])
        if is_gpu and not paths[stage]:
            stage.redefine(stage.op)
            stage.set_scope("global")
            _launch(rng, stage)
            continue
        _change_loops(rng, stage, rng.randint(0, 4))
        if is_gpu and stage.scope == "shared":
            _bind(rng, stage, rng.sample(["threadIdx.x", "threadIdx.y"], rng.randint(0, 2)))
        for axis in stage.leaf_iter_vars:
            if rng.random() < 0.25 and axis not in stage.iter_var_attrs:
                _attempt(rng.choice([stage.parallel, stage.vectorize, stage.vectorize]), axis)
    return s


def check_random_schedule(seed, target="llvm"):
    """Every index is checked as the kernel runs, in one case out of two."""
    rng = random.Random(seed)
    pipeline, result = random_pipeline(rng)
    s = random_schedule(rng, result, is_gpu=target != "llvm")
    with tm.transform.PassContext(config={"tir.instrument_bound_checkers": seed % 2 == 1}):
        kernel = tm.build(s, [*pipeline.inputs, result], target)
    expected, device = pipeline.values[result], tm.device(target)
    arrays = [*(pipeline.values[each] for each in pipeline.inputs), np.full_like(expected, -77)]
    tensors = [tm.nd.array(np.ascontiguousarray(array), device) for array in arrays]
    kernel(*tensors)
    np.testing.assert_array_equal(tensors[-1].numpy(), expected, err_msg=f"seed {seed}")
