"""Random steps, legal or not, on random kernels: each is refused, or keeps the result.

For a long run: `PYTHONPATH=tests python -m support.random_schedules FIRST_SEED LAST_SEED`.
"""

import random
import sys
import traceback

import numpy as np

import tensormill
from support.random_kernels import random_kernel
from tensormill import tir
from tensormill.schedule import Schedule, ScheduleError
from tensormill.tir import op


def interpreted(func, arguments):
    arrays = [array.copy() for array in arguments]
    tir.interpret(func, *arrays)
    return arrays


def compiled(func, arguments):
    arrays = [array.copy() for array in arguments]
    tensormill.build(func)["main"](*arrays)
    return arrays


def assert_same_result(original, scheduled, arguments, runners=(interpreted, compiled)):
    tir.verify_well_formed(scheduled)
    expected = interpreted(original, arguments)
    for run in runners:
        for buffer, got, wanted in zip(original.buffers, run(scheduled, arguments), expected):
            np.testing.assert_array_equal(got, wanted, f"{buffer.name}, {run.__name__}")


def check_seed(seed, runners=(interpreted, compiled)):
    """Check one random schedule, and return it. A failure shows the kernel and the steps."""
    rng = random.Random(seed)
    kernel = random_kernel(rng)
    sch = Schedule(kernel.func)
    try:
        for step in rng.choices(list(STEPS), list(STEPS.values()), k=rng.randint(4, 24)):
            before = sch.func
            try:
                step(sch, rng)
            except ScheduleError as error:
                assert str(error)
                assert sch.func is before, "a refused step changed the function"
        assert_same_result(kernel.func, sch.func, kernel.arguments(seed), runners)
    except Exception as error:
        steps = [line for line in str(sch.trace).splitlines() if "sch.get_" not in line]
        sizes = {var.name: size for var, size in kernel.sizes.items()}
        error.add_note(
            "\n".join(map(str, [f"seed {seed}, {sizes}", kernel.func, *steps, sch.func]))
        )
        raise
    return kernel, sch


def _blocks(sch):
    return sch.get_child_blocks(sch.get_block("root"))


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
    sch.split(_loop(sch, rng, block), factors, tail=rng.choice(["guard", "clamp"]))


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
        getattr(sch, name)(block, loop, preserve_unit_loops=rng.random() < 0.3)

    return step


def _decompose_reduction(sch, rng):
    block = _reduction(sch, rng)
    sch.decompose_reduction(block, _loop(sch, rng, block))


def _rfactor(sch, rng):
    loop = _pick(rng, sch.get_loops(_reduction(sch, rng))[-2:])
    sch.rfactor(loop, rng.randint(-2, 2))


def _reindex(sch, rng):
    sch.reindex(_block(sch, rng), rng.choice([("read", 0), ("read", 1), ("write", 0)]))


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
}


if __name__ == "__main__":
    failed = []
    for seed in range(*map(int, sys.argv[1:3])):
        try:
            check_seed(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
    sys.exit(f"failed seeds: {failed}" if failed else 0)
