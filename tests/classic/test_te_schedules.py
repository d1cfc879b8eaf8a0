"""TE schedules: bounds, the ways into `lower` and `build`, refusals, and random schedules."""

import numpy as np
import pytest
from support.gpus import require
from support.random_te_schedules import check_random_schedule

import tensormill as tm
from tensormill import te, tir
from tensormill.classic.te_schedule import prescheduled
from tensormill.ir import walk


@pytest.mark.thinned
@pytest.mark.parametrize("seed", range(40))
def test_a_random_schedule_keeps_the_result(seed):
    check_random_schedule(seed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_a_random_schedule_keeps_the_result_on_a_gpu(seed):
    require("opencl")
    check_random_schedule(seed, "opencl")


def chain(shape=(12, 16)):
    a = te.placeholder(shape, name="A")
    b = te.compute(shape, lambda i, j: a[i, j] + 1, name="B")
    c = te.compute(shape, lambda i, j: b[i, j] * 2, name="C")
    return a, b, c, te.create_schedule(c.op)


def row_sums():
    a, k = te.placeholder((8, 16), name="A"), te.reduce_axis((0, 16), "k")
    b = te.compute((8,), lambda i: te.sum(a[i, k], axis=k), name="B")
    c = te.compute((7,), lambda i: b[i] + b[i + 1], name="C")
    return a, b, c, te.create_schedule(c.op)


def run(kernel, *shapes):
    """The input and the outputs of a function of one input."""
    x = np.random.default_rng(0).standard_normal(shapes[0], "float32")
    outputs = [np.full(shape, 77, "float32") for shape in shapes[1:]]
    kernel(x, *outputs)
    return x, *outputs


def extents(s, tensor):
    bounds = te.schedule.InferBound(s.normalize())
    return [int(bounds[axis].extent) for axis in tensor.op.axis]


@pytest.mark.parametrize(("factor", "expected"), [(4, [1, 4]), (32, [2, 16]), (5, [2, 16])])
def test_the_bounds_under_a_fused_and_split_loop(factor, expected):
    _, b, c, s = chain()
    s[b].compute_at(s[c], s[c].split(s[c].fuse(*c.op.axis), factor)[0])
    assert extents(s, b) == expected


def test_a_nested_uneven_split_does_not_widen_the_bounds():
    _, b, c, s = chain()
    outer, inner = s[c].split(c.op.axis[1], 10)
    s[c].split(inner, 4)
    s[b].compute_at(s[c], outer)
    assert extents(s, b) == [1, 10]


@pytest.mark.parametrize(("scope", "columns"), [("local", 1), ("shared", 8)])
def test_shared_memory_serves_all_threads_of_a_block(scope, columns):
    _, b, c, s = chain()
    for axis, tag in zip(s[c].split(c.op.axis[1], 8), ("blockIdx.x", "threadIdx.x")):
        s[c].bind(axis, te.thread_axis(tag))
    s[b].compute_at(s[c], axis)
    s[b].set_scope(scope)
    assert extents(s, b) == [1, columns]


def test_a_fused_loop_may_be_longer_than_its_axes_can_count():
    _, _, c, s = chain((1 << 16, 1 << 16))
    fused = s[c].fuse(*c.op.axis)
    assert int(te.schedule.InferBound(s)[fused].extent) == 1 << 32


def test_what_no_output_needs_is_not_computed():
    a = te.placeholder((10,), name="A")
    b = te.compute((100,), lambda i: a[i] + 1, name="B")  # most of it would read outside `a`
    c = te.compute((9,), lambda i: b[i + 1], name="C")
    s = te.create_schedule(c.op)
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], 4)[0])
    with tm.transform.PassContext(config={"tir.instrument_bound_checkers": True}):
        x, y = run(tm.build(s, [a, c]), 10, 9)
    np.testing.assert_array_equal(y, x[1:] + 1)


def test_a_group_moves_as_one():
    a, b, c, _ = chain()
    d = te.compute(c.shape, lambda i, j: c[i, j] - 3, name="D")
    s = te.create_schedule(d.op)
    s.create_group(outputs=c, inputs=b, include_inputs=True).compute_at(s[d], d.op.axis[0])
    assert extents(s, b) == extents(s, c) == [1, 16]
    x, y = run(tm.build(s, [a, d]), (12, 16), (12, 16))
    np.testing.assert_array_equal(y, (x + 1) * 2 - 3)


def test_an_intermediate_tensor_may_be_an_argument():
    a, b, c, s = chain()
    s[b].compute_at(s[c], c.op.axis[0])
    s[c].parallel(c.op.axis[0])
    x, middle, _ = run(tm.build(s, [a, b, c]), *[(12, 16)] * 3)
    np.testing.assert_array_equal(middle, x + 1)
    s[b].compute_inline()
    with pytest.warns(UserWarning, match="'B' is inlined, so it is never written"):
        tm.lower(s, [a, b, c])


def test_a_store_predicate_leaves_other_elements_alone():
    a, _, c, s = chain()
    s[c].set_store_predicate(c.op.axis[1] < 5)
    x, y = run(tm.build(s, [a, c]), (12, 16), (12, 16))
    np.testing.assert_array_equal(y, np.where(np.arange(16) < 5, (x + 1) * 2, 77))


def test_binds_gives_an_argument_strides_and_a_scalar_is_an_argument():
    a, scale = te.placeholder((3, 4), name="A"), te.var("scale", "float32")
    b = tm.compute((3, 4), lambda i, j: a[i, j] * scale)
    strided = tir.decl_buffer(a.shape, a.dtype, strides=[te.var("s0"), te.var("s1")])
    kernel = tm.build(tm.create_schedule(b.op), [a, b, scale], binds={a: strided})
    x, y = np.arange(48, dtype="float32").reshape(6, 8)[::2, ::2], np.empty((3, 4), "float32")
    kernel(x, y, 3.0)
    np.testing.assert_array_equal(y, x * 3)


@pytest.mark.parametrize("form", [list, lambda mods: {"llvm": mods}])
def test_lowered_schedules_are_built_together(form):
    a, b, c, s = chain()
    mods = [tm.lower(s, [a, c], name="both"), tm.lower(te.create_schedule(b.op), [a, b], "first")]
    built = tm.build(form(mods))
    x, y = run(built["both"], (12, 16), (12, 16))
    np.testing.assert_array_equal([y, run(built["first"], *[x.shape] * 2)[1]], [2 * x + 2, x + 1])
    with pytest.raises(tm.TVMError, match="two functions are called 'both'"):
        tm.build([mods[0], mods[0]])


def test_a_users_pass_sees_the_loops_and_a_pragma_unrolls_them():
    a, b, c, s = chain()
    s[b].compute_inline()
    s[c].split(c.op.axis[1], 4)
    s[c].pragma(c.op.axis[0], "auto_unroll_max_step", 4)
    seen = []

    @tir.transform.prim_func_pass(opt_level=0)
    def look(func, mod, context):
        seen.extend(int(loop.extent) for loop in walk(func.body, tir.For))
        return func

    with tm.transform.PassContext(config={"tir.add_lower_pass": [(1, look)]}):
        lowered = tm.lower(s, [a, c])["main"]
    assert seen == [12, 4, 4]
    assert [int(loop.extent) for loop in walk(lowered.body, tir.For)] == [12, 4]


def test_a_schedule_may_stand_for_a_scheduled_function():
    a, _, c, _ = chain()
    s = prescheduled(te.create_prim_func([a, c]), [a, c])
    kernel = tm.build(s, [c, a], name="swapped")["swapped"]
    x, y = run(lambda x, y: kernel(y, x), (12, 16), (12, 16))
    np.testing.assert_array_equal(y, (x + 1) * 2)
    s[c].split(c.op.axis[0], 2)
    with pytest.raises(tm.TVMError, match="takes no further steps"):
        tm.build(s, [a, c])


def test_a_generic_function_follows_the_target():
    @tm.target.generic_func
    def where(x):
        return "anywhere", x

    where.register("cpu")(lambda x: ("cpu", x))
    where.register(["cuda", "gpu"], lambda x: ("gpu", x))
    assert where(1) == ("anywhere", 1)
    for target, key in (("llvm", "cpu"), ("opencl", "gpu")):
        with tm.target.Target(target):
            assert where(x=2) == (key, 2)
    with pytest.raises(tm.TVMError, match="where has a version for 'cpu' already"):
        where.register("cpu", print)


def split_after_attaching(a, b, c, s):
    s[b].compute_at(s[c], c.op.axis[0])
    s[c].split(c.op.axis[0], 2)


def attach_beside_another_reader(a, b, c, s):
    s.cache_write(c, "local")
    s[b].compute_at(s[c], c.op.axis[0])


def bind_twice(a, b, c, s):
    for axis in s[c].split(c.op.axis[0], 2):
        s[c].bind(axis, te.thread_axis("threadIdx.x"))


def bind_blocks_inside_a_kernel(a, b, c, s):
    s[b].compute_at(s[c], c.op.axis[0])
    for stage in (b, c):
        s[stage].bind(stage.op.axis[0], te.thread_axis("blockIdx.x"))


def k_of(b):
    return b.op.reduce_axis[0]


REFUSALS = {
    "is a reduction axis of 'B'": lambda a, b, c, s: s[b].parallel(k_of(b)),
    "cannot vectorize 'k'": lambda a, b, c, s: s[b].vectorize(k_of(b)),
    "parallelize 'i.k.fused'": lambda a, b, c, s: s[b].parallel(s[b].fuse(*s[b].leaf_iter_vars)),
    "bind to blockIdx.x": lambda a, b, c, s: s[b].bind(k_of(b), te.thread_axis("blockIdx.x")),
    "mean 'threadIdx.x'": lambda a, b, c, s: s[b].bind(k_of(b), te.thread_axis("thredIdx.x")),
    "it is no axis of 'C'": lambda a, b, c, s: s[c].split(b.op.axis[0], 2),
    "must be a positive integer": lambda a, b, c, s: s[c].split(c.op.axis[0], 0),
    "not adjacent": lambda a, b, c, s: s[b].fuse(s[b].split(b.op.axis[0], 2)[0], k_of(b)),
    "named twice": lambda a, b, c, s: s[b].reorder(k_of(b), k_of(b)),
    "it is an output": lambda a, b, c, s: s[c].compute_inline(),
    "no plain formula": lambda a, b, c, s: s[b].compute_inline(),
    "not a reduction axis": lambda a, b, c, s: s.rfactor(b, b.op.axis[0]),
    "which does not read it": lambda a, b, c, s: s.cache_read(a, "local", [c]),
    "not in this schedule": lambda a, b, c, s: s[te.placeholder((1,))],
    "that stage does not read it": lambda a, b, c, s: s[c].compute_at(s[b], b.op.axis[0]),
    "that loop has since been replaced": split_after_attaching,
    "'C.local' reads it outside that loop": attach_beside_another_reader,
    "bound to threadIdx.x already": bind_twice,
    "computed inside a kernel": bind_blocks_inside_a_kernel,
    "'A' is used, but is not an argument": lambda a, b, c, s: tm.lower(s, [c]),
    "a list of tensors and vars": lambda a, b, c, s: tm.build(s, target="llvm"),
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSALS)
def test_an_illegal_schedule_is_refused_at_the_users_line(message):
    a, b, c, s = row_sums()
    with pytest.raises(tm.TVMError, match=message) as caught:
        REFUSALS[message](a, b, c, s)
        tm.lower(s, [a, c])
    assert caught.value.at.source_name == __file__
    assert "tm.lower(s, [a, c])" not in caught.value.at.text


def test_threads_may_not_reduce_into_one_element_of_an_argument():
    a, b, c, s = row_sums()
    s[b].compute_at(s[c], c.op.axis[0])
    s[c].parallel(c.op.axis[0])
    with pytest.raises(tm.TVMError, match="may reduce into one of its elements at once"):
        tm.lower(s, [a, b, c])


def test_a_scan_may_not_read_the_step_that_it_computes():
    x, state = te.placeholder((1, 4), name="X"), te.placeholder((5, 4), name="state")
    result = te.scan(x, te.compute((5, 4), lambda t, i: state[t, i] + 1, "update"), state)
    with pytest.raises(tm.TVMError, match="a step that is not computed yet"):
        tm.lower(te.create_schedule(result.op), [x, result])
