"""From a module to Relax: each method runs once, on symbolic tensors, and emits what it does.

A function takes (inputs, effects, weights). With effects it returns (result, tuple of effects).
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensormill import relax, tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.frontend.nn import spec as specs
from tensormill.frontend.nn.effects import Effect, IOEffect
from tensormill.frontend.nn.tensor import Object, Parameter, Tensor, extents
from tensormill.ir import IRModule
from tensormill.relax import Expr, StructInfo, TupleStructInfo, Var
from tensormill.relax.expr import operands

INITIALIZE_EFFECT = "_initialize_effect"

_current: ContextVar[Exporter | None] = ContextVar("exporter", default=None)


class Exporter:
    """With `embeds_weights` the data of the parameters become constants, and not arguments."""

    def __init__(
        self, spec: specs.ModuleSpec, debug: bool = False, embeds_weights: bool = False
    ) -> None:
        self.spec = spec
        self.builder = relax.BlockBuilder()
        self.embeds_weights = embeds_weights
        self.params: list[tuple[str, Parameter]] = list(spec.module.named_parameters())
        self.io_effect = IOEffect() if debug else None
        self.effects: dict[Effect, str] = {self.io_effect: ""} if self.io_effect else {}
        for name, effect in spec.module.find_all(Effect):
            self.effects.setdefault(effect, name)
        self._constants: dict[Parameter, relax.Constant] = {}  # shared by the methods
        self._dimensions: dict[str, Any] = {}  # those of the method being exported, by name

    @staticmethod
    def current() -> Exporter | None:
        return _current.get()

    def build(self) -> IRModule:
        for name in self.spec.methods:  # so that no kernel takes the name of a later method
            self.builder.update_func(
                name, relax.Function.create_empty((), relax.ObjectStructInfo())
            )
        token = _current.set(self)
        try:
            if self.effects:
                self._emit_initializer()
            for name, method in self.spec.methods.items():
                with restoring(param for _, param in self.params):
                    self._emit_method(name, method)
        finally:
            _current.reset(token)
        return self.builder.finalize()

    def _emit_initializer(self) -> None:
        builder = self.builder
        with builder.function(INITIALIZE_EFFECT, []):
            with builder.dataflow():
                states = [effect.emit_init(name, builder) for effect, name in self.effects.items()]
                result = builder.emit_output([var for state in states for var in state])
            builder.emit_func_output(result)

    def _emit_method(self, name: str, method: specs.MethodSpec) -> None:
        builder = self.builder
        self._dimensions = self._given_dimensions(method)
        effects = {} if method.effect_mode == "none" else self.effects
        weights = [] if method.param_mode == "none" else self._weights()
        infos = map(self._struct_info, method.arg_names, method.arg_specs)
        inputs = list(map(Var, method.arg_names, infos))
        states = [effect.create(label) for effect, label in effects.items()]
        state = _Passed(
            "packed_effects", [var for own in states for var in own], method.effect_mode
        )
        param_mode = "none" if self.embeds_weights else method.param_mode
        passed = _Passed("packed_params", weights, param_mode)
        params = [*inputs, *state.params, *passed.params]
        with builder.function(name, params, {"num_input": len(inputs) + len(state.params)}):
            with builder.dataflow():
                received = state.unpacked(builder)
                for effect, own in zip(effects, states):
                    effect.set_state([next(received) for _ in own])
                for (_, param), var in zip(self.params, passed.unpacked(builder)):
                    param._expr = var
                arguments = dict(
                    zip(method.arg_names, map(self._argument, method.arg_specs, inputs))
                )
                try:
                    result = _result(_call(method, arguments), name)
                finally:
                    last = [var for effect in effects for var in effect.finalize()]
                output = builder.emit_output((result, last) if last else result)
            builder.emit_func_output(output)
        _require_closed(builder.mod[name], name)

    def _given_dimensions(self, method: specs.MethodSpec) -> dict[str, Any]:
        """The user's own variables, which a string of the same name stands for too."""
        shapes: list[Sequence[Any]] = [param.declared_shape for _, param in self.params]
        shapes += [each.shape for each in method.arg_specs if isinstance(each, specs.Tensor)]
        return {n.name: n for shape in shapes for n in shape if isinstance(n, tir.Var)}

    def _weights(self) -> list[Var]:
        if self.embeds_weights:
            for name, param in self.params:
                self._embed(name, param)
            return []
        infos = (self._tensor_info(p.declared_shape, p.dtype) for _, p in self.params)
        return [Var(name, info) for (name, _), info in zip(self.params, infos)]

    def _embed(self, name: str, param: Parameter) -> None:
        if param not in self._constants:
            self._constants[param] = relax.Constant(np.asarray(param.data))
        param._expr = self._constants[param]
        for declared, size in zip(param.declared_shape, param.shape):
            if isinstance(declared, str):
                known = self._dimensions.setdefault(declared, size)
                if isinstance(known, int) and known != size:
                    raise InvalidValueError(f"{declared!r} is {known}, but {size} in {name!r}")

    def _tensor_info(self, shape: Sequence[Any], dtype: str) -> StructInfo:
        return relax.TensorStructInfo(extents(shape, self._dimensions), dtype)

    def _struct_info(self, name: str, spec: specs.Argument) -> StructInfo:
        match spec:
            case specs.Tensor():
                return self._tensor_info(spec.shape, spec.dtype)
            case specs.Scalar():
                return relax.PrimStructInfo(value=extents([name], self._dimensions)[0])
            case specs.Int():
                return relax.ShapeStructInfo(tuple(extents([name], self._dimensions)))
            case specs.Tuple():
                fields = enumerate(spec.elements)
                return TupleStructInfo(
                    tuple(self._struct_info(f"{name}_{at}", x) for at, x in fields)
                )
        return relax.ObjectStructInfo()

    def _argument(self, spec: specs.Argument, var: Var) -> Any:
        """What the Python method gets for `var`."""
        match spec:
            case specs.Scalar():
                return var.struct_info.value
            case specs.Int():
                return var.struct_info.values[0]
            case specs.Object():
                return spec.object_type(_expr=var, _name=var.name_hint)
            case specs.Tuple():
                places = range(len(spec.elements))
                fields = [self.builder.emit(var[at], f"{var.name_hint}_{at}") for at in places]
                return type(spec.elements)(map(self._argument, spec.elements, fields))
        return Tensor(_expr=var)


class _Passed:
    """Values that a function gets one by one, in one tuple, or not at all."""

    def __init__(self, name: str, values: list[Var], mode: str) -> None:
        self._values, self._is_packed = values, mode == "packed"
        packed = Var(name, TupleStructInfo(tuple(var.struct_info for var in values)))
        self.params = [packed] if self._is_packed else values

    def unpacked(self, builder: relax.BlockBuilder) -> Iterator[Var]:
        for at, var in enumerate(self._values):
            yield builder.emit(self.params[0][at], var.name_hint) if self._is_packed else var


@contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """In the body, the tensors may be made to stand for other values."""
    before = [(tensor, tensor._expr) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, expr in before:
            tensor._expr = expr


def _call(method: specs.MethodSpec, arguments: dict[str, Any]) -> Any:
    """By name if the spec skips an argument that has a default, and otherwise by position."""
    parameters = inspect.signature(method.method).parameters
    leading = [name for name, each in parameters.items() if each.kind < each.KEYWORD_ONLY]
    if set(arguments) <= set(parameters) and list(arguments) != leading[: len(arguments)]:
        return method.method(**arguments)
    return method.method(*arguments.values())


def _result(value: Any, method: str) -> Expr:
    if isinstance(value, list | tuple):
        return relax.Tuple(tuple(_result(field, method) for field in value))
    if not isinstance(value, Tensor | Object):
        raise InvalidTypeError(
            f"{method} must return tensors, objects or tuples of them, not {value!r}"
        )
    return value._expr


def _require_closed(func: Any, name: str) -> None:
    defined = set(func.params)
    for binding in func.bindings():
        has_scopes = isinstance(binding.value, relax.If | relax.While | relax.Function)
        for used in () if has_scopes else operands(binding.value):
            if isinstance(used, Var) and used not in defined:
                raise InvalidValueError(
                    f"{name} uses a value that it does not get, of {used.struct_info}",
                    at=binding.value.span,
                    hint="a parameter must be an attribute of a module, a list of modules an "
                    "nn.ModuleList, and param_mode not 'none'",
                )
        defined.add(binding.var)
