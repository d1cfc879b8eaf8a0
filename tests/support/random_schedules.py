"""Random steps, legal or not, on random kernels: each is refused, or keeps the result.

For a long run: `PYTHONPATH=tests python -m support.random_schedules FIRST LAST`. It checks the
seeds from FIRST up to, and without, LAST. Its progress lines say where to resume.
"""

import functools
import gc
import random
import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager

import numpy as np

import tensormill
from support.random_kernels import random_kernel
from support.random_tile_steps import TILE_STEPS
from tensormill import tir
from tensormill.ir import IRModule, rewrite, rule, substitute, walk
from tensormill.schedule import Schedule, ScheduleError
from tensormill.tir import ForKind, op

SCHEDULES_PER_KERNEL = 4
SCHEDULES_PER_MODULE = 20


def interpreted(func, arguments):
    arrays = [array.copy() for array in arguments]
    tir.interpret(func, *arrays)
    return arrays


def compiled(func, arguments):
    arrays = [array.copy() for array in arguments]
    tensormill.build(func)["main"](*arrays)
    return arrays


def raced(func, arguments):
    """Interpret parallel and vectorized loops backwards, which shows a dependence among them."""

    @rule
    def backwards(loop: tir.For):
        if loop.kind not in (ForKind.PARALLEL, ForKind.VECTORIZED) or loop.step is not None:
            return None
        mirrored = loop.min * 2 + loop.extent - 1 - loop.loop_var
        value = op.cast(mirrored, loop.loop_var.dtype)
        return loop.replace(body=substitute(loop.body, {loop.loop_var: value}))

    return interpreted(rewrite(func, [backwards]), arguments)


def _assert_equal(func, results, expected, how):
    for buffer, got, wanted in zip(func.buffers, results, expected, strict=True):
        if not np.array_equal(got, wanted):
            np.testing.assert_array_equal(got, wanted, f"{buffer.name}, {how}")


def assert_same_result(original, scheduled, arguments, runners=(raced, compiled)):
    tir.verify_well_formed(scheduled)
    expected = interpreted(original, arguments)
    for run in runners:
        _assert_equal(original, run(scheduled, arguments), expected, run.__name__)


@functools.lru_cache(SCHEDULES_PER_MODULE)
def _problem(number):
    kernel = random_kernel(random.Random(f"kernel {number}"))
    arguments = kernel.arguments(number)
    return kernel, arguments, interpreted(kernel.func, arguments)


class Trial:
    """One seed: a kernel, which a few seeds share, and the steps that were taken on it."""

    def __init__(self, seed):
        self.seed, self.refused = seed, 0
        self.kernel, self.arguments, self.expected = _problem(seed // SCHEDULES_PER_KERNEL)
        self.sch = Schedule(self.kernel.func, seed=seed)

    @property
    def accepted(self):
        return [inst.kind for inst in self.sch.trace.insts if not inst.kind.is_pure]

    def take_steps(self):
        rng, sch = random.Random(self.seed), self.sch
        for step in rng.choices(list(STEPS), list(STEPS.values()), k=rng.randint(3, 16)):
            before, count = sch.func, len(self.accepted)
            try:
                step(sch, rng)
            except ScheduleError as error:
                self.refused += error.func is not None
                assert error.message and (rng.random() > 0.02 or str(error))
                is_same = sch.func is before or len(self.accepted) > count
                assert is_same, "a refused step changed the function"
        if "bind" in self.accepted:
            _unbind(sch)
        tir.verify_well_formed(sch.func)

    def check(self, run):
        results = run(self.sch.func, self.arguments)
        _assert_equal(self.kernel.func, results, self.expected, run.__name__)

    def check_built(self, function):
        arrays = [array.copy() for array in self.arguments]
        function(*arrays)
        _assert_equal(self.kernel.func, arrays, self.expected, "compiled")

    @contextmanager
    def explained(self):
        """A failure shows the kernel and the steps."""
        try:
            yield
        except Exception as error:
            sizes = {var.name: size for var, size in self.kernel.sizes.items()}
            parts = [f"seed {self.seed}, {sizes}", self.kernel.func, self.sch.trace.simplified()]
            error.add_note("\n".join(map(str, [*parts, self.sch.func])))
            raise


def check_seed(seed, runners=(raced, compiled)):
    """Check one random schedule, and return its kernel and it."""
    trial = Trial(seed)
    with trial.explained():
        trial.take_steps()
        for run in runners:
            trial.check(run)
    return trial.kernel, trial.sch


def check_seeds(seeds, target="llvm"):
    """Check several schedules, built as one module. Returns the trials, and errors by seed."""
    trials, errors = [Trial(seed) for seed in seeds], {}

    def attempt(trial, action, *args):
        try:
            with trial.explained():
                action(*args)
        except Exception as error:
            errors.setdefault(trial.seed, error)

    for trial in trials:
        attempt(trial, trial.take_steps)
        attempt(trial, trial.check, raced)
    sound = {f"f{t.seed}": t for t in trials if t.seed not in errors}
    functions = {name: t.sch.func.with_attr("global_symbol", name) for name, t in sound.items()}
    try:
        built = tensormill.build(IRModule(functions), target=target)
    except Exception:  # build them one by one, to find out whose fault it is
        built = None
    for name, trial in sound.items():
        if built is None:
            attempt(trial, trial.check, compiled)
        else:
            attempt(trial, trial.check_built, built[name])
    return trials, errors


def _blocks(sch, parent=None):
    """Every block but the root, nested ones too."""
    children = sch.get_child_blocks(parent or sch.get_block("root"))
    nested = [child for child in children if not isinstance(sch.get(child).body, tir.BufferStore)]
    return [*children, *(block for child in nested for block in _blocks(sch, child))]


def _pick(rng, choices):
    if not choices:
        raise ScheduleError("nothing to choose from")
    return rng.choice(choices)


def _block(sch, rng):
    return _pick(rng, _blocks(sch))


def _loop(sch, rng, block=None):
    return _pick(rng, sch.get_loops(block or _block(sch, rng)))


def _reduction(sch, rng):
    return _pick(rng, [block for block in _blocks(sch) if sch.get(block).init] or _blocks(sch))


def _split(sch, rng):
    factors = [rng.choice([1, 2, 2, 2, 3, 3, 4]) for _ in range(rng.choice([2, 2, 2, 3]))]
    if rng.random() < 0.9:
        factors[rng.choice([0, 0, 0, -1])] = None
    if len(sch.get_loops(block := _block(sch, rng))) > 5:
        raise ScheduleError("more loops would only slow the interpreter")
    sch.split(
        _loop(sch, rng, block),
        factors,
        tail=rng.choice(["guard", "guard", "clamp", "clamp", "peel"]),
    )


def _fuse(sch, rng):
    loops = sch.get_loops(_block(sch, rng))
    first = rng.randrange(max(len(loops) - 1, 1))
    sch.fuse(*loops[first : first + rng.choice([2, 2, 3])])


def _reorder(sch, rng):
    loops = sch.get_loops(_block(sch, rng))
    sch.reorder(*rng.sample(loops, min(len(loops), rng.randint(2, 4))))


def _on_loop(name, *args):
    return lambda sch, rng: getattr(sch, name)(_loop(sch, rng), *args)


def _on_block(name):
    return lambda sch, rng: getattr(sch, name)(_block(sch, rng))


def _move(name, neighbours):
    def step(sch, rng):
        block = _block(sch, rng)
        hosts = getattr(sch, neighbours)(block) if rng.random() < 0.9 else _blocks(sch)
        loop = _loop(sch, rng, _pick(rng, hosts))
        getattr(sch, name)(
            block, loop, preserve_unit_loops=rng.random() < 0.3, index=rng.choice([-1, -2, 1])
        )

    return step


def _decompose_reduction(sch, rng):
    block = _reduction(sch, rng)
    sch.decompose_reduction(block, _loop(sch, rng, block))


def _rfactor(sch, rng):
    loop = _pick(rng, sch.get_loops(_reduction(sch, rng))[-2:])
    sch.rfactor(loop, rng.randint(-2, 2), in_place=rng.random() < 0.5)


def _reindex(sch, rng):
    sch.reindex(_block(sch, rng), rng.choice([("read", 0), ("read", 1), ("write", 0)]))


def _tile(sch, rng):
    loops = sch.get_loops(_block(sch, rng))
    if not 1 < len(loops) < 4:
        raise ScheduleError("more loops would only slow the interpreter")
    tiles = [sch.split(loop, [None, rng.choice([2, 3])]) for loop in loops[:2]]
    sch.reorder(*(pair[0] for pair in tiles), *(pair[1] for pair in tiles))


def _sampled_tile(sch, rng):
    loop = _loop(sch, rng)
    sch.split(loop, sch.sample_perfect_tile(loop, 2, 4))


def _sampled_location(sch, rng):
    block = _block(sch, rng)
    sch.compute_at(block, sch.sample_compute_location(block))


def _merge(sch, rng):
    blocks, depth = _blocks(sch), rng.choice([0, 0, 1])
    nests = [sch.get_loops(block) for block in rng.sample(blocks, min(len(blocks), 2))]
    sch.merge(*(loops[depth] for loops in nests if len(loops) > depth))


def _loop_partition(sch, rng):
    sch.loop_partition(_loop(sch, rng), rng.choice([[1], [2, None], [None, 2], [1, None, 1]]))


def _add_unit_loop(sch, rng):
    sch.add_unit_loop(rng.choice([_block, _loop])(sch, rng))


def _bind(sch, rng):
    loop = _loop(sch, rng)
    if op.const_int(sch.get(loop).extent) is not None:
        sch.bind(loop, rng.choice(["blockIdx.x", "threadIdx.x", "threadIdx.y", "vthread.x"]))


def _unbind(sch):
    """A CPU has no thread axes."""
    for loop in dict.fromkeys(loop for block in _blocks(sch) for loop in sch.get_loops(block)):
        if sch.get(loop).kind is ForKind.THREAD_BINDING:
            try:
                sch.parallel(loop)
            except ScheduleError:
                sch.unroll(loop)


def _cache_read(sch, rng):
    block = _block(sch, rng)
    scope, only = rng.choice(["local", "shared"]), rng.choice([None, [block]])
    fetch = sch.cache_read(block, rng.choice([0, 0, 1]), scope, consumer_blocks=only)
    if rng.random() < 0.6:
        sch.compute_at(fetch, _loop(sch, rng, block))


def _cache_write(sch, rng):
    block = _block(sch, rng)
    consumers = sch.get_consumers(block)[: rng.choice([0, 0, 1])]
    store = sch.cache_write(block, 0, "local", consumer_blocks=consumers)
    if rng.random() < 0.6:
        sch.reverse_compute_at(store, _loop(sch, rng, block))


def _cache_inplace(sch, rng):
    sch.cache_inplace(_block(sch, rng), 0, "local")


def _reindex_cache(sch, rng):
    block, direction = _block(sch, rng), rng.choice(["read", "write"])
    region = _pick(rng, getattr(sch.get(block), f"{direction}s")[:1])
    used = {var for stretch in region.region for var in walk(stretch, tir.Var)}
    order = [at for at, axis in enumerate(sch.get(block).iter_vars) if axis.var in used]
    order = rng.sample(order, len(order))[rng.random() < 0.1 :]

    def index_map(*axes):
        first = [axes[at] for at in order[:1]]
        return [*(i // 2 for i in first), *(axes[at] for at in order[1:]), *(i % 2 for i in first)]

    getattr(sch, f"reindex_cache_{direction}")(block, 0, "shared", index_map)


def _prefetch(sch, rng):
    block = _block(sch, rng)
    loops = sch.get_loops(block)
    sch.prefetch(block, rng.choice([0, 0, 1]), _pick(rng, loops[:2]), _pick(rng, loops[1:]))


def _transform_block_layout(sch, rng):
    block = _block(sch, rng)
    extents = [axis.dom.extent for axis in sch.get(block).iter_vars]
    order = rng.sample(range(len(extents)), len(extents))
    change = rng.choice(["permute", "merge", "tile", "flip", "skew", "drop"] if order else [""])

    def index_map(*axes):
        indices = [axes[at] for at in order]
        match change, indices:
            case "merge", [outer, inner, *rest]:
                return [outer * extents[order[1]] + inner, *rest]
            case "tile", [first, *rest]:
                return [first // 2, *rest, first % 2]
            case "flip", [first, *rest]:
                return [op.subtract(extents[order[0]] - 1, first), *rest]
            case "skew", [first, second, *rest]:
                return [first + second, second, *rest]
            case "drop", [_, *rest]:
                return rest
        return indices

    sch.transform_block_layout(block, index_map)


STEPS = {
    _split: 5,
    _fuse: 2,
    _reorder: 4,
    _on_loop("parallel"): 1,
    _on_loop("vectorize"): 2,
    _on_loop("unroll"): 0.5,
    _on_loop("annotate", "tail", "clamp"): 0.3,
    _on_block("compute_inline"): 0.7,
    _on_block("reverse_compute_inline"): 1,
    _move("compute_at", "get_consumers"): 5,
    _move("reverse_compute_at", "get_producers"): 5,
    _decompose_reduction: 1.5,
    _rfactor: 1.5,
    _reindex: 1,
    _transform_block_layout: 1,
    _tile: 1.5,
    _sampled_tile: 0.5,
    _sampled_location: 1,
    _merge: 1.5,
    _loop_partition: 0.7,
    _add_unit_loop: 0.4,
    _bind: 0.7,
    _on_loop("unannotate", "tail"): 0.2,
    _cache_read: 2,
    _cache_write: 2,
    _cache_inplace: 0.7,
    _reindex_cache: 1,
    _prefetch: 0.7,
    **TILE_STEPS,
}


def campaign(first, last):
    """Check the seeds from `first` up to `last`, reporting as it goes. Returns those that fail."""
    accepted, refused, failed = Counter(), 0, []
    for start in range(first, last, SCHEDULES_PER_MODULE):
        end = min(start + SCHEDULES_PER_MODULE, last)
        # LLVM's optimizer takes longer than all our passes, so only one module in ten gets it.
        level = 0 if start // SCHEDULES_PER_MODULE % 10 else 2
        trials, errors = check_seeds(range(start, end), f"llvm -opt-level={level}")
        accepted.update(kind for trial in trials for kind in trial.accepted)
        refused += sum(trial.refused for trial in trials)
        for seed, error in errors.items():
            print(f"FAILED seed {seed}: {type(error).__name__}", flush=True)
            traceback.print_exception(error, limit=-4)
        failed += errors
        if end == last or (end - first) % (10 * SCHEDULES_PER_MODULE) == 0:
            print(
                f"seeds {first} to {end}: {end - first} schedules, {accepted.total()} steps "
                f"accepted, {refused} refused, {len(failed)} failed; "
                f"{time.process_time():.0f} s of CPU",
                flush=True,
            )
    print("accepted:", ", ".join(f"{kind} {count}" for kind, count in accepted.most_common()))
    return failed


if __name__ == "__main__":
    gc.set_threshold(100_000)  # nodes form no cycles, so frequent collections only cost time
    failures = campaign(*map(int, sys.argv[1:3]))
    sys.exit(f"failed seeds: {sorted(failures)}" if failures else 0)
