"""Apache TVM's MetaSchedule, with its default space, search and cost model."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Feeds, Runner
from benchmarks.tuning_kernels import Kernel

# Half of its default, so that its cost model has several rounds to learn in two minutes.
_TRIALS_PER_ROUND = 32


def tuned_by_tvm(kernel: Kernel, threads: int, seconds: float, folder: Path) -> Runner:
    """It has no budget of time, so it stops after the first round that ends past `seconds`.

    If `folder` has the records of an earlier search, their winner is built with no new one.
    """
    os.environ["TVM_NUM_THREADS"] = str(threads)
    import tvm
    from tvm.s_tir import meta_schedule as ms

    tensors = kernel(tvm.te)
    func = tvm.te.create_prim_func(tensors)
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    if not (summary := folder / "summary.txt").exists():
        started = time.monotonic()
        _search(ms, func, target, folder, threads, started + seconds)
        trials = len(ms.database.JSONDatabase(work_dir=str(folder)))
        summary.write_text(f"{trials} in {time.monotonic() - started:.0f} s")
    database = ms.database.JSONDatabase(work_dir=str(folder))
    built = tvm.compile(ms.tir_integration.compile_tir(database, func, target).mod, target).jit()
    return kernel_runner(built["main"], tensors, tvm.runtime.tensor, np.from_dlpack)


def _search(ms: Any, func: Any, target: Any, folder: Path, threads: int, deadline: float) -> None:
    from tvm.ir.utils import derived_object

    def stop_when_due(*_: Any) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    base = ms.measure_callback.PyMeasureCallback
    stop = derived_object(type("Stop", (base,), {"apply": stop_when_due}))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        ms.tune_tir(
            func,
            target,
            str(folder),
            max_trials_global=1 << 20,
            num_trials_per_iter=_TRIALS_PER_ROUND,
            builder=ms.builder.LocalBuilder(max_workers=threads, f_build=_build),
            measure_callbacks=[*ms.measure_callback.MeasureCallback.create("default"), stop()],
            num_tuning_cores=threads,
            seed=0,
        )
    except Exception:
        if time.monotonic() <= deadline:
            raise


def _build(mod: Any, target: Any, _: Any) -> Any:
    """Its own first parses all its tensor intrinsics, which takes longer than a build may."""
    import tvm
    from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

    return tvm.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(mod), target=target)


def kernel_runner(function: Any, tensors: list[Any], tensor_of: Any, array_of: Any) -> Runner:
    """Calls a kernel on its compiler's own tensors, which take the feeds only once."""
    result = tensor_of(np.zeros([int(size) for size in tensors[-1].shape], "float32"))
    arguments, outputs = [], [array_of(result)]

    def run(feeds: Feeds) -> list[np.ndarray]:
        if not arguments:
            arguments.extend(map(tensor_of, feeds.values()))
        function(*arguments, result)
        return outputs

    return run
