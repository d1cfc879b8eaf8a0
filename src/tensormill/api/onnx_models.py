"""Compiling an ONNX model, at once or when its inputs are known."""

from __future__ import annotations

import contextvars
import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from tensormill.api.locate import locate
from tensormill.api.options import CompileOptions
from tensormill.api.specialize import Sizes, SpecializingModel, settings_for
from tensormill.base.cache_folder import MODELS
from tensormill.base.errors import FileError
from tensormill.base.files import PathLike
from tensormill.driver import build_model, cache
from tensormill.driver.kernels import Progress
from tensormill.driver.tuned import consulting
from tensormill.frontend.common import SourceNames
from tensormill.frontend.onnx import OnnxSource
from tensormill.frontend.onnx.graph import import_model
from tensormill.frontend.onnx.needs import Need, NeedsInputs
from tensormill.frontend.onnx.signature import Declared, Shapes, declared_inputs
from tensormill.ir import IRModule
from tensormill.runtime.devices import Device
from tensormill.runtime.model import Model, read_model
from tensormill.runtime.tensor_spec import TensorSpec

MakeFeeds = Callable[[list[TensorSpec]], Mapping[str, Any]]


class FedGraph(NamedTuple):
    """The graph that a compiled model would run on some feeds, which may decide its axes."""

    mod: IRModule
    containers: Mapping[str, TensorSpec]  # the inputs that are several tensors in `mod`
    feeds: Mapping[str, Any]


def open_onnx(model: PathLike | onnx.ModelProto) -> OnnxSource:
    if isinstance(model, onnx.ModelProto):
        return OnnxSource(model)
    return OnnxSource.read(*locate(model))


def compile_onnx(
    model: PathLike | onnx.ModelProto, options: CompileOptions, progress: Progress | None
) -> Model:
    source, target, shapes = open_onnx(model), options.target, options.shapes
    # A static model is exported from its graph, which a .mill file does not hold.
    digest = source.digest() if cache.is_usable(target) and not target.has_static_arena else None
    constants = options.constants
    arrays = declared_inputs(source.model.graph, shapes, constants)[1] if constants else {}
    job = _Job(source, digest, options, shapes, arrays)
    try:
        return job.run(progress)
    except NeedsInputs as error:
        if source.model is model:  # which its owner may go on to change
            job = replace(job, source=OnnxSource(copy.deepcopy(source.model)))
        job.source.copy_external_data()  # likewise
        return _specializing(job, error.needs)


@dataclass(frozen=True)
class _Job:
    source: OnnxSource
    digest: str | None
    options: CompileOptions
    shapes: Shapes  # these two add to the options what a variant has learnt from its inputs
    constants: Mapping[str, np.ndarray]

    def run(self, progress: Progress | None = None) -> Model:
        target, threads = self.options.target, self.options.threads
        with consulting(target) as tuning:
            key = self._key(tuning.fingerprint(target) if tuning else ())
            if key and (path := MODELS.find(key)):
                with suppress(FileError):
                    return read_model(path, threads)
            mod, inputs, outputs = import_model(self.source, self.shapes, self.constants)
            model = build_model(self.options.quantized(mod), target, threads, progress)
        model = model.with_containers(inputs, outputs)
        if key and (tuning is None or tuning.is_cacheable):
            MODELS.write(key, model.save)
        return model

    def _key(self, tuning: object) -> str | None:
        if self.digest is None or tuning is None:
            return None
        values = [
            (name, x.shape, hashlib.sha256(x.tobytes()).digest())
            for name, x in self.constants.items()
        ]
        content = self.digest, self.shapes, values, tuning, self.options.quantize
        return cache.key(self.options.target, *content)


def _narrowed(shapes: Shapes, inputs: Sequence[Declared], sizes: Sizes) -> Shapes:
    result, known = dict(shapes), {each.name: each.shape for each in inputs}
    for name, shape in sizes.items():
        pairs = zip(known[name] or shape, shape)
        result[name] = [old if new is None else new for old, new in pairs]
    return result


def onnx_graph(
    model: PathLike | onnx.ModelProto,
    options: CompileOptions,
    make_feeds: MakeFeeds,
    source_names: SourceNames | None = None,
) -> FedGraph:
    source, shapes = open_onnx(model), options.shapes
    inputs, arrays = declared_inputs(source.model.graph, shapes, options.constants)
    specs, needs = [each.spec for each in inputs], list[Need]()
    feeds = make_feeds(specs)
    while True:
        sizes, values = settings_for(needs, specs, feeds)
        try:
            mod, containers, _ = import_model(
                source, _narrowed(shapes, inputs, sizes), arrays | values, source_names=source_names
            )
            return FedGraph(mod, containers, feeds)
        except NeedsInputs as error:
            if not (more := [need for need in error.needs if need not in needs]):
                raise
            needs += more


def _specializing(job: _Job, needs: list[Need]) -> Model:
    graph = job.source.model.graph
    inputs, _ = declared_inputs(graph, job.shapes, job.constants)
    context = contextvars.copy_context()  # it has the pass context and the tuning of this call

    def compile_variant(sizes: Sizes, constants: dict[str, np.ndarray]) -> Model:
        shapes = _narrowed(job.shapes, inputs, sizes)
        return context.run(
            replace(job, shapes=shapes, constants={**job.constants, **constants}).run
        )

    outputs = {info.name: Declared.of(info).spec for info in graph.output}
    specs = [each.spec for each in inputs], list(outputs.values())
    device = Device(job.options.target.kind.default_device_type)
    return SpecializingModel(compile_variant, needs, *specs, job.options.threads, device)
