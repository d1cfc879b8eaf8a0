"""A model as its author wrote it: the graph, its names, and the inputs of one run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill.api.compile import imported_graph
from tensormill.api.options import CompileOptions
from tensormill.base.errors import InvalidValueError
from tensormill.debug.following import Key, key_of, node_of
from tensormill.driver.models import input_specs
from tensormill.frontend.common import SourceNames, SourceTensor
from tensormill.ir import IRModule, Span, rewrite, rule
from tensormill.relax import Call, Function, Var, VarBinding
from tensormill.relax.expr import operands
from tensormill.relax.mutator import all_bindings
from tensormill.runtime import Model, TensorSpec
from tensormill.runtime.feeds import as_array, made_up_inputs, require_inputs
from tensormill.runtime.tensor_spec import taken_apart

Feeds = Mapping[str, Any] | Callable[[list[TensorSpec]], Mapping[str, Any]]


class Source(NamedTuple):
    mod: IRModule
    names: SourceNames
    containers: Mapping[str, TensorSpec]  # the inputs that are several tensors in `mod`
    feeds: Mapping[str, Any]
    keys: Mapping[str, Key]  # for the name of each variable that the importer has made

    def rewritten(self, change: Callable[[IRModule], IRModule]) -> Source:
        """A pass may rename variables, but the last one of a node is still that node's result."""
        mod = change(self.mod)
        before, after = (_last_of_each_node(each) for each in (self.mod, mod))
        keys = {
            name: after.get(key[1], key) if before.get(key[1]) == key else key
            for name, key in self.keys.items()
        }
        return self._replace(mod=mod, keys=keys)

    def arguments(self, model: Model) -> dict[Var, np.ndarray]:
        given = (taken_apart(x, self.feeds.get(x.name), as_array) for x in model.inputs)
        arrays = (np.array(x, x.dtype.newbyteorder("="), order="C") for xs in given for x in xs)
        return dict(zip(self.mod["main"].params, arrays, strict=True))


def open_source(
    model: Any, feeds: Feeds | None, sizes: Mapping[str, int] | None, options: CompileOptions
) -> Source:
    def feeds_for(specs: list[TensorSpec]) -> Mapping[str, Any]:
        if feeds is None:
            examples = None if sizes else _examples(options.example_inputs, specs)
            return examples or made_up_inputs(specs, {}, sizes)
        require_inputs(given := feeds(specs) if callable(feeds) else feeds, specs)
        return given

    names: SourceNames = {}
    if isinstance(model, Model) or str(_path_of(model)).lower().endswith(".mill"):
        raise InvalidValueError(
            "a compiled model has no graph to compare with", hint="give the model that it came from"
        )
    if isinstance(model, IRModule):
        mod = _with_variables_as_nodes(model, names)
        return Source(mod, names, {}, feeds_for(input_specs(mod["main"])), _keys_of(mod))
    mod, containers, given = imported_graph(model, options, feeds_for, names)
    taken = {*containers, *(param.name_hint for param in mod["main"].params)}
    given = {name: value for name, value in given.items() if name in taken}
    return Source(mod, names, containers, given, _keys_of(mod))


def _keys_of(mod: IRModule) -> dict[str, Key]:
    return {binding.var.name_hint: key_of(binding) for binding in all_bindings(mod["main"])}


def _last_of_each_node(mod: IRModule) -> dict[str, Key]:
    return {node_of(each): key_of(each) for each in all_bindings(mod["main"]) if node_of(each)}


def _path_of(model: Any) -> str | None:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None


def _examples(example_inputs: Any, specs: Sequence[TensorSpec]) -> dict[str, Any] | None:
    if example_inputs is None:
        return None
    leaves = sys.modules["torch"].utils._pytree.tree_leaves(example_inputs)
    tensors = [x.detach() if hasattr(x, "detach") else x for x in leaves if hasattr(x, "shape")]
    return {x.name: each for x, each in zip(specs, tensors)} if len(tensors) == len(specs) else None


def _with_variables_as_nodes(mod: IRModule, names: SourceNames) -> IRModule:
    """A module's tensors go by the names of their variables."""
    if not isinstance(mod["main"], Function):
        raise InvalidValueError("the module's `main` is no graph")

    @rule
    def label(binding: VarBinding) -> VarBinding | None:
        if not isinstance(binding.value, Call):
            return None
        span = Span(f"the binding of {binding.var.name_hint!r}")
        return binding.replace(value=binding.value.replace(span=span))

    mod = mod.clone()
    mod["main"] = rewrite(mod["main"], [label])
    for binding in all_bindings(mod["main"]):
        reads = [each.name_hint for each in operands(binding.value) if isinstance(each, Var)]
        names[binding.var.name_hint] = [SourceTensor(binding.var, node_of(binding), reads)]
    return mod
