"""The values of knobs, what each does to a stage, and the policies that list them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tensormill import te
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.surface import internal
from tensormill.schedule.sampling import divisors


class InstantiationError(InvalidValueError):
    """A template cannot work with this configuration."""


@internal("features tag")
@dataclass
class SplitEntity:
    """The lengths of the loops, outermost first. The first is -1, for whatever is left."""

    tag: ClassVar[str] = "sp"
    size: list[int]

    def apply(self, sch: Any, op: Any, axis: Any) -> list[Any]:
        loops = []
        for at in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, factor=math.prod(self.size[at:]))
            loops.append(outer)
        return [*loops, axis]

    def features(self) -> list[float]:
        inner = self.size[1:]
        return [*inner, *(math.prod(inner[at:]) for at in range(len(inner) - 1))]

    def __repr__(self) -> str:
        return repr(self.size)


@internal("features tag")
@dataclass
class ReorderEntity:
    tag: ClassVar[str] = "re"
    perm: list[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[Any]) -> list[Any]:
        order = [axes[at] for at in self.perm if at < len(axes)]
        sch[op].reorder(*order)
        return order

    def features(self) -> list[float]:
        return [self.perm.index(at) for at in sorted(self.perm)]

    def __repr__(self) -> str:
        return repr(self.perm)


@internal("features tag")
@dataclass
class AnnotateEntity:
    """For each axis: "none", "unroll", "vec", or the name of a thread axis."""

    tag: ClassVar[str] = "an"
    anns: list[str]

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[Any],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Any = None,
    ) -> list[Any]:
        for at, (axis, word) in enumerate(zip(axes, self.anns)):
            length = None if axis_lens is None else int(axis_lens[at])
            if word == "unroll":
                if length and max_unroll and length > max_unroll:
                    cfg.raise_error(f"a loop of {length} is too long to unroll")
                sch[op].unroll(axis)
            elif word == "vec":
                if length and vec_size and length not in vec_size:
                    cfg.raise_error(f"a vector cannot have {length} lanes")
                sch[op].vectorize(axis)
            elif word != "none":
                sch[op].bind(axis, te.thread_axis(word))
        return list(axes)

    def features(self) -> list[float]:
        return [word == kind for word in self.anns for kind in ("unroll", "vec")]

    def __repr__(self) -> str:
        return repr(self.anns)


@internal("features tag")
@dataclass
class OtherOptionEntity:
    tag: ClassVar[str] = "ot"
    val: Any

    def features(self) -> list[float]:
        return [self.val] if isinstance(self.val, int | float) else []

    def __repr__(self) -> str:
        return str(self.val)


Entity = SplitEntity | ReorderEntity | AnnotateEntity | OtherOptionEntity


def splits(
    length: int,
    policy: str = "factors",
    num_outputs: int = 0,
    max_factor: int | None = None,
    no_tail: bool | None = None,
    candidate: Sequence[Sequence[int]] = (),
    filter: Callable[[SplitEntity], bool] | None = None,
) -> list[SplitEntity]:
    if policy == "candidate":
        if any(len(sizes) != (num_outputs or len(candidate[0])) for sizes in candidate):
            raise InvalidValueError(f"each candidate must give {num_outputs} lengths: {candidate}")
        entities = [SplitEntity(list(map(int, sizes))) for sizes in candidate]
    else:
        if num_outputs < 1:
            raise InvalidValueError("a split needs num_outputs, the number of loops that it gives")
        powers = [1 << bit for bit in range(length.bit_length())]
        tables = {"factors": divisors(length), "power2": powers}
        tables["verbose"] = sorted({*tables["factors"], *powers})
        factors = [each for each in _of(tables, policy) if each <= (max_factor or length)]
        must_divide = policy == "factors" if no_tail is None else no_tail
        entities = [
            SplitEntity([-1, *reversed(inner)])
            for inner in _products(factors, num_outputs - 1, length)
            if not must_divide or length % math.prod(inner) == 0
        ]
    return [each for each in entities if filter is None or filter(each)]


def _products(factors: Sequence[int], count: int, most: int) -> Iterator[tuple[int, ...]]:
    if count == 0:
        yield ()
        return
    for first in itertools.takewhile(lambda factor: factor <= most, factors):
        yield from ((first, *rest) for rest in _products(factors, count - 1, most // first))


def reorders(
    axes: Sequence[Any],
    policy: str,
    interval: Sequence[int] = (0, 0),
    candidate: Sequence[Sequence[Any]] = (),
    spatial: Sequence[Sequence[Any]] = (),
    reduce: Sequence[Sequence[Any]] = (),
) -> list[ReorderEntity]:
    def places(loops: Sequence[Any]) -> list[int]:
        found = [at for loop in loops for at, axis in enumerate(axes) if axis is loop]
        if len(found) != len(loops):
            raise InvalidValueError("an order names an axis that is not among those to reorder")
        return found

    everything, (start, stop) = list(range(len(axes))), interval
    chains, reductions = list(map(places, spatial)), list(map(places, reduce))
    outers, lasts = [chain[:-1] for chain in chains], [chain[-1:] for chain in chains]
    makers: dict[str, Callable[[], Any]] = {
        "identity": lambda: [everything],
        "all": lambda: itertools.permutations(everything),
        "interval_all": lambda: (
            [*everything[:start], *middle, *everything[stop:]]
            for middle in itertools.permutations(everything[start:stop])
        ),
        "candidate": lambda: map(places, candidate),
        "interleave": lambda: [_woven(outers) + _woven([*lasts, *reductions])],
        "interleave_cuda": lambda: [_woven(outers) + _woven(reductions) + _woven(lasts)],
    }
    return [ReorderEntity(list(order)) for order in _of(makers, policy)()]


def _woven(chains: list[list[int]]) -> list[int]:
    """Each chain is the loops of a split axis. They line up at their innermost loops."""
    ranked = [(at - len(chain), loop) for chain in chains for at, loop in enumerate(chain)]
    return [loop for _, loop in sorted(ranked, key=lambda pair: pair[0])]


def annotates(count: int, policy: str) -> list[AnnotateEntity]:
    if policy in ("bind_gpu", "bind_gpu_virtual", "locate_cache"):
        raise UnsupportedError(
            f"define_annotate has no policy {policy!r} here",
            hint="call bind or compute_at in the template, as a define_knob says",
        )
    words = {"try": "none", "none": "none", "unroll": "unroll", "vec": "vec"}
    if not set(policy.split("_")) <= words.keys():
        raise InvalidValueError(f'a policy joins {", ".join(words)}, as "try_vec" does: {policy!r}')
    every = itertools.product([words[each] for each in policy.split("_")], repeat=count)
    return [AnnotateEntity(list(anns)) for anns in every if anns.count("vec") <= 1]


def _of(policies: dict[str, Any], policy: str) -> Any:
    if policy not in policies:
        raise InvalidValueError(f"the policy is one of {', '.join(policies)}, not {policy!r}")
    return policies[policy]
