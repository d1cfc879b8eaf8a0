"""Compiling an ONNX model, at once or when its inputs are known."""

from __future__ import annotations

import contextvars
import copy
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tensormill.api.locate import locate
from tensormill.api.specialize import Sizes, SpecializingModel
from tensormill.base.errors import FileError
from tensormill.base.files import PathLike
from tensormill.driver import build_model, cache
from tensormill.driver.kernels import Progress
from tensormill.frontend.onnx import OnnxSource
from tensormill.frontend.onnx.builder import Need, NeedsInputs
from tensormill.frontend.onnx.graph import import_model
from tensormill.frontend.onnx.signature import Declared, Shapes, declared_inputs
from tensormill.runtime.devices import Device
from tensormill.runtime.model import Model, read_model
from tensormill.target import Target


def open_onnx(model: PathLike | onnx.ModelProto) -> OnnxSource:
    if isinstance(model, onnx.ModelProto):
        return OnnxSource(model)
    return OnnxSource.read(*locate(model))


def compile_onnx(
    model: PathLike | onnx.ModelProto,
    target: Target,
    shapes: Shapes | None,
    constants: Mapping[str, Any] | None,
    threads: int,
    progress: Progress | None,
) -> Model:
    source, given = open_onnx(model), dict(shapes or {})
    # A static model is exported from its graph, which a .mill file does not hold.
    digest = source.digest() if cache.is_usable(target) and not target.has_static_arena else None
    arrays = declared_inputs(source.model.graph, given, constants)[1] if constants else {}
    job = _Job(source, digest, target, threads, given, arrays)
    try:
        return job.run(progress)
    except NeedsInputs as error:
        if source.model is model:  # which its owner may go on to change
            job = replace(job, source=OnnxSource(copy.deepcopy(source.model)))
        return _specializing(job, error.needs)


@dataclass(frozen=True)
class _Job:
    source: OnnxSource
    digest: str | None
    target: Target
    threads: int
    shapes: Shapes
    constants: Mapping[str, np.ndarray]

    def run(self, progress: Progress | None = None) -> Model:
        values = [
            (name, x.shape, hashlib.sha256(x.tobytes()).digest())
            for name, x in self.constants.items()
        ]
        key = self.digest and cache.key(self.target, self.digest, self.shapes, values)
        if key and (path := cache.find_model(key)):
            with suppress(FileError):
                return read_model(path, self.threads)
        mod, inputs, outputs = import_model(self.source, self.shapes, self.constants)
        model = build_model(mod, self.target, self.threads, progress)
        model = model.with_containers(inputs, outputs)
        if key:
            cache.write_model(key, model.save)
        return model


def _specializing(job: _Job, needs: list[Need]) -> Model:
    graph = job.source.model.graph
    inputs, _ = declared_inputs(graph, job.shapes, job.constants)
    known = {each.name: each.shape for each in inputs}
    context = contextvars.copy_context()  # it has the pass context of this call

    def compile_variant(sizes: Sizes, constants: dict[str, np.ndarray]) -> Model:
        shapes = dict(job.shapes)
        for name, shape in sizes.items():
            pairs = zip(known[name] or shape, shape)
            shapes[name] = [old if new is None else new for old, new in pairs]
        return context.run(
            replace(job, shapes=shapes, constants={**job.constants, **constants}).run
        )

    outputs = {info.name: Declared.of(info).spec for info in graph.output}
    specs = [each.spec for each in inputs], list(outputs.values())
    device = Device(job.target.kind.default_device_type)
    return SpecializingModel(compile_variant, needs, *specs, job.threads, device)
