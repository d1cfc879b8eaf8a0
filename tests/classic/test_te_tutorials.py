"""The classic exercises with TE schedules, against NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from support.gpus import require

import tensormill as tm
from tensormill import te, tir, topi
from tensormill.ir import walk

RNG = np.random.default_rng(0)


def randoms(*shapes):
    return [RNG.standard_normal(shape, "float32") for shape in shapes]


def check(s, args, inputs, expected, target="llvm", **options):
    """`args` are the inputs and then the outputs; `expected` is one array, or a list."""
    device = tm.cpu() if target == "llvm" else require(target)
    expected = expected if isinstance(expected, list) else [expected]
    outputs = [np.full(e.shape, 77, t.dtype) for e, t in zip(expected, args[len(inputs) :])]
    tensors = [tm.nd.array(array, device) for array in (*inputs, *outputs)]
    tm.build(s, args, target, **options)(*tensors)
    for actual, wanted in zip(tensors[len(inputs) :], expected, strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=1e-4)


def allocations(s, args):
    found = walk(tm.lower(s, args)["main"], tir.Allocate)
    return {each.buffer_var.name: int(each.extents[0]) for each in found}


def matmul(m, n, depth):
    a, b = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")
    return a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")


def row_sums():
    a = te.placeholder((te.var("n"), te.var("m")), name="A")
    k = te.reduce_axis((0, a.shape[1]), "k")
    return a, te.compute(a.shape[:1], lambda i: te.sum(a[i, k], axis=k), name="B")


@pytest.mark.parametrize("place", ["root", "at", "inline"])
def test_the_primitives_on_open_shapes(place):
    a = te.placeholder((te.var("m"), te.var("n")), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] + 1, name="B")
    c = te.compute(a.shape, lambda i, j: b[i, j] * 2, name="C")
    s = te.create_schedule(c.op)
    xo, yo, xi, yi = s[c].tile(*c.op.axis, x_factor=10, y_factor=5)
    s[c].reorder(xi, yo, xo, yi)
    outer, _ = s[c].split(s[c].fuse(xi, yo), nparts=3)
    s[b].compute_at(s[c], outer)
    {"root": s[b].compute_root, "at": s[b].double_buffer, "inline": s[b].compute_inline}[place]()
    (x,) = randoms((23, 17))
    check(s, [a, c], [x], (x + 1) * 2)


@pytest.mark.parametrize("step", ["blocking", "vectorizing", "permutation"])
def test_the_first_steps_of_a_gemm(step):
    a, b, c = matmul(70, 64, 30)
    s = te.create_schedule(c.op)
    mo, no, mi, ni = s[c].tile(*c.op.axis, 8, 16)
    ko, ki = s[c].split(c.op.reduce_axis[0], factor=4)
    s[c].reorder(mo, no, ko, *((mi, ki) if step == "permutation" else (ki, mi)), ni)
    if step != "blocking":
        s[c].vectorize(ni)
    x, y = randoms((70, 30), (30, 64))
    check(s, [a, b, c], [x, y], x @ y)
    assert "T.fma" in str(tm.lower(s, [a, b, c], simple_mode=True))


def test_a_gemm_with_packing_a_write_cache_and_threads():
    a, b, _ = matmul(70, 64, 30)
    packed = te.compute((64 / 16, 30, 16), lambda big, k, little: b[k, big * 16 + little], "packed")
    k = te.reduce_axis((0, 30), "k")
    c = te.compute(
        (70, 64), lambda m, n: te.sum(a[m, k] * packed[n // 16, k, tir.indexmod(n, 16)], k), "C"
    )
    s = te.create_schedule(c.op)
    cache = s.cache_write(c, "global")
    mo, no, _, ni = s[c].tile(*c.op.axis, 8, 16)
    s[cache].compute_at(s[c], no)
    mc, nc = s[cache].op.axis
    ko, ki = s[cache].split(s[cache].op.reduce_axis[0], factor=4)
    s[cache].reorder(ko, mc, ki, nc)
    s[cache].vectorize(nc)
    s[cache].unroll(ki)
    s[c].vectorize(ni)
    s[c].parallel(mo)
    s[c].prefetch(a, no, 1)
    s[packed].vectorize(packed.op.axis[2])
    s[packed].parallel(packed.op.axis[0])
    x, y = randoms((70, 30), (30, 64))
    check(s, [a, b, c], [x, y], x @ y)
    assert allocations(s, [a, b, c]) == {"packed": 30 * 64, "C.global": 8 * 16}


def test_a_write_cache_takes_the_layout_of_earlier_splits():
    a, b, c = matmul(6, 10, 5)
    s = te.create_schedule(c.op)
    outer, inner = s[c].split(c.op.axis[1], 4)
    s[c].reorder(outer, c.op.axis[0], inner)
    assert [int(n) for n in s.cache_write(c, "local").shape] == [3, 6, 4]
    x, y = randoms((6, 5), (5, 10))
    check(s, [a, b, c], [x, y], x @ y)


@pytest.mark.parametrize("columns", [0, 5, 37])
def test_rfactor(columns):
    a, b = row_sums()
    s = te.create_schedule(b.op)
    partial = s.rfactor(b, s[b].split(b.op.reduce_axis[0], factor=16)[1], factor_axis=1)
    s[partial].compute_at(s[b], s[b].op.axis[0])
    s[partial].reorder(*partial.op.reduce_axis, partial.op.axis[1])
    s[partial].vectorize(partial.op.axis[1])
    (x,) = randoms((3, columns))
    check(s, [a, b], [x], x.sum(1))


def argmax_of_rows(rows, columns):
    def larger(x, y):
        return tuple(tir.Select(x[1] >= y[1], old, new) for old, new in zip(x, y))

    argmax = te.comm_reducer(larger, lambda i, v: (tir.const(-1, i), te.min_value(v)))
    values, k = te.placeholder((rows, columns), name="values"), te.reduce_axis((0, columns), "k")
    return values, *te.compute((rows,), lambda i: argmax((k.var, values[i, k]), axis=k), "best")


def test_a_tuple_reduction_is_factored_and_cached():
    values, index, top = argmax_of_rows(5, 21)
    s = te.create_schedule(index.op)
    partials = s.rfactor(index, s[index].split(index.op.reduce_axis[0], 4)[1])
    caches = s.cache_write([index, top], "local")
    s[caches[0]].compute_at(s[index], index.op.axis[0])
    s[partials[1]].parallel(partials[1].op.axis[0])
    (x,) = randoms((5, 21))
    check(s, [values, index, top], [x], [x.argmax(1), x.max(1)])


def test_the_rows_of_a_sparse_matrix():
    starts, data = te.placeholder((6,), "int32", "starts"), te.placeholder((11,), name="data")

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]), "k")
        return te.sum(data[k], axis=k)

    sums = te.compute((5,), row, "sums")
    s = te.create_schedule(sums.op)
    cached = s.cache_read(starts, "local", [sums])
    partial = s.rfactor(sums, s[sums].split(sums.op.reduce_axis[0], 2)[1])
    s[cached].compute_at(s[partial], s[partial].split(partial.op.axis[1], 4)[0])
    at, (x,) = np.array([0, 3, 3, 4, 9, 11], "int32"), randoms(11)
    with tm.transform.PassContext(config={"tir.instrument_bound_checkers": True}):
        check(s, [starts, data, sums], [at, x], np.array([x[i:j].sum() for i, j in pairwise(at)]))


def cumulative_sums():
    x = te.placeholder((te.var("m"), te.var("n")), name="X")
    state = te.placeholder(x.shape, name="state")
    init = te.compute((1, x.shape[1]), lambda _, i: x[0, i], "init")
    half = te.compute(x.shape, lambda t, i: state[t - 1, i] * 0.5, "half")
    update = te.compute(x.shape, lambda t, i: half[t, i] + x[t, i], "update")
    (data,) = randoms((6, 40))
    expected = np.array([sum(data[u] * 0.5 ** (t - u) for u in range(t + 1)) for t in range(6)])
    return x, init, half, update, te.scan(init, update, state, inputs=[x]), data, expected


def test_a_scan_with_a_cell_of_two_stages():
    x, _, half, update, scan, data, expected = cumulative_sums()
    s = te.create_schedule(scan.op)
    check(s, [x, scan], [data], expected)
    s[scan].split(scan.op.scan_axis, 4)
    s[half].compute_at(s[update], s[update].split(update.op.axis[1], factor=32)[0])
    s[s.cache_write(half, "local")].compute_at(s[half], half.op.axis[1])
    check(s, [x, scan], [data], expected)


def test_a_scan_with_two_states_and_a_reduction():
    w, first = te.placeholder((4, 4), name="W"), te.placeholder((1, 4), name="first")
    h, c = te.placeholder((5, 4), name="h"), te.placeholder((5, 4), name="c")
    k = te.reduce_axis((0, 4), "k")
    next_c = te.compute((5, 4), lambda t, i: te.sum(h[t - 1, k] * w[k, i], k), "next_c")
    next_h = te.compute((5, 4), lambda t, i: next_c[t, i] - c[t - 1, i], "next_h")
    hs, cs = te.scan([first, first], [next_h, next_c], [h, c])
    weights, start = randoms((4, 4), (1, 4))
    all_h, all_c = [start[0]], [start[0]]
    for _ in range(4):
        all_c.append(all_h[-1] @ weights)
        all_h.append(all_c[-1] - all_c[-2])
    expected = [np.array(all_h), np.array(all_c)]
    check(te.create_schedule(hs.op), [w, first, hs, cs], [weights, start], expected)


def test_an_extern_stage_between_scheduled_ones():
    @tm.register_func("test.te.reverse", override=True)
    def reverse(x, y):
        y.copyfrom(x.numpy()[::-1].copy())

    a = te.placeholder((9,), name="A")
    b = te.compute((9,), lambda i: a[i] * 2, "B")
    c = te.extern((9,), [b], lambda ins, outs: tir.call_packed("test.te.reverse", *ins, *outs))
    d = te.compute((9,), lambda i: c[i] + b[i], "D")
    s = te.create_schedule(d.op)
    s.cache_read(b, "global", [c])
    te.schedule.AutoInlineInjective(s)
    s[d].vectorize(s[d].split(d.op.axis[0], 4)[1])
    (x,) = randoms(9)
    check(s, [a, d], [x], 2 * (x + x[::-1]))
    assert s[b].is_inlined


GEMV = """
define i32 @gemv_update(ptr %c, ptr %a, ptr %b, i32 %rows, i32 %depth, i32 %stride) {
entry:
  %count = mul i32 %rows, %depth
  br label %loop
loop:
  %at = phi i32 [0, %entry], [%next, %loop]
  %i = udiv i32 %at, %depth
  %k = urem i32 %at, %depth
  %row = mul i32 %i, %stride
  %ik = add i32 %row, %k
  %pa = getelementptr float, ptr %a, i32 %k
  %pb = getelementptr float, ptr %b, i32 %ik
  %pc = getelementptr float, ptr %c, i32 %i
  %x = load float, ptr %pa
  %y = load float, ptr %pb
  %old = load float, ptr %pc
  %xy = fmul float %x, %y
  %new = fadd float %old, %xy
  store float %new, ptr %pc
  %next = add i32 %at, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %loop, label %end
end:
  ret i32 0
}
"""


def gemv_intrinsic(rows, depth, parts, is_strided=True):
    a, b = te.placeholder((depth,), name="a"), te.placeholder((rows, depth), name="b")
    k = te.reduce_axis((0, depth), name="k")
    c = te.compute((rows,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    strides = {a: [1], b: [te.var("s1") if is_strided else depth, 1], c: [1]}
    binds = {
        t: tir.decl_buffer(t.shape, t.dtype, t.name, offset_factor=1, strides=strides[t])
        for t in strides
    }

    def statements(ins, outs):
        pointers = outs[0].access_ptr("rw"), *(each.access_ptr("r") for each in ins)
        update = tir.call_extern("int32", "gemv_update", *pointers, rows, depth, ins[1].strides[0])
        ib = tir.ir_builder.create()
        with ib.for_range(0, rows) as i:
            ib.emit(outs[0].vstore([i], 0.0))
        reset = ib.get()
        return {"body": tir.stmt_seq(reset, update), "all": (None, reset, update),
                "no reset": (None, None, update)}[parts]  # fmt: skip

    return te.decl_tensor_intrin(c.op, statements, binds=binds)


def transposed_product(depth=24):
    a, b = te.placeholder((5, depth), name="A"), te.placeholder((16, depth), name="B")
    k = te.reduce_axis((0, depth), "k")
    return a, b, te.compute((5, 16), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k), name="C")


@pytest.mark.parametrize(("parts", "depth"), [("body", 24), ("all", 8), ("no reset", 8)])
def test_tensorize(parts, depth):
    a, b, c = transposed_product()
    s = te.create_schedule(c.op)
    yo, yi = s[c].split(c.op.axis[1], factor=4)
    if depth < 24:
        zo, zi = s[c].split(c.op.reduce_axis[0], factor=depth)
        s[c].reorder(yo, zo, yi, zi)
    s[c].tensorize(yi, gemv_intrinsic(4, depth, parts))
    s[c].pragma(c.op.axis[0], "import_llvm", GEMV)
    x, y = randoms((5, 24), (16, 24))
    check(s, [a, b, c], [x, y], x @ y.T)
    assert "gemv_update" in str(tm.lower(s, [a, b, c])["main"].body)


def test_an_intrinsic_may_count_on_the_strides_of_a_cached_tile():
    a, b, c = transposed_product()
    s = te.create_schedule(c.op)
    tile = s.cache_read(b, "local", [c])
    yo, zo, yi, _ = s[c].tile(c.op.axis[1], c.op.reduce_axis[0], 4, 8)
    s[tile].compute_at(s[c], zo)
    s[c].tensorize(yi, gemv_intrinsic(4, 8, "all", is_strided=False))
    s[c].pragma(yo, "import_llvm", GEMV)
    x, y = randoms((5, 24), (16, 24))
    check(s, [a, b, c], [x, y], x @ y.T)


@pytest.mark.parametrize(
    ("factor", "intrinsic", "reason"),
    [
        (5, (5, 24, "body"), "a tile is whole only where"),
        (4, (8, 24, "body"), r"its tile of 'B' is \[4, 24\], but the intrinsic's is \[8, 24\]"),
        (4, (4, 24, "all"), "the intrinsic has no body"),
    ],
)
def test_tensorize_refuses_another_shape(factor, intrinsic, reason):
    a, b, c = transposed_product()
    s = te.create_schedule(c.op)
    s[c].tensorize(s[c].split(c.op.axis[1], factor)[1], gemv_intrinsic(*intrinsic))
    with pytest.raises(tm.TVMError, match=reason):
        tm.lower(s, [a, b, c])


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, i, j, k: te.sum(a[i, k] + b[j, k], k),
        lambda a, b, i, j, k: te.sum(a[i, 23 - k] * b[j, k], k),
        lambda a, b, i, j, k: te.max(a[i, k] * b[j, k], k),
        lambda a, b, i, j, k: te.sum(a[i, k] * b[j, k], k, init=1.0),
        lambda a, b, i, j, k: te.sum(a[i, k] * b[j, k], k, where=k < 3),
    ],
)
def test_tensorize_refuses_another_formula(formula):
    a, b, plain = transposed_product()
    c = te.compute((5, 16), lambda i, j: formula(a, b, i, j, *plain.op.reduce_axis), "C")
    s = te.create_schedule(c.op)
    s[c].tensorize(s[c].split(c.op.axis[1], 4)[1], gemv_intrinsic(4, 24, "body"))
    with pytest.raises(tm.TVMError, match=r"cannot tensorize 'j.inner' of 'C'"):
        tm.lower(s, [a, b, c])


def test_topis_schedules_are_completed_by_the_default_rules():
    a, w = te.placeholder((9, 20), name="A"), te.placeholder((24, 20), name="W")
    x, y = randoms((9, 20), (24, 20))
    with tm.target.Target("llvm"):
        out = topi.nn.relu(topi.x86.dense(a, w))
        s = topi.generic.schedule_dense([out])
    check(s, [a, w, out], [x, y], np.maximum(x @ y.T, 0))
    assert list(walk(tm.lower(s, [a, w, out])["main"], tir.Ramp))
    assert "threadIdx.x" in str(tm.lower(topi.cuda.schedule_dense(out), [a, w, out]))


def test_a_users_schedule_for_a_topi_operator():
    a, w = te.placeholder((1, 2, 5, 5), name="A"), te.placeholder((3, 2, 3, 3), name="W")
    out = topi.nn.relu(topi.nn.conv2d(a, w, 1, 1, 1) * 2)
    s = te.create_schedule(out.op)

    def attach(op):
        if op.tag == "conv2d_nchw":
            s[op.input_tensors[0]].compute_inline()
            s[op].compute_at(s[out], out.op.axis[2])

    topi.utils.traverse_inline(s, out.op, attach)
    x, y = randoms((1, 2, 5, 5), (3, 2, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], 1)[1:-1], (3, 3), (1, 2))
    check(s, [a, w, out], [x, y], np.maximum(2 * np.einsum("cyxij,fcij->fyx", windows, y)[None], 0))
    assert list(allocations(s, [a, w, out]).values()) == [5]


@pytest.mark.gpu
def test_topis_schedules_on_a_gpu():
    a = te.placeholder((9, 70), name="A")
    with tm.target.Target("opencl"):
        total = topi.sum(topi.exp(a), axis=1)
        s = topi.cuda.schedule_reduce(total)
    (x,) = randoms((9, 70))
    check(s, [a, total], [x], np.exp(x).sum(1), "opencl")


@pytest.mark.gpu
def test_a_reduction_across_threads():
    a, b = row_sums()
    s = te.create_schedule(b.op)
    partial = s.rfactor(b, s[b].split(b.op.reduce_axis[0], factor=16)[1])
    xo, xi = s[b].split(s[b].op.axis[0], factor=4)
    tx = te.thread_axis("threadIdx.x")
    s[b].bind(xo, te.thread_axis("blockIdx.x"))
    s[b].bind(xi, te.thread_axis("threadIdx.y"))
    s[b].bind(s[b].op.reduce_axis[0], tx)
    s[partial].compute_at(s[b], s[b].op.reduce_axis[0])
    s[b].set_store_predicate(tx.var.equal(0))
    (x,) = randoms((10, 45))
    check(s, [a, b], [x], x.sum(1), "opencl")


@pytest.mark.gpu
def test_an_argmax_across_threads_with_an_epilogue():
    values, index, top = argmax_of_rows(5, 21)
    out = te.compute((5,), lambda i: top[i] + index[i].astype("float32"), "out")
    s, tx = te.create_schedule(out.op), te.thread_axis((0, 8), "threadIdx.x")
    partials = s.rfactor(index, s[index].split(index.op.reduce_axis[0], 8)[1])
    s[index].bind(s[index].op.reduce_axis[0], tx)
    s[partials[0]].compute_at(s[index], s[index].op.reduce_axis[0])
    s[out].bind(out.op.axis[0], te.thread_axis("blockIdx.x"))
    s[index].compute_at(s[out], out.op.axis[0])
    s[out].set_store_predicate(tx.equal(0))
    (x,) = randoms((5, 21))
    check(s, [values, out], [x], x.max(1) + x.argmax(1), "opencl")


@pytest.mark.gpu
def test_a_scan_on_a_gpu():
    x, init, half, update, scan, data, expected = cumulative_sums()
    s, threads = (
        te.create_schedule(scan.op),
        [te.thread_axis(t + "Idx.x") for t in ("block", "thread")],
    )
    s[scan].env_threads(threads)
    for stage in (init, update):
        for axis, thread in zip(s[stage].split(stage.op.axis[1], factor=16), threads):
            s[stage].bind(axis, thread)
    s[half].compute_at(s[update], axis)
    check(s, [x, scan], [data], expected, "opencl")


@pytest.mark.gpu
def test_a_convolution_through_shared_memory():
    size, channels, filters, batch = 4, 8, 32, 32
    a = te.placeholder((size, size, channels, batch), name="A")
    w = te.placeholder((3, 3, channels, filters), name="W")
    padded = topi.nn.pad(a, (1, 1, 0, 0), name="padded")
    ry, rx, rc = (te.reduce_axis((0, n), name) for n, name in zip((3, 3, channels), "yxc"))
    b = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, n: te.sum(padded[y + ry, x + rx, rc, n] * w[ry, rx, rc, f], [ry, rx, rc]),
        "B",
    )
    s = te.create_schedule(b.op)
    s[padded].compute_inline()
    shared = [s.cache_read(tensor, "shared", [b]) for tensor in (padded, w)]
    local = [s.cache_read(tensor, "local", [b]) for tensor in shared]
    sums = s.cache_write(b, "local")
    thread_x, thread_y = (te.thread_axis((0, 2), f"threadIdx.{each}") for each in "xy")
    y, x, f, n = s[b].op.axis
    s[b].bind(s[b].fuse(y, x), te.thread_axis("blockIdx.z"))
    levels = []
    for axis, block, thread in ((f, "blockIdx.y", thread_y), (n, "blockIdx.x", thread_x)):
        tile, rest = s[b].split(axis, factor=16)
        virtual, rest = s[b].split(rest, nparts=2)
        levels.append([tile, virtual, *s[b].split(rest, nparts=2)])
        for loop, to in zip(levels[-1], (te.thread_axis(block), te.thread_axis("vthread"), thread)):
            s[b].bind(loop, to)
    s[b].reorder(*(loop for pair in zip(*levels) for loop in pair))
    s[b].pragma(levels[0][0], "auto_unroll_max_step", 16)
    s[sums].compute_at(s[b], levels[1][2])
    rco, rci = s[sums].split(rc, factor=4)
    s[sums].reorder(rco, ry, rx, rci, *s[sums].op.axis[2:])
    for tile, own in zip(shared, local):
        s[tile].compute_at(s[sums], rx)
        s[own].compute_at(s[sums], rci)
        y, x, c, n = s[tile].op.axis
        (ty, c), (tx, n) = s[tile].split(c, nparts=2), s[tile].split(n, nparts=2)
        s[tile].reorder(ty, tx, y, x, c, n)
        s[tile].bind(ty, thread_y)
        s[tile].bind(tx, thread_x)
        s[tile].vectorize(s[tile].split(n, factor=4)[1])
    s[shared[1]].storage_align(s[shared[1]].op.axis[2], 8, 4)
    image, weights = randoms((size, size, channels, batch), (3, 3, channels, filters))
    wide = np.pad(image, ((1, 1), (1, 1), (0, 0), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(wide, (3, 3), (0, 1))
    check(
        s, [a, w, b], [image, weights], np.einsum("yxcnij,ijcf->yxfn", windows, weights), "opencl"
    )
    with tm.transform.PassContext(config={"tir.disable_storage_rewrite": True}):
        sizes = allocations(s, [a, w, b])
    assert (sizes["padded.shared"], sizes["B.local"]) == (4 * 16, 8 * 8)
    assert sizes["W.shared"] >= 3 * 20 + 16
