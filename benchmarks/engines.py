"""How each engine loads a model: in float32, on the given threads, at its best for latency.

With `shapes`, every engine may specialise for them. Each imports its engine only when called.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Runner = Callable[[Feeds], list[np.ndarray]]


def shapes_of(feeds: Feeds) -> Shapes:
    return {name: array.shape for name, array in feeds.items()}


def compile_tensormill(
    path: Path, threads: int, shapes: Shapes | None = None, save_as: Path | None = None
) -> Runner:
    import tensormill

    model = tensormill.compile_model(path, shapes=shapes, threads=threads)
    if save_as:
        model.save(save_as)
    return lambda feeds: list(model.run(feeds).values())


def explain_tensormill(path: Path, threads: int, save_as: Path) -> Runner:
    """Only the time to load counts, so there is nothing to run."""
    import tensormill

    tensormill.explain_model(path, threads=threads).save(save_as)
    return lambda feeds: []


def load_tensormill(path: Path, threads: int) -> Runner:
    import tensormill

    model = tensormill.load_model(path, threads=threads)
    return lambda feeds: list(model.run(feeds).values())


def load_onnxruntime(
    path: Path, threads: int, shapes: Shapes | None = None, may_saturate: bool = True
) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if not may_saturate:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if shapes:
        for name, size in _open_dimensions(path, shapes).items():
            options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _open_dimensions(path: Path, shapes: Shapes) -> dict[str, int]:
    import onnx

    return {
        dimension.dim_param: size
        for value in onnx.load(path, load_external_data=False).graph.input
        for dimension, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()))
        if dimension.dim_param
    }


def load_openvino(path: Path, threads: int, shapes: Shapes | None = None) -> Runner:
    sys.modules["openvino_telemetry"] = None  # so that the import reports nothing
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    infer = core.compile_model(model, "CPU", settings).create_infer_request().infer
    return lambda feeds: list(infer(feeds, share_inputs=True, share_outputs=True).values())


def compile_tvm(path: Path, threads: int, shapes: Shapes) -> Runner:
    """Apache TVM with fusion and the host's instruction set, but no tuning."""
    os.environ["TVM_NUM_THREADS"] = str(threads)
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    proto = onnx.load(path)
    names = [value.name for value in proto.graph.input if value.name in shapes]
    mod = from_onnx(proto, {name: list(shapes[name]) for name in names})
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    with target:
        mod = relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(mod))
    main = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())["main"]

    def run(feeds: Feeds) -> list[np.ndarray]:
        result = main(*(tvm.runtime.tensor(feeds[name]) for name in names))
        return [tensor.numpy() for tensor in (result if len(proto.graph.output) > 1 else [result])]

    return run


OURS, REFERENCE = "tensormill", "ONNX Runtime"
PEERS = {REFERENCE: load_onnxruntime, "OpenVINO": load_openvino}
ENGINES = {OURS: compile_tensormill, **PEERS}
