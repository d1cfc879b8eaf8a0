"""`relay.create_executor`. Every kind of executor compiles, and so takes every program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensormill import relax
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.classic.graph_executor.inputs import converted
from tensormill.classic.relay.analysis import all_global_vars
from tensormill.classic.relay.build_module import Params, build_context, one_target, with_params
from tensormill.classic.relay.converter import to_relax
from tensormill.classic.relay.expr import Constant, Expr, Function, Tuple, Var, bind
from tensormill.driver.graphs import build
from tensormill.ir import GlobalVar, IRModule
from tensormill.ir.printer import unused_name
from tensormill.runtime import Device, Tensor, tensor
from tensormill.runtime.vm import VirtualMachine
from tensormill.target import Target
from tensormill.tir import PrimFunc

__all__ = ["create_executor"]

_KINDS = ("debug", "graph", "vm", "aot")


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: Any = "llvm",
    params: Params = None,
    *,
    ctx: Device | None = None,
) -> Executor:
    """`params` become constants of `main`. `ctx` is the older name of `device`."""
    if kind not in _KINDS:
        hint = did_you_mean(str(kind), _KINDS) or f"the kinds are {', '.join(_KINDS)}"
        raise InvalidValueError(f"there is no executor of the kind {kind!r}", hint=hint)
    if not isinstance(mod, IRModule | None):
        raise InvalidTypeError(f"mod must be an IRModule, not a {type(mod).__name__}")
    mod, chosen = mod or IRModule(), one_target(target)
    device = device or ctx or Device(chosen.kind.default_device_type)
    return Executor(with_params(mod, params) if params else mod, device, chosen)


class Executor:
    def __init__(self, mod: IRModule, device: Device, target: Target) -> None:
        self.mod, self.device, self.target = mod, device, target

    def evaluate(self, expr: Any = None, binds: Mapping[Var, Any] | None = None) -> Any:
        """The value of `expr`. That of a function, by default `main`, is one to call."""
        expr = GlobalVar("main") if expr is None else Expr.coerce(expr)
        expr = self.mod[expr] if isinstance(expr, GlobalVar) else expr
        expr = bind(expr, binds) if binds else expr
        if isinstance(expr, Function):
            return self._compiled(expr)
        return self._compiled(Function((), expr))()

    def _compiled(self, func: Function) -> Callable[..., Any]:
        name = next((key for key in self.mod if self.mod[key] is func), None)
        name = name or unused_name("main", self.mod)
        kernels = self.mod.functions_of(PrimFunc)  # an importer's, which opaque calls may name
        needed, pending = {**kernels, name: func}, [func]
        while pending:
            for callee in all_global_vars(pending.pop()):
                if callee.name_hint not in needed:
                    needed[callee.name_hint] = self.mod[callee]
                    pending.append(self.mod[callee])
        graphs = to_relax(IRModule(needed), public=(name,))
        with build_context():
            machine = VirtualMachine(build(graphs, self.target), self.device)
        params = graphs[name].params

        def call(*args: Any, **kwargs: Any) -> Any:
            infos = {param.name_hint: param.struct_info for param in params}
            rest = [param for param in params if param.name_hint not in kwargs]
            given = [self._argument(x, p.name_hint, p.struct_info) for x, p in zip(args, rest)]
            named = {key: self._argument(x, key, infos.get(key)) for key, x in kwargs.items()}
            machine.set_input(name, *given, *args[len(rest) :], **named)
            return machine.invoke(name)

        return call

    def _argument(self, value: Any, name: str, info: Any) -> Any:
        """Numbers, arrays and Relay's constants become tensors of the parameter's dtype."""
        value = value.fields if isinstance(value, Tuple) else value
        value = Tensor(value.array) if isinstance(value, Constant) else value
        if isinstance(info, relax.TensorStructInfo):
            is_there = isinstance(value, Tensor) and value.device == self.device
            return value if is_there else tensor(converted(value, name, info.dtype), self.device)
        fields = getattr(info, "fields", ())
        if isinstance(value, tuple | list) and len(value) == len(fields):
            parts = enumerate(zip(value, fields))
            return tuple(self._argument(x, f"{name}[{at}]", field) for at, (x, field) in parts)
        return value
