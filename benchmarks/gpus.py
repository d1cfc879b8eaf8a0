"""Engines on a GPU. A matmul's operands and result stay there; a model's cross over in each run."""

from __future__ import annotations

import ctypes
import ctypes.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Feeds, Runner, shapes_of

_ROW_MAJOR, _AS_IT_LIES = 101, 111  # CLBlast's numbers


@dataclass(frozen=True)
class _Fetched:
    """A result that leaves the device when it is sent to be checked, after the timing."""

    fetch: Callable[[], np.ndarray]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.fetch().astype("float32"),)


@dataclass(frozen=True)
class Matmul:
    """A product of square matrices. Each method but the first two loads an engine."""

    size: int
    dtype: str
    calls: int = 1  # in one run, before one wait

    def operands(self) -> np.ndarray:
        shape = 2, self.size, self.size
        return np.random.default_rng(0).standard_normal(shape, "float32").astype(self.dtype)

    def expected(self) -> np.ndarray:
        return np.matmul(*self.operands().astype("float32"))

    def default(self, kind: str) -> Runner:
        """What `relax.build` makes of the operator, with no word about its schedule."""
        import tensormill as tm
        from tensormill import relax

        builder, matrix = relax.BlockBuilder(), relax.TensorStructInfo([self.size] * 2, self.dtype)
        params = [relax.Var(name, matrix) for name in "ab"]
        with builder.function("main", params):
            builder.emit_func_output(builder.emit(relax.op.matmul(*params)))
        device = tm.device(kind)
        main = relax.VirtualMachine(relax.build(builder.get(), _target(kind)), device)["main"]
        a, b = (tm.runtime.tensor(each, device) for each in self.operands())
        return self._runner(lambda: main(a, b), device.sync, lambda c: c.numpy())

    def thread_for_each_output(self, kind: str) -> Runner:
        """Neighbouring threads take neighbouring columns, and each keeps its sum in a register."""
        import tensormill as tm
        from tensormill import te

        left, right = (te.placeholder([self.size] * 2, self.dtype, name) for name in "AB")
        k = te.reduce_axis((0, self.size), "k")
        product = te.compute(left.shape, lambda i, j: te.sum(left[i, k] * right[k, j], k), "C")
        sch = tm.tir.Schedule(te.create_prim_func([left, right, product]))
        block = sch.get_block("C")
        store = sch.cache_write(block, 0, "local")
        rows, columns, steps = sch.get_loops(block)
        (block_y, y), (block_x, x) = (sch.split(loop, [None, 16]) for loop in (rows, columns))
        sch.reorder(block_y, block_x, y, x)
        sch.reverse_compute_at(store, x)
        tags = "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"
        for loop, tag in zip((block_y, block_x, y, x), tags):
            sch.bind(loop, tag)
        sch.decompose_reduction(block, steps)
        device, kernel = tm.device(kind), tm.build(sch.mod, target=_target(kind))
        a, b = (tm.runtime.tensor(each, device) for each in self.operands())
        c = tm.runtime.empty(a.shape, self.dtype, device)
        return self._runner(lambda: kernel(a, b, c), device.sync, lambda _: c.numpy())

    def clblast(self, device_name: str) -> Runner:
        import pyopencl as cl
        from pyopencl import array

        devices = (each for platform in cl.get_platforms() for each in platform.get_devices())
        queue = cl.CommandQueue(cl.Context([next(x for x in devices if x.name == device_name)]))
        a, b = (array.to_device(queue, each) for each in self.operands())
        c, size = array.zeros_like(a), ctypes.c_size_t(self.size)
        in_a, in_b, in_c = (
            (ctypes.c_void_p(each.data.int_ptr), ctypes.c_size_t(0), size) for each in (a, b, c)
        )
        sgemm = ctypes.CDLL(clblast_library()).CLBlastSgemm
        form = _ROW_MAJOR, _AS_IT_LIES, _AS_IT_LIES, size, size, size
        terms = ctypes.c_float(1), *in_a, *in_b, ctypes.c_float(0), *in_c

        def call() -> None:
            if status := sgemm(*form, *terms, ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None):
                raise SystemExit(f"CLBlast failed with status {status}")

        return self._runner(call, queue.finish, lambda _, kept=(a, b): c.get())

    def pytorch(self, device: str) -> Runner:
        """On an NVIDIA GPU this is cuBLAS."""
        import torch

        a, b = torch.from_numpy(self.operands()).to(device)
        wait = torch.get_device_module(device).synchronize
        return self._runner(lambda: a @ b, wait, lambda c: c.cpu().numpy())

    def _runner(
        self, call: Callable[[], Any], wait: Callable[[], None], fetch: Callable[[Any], np.ndarray]
    ) -> Runner:
        def run(_: Feeds) -> list[Any]:
            for _call in range(self.calls):
                result = call()
            wait()
            return [_Fetched(lambda: fetch(result))]

        return run


def _target(kind: str) -> Any:
    from tensormill.target import Target

    return Target.from_device(kind)


def clblast_library() -> str | None:
    return ctypes.util.find_library("clblast")


def compiled_model(path: Path, feeds: Feeds, kind: str) -> Runner:
    import tensormill as tm

    model = tm.compile_model(path, _target(kind), shapes_of(feeds))
    return lambda feeds: [np.asarray(each) for each in model.run(feeds).values()]


def eager_model(build: Callable[[], Any], feeds: Feeds, device: str, tf32: bool) -> Runner:
    """With `tf32`, PyTorch may round the operands of its products to 11 bits."""
    import torch

    from benchmarks import networks

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True
    network = networks.ready(build, feeds).to(device)

    @torch.inference_mode()
    def run(feeds: Feeds) -> list[np.ndarray]:
        inputs = (torch.from_numpy(array).to(device) for array in feeds.values())
        return [network(*inputs).cpu().numpy()]

    return run


def require_pytorch_device(device: str) -> None:
    import torch

    if not torch.get_device_module(device).is_available():
        raise SystemExit(
            f"PyTorch {torch.__version__} cannot use {device}: install a build that can"
        )
