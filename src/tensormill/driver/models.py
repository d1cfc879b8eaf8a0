"""Building a `Model`: a graph `main` whose parameters and results are named tensors."""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.base.errors import UnsupportedError
from tensormill.driver.graphs import module_of, with_symbols
from tensormill.driver.kernels import Progress, start_workers, with_callees
from tensormill.driver.static_model import StaticModel
from tensormill.driver.tuned import consulting
from tensormill.driver.tuned_graph import fuse_graph
from tensormill.driver.workers import Workers
from tensormill.ir import IRModule, walk
from tensormill.relax import Function
from tensormill.relax.host import HostProgram, lower_to_host
from tensormill.relax.transform.run_codegen import EXTERNAL_MODULES
from tensormill.runtime import Model, Module, TensorSpec
from tensormill.runtime.tensor_spec import ANY_RANK
from tensormill.target import Target
from tensormill.tir import op

_CALLS_PER_KERNEL, _MOST_KERNELS_GUESSED = 5, 48  # in a model of the usual kind


def build_model(
    mod: IRModule, target: Target, threads: int | None = None, progress: Progress | None = None
) -> Model:
    """Compile the graph `main`, whose parameters and results are tensors."""
    with Workers() as workers, consulting(target):
        # They start up while the graph is optimised, when the number of kernels is still a guess.
        calls = sum(1 for _ in mod["main"].bindings())
        if not target.has_static_arena:
            start_workers(workers, min(calls // _CALLS_PER_KERNEL, _MOST_KERNELS_GUESSED), target)
        mod = with_symbols(mod)
        return model_of(mod, fuse_graph(mod, target), target, threads, progress, workers)


def model_of(
    mod: IRModule,
    fused: IRModule,
    target: Target,
    threads: int | None,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Model:
    """The rest of `build_model`, once the graph pipeline has made `fused` of `mod`."""
    host = lower_to_host(fused, device_type=target.kind.default_device_type)
    inputs, outputs = signature_of(host)
    kernels = with_callees(fused, host.description["kernels"])

    def build(progress: Progress | None = None, workers: Workers | None = None) -> Module:
        with consulting(target):
            module = module_of(host, kernels, target, threads, progress, workers=workers)
        module.imports += fused.attrs.get(EXTERNAL_MODULES, ())
        return module

    if target.has_static_arena:
        return StaticModel(mod, target, build, (inputs, outputs), host.sites)
    return Model(build(progress, workers), inputs, outputs)


def signature_of(host: HostProgram) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs of `main`, which must be tensors."""
    main = host.entries["main"].func
    named = set(main.dimensions())
    return input_specs(main), [_spec(name, info, named) for name, info in host.results["main"]]


def input_specs(graph: Function) -> list[TensorSpec]:
    named = set(graph.dimensions())
    return [_spec(each.name_hint, each.struct_info, named) for each in graph.params]


def _spec(name: str, info: Any, named: set[tir.Var]) -> TensorSpec:
    def dimension(extent: tir.PrimExpr) -> int | str:
        if (size := op.const_int(extent)) is not None:
            return size
        if not named.issuperset(walk(extent, tir.Var)):  # it depends on data
            return "?"
        return extent.name if isinstance(extent, tir.Var) else str(extent)

    if not getattr(info, "dtype", None) or not hasattr(info, "ndim"):
        raise UnsupportedError(
            f"a model takes and gives tensors of known dtype, and {name!r} is not one",
            hint="relax.build takes any graph",
        )
    if info.ndim < 0:
        return TensorSpec(name, str(info.dtype), ANY_RANK)
    shape = ("?",) * info.ndim if info.shape is None else tuple(map(dimension, info.shape))
    return TensorSpec(name, str(info.dtype), shape)
