"""The knobs that a template defines, and one value for each of them."""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any, get_args, get_type_hints

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean, located
from tensormill.base.stored import require_type
from tensormill.base.surface import internal
from tensormill.classic.autotvm.task import entities
from tensormill.classic.autotvm.task.entities import (
    AnnotateEntity,
    Entity,
    InstantiationError,
    OtherOptionEntity,
    ReorderEntity,
    SplitEntity,
)
from tensormill.schedule.sampling import divisors
from tensormill.tir import IterVar, PrimExpr, op

__all__ = [
    "AnnotateEntity",
    "ConfigEntity",
    "ConfigSpace",
    "FallbackConfigEntity",
    "InstantiationError",
    "OtherOptionEntity",
    "ReorderEntity",
    "SplitEntity",
]

_SPLIT_OPTIONS = {"num_outputs", "max_factor", "no_tail", "candidate", "filter"}


@dataclass(eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are defined. The loops of a split have no one length."""

    length: int | None

    @staticmethod
    def of(given: Any) -> VirtualAxis:
        extent = given.dom.extent if isinstance(given, IterVar) and given.dom else given
        if isinstance(extent, VirtualAxis):
            return extent
        if isinstance(extent, IterVar | PrimExpr):
            return VirtualAxis(None if isinstance(extent, IterVar) else op.const_int(extent))
        if not hasattr(extent, "__index__"):
            raise InvalidTypeError(f"expected an axis or its length, not {given!r}")
        return VirtualAxis(operator.index(extent))


class Knob(list[Any]):
    """The values of one knob. For a split, `product` is the length of the axis."""

    product: int | None = None

    @property
    def entities(self) -> list[Any]:
        return self


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays do not fit in a log."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


@internal("values values_at")
class ConfigSpace:
    """What `get_config` gives while a task is created. Each knob reads as its first value."""

    is_fallback = False
    axis = reduce_axis = staticmethod(VirtualAxis.of)

    def __init__(self) -> None:
        self.space_map: dict[str, Knob] = {}
        self.values: dict[str, Any] = {}
        self.errors: list[str] = []
        self.flop = 0.0
        self._filter: Callable[[Mapping[str, Any]], bool] | None = None

    def define_split(
        self, name: str, axis: Any, policy: str = "factors", **options: Any
    ) -> list[VirtualAxis]:
        length = VirtualAxis.of(axis).length
        for word in options.keys() - _SPLIT_OPTIONS:
            hint = did_you_mean(word, _SPLIT_OPTIONS)
            raise InvalidTypeError(f"define_split has no option {word!r}", hint=hint)
        if length is None and policy != "candidate":
            raise InvalidValueError(
                f"the knob {name!r} splits an axis whose length is not a constant",
                hint='give a number in its place, or policy="candidate"',
            )
        self._define(name, lambda: entities.splits(length or 1, policy, **options))
        if name in self.space_map:
            self.space_map[name].product = length
        return [VirtualAxis(None) for _ in self[name].size]

    def define_reorder(
        self, name: str, axes: Sequence[Any], policy: str, **options: Any
    ) -> list[VirtualAxis]:
        self._define(name, lambda: entities.reorders(axes, policy, **options))
        return [VirtualAxis(None) for _ in axes]

    def define_annotate(
        self, name: str, axes: Sequence[Any], policy: str, **options: Any
    ) -> list[VirtualAxis]:
        self._define(name, lambda: entities.annotates(len(axes), policy))
        return [VirtualAxis(None) for _ in axes]

    def define_knob(self, name: str, candidate: Sequence[Any]) -> None:
        if not isinstance(candidate, Iterable):
            raise InvalidTypeError(f"the knob {name!r} needs a list of values, not {candidate!r}")
        self._define(name, lambda: [OtherOptionEntity(_plain(each)) for each in candidate])

    def _define(self, name: str, listed: Callable[[], Sequence[Entity]]) -> None:
        with located(f"the knob {name!r}"):
            if not (values := listed()):
                raise InvalidValueError("no value is left to choose")
        self.space_map[name], self.values[name] = Knob(values), values[0]

    def multi_filter(self, filter: Callable[[Mapping[str, Any]], bool]) -> None:
        """Leave out the configurations for whose values `filter` is false."""
        self._filter = filter

    def add_flop(self, flop: Any) -> None:
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        """Mark this configuration as one that cannot work."""
        self.errors.append(msg)

    def valid(self) -> bool:
        return not self.errors

    @property
    def dims(self) -> list[int]:
        return list(map(len, self.space_map.values()))

    @property
    def range_length(self) -> int:
        return math.prod(self.dims)

    def __len__(self) -> int:
        indices = range(self.range_length)
        return len(indices) if self._filter is None else sum(map(self.is_index_valid, indices))

    def point2knob(self, point: int) -> list[int]:
        """The position of each knob's value. The first knob changes fastest."""
        return [point // math.prod(self.dims[:at]) % size for at, size in enumerate(self.dims)]

    def knob2point(self, knob: Sequence[int]) -> int:
        return sum(place * math.prod(self.dims[:at]) for at, place in enumerate(knob))

    def values_at(self, knob: Sequence[int]) -> dict[str, Any]:
        return {name: values[at] for (name, values), at in zip(self.space_map.items(), knob)}

    def is_index_valid(self, index: int) -> bool:
        return self._filter is None or bool(self._filter(self.values_at(self.point2knob(index))))

    def get(self, index: int) -> ConfigEntity:
        if not 0 <= index < self.range_length or not self.is_index_valid(index):
            raise InvalidValueError(f"the space has no configuration number {index}")
        return ConfigEntity(int(index), self.values_at(self.point2knob(index)))

    def get_rand_index(self) -> int:
        return self.sample_ints(1)[0]

    def sample_ints(self, m: int) -> list[int]:
        """The indices of `m` different configurations."""
        every = range(self.range_length)
        valid = every if self._filter is None else list(filter(self.is_index_valid, every))
        if m > len(valid):
            raise InvalidValueError(f"the space has only {len(valid)} configurations, not {m}")
        return random.sample(valid, m)

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            hint = did_you_mean(name, self.values) or "define it before it is read"
            raise InvalidValueError(f"the configuration has no knob {name!r}", hint=hint)
        return self.values[name]

    def __setitem__(self, name: str, entity: Entity) -> None:
        self.values[name] = entity

    def __contains__(self, name: object) -> bool:
        return name in self.values

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        rows = [
            f"  {at:2} {name}: {len(values)} values, from {values[0]} to {values[-1]}"
            for at, (name, values) in enumerate(self.space_map.items())
        ]
        return "\n".join([f"ConfigSpace (len={len(self)}, space_map=", *rows, ")"])


class FallbackConfigEntity(ConfigSpace):
    """What a template gets when no log has its task."""

    is_fallback = True

    def _define(self, name: str, listed: Callable[[], Sequence[Entity]]) -> None:
        """What the template has set by hand stays."""
        before = dict(self.values)
        super()._define(name, listed)
        self.values |= before

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """From the innermost loop out, the longest that divides and keeps to its limit (or -1)."""
        count, rest = len(self[name].size), self.space_map[name].product
        if rest is None or len(constraints) != count:
            raise InvalidValueError(f"{name!r} needs a constant length, and {count} constraints")
        lengths = []
        for limit in reversed(constraints[1:]):
            lengths.append(max(d for d in divisors(rest) if limit == -1 or d <= limit))
            rest //= lengths[-1]
        self[name] = SplitEntity([rest, *reversed(lengths)])


class ConfigEntity(ConfigSpace):
    """Configuration number `index` of a space."""

    def __init__(self, index: int, values: Mapping[str, Any]) -> None:
        super().__init__()
        self.index, self.values = index, dict(values)

    def _define(self, name: str, listed: Callable[[], Sequence[Entity]]) -> None:
        """A knob that the template has gained since it was tuned takes its first value."""
        if name not in self.values:
            super()._define(name, listed)

    def get_other_option(self) -> dict[str, Any]:
        return {k: v.val for k, v in self.values.items() if isinstance(v, OtherOptionEntity)}

    def get_flatten_feature(self) -> list[float]:
        return [float(each) for entity in self.values.values() for each in entity.features()]

    def to_json_dict(self) -> dict[str, Any]:
        rows = [[name, each.tag, *astuple(each)] for name, each in self.values.items()]
        return {"index": self.index, "code_hash": None, "entity": rows}

    @staticmethod
    def from_json_dict(json_dict: Mapping[str, Any]) -> ConfigEntity:
        kinds = {kind.tag: kind for kind in get_args(Entity)}
        try:
            values = {name: kinds[tag](value) for name, tag, value in json_dict["entity"]}
            for name, entity in values.items():
                [held] = fields(entity)
                annotation = get_type_hints(type(entity))[held.name]
                require_type(getattr(entity, held.name), annotation, name)
            return ConfigEntity(json_dict["index"], values)
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidValueError(f"this is not the JSON of a configuration: {error}") from None

    def __repr__(self) -> str:
        return f"{list(self.values.items())},None,{self.index}"
