"""`relay.build`: Relay becomes Relax, and takes the driver's one pipeline from there."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tensormill import relax
from tensormill.base.aliases import lazy_names
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError, located
from tensormill.classic.graph_executor.factory import GraphExecutorFactoryModule
from tensormill.classic.graph_executor.graph import digest
from tensormill.classic.graph_executor.inputs import converted
from tensormill.classic.relay import transform
from tensormill.classic.relay.backend import Executor, Runtime
from tensormill.classic.relay.backend.graph_json import GraphJson
from tensormill.classic.relay.converter import to_relax
from tensormill.classic.relay.expr import Constant, Function
from tensormill.classic.relay.rewriting import bind_params_by_name
from tensormill.classic.relay.ty import TensorType
from tensormill.driver.graphs import build_graphs
from tensormill.driver.linking import choose_target
from tensormill.driver.tuned import consulting
from tensormill.ir import IRModule
from tensormill.ir.transform import PassContext, Sequential
from tensormill.runtime import Tensor
from tensormill.runtime.graph_abi import FACTORY
from tensormill.target import Target

__getattr__ = lazy_names(__name__)

Params = Mapping[str, Any] | None
_FAST_LEVEL = 2  # that of our layouts and packed weights


def build(
    ir_mod: IRModule | Function,
    target: Any = None,
    target_host: Any = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    workspace_memory_pools: Any = None,
    constant_memory_pools: Any = None,
    params: Params = None,
    mod_name: str = "default",
) -> GraphExecutorFactoryModule:
    """Compile `main` for the graph executor. The inputs that `params` names become constants."""
    if isinstance(executor, Mapping) and params is None:  # its place, before TVM had executors
        executor, params = None, executor
    if not isinstance(executor, Executor | None) or not isinstance(runtime, Runtime | None):
        raise InvalidTypeError("executor and runtime are made with relay.backend's classes")
    if workspace_memory_pools is not None or constant_memory_pools is not None:
        raise UnsupportedError("a build plans its own arena, and takes no memory pools")
    chosen, mod = one_target(target, target_host), as_module(ir_mod)
    values = constant_values(mod, params)
    graphs = relax_module(mod, values)
    _require_tensor_inputs(graphs["main"])
    with build_context(), consulting(chosen):
        lib, host = build_graphs(graphs, chosen, None, None)
    if mod_name in lib.code.entries:
        raise InvalidValueError(f"mod_name cannot be {mod_name!r}, which names a function")
    described = GraphJson(host.entries["main"], values, chosen.kind.default_device_type)
    factory = {
        "name": mod_name,
        "graph": described.graph(),
        "constants": described.constants,
        "folded": {name: [str(x.dtype), digest(x)] for name, x in values.items()},
    }
    lib.code = replace(lib.code, graphs={**lib.code.graphs, FACTORY: factory})
    return GraphExecutorFactoryModule(lib, mod, chosen)


def relax_module(mod: IRModule | Function, params: Params = None) -> IRModule:
    """What a build hands to the driver."""
    return to_relax(with_params(mod, params))


def with_params(mod: IRModule | Function, params: Params) -> IRModule:
    result = as_module(mod).clone()
    if values := constant_values(result, params):
        constants = {name: Constant(array) for name, array in values.items()}
        result["main"] = bind_params_by_name(result["main"], constants)
    return result


def constant_values(mod: IRModule, params: Params) -> dict[str, np.ndarray]:
    """`params` as arrays. NumPy's take the width of their input, as they do in `set_input`."""
    if not isinstance(params, Mapping | None):
        raise InvalidTypeError(f"params must be a dict of tensors, not a {type(params).__name__}")
    types = {param.name_hint: param.type_annotation for param in mod["main"].params}
    values = {}
    for name, value in (params or {}).items():
        value = value.array if isinstance(value, Constant) else value
        with located(f"params[{name!r}]"):
            if isinstance(wanted := types.get(name), TensorType):
                value = converted(value, name, wanted.dtype)
            values[name] = np.asarray(
                value if isinstance(value, Tensor) else relax.const(value).array
            )
    return values


def as_module(given: Any) -> IRModule:
    mod = IRModule({"main": given}) if isinstance(given, Function) else given
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(
            f"expected an IRModule or a relay.Function, not a {type(given).__name__}",
            hint="IRModule.from_expr makes a module of an expression",
        )
    if not isinstance(mod["main"], Function):
        raise InvalidTypeError(
            "the module's main is no Relay function", hint="tensormill.compile takes the others"
        )
    return mod


def one_target(target: Any, host: Any = None) -> Target:
    """TVM also takes a list of targets, or a dict of them by device."""
    if isinstance(target, list | tuple) or (isinstance(target, Mapping) and "kind" not in target):
        targets = list(target.values() if isinstance(target, Mapping) else target)
        if len(targets) != 1:
            raise UnsupportedError(f"a graph runs on one device, and {len(targets)} are given")
        target = targets[0]
    return choose_target(target, host, IRModule())


def build_context() -> AbstractContextManager[Any]:
    """As in TVM, level 0 fuses nothing, and at level 1 operators have their fast layouts."""
    now = PassContext.current()
    if now.opt_level == 0 and "FuseOps" not in now.required_pass:
        return now.without(["FuseOps"])
    if now.opt_level != 1:
        return nullcontext()
    return PassContext(
        _FAST_LEVEL, now.required_pass, now.disabled_pass, now.instruments, now.config
    )


def build_config(
    opt_level: int = 2, required_pass: Any = None, disabled_pass: Any = None, trace: Any = None
) -> PassContext:
    """The older name of `PassContext`."""
    if trace is not None:
        raise UnsupportedError("a pass context takes no trace", hint="give PassContext instruments")
    return PassContext(opt_level, required_pass, disabled_pass)


def optimize(
    mod: IRModule | Function, target: Any = None, params: Params = None
) -> tuple[IRModule, dict[str, Tensor]]:
    """The module with `params` bound, simplified, folded and fused, and still in Relay.

    A build goes further, in Relax. No parameter is left to return, since all are constants.
    """
    passes = [
        transform.InferType(),
        transform.SimplifyInference(),
        transform.EliminateCommonSubexpr(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.InferType(),
    ]
    with one_target(target):
        return Sequential(passes)(with_params(mod, params)), {}


def _require_tensor_inputs(main: relax.Function) -> None:
    names = [param.name_hint for param in main.params]
    for param in main.params:
        if names.count(name := param.name_hint) > 1:
            raise InvalidValueError(f"two inputs are named {name!r}", at=main.span)
        if not isinstance(param.struct_info, relax.TensorStructInfo):
            raise UnsupportedError(
                f"the inputs of a graph executor are tensors, and {name!r} is not one",
                hint="relay.vm.compile takes any function",
            )
