"""What `relay.build` returns, and what its library still offers once it is exported and loaded."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.stored import parse_json
from tensormill.classic.graph_executor.executor import GraphExecutor
from tensormill.classic.graph_executor.graph import Graph
from tensormill.runtime.module import Executable, Module
from tensormill.runtime.ndarray import Tensor

__all__ = ["GraphExecutorFactoryModule"]


class GraphExecutorFactoryModule(Executable):
    """`factory["default"](device)` makes an executor. It unpacks as `graph, lib, params` too."""

    def __init__(self, mod: Module, ir_mod: Any, target: Any) -> None:
        super().__init__(mod)
        self._graph = Graph(mod)
        self.lib = self.module = mod
        self.ir_mod, self.target, self.libmod_name = ir_mod, target, self._graph.name

    def get_lib(self) -> Module:
        return self.mod

    def get_graph_json(self) -> str:
        return json.dumps(self._graph.json, indent=2)

    def get_params(self) -> dict[str, Tensor]:
        """The constants as the kernels read them. The library holds them, so none need be set."""
        return dict(self._graph.constants)

    get_json = get_executor_config = get_graph_json
    graph_json, params = property(get_graph_json), property(get_params)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self.mod, self.get_params()))


def factory_functions(lib: Module) -> dict[str, Callable[..., Any]]:
    """The functions that a module of `relay.build` has besides its native ones."""
    factory = GraphExecutorFactoryModule(lib, None, None)
    return {
        "get_graph_json": factory.get_graph_json,
        "get_graph_params": factory.get_params,
        "debug_create": lambda name, *devices: lib[name](*devices),
        factory.libmod_name: lambda *devices: GraphExecutor(lib, devices),
    }


def executor_for(graph_json: str, libmod: Any, device: Any) -> GraphExecutor:
    """The library has its graph compiled in, so `graph_json` can only be that one."""
    if not isinstance(graph_json, str):
        raise InvalidTypeError(f"the graph must be JSON text, not a {type(graph_json).__name__}")
    given = parse_json(graph_json, "the graph")
    executor = GraphExecutor(libmod.jit() if isinstance(libmod, Executable) else libmod, device)
    if given != executor.graph.json:
        raise InvalidValueError(
            "the graph JSON does not belong to this library",
            hint="take both, unchanged, from one relay.build: the graph is compiled into the code",
        )
    return executor
