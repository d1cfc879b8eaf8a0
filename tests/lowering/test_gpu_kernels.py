"""What lowering makes of kernels for a GPU, and what it refuses. Nothing here needs a driver."""

import pytest
from support import gpu_schedules as schedules
from support.gpu_kernels import CASES, gather_backwards

import tensormill as tm
from tensormill import tir
from tensormill.driver.lowering import lower_for_backend
from tensormill.ir import assert_structural_equal, walk
from tensormill.lowering.gpu.device_function import THREADS, is_device_function, shared_bytes
from tensormill.script import from_source
from tensormill.script import ir as I
from tensormill.script import tir as T
from tensormill.target import Target


def kernels_of(func, target="opencl"):
    with Target(target):
        return list(filter(is_device_function, lower_for_backend(func).functions.values()))


def calls(kernel, intrinsic):
    return [call for call in walk(kernel, tir.Call) if call.op is intrinsic]


def test_a_tiled_product_of_open_size_has_tight_tiles_two_barriers_and_no_wide_index():
    sch = schedules.schedule_of(schedules.product, (1, 64, 1), (0, 2))
    outer, fetches = schedules.tiled_product(sch, (2, 8, 2), (2, 8, 2), depth=4, lanes=4)
    sch.storage_align(fetches[0], 0, 0, 4, 1)
    sch.decompose_reduction(sch.get_block("C"), outer)
    (kernel,) = kernels_of(sch.mod)
    sizes = {a.buffer_var.name: int(a.extents[0]) for a in walk(kernel, tir.Allocate)}
    assert sizes == {"C_local": 16, "A_shared": 31 * 5 + 4, "B_shared": 4 * 32}
    assert kernel.attrs[THREADS] == (8, 8, 1)
    assert len(calls(kernel, tir.builtin.STORAGE_SYNC)) == 2
    assert any(store.value.dtype == "float32x4" for store in walk(kernel, tir.BufferStore))
    assert not [n for n in walk(kernel.body, tir.BinaryOp) if n.a.dtype == "int64"]


def test_a_buffer_that_is_read_through_views_is_compacted_too():
    (kernel,) = kernels_of(CASES["tiles_through_views"]()[0])
    assert shared_bytes(kernel) == 8 * 4


def test_one_warp_needs_no_shared_memory_to_reduce():
    (kernel,) = kernels_of(CASES["allreduce"]()[0], "cuda")
    assert len(calls(kernel, tir.builtin.SHUFFLE_XOR)) == 5
    assert shared_bytes(kernel) == 0


def test_threads_that_take_turns_along_a_buffer_keep_only_their_own_elements():
    @T.prim_func
    def func(A: T.Buffer((128,), "float32")):
        L = T.alloc_buffer((128,), "float32", scope="local")
        for t in T.thread_binding(32, "threadIdx.x"):
            for i in range(4):
                L[i * 32 + t] = A[i * 32 + t]
            for i in range(4):
                A[i * 32 + t] = L[(3 - i) * 32 + t]

    (own,) = walk(kernels_of(func)[0], tir.Allocate)
    assert (own.storage_scope, int(own.extents[0])) == ("local", 4)


@pytest.mark.parametrize("func", [CASES["allreduce"]()[0], gather_backwards])
def test_each_stage_prints_as_a_script(func):
    for stage in (func, *tm.lower(func).functions.values(), *kernels_of(func)):
        assert_structural_equal(from_source(stage.script()), stage)


def test_gpu_code_is_verified_under_the_names_of_tvm():
    (func,) = tm.lower(gather_backwards).functions.values()
    limits = {"max_threads_per_block": 4, "max_shared_memory_per_block": 16, "max_kernels": 1}
    assert tir.analysis.verify_gpu_code(func, limits)
    for key, most in limits.items():
        assert not tir.analysis.verify_gpu_code(func, {key: most - 1})
    with pytest.raises(tm.TVMError, match="max_thread_x is 2, but it uses 4"):
        tir.transform.VerifyGPUCode({"max_thread_x": 2})(tm.IRModule({"f": func}))
    with Target("cuda"):
        assert tir.analysis.verify_memory(func)
        assert not tir.analysis.verify_memory(
            schedules.schedule_of(schedules.product, (2, 2, 2)).func
        )


def test_barriers_can_be_placed_by_the_pass_alone():
    synchronized = tir.transform.ThreadSync("shared")(tm.IRModule({"f": gather_backwards}))["f"]
    assert len(calls(synchronized, tir.builtin.STORAGE_SYNC)) == 1


def kernel(*lines):
    head = 'def f(A: T.Buffer((64, 64), "float32"), n: T.int32):'
    return from_source("\n    ".join([f"@T.prim_func\n{head}", *lines]))


X = 'for t in T.thread_binding(8, "threadIdx.x"):'
REFUSED = {
    "'f' writes 'A' in loop 'i', .* bind": ["for i in range(4):", " A[i, 0] = 1"],
    "'f' reads 'A' outside any loop": ["if A[0, 0] > 0:", f" {X}", "  A[t, 0] = 1"],
    "'f' needs 512 threads in a block, but the target allows 256": [
        'for u in T.thread_binding(64, "threadIdx.y"):', f" {X}", "  A[u, t] = 1"
    ],
    "extent b . 1 has no constant limit": [
        'for b in T.thread_binding(n, "blockIdx.x"):',
        f" {X}".replace("8", "b + 1"), "  A[b, t] = 1",
    ],
    "not a thread axis": ['for t in T.thread_binding(8, "threadIdx.w"):', " A[t, 0] = 1"],
    "'f' needs 40000 bytes of shared memory": [
        X, ' S = T.decl_buffer((10000,), "float32", scope="shared")', " S[t] = 1", " A[t, 0] = S[n]"
    ],
    "'f' computes in float64": [X, ' A[t, 0] = T.float32(T.sqrt(T.Cast("float64", A[t, 1])))'],
    "work depends on 't'": [X, ' for u in T.thread_binding(8, "threadIdx.x"):', "  A[t, u] = 1"],
    "400000 bytes of each thread's own for 'L'": [
        X, ' L = T.decl_buffer((100000,), "float32", scope="local")', " L[t] = 1", " A[t, 0] = L[n]"
    ],
    "that work depends on 'L'": [
        X, ' L = T.decl_buffer((1,), "float32", scope="local")', " L[0] = A[0, t]",
        ' for u in T.thread_binding(8, "threadIdx.x"):', "  A[1, u] = L[0]",
    ],
    "update one element of 'A' at once": [X, " A[0, 0] += A[1, t]"],
    "lasts for one launch": [
        'S = T.alloc_buffer((8,), "float32", scope="shared")', X, " S[t] = 1", X, " A[t, 0] = S[t]"
    ],
    "between blocks along blockIdx.y": [
        X,
        ' for u in T.thread_binding(8, "blockIdx.y"):', "  A[t, u] = 1",
        ' for u in T.thread_binding(8, "blockIdx.y"):', "  A[t, 8 + u] = A[t, 7 - u]",
    ],
    "wait for each other inside a while loop": [
        X, " while A[t, 0] < 9:", '  T.tvm_storage_sync("shared")', "  A[t, 0] += 1"
    ],
    "only the threads of one block": [
        'for k in T.thread_binding(8, "blockIdx.x"):', ' with T.block("sum"):',
        "  vk = T.axis.reduce(8, k)", "  A[0, 0] += A[1, vk]",
    ],
    "cannot be shown to combine in any order": [
        X, ' with T.block("sum"):', "  vk = T.axis.reduce(8, t)",
        "  A[0, 0] = A[0, 0] * 2 + A[1, vk]"
    ],
    "cannot return": [X, " if t > n:", "  T.evaluate(T.ret(0))", " A[t, 0] = 1"],
    "cannot call a packed function": [X, ' T.call_packed("f", t)'],
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSED)
def test_what_a_gpu_cannot_do_is_refused(message):
    with pytest.raises(tm.TVMError, match=message):
        kernels_of(kernel(*REFUSED[message]), "vulkan")


def test_a_kernel_may_not_have_more_tensors_than_the_target_binds():
    inputs = [tm.te.placeholder((4,)) for _ in range(8)]
    total = tm.te.compute((4,), lambda i: sum(each[i] for each in inputs), name="B")
    sch = tir.Schedule(tm.te.create_prim_func([*inputs, total]))
    sch.bind(*sch.get_loops("B"), "threadIdx.x")
    with pytest.raises(tm.TVMError, match="needs 9 tensors, but the target allows 8"):
        kernels_of(sch.mod, "webgpu")


def test_a_kernel_may_not_recur():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def again(x: T.int32) -> T.int32:
            return Module.again(x)

        @T.prim_func
        def main(A: T.Buffer((4,), "int32")):
            for t in T.thread_binding(4, "threadIdx.x"):
                A[t] = Module.again(t)

    with pytest.raises(tm.TVMError, match="cannot call 'again': it calls itself"):
        kernels_of(Module)
