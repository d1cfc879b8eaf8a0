"""A module: a tree of parameters and effects, with methods that can be exported or compiled."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from tensormill.base.errors import InvalidValueError, TVMError, UnsupportedError, located
from tensormill.base.surface import internal
from tensormill.frontend.nn.compiled import CompiledModule
from tensormill.frontend.nn.effects import Effect
from tensormill.frontend.nn.exporter import Exporter
from tensormill.frontend.nn.spec import ModuleSpec
from tensormill.frontend.nn.subroutine import SubroutineMixin
from tensormill.frontend.nn.tensor import (
    Object,
    Parameter,
    Tensor,
    get_default_dtype,
    set_default_dtype,
    wrap_nested,
)

__all__ = [
    "Effect", "Module", "ModuleDict", "ModuleList", "Object", "Parameter", "ParameterDict",
    "ParameterList", "Tensor", "get_default_dtype", "set_default_dtype", "wrap_nested",
]  # fmt: skip

T = TypeVar("T")


class MismatchedKeys(TVMError, KeyError):
    """A state dict does not have exactly the names of a module's parameters."""


@internal("find_all members replace_member")
class Module(SubroutineMixin):
    """Subclass it, keep parameters, effects and other modules in attributes, and write methods."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise UnsupportedError(f"{type(self).__name__} has no forward method")
        return self._call_forward(*args, **kwargs)

    def members(self) -> dict[str, Any]:
        """What the module holds itself, by the names that it has in a state dict."""
        return dict(vars(self))

    def replace_member(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def find_all(self, kind: type[T], prefix: str = "") -> Iterator[tuple[str, T]]:
        """Each member of that kind, at any depth, in the order of assignment, with its path."""
        path = [(self, prefix, iter(self.members().items()))]
        while path:
            _, start, members = path[-1]
            for name, member in members:
                if isinstance(member, kind):
                    yield start + name, member
                elif isinstance(member, Module) and all(member is not up for up, _, _ in path):
                    path.append((member, f"{start}{name}.", iter(member.members().items())))
                    break
            else:
                path.pop()

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """A parameter that is held in two places comes under both names."""
        return self.find_all(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (param for _, param in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        destination = OrderedDict() if destination is None else destination
        destination.update(self.named_parameters(prefix))
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy in arrays, or the data of parameters: all of them, or none if one does not fit.

        Gives the names that are missing and those that are unexpected; `strict` refuses both.
        A tied parameter needs only one of its names.
        """
        own = self.state_dict()
        loaded = {}
        for name in filter(own.__contains__, state_dict):
            value = state_dict[name]
            with located(f"parameter {name!r}"):
                if isinstance(value, Parameter) and (value := value.data) is None:
                    raise InvalidValueError("the parameter to load from has no data")
                loaded[own[name]] = own[name].fitted(value)
        missing = [name for name, param in own.items() if param not in loaded]
        unexpected = [name for name in state_dict if name not in own]
        if strict and (missing or unexpected):
            raise MismatchedKeys(f"missing keys: {missing}; unexpected keys: {unexpected}")
        for param, data in loaded.items():
            param.bind(data)
        return missing, unexpected

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype of every parameter and effect, and of an attribute named `dtype`."""
        for member in self.members().values():
            if isinstance(member, Module | Parameter | Effect):
                member.to(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype

    def export_tvm(self, spec: Any, debug: bool = False, allow_extern: bool = False) -> tuple:
        """The Relax module, and the named parameters in the order in which its functions take them.

        `debug` adds the effect that `print_` and `debug_func` need. With `allow_extern` a third
        item lists the external modules to link, of which there are never any.
        """
        exporter = Exporter(ModuleSpec.from_raw(spec, self), debug)
        exported = exporter.build(), exporter.params
        return (*exported, []) if allow_extern else exported

    def jit(
        self,
        spec: Any,
        device: Any = "cpu",
        pipeline: Any = "default_build",
        out_format: str | None = None,
        debug: bool = False,
    ) -> CompiledModule:
        """Compile the methods of `spec`, with the weights that the module holds.

        `out_format` is "torch", "numpy" or "tvm". By default results are of the kind of the inputs.
        Arrays in the CPU's memory are copied to a GPU, and then the results are copied back.
        """
        return CompiledModule(ModuleSpec.from_raw(spec, self), device, pipeline, out_format, debug)


class _Container(Module):
    """A module whose members are the items of a list or a dict."""

    _items: Any

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = value

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __contains__(self, key: Any) -> bool:
        return key in self._items

    def _keys(self) -> dict[str, Any]:
        keys = self._items if isinstance(self._items, dict) else range(len(self._items))
        return {str(key): key for key in keys}

    def members(self) -> dict[str, Any]:
        return {name: self._items[key] for name, key in self._keys().items()} | vars(self)

    def replace_member(self, name: str, value: Any) -> None:
        if name in vars(self):
            setattr(self, name, value)
        else:
            self._items[self._keys()[name]] = value


class _List(_Container):
    def append(self, item: Any) -> None:
        self._items.append(item)

    def extend(self, items: Any) -> None:
        self._items.extend(items)


class _Dict(_Container):
    def keys(self) -> Any:
        return self._items.keys()

    def values(self) -> Any:
        return self._items.values()

    def items(self) -> Any:
        return self._items.items()

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def update(self, items: Any) -> None:
        self._items.update(items)

    def clear(self) -> None:
        self._items.clear()


class ModuleList(_List):
    """Calling it applies its modules one after another."""

    _items = property(lambda self: self.modules)

    def __init__(self, modules: Any = ()) -> None:
        self.modules = list(modules)

    def forward(self, x: Any) -> Any:
        for module in self.modules:
            x = module(x)
        return x


class ModuleDict(_Dict):
    """Iterating over it gives the modules, as in TVM, and not their names."""

    _items = property(lambda self: self.modules)

    def __init__(self, modules: Any = None) -> None:
        self.modules = OrderedDict(modules or ())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())


class ParameterList(_List):
    _items = property(lambda self: self.params)

    def __init__(self, params: Any = None) -> None:
        self.params = list(params or ())


class ParameterDict(_Dict):
    _items = property(lambda self: self.params)

    def __init__(self, params: Any = None) -> None:
        self.params = OrderedDict(params or ())
