"""What the methods of a module take. In place of the classes, plain data will do:

{"decode": {"x": spec.Tensor([1, "width"], "float32"), "total": int, "$": {"param_mode": "packed"}}}
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal

__all__ = ["Int", "MethodSpec", "ModuleSpec", "Object", "Scalar", "Tensor", "Tuple"]

_MODES = ("plain", "packed", "none")


class Int:
    """An integer. It is passed as a shape of one element, and is an open dimension inside."""

    def __repr__(self) -> str:
        return "int"


class Scalar(Int):
    """An `Int` that is passed as a plain number, which makes the call cheaper."""

    def __repr__(self) -> str:
        return "scalar"


@dataclass(repr=False)
class Tensor:
    """Strings in `shape` are open dimensions. Within a method, one name is one dimension."""

    shape: Sequence[Any]
    dtype: str

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@dataclass(repr=False)
class Object:
    """`object_type` is `nn.Object`, or a subclass of it."""

    object_type: type

    def __repr__(self) -> str:
        return "object"


@dataclass(repr=False)
class Tuple:
    """The method gets a list or a tuple, as `elements` is one."""

    name: str
    elements: list[Any] | tuple[Any, ...]

    def __repr__(self) -> str:
        return repr(self.elements)


Argument = Int | Tensor | Object | Tuple


@internal("signature")
@dataclass(repr=False)
class MethodSpec:
    """A mode says how the weights, or the effects, are passed: one by one, as a tuple, or not."""

    method: Callable[..., Any]
    arg_names: list[str]
    arg_specs: list[Argument]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for option in ("param_mode", "effect_mode"):
            if (mode := getattr(self, option)) not in _MODES:
                raise InvalidValueError(f"{option} is one of {_MODES}, not {mode!r}")
        if len(self.arg_names) != len(self.arg_specs):
            raise InvalidValueError(f"the arguments {self.arg_names} need one spec each")
        self.arg_specs = list(map(_argument, self.arg_names, self.arg_specs))

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Callable[..., Any]) -> MethodSpec:
        """An argument that has a default may be left out."""
        if isinstance(spec, MethodSpec):
            return spec
        title = getattr(method, "__name__", "the method")
        _require_mapping(spec, f"the spec of {title}", "its arguments")
        parameters = inspect.signature(method).parameters
        _require_known(spec, [*parameters, "$"], f"{title} has no argument")
        _require_known(spec.get("$", {}), ["param_mode", "effect_mode"], "there is no option")
        for name, each in parameters.items():
            is_optional = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if name not in spec and each.default is each.empty and not is_optional:
                raise InvalidValueError(f"the spec of {title} lacks the argument {name!r}")
        names = [name for name in parameters if name in spec]
        return MethodSpec(method, names, [spec[name] for name in names], **spec.get("$", {}))

    @staticmethod
    def from_torch(args: Sequence[Any], method: Callable[..., Any]) -> MethodSpec:
        """The spec that these sample arguments meet."""
        names = list(inspect.signature(method).parameters)[: len(args)]
        if len(names) < len(args):
            raise InvalidTypeError(f"the method takes {len(names)} arguments, not {len(args)}")
        return MethodSpec.from_raw(dict(zip(names, map(_described, args))), method)

    def signature(self, name: str) -> str:
        arguments = (f"{key}: {spec}" for key, spec in zip(self.arg_names, self.arg_specs))
        return f"{name}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return self.signature("MethodSpec")


@dataclass(repr=False)
class ModuleSpec:
    module: Any
    method_names: list[str]
    method_specs: list[MethodSpec]

    @staticmethod
    def from_raw(spec: ModuleSpec | Mapping[str, Any], module: Any) -> ModuleSpec:
        if isinstance(spec, ModuleSpec):
            return spec
        _require_mapping(spec, "a spec", "methods")
        methods = []
        for name, raw in spec.items():
            if not isinstance(raw, MethodSpec) and not callable(getattr(module, name, None)):
                problem = f"{type(module).__name__} has no method {name!r}"
                raise InvalidValueError(problem, hint=did_you_mean(name, dir(module)))
            methods.append(MethodSpec.from_raw(raw, getattr(module, name, raw)))
        return ModuleSpec(module, list(spec), methods)

    @property
    def methods(self) -> dict[str, MethodSpec]:
        return dict(zip(self.method_names, self.method_specs, strict=True))

    def __repr__(self) -> str:
        lines = (f"  {method.signature(name)}" for name, method in self.methods.items())
        return "\n".join(["ModuleSpec:", *lines])


def _argument(name: str, raw: Any) -> Argument:
    if raw is int or raw is Int or (isinstance(raw, str) and raw == "int"):
        return Int()
    if isinstance(raw, Int | Tensor | Object):
        return raw
    elements = raw.elements if isinstance(raw, Tuple) else raw
    if not isinstance(elements, list | tuple):
        raise InvalidTypeError(
            f"the spec of the argument {name!r} cannot be {raw!r}",
            hint="give nn.spec.Tensor(shape, dtype), int, nn.spec.Object(type), or a list of them",
        )
    specs = [_argument(f"{name}_{at}", each) for at, each in enumerate(elements)]
    return Tuple(name, specs if isinstance(elements, list) else tuple(specs))


def _described(sample: Any) -> Any:
    if isinstance(sample, list | tuple):
        return type(sample)(map(_described, sample))
    if hasattr(sample, "__dlpack__"):
        return Tensor(list(sample.shape), str(sample.dtype).removeprefix("torch."))
    return int if isinstance(sample, int) else sample


def _require_mapping(spec: object, title: str, keys: str) -> None:
    if not isinstance(spec, Mapping):
        raise InvalidTypeError(f"{title} is a dict keyed by the names of {keys}, not {spec!r}")


def _require_known(given: Mapping[str, Any], known: Sequence[str], problem: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidValueError(f"{problem} {name!r}", hint=did_you_mean(name, known))
