"""The base of every IR node, and the decorator that derives a node class from its fields.

A field's annotation says all that the generic machinery needs:

    a: PrimExpr                      a child
    body: Stmt | None                a child that may be absent, or plain data instead
    args: tuple[PrimExpr, ...]       a sequence of children
    annotations: Mapping[str, ...]   a mapping whose keys and values may be nodes
    kind: ForKind                    plain data, since ForKind is not a node
    loop_var: Binds[Var]             the variables in it are defined here
    name: Hint[str]                  ignored by structural equality
    reads: Derived[...]              a property of a base class; the constructor drops it

A child whose class has a `coerce` method may be given as anything that this method converts.
"""

from __future__ import annotations

import builtins
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

from tensormill.base.limits import EXPRESSIONS
from tensormill.base.surface import internal
from tensormill.ir.depth import SHALLOW, allow_depth
from tensormill.ir.printer import Printable
from tensormill.ir.span import Span

T = TypeVar("T")
N = TypeVar("N", bound="Node")

Binds = Annotated[T, "binds"]
Hint = Annotated[T, "hint"]
Derived = Annotated[T, "derived"]


class FrozenMap(Mapping[Any, Any]):
    """The value of a mapping field. As in TVM, `attrs.name` is `attrs["name"]`."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def items(self) -> Any:
        return self._items.items()

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._items:
            raise AttributeError(f"there is no attribute {key!r}")
        return self._items[key]

    def __repr__(self) -> str:
        return repr(self._items)


EMPTY_MAP: Mapping[Any, Any] = FrozenMap({})
NODE_CLASSES: dict[str, type[Node]] = {}
_REQUIRED = object()


class Holds(Enum):
    DATA = auto()
    NODE = auto()
    OPTIONAL_NODE = auto()
    NODES = auto()
    OPTIONAL_NODES = auto()
    MAPPING = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Field:
    name: str
    holds: Holds
    default: object
    binds: bool
    is_hint: bool
    coercible: type | None = None

    def required_default(self) -> object:
        if self.default is _REQUIRED:
            raise KeyError(self.name)
        return self.default


if TYPE_CHECKING:

    @dataclass(frozen=True, eq=False, kw_only=True, repr=False)
    class _Spanned(Printable):
        span: Span | None = None

else:

    class _Spanned(Printable):
        __slots__ = ("span",)


@internal("coerce definitions from_fields node_fields node_parameters variable")
class Node(_Spanned):
    """An immutable piece of IR. Nodes hash by identity; see `structural_equal` for content."""

    __slots__ = ()
    node_fields: ClassVar[tuple[Field, ...]] = ()
    node_parameters: ClassVar[tuple[Field, ...]] = ()  # the fields, and those that are derived
    type_key: ClassVar[str]
    _has_loose_data: ClassVar[bool] = False  # whether its data may depart from the annotations

    def children(self) -> Sequence[Node]:
        """The nodes directly below this one, in field order."""
        return ()

    def definitions(self) -> list[Any]:
        """The variables whose scope starts at this node."""
        bound = (getattr(self, field.name) for field in self.node_fields if field.binds)
        parts = (part for value in bound for part in (value if type(value) is tuple else [value]))
        return [part.variable for part in parts if hasattr(part, "variable")]

    def map_children(self, visit: Callable[[Any], Any]) -> Self:
        """This node with `visit` applied to each child; itself if no child changed."""
        return self

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        kept = {field.name: getattr(self, field.name) for field in self.node_fields}
        return self.from_fields(**{**kept, "span": self.span, **changes})

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        derived = {each.name: () for each in cls.node_parameters if each.holds is Holds.NOTHING}
        return cls(**{**derived, **fields})

    def same_as(self, other: object) -> bool:
        return self is other

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """As a flat table, since `pickle` recurses."""
        from tensormill.ir.serial import from_table, to_table

        return from_table, (to_table(self),)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)


# For a child whose class is known to those who use it, and not to the type checker.
if TYPE_CHECKING:
    AnyNode = Any
else:
    AnyNode = Node


class Variable(Node):
    """A node that stands for itself: two variables with equal fields are still different."""

    __slots__ = ()

    @property
    def variable(self) -> Variable:
        """What a `Binds` field defines. A node that wraps a variable has this property too."""
        return self


# How `__post_init__` fills in or normalises a slot of the node that is being built.
set_slot = object.__setattr__


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[N]) -> type[N]:
    """Give `cls` slots, a constructor and child accessors, all generated from its annotations."""
    own = {
        name: _parse_field(cls, name, text)
        for name, annotation in inspect.get_annotations(cls).items()
        if not (text := _spelled(annotation)).startswith("ClassVar")
    }
    parameters = tuple(({field.name: field for field in cls.node_parameters} | own).values())
    fields = tuple(field for field in parameters if field.holds is not Holds.NOTHING)
    own = {name: field for name, field in own.items() if field in fields}
    inherited = {slot for base in cls.__mro__[1:] for slot in vars(base).get("__slots__", ())}
    slots = (*vars(cls).get("__slots__", ()), *(name for name in own if name not in inherited))
    dropped = {*own, *slots, "__dict__", "__weakref__"}
    namespace = {key: value for key, value in vars(cls).items() if key not in dropped}
    type_key = f"{cls.__module__.removeprefix('tensormill.').split('.')[0]}.{cls.__name__}"
    namespace.update(
        __slots__=slots, node_fields=fields, node_parameters=parameters, type_key=type_key
    )
    namespace["__match_args__"] = tuple(field.name for field in fields)
    made: Any = type(cls.__name__, cls.__bases__, namespace)
    _generate_methods(made)
    NODE_CLASSES[type_key] = made
    return made


def _spelled(annotation: Any) -> str:
    """An annotation as text, which it is already under `from __future__ import annotations`."""
    if isinstance(annotation, str):
        return annotation
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return f"{parts[1].title()}[{_spelled(parts[0])}]"
    if origin in (UnionType, typing.Union):
        return " | ".join("None" if part is type(None) else _spelled(part) for part in parts)
    if origin in (tuple, Mapping, ClassVar):
        return f"{origin.__name__}[{', '.join(map(_spelled, parts))}]"
    return "_some_node" if isinstance(annotation, type) and issubclass(annotation, Node) else "int"


def _parse_field(cls: type, name: str, annotation: str) -> Field:
    marked = re.fullmatch(r"(Binds|Hint|Derived)\[(.*)\]", annotation)
    marker, text = marked.groups() if marked else (None, annotation)
    scope = vars(builtins) | vars(sys.modules[cls.__module__])

    def names_a_node(word: str) -> bool:  # a name that is not defined yet is a later node class
        meaning = scope.get(word, Node)
        return isinstance(meaning, type) and issubclass(meaning, Node)

    if marker == "Derived":
        holds = Holds.NOTHING
    elif text.startswith("Mapping["):
        holds = Holds.MAPPING
    elif not any(map(names_a_node, re.findall(r"(?<![\w.])\w+", text))):
        holds = Holds.DATA
    elif text.startswith("tuple["):
        holds = Holds.OPTIONAL_NODES if text.endswith("| None") else Holds.NODES
    else:
        holds = Holds.OPTIONAL_NODE if "|" in text else Holds.NODE
    child = scope.get(re.sub(r"^tuple\[|, \.\.\.\]| \| None$", "", text))
    coercible = child if "coerce" in getattr(child, "__dict__", ()) else None
    default = vars(cls).get(name, _REQUIRED)
    return Field(name, holds, default, marker == "Binds", marker == "Hint", coercible)


# For each kind of field: how it is stored, listed as children, and mapped. `{0}` is its value.
_TEMPLATES = {
    Holds.DATA: ("tuple({0}) if type({0}) is list else {0}", "", ""),
    Holds.NODE: ("{0}", "{0}, ", "visit({0})"),
    Holds.OPTIONAL_NODE: (
        "{0}",
        "*(({0},) if isinstance({0}, Node) else ()), ",
        "visit({0}) if isinstance({0}, Node) else {0}",
    ),
    Holds.NODES: ("tuple({0})", "*{0}, ", "map_nodes({0}, visit)"),
    Holds.OPTIONAL_NODES: (
        "None if {0} is None else tuple({0})",
        "*({0} or ()), ",
        "{0} and map_nodes({0}, visit)",
    ),
    Holds.MAPPING: ("freeze({0})", "*nodes_in({0}), ", "map_mapping({0}, visit)"),
}


_COERCED = "{0} if isinstance({0}, kind_{1}) else kind_{1}.coerce({0})"
_COERCIONS = {
    Holds.NODE: _COERCED.format("{0}", "{0}"),
    Holds.OPTIONAL_NODE: "None if {0} is None else " + _COERCED.format("{0}", "{0}"),
    Holds.NODES: f"tuple([{_COERCED.format('item', '{0}')} for item in {{0}}])",
}
_COERCIONS[Holds.OPTIONAL_NODES] = "None if {0} is None else " + _COERCIONS[Holds.NODES]


def _generate_methods(cls: Any) -> None:
    """Straight-line code for each class: a loop over the fields would slow every pass."""
    fields: tuple[Field, ...] = cls.node_parameters
    scope = {"cls": cls, "set_span": cls.span.__set__, **_HELPERS}
    parameters, stores, listed, mapped, unchanged, arguments = "", "", "", "", "", ""
    for field in fields:
        name = field.name
        if field.holds is Holds.NOTHING:
            parameters, arguments = f"{parameters}{name}, ", f"{arguments}(), "
            continue
        store, listing, mapping = _TEMPLATES[field.holds]
        if field.coercible is not None:
            store, scope[f"kind_{name}"] = _COERCIONS[field.holds], field.coercible
        if field.holds is Holds.NODES and field.default == ():  # TVM's users pass None for these
            store = "() if {0} is None else " + store
        scope[f"set_{name}"] = getattr(cls, name).__set__
        scope[f"default_{name}"] = field.default
        parameters += f"{name}, " if field.default is _REQUIRED else f"{name}=default_{name}, "
        stores += f"    set_{name}(self, {store.format(name)})\n"
        listed += listing.format(f"self.{name}")
        arguments += f"{name}, " if mapping else f"self.{name}, "
        if mapping:
            mapped += f"    {name} = {mapping.format(f'self.{name}')}\n"
            unchanged += f"{name} is self.{name} and "
    finish = "    self.__post_init__()\n" if hasattr(cls, "__post_init__") else ""
    if hasattr(cls, "_depth"):
        finish, scope["set_depth"] = _depth_code(fields) + finish, cls._depth.__set__
    exec(
        f"def __init__(self, {parameters}span=None):\n{stores}    set_span(self, span)\n{finish}"
        f"def children(self):\n    return ({listed})\n"
        f"def map_children(self, visit):\n{mapped}"
        f"    return self if {unchanged}True else cls({arguments}self.span)\n",
        scope,
    )
    for method in ("__init__", "children", "map_children"):
        scope[method].__qualname__ = f"{cls.__name__}.{method}"
        setattr(cls, method, scope[method])


def _depth_code(fields: Sequence[Field]) -> str:
    """A class with a slot `_depth` counts its nesting as it is built, before any pass meets it."""
    code = "    depth = 0\n"
    for field in fields:
        if hasattr(field.coercible, "_depth") and field.holds in (Holds.NODE, Holds.NODES):
            bind = (
                "part = self.{}\n    "
                if field.holds is Holds.NODE
                else "for part in self.{}:\n        "
            )
            code += f"    {bind.format(field.name)}if part._depth > depth: depth = part._depth\n"
    check = f"    if depth > {SHALLOW}: allow_depth(EXPRESSIONS, depth + 1, span)\n"
    return f"{code}{check}    set_depth(self, depth + 1)\n"


def _map_nodes(nodes: tuple[Node, ...], visit: Callable[[Node], Node]) -> tuple[Node, ...]:
    mapped = [visit(child) for child in nodes]
    for new, old in zip(mapped, nodes):
        if new is not old:
            return tuple(mapped)
    return nodes


def _freeze(mapping: Mapping[Any, Any] | None) -> Mapping[Any, Any]:
    if mapping is EMPTY_MAP or not mapping:
        return EMPTY_MAP
    return mapping if type(mapping) is FrozenMap else FrozenMap(mapping)


def _nodes_in(mapping: Mapping[Any, Any]) -> list[Node]:
    return [part for item in mapping.items() for part in item if isinstance(part, Node)]


def _map_mapping(mapping: Mapping[Any, Any], visit: Callable[[Node], Node]) -> Mapping[Any, Any]:
    if mapping is EMPTY_MAP:
        return mapping
    new = {id(child): visit(child) for child in _nodes_in(mapping)}
    if all(id(child) == old for old, child in new.items()):
        return mapping
    return {new.get(id(key), key): new.get(id(value), value) for key, value in mapping.items()}


_HELPERS: dict[str, Any] = {
    "__name__": __name__,  # so that a generated method is not taken for the user's code
    "Node": Node,
    "allow_depth": allow_depth,
    "EXPRESSIONS": EXPRESSIONS,
    "map_nodes": _map_nodes,
    "freeze": _freeze,
    "nodes_in": _nodes_in,
    "map_mapping": _map_mapping,
}
