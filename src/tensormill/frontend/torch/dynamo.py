"""A back end for `torch.compile`.

AOTAutograd gives it a graph of ATen operators that changes nothing, and itself sees to mutation,
aliases and gradients. The forward graph is compiled, and the backward one runs in PyTorch.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config as inductor_config
from torch.utils import _pytree as pytree

from tensormill.base.errors import InvalidValueError, TVMError, UnsupportedError, did_you_mean
from tensormill.frontend.torch import decompositions
from tensormill.frontend.torch.importer import listing
from tensormill.frontend.torch.partition import Partition, Region
from tensormill.frontend.torch.region import Compiled, Frozen, RegionImporter

_OPTIONS = {"freeze": False, "target": "llvm", "relax_pipeline": "default"}
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


class FallbackWarning(UserWarning):
    """Some operators of a graph stay in PyTorch."""


def compile_graph(
    graph_module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` is only a hint."""
    for name in (options or {}).keys() - _OPTIONS.keys():
        hint = did_you_mean(name, _OPTIONS) or f"the options are {', '.join(_OPTIONS)}"
        raise InvalidValueError(f"the back end has no option {name!r}", hint=hint)
    building = {**_OPTIONS, **(options or {})}
    freezes = bool(building.pop("freeze"))
    needs_gradients = _records_gradients(graph_module)
    if needs_gradients and any(node.target in _RECURRENT for node in graph_module.graph.nodes):
        # AOTAutograd unrolls these, or picks an operator whose gradient it cannot run.
        message = (
            "tensormill leaves a graph with recurrent layers to PyTorch, since it needs gradients; "
            "for inference, call it under torch.no_grad()"
        )
        warnings.warn(message, FallbackWarning, stacklevel=1)
        return graph_module.forward
    backend = aot_autograd(
        inference_compiler=functools.partial(_compile, building, freezes),
        fw_compiler=functools.partial(_compile, building, False),
        bw_compiler=lambda backward, _: make_boxed_func(backward.forward),
        decompositions=decompositions.for_compile(),
    )
    with (
        nullcontext() if needs_gradients else decompositions.keeping_composites(),
        # Or else a draw that nothing uses is dropped, and all later ones differ from eager's.
        inductor_config.patch(fallback_random=True),
    ):
        return backend(graph_module, example_inputs)


def relax_dynamo(pipeline: Any = None) -> Callable[..., Any]:
    """TVM's way to get a back end. `pipeline`, or the one of that name, runs before ours."""

    def tensormill(graph_module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        return compile_graph(graph_module, example_inputs, options={"relax_pipeline": pipeline})

    return tensormill


def _records_gradients(graph_module: fx.GraphModule) -> bool:
    calls = (node for node in graph_module.graph.nodes if node.op.startswith("call"))
    values = pytree.tree_leaves([call.meta.get("example_value") for call in calls])
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in values)


def _compile(
    options: Mapping[str, Any], freezes: bool, graph_module: fx.GraphModule, _: Sequence[Any]
) -> Callable[..., Any]:
    graph_module.graph.eliminate_dead_code()
    weights = _weights(graph_module.graph) if freezes else set()
    refused: dict[fx.Node, TVMError] = {}
    runners = None
    while runners is None:
        partition = Partition(graph_module.graph, refused)
        runners = _runners(list(partition.regions.values()), weights, options, refused)
    if refused:
        message = f"tensormill leaves these operators to PyTorch:\n{listing(refused)}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
    return make_boxed_func(fx.GraphModule(graph_module, partition.outer_graph(runners)).forward)


def _runners(
    regions: Sequence[Region],
    weights: set[fx.Node],
    options: Mapping[str, Any],
    refused: dict[fx.Node, TVMError],
) -> dict[Region, Callable[..., Any]] | None:
    """None if more calls turn out to be `refused`, so that the graph must be cut again."""
    importers = {region: RegionImporter(region, {}) for region in regions}
    if found := {call: why for each in importers.values() for call, why in each.refused.items()}:
        refused |= found
        return None
    runners = {}
    for region, importer in importers.items():
        runner: Callable[..., Any]
        if weights.intersection(region.inputs):
            runner = Frozen(region, weights, options)
        else:
            try:
                runner = Compiled(importer.block_builder.get(), region.inputs, region, options)
            except UnsupportedError as error:
                refused |= dict.fromkeys(region.calls, error)
                return None
        runners[region] = _as_function(runner)
    return runners


def _as_function(runner: Callable[..., Any]) -> Callable[..., Any]:
    """A graph can only call what has a name."""

    def region(*args: Any) -> Any:
        return runner(*args)

    return region


def _weights(graph: fx.Graph) -> set[fx.Node]:
    """The parameters and buffers that the graph does not change."""
    traced = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")[len(traced.tokens) :]
    return {
        inputs[at]
        for at in traced.static_input_indices
        if not traced.input_info[at].mutates_data
        and isinstance(inputs[at].meta["val"], torch.Tensor)
    }
