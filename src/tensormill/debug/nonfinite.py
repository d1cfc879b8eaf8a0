"""Where a NaN or an infinity begins.

The search runs over the tensors of the source model, so it sees neither padding nor spare memory,
and sees each weight as it was before folding and packing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Literal

import numpy as np

from tensormill.debug.closeness import is_float, widened
from tensormill.debug.findings import NonFinite
from tensormill.debug.following import Follower, Step, arrays_in
from tensormill.debug.kernel_runs import KernelRun
from tensormill.debug.names import Names
from tensormill.relax import Constant
from tensormill.relax.expr import operands
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.nn.windows import Convolution
from tensormill.relax.operator import operator_of

_MOST_VALUES_OF_A_MASK = 3  # such as 0, and both infinities


class _Harm(IntEnum):
    NONE = 0
    MASK = 1  # an infinity that the model's author has put there
    INFINITY = 2
    NAN = 3


def _harm_of(array: np.ndarray) -> _Harm:
    if not is_float(array) or np.isfinite(wide := widened(array)).all():
        return _Harm.NONE
    return _Harm.NAN if np.isnan(wide).any() else _Harm.INFINITY


def _harm_of_given(array: np.ndarray) -> _Harm:
    """For an input or a constant. A mask has few values, or else many infinities."""
    if (harm := _harm_of(array)) is not _Harm.INFINITY:
        return harm
    wide = widened(array)
    is_mask = np.isneginf(wide).mean() > 0.25 or len(np.unique(wide)) <= _MOST_VALUES_OF_A_MASK
    return _Harm.MASK if is_mask else harm


def first_nonfinite(
    follower: Follower, names: Names, outputs: Iterable[np.ndarray], suspect: KernelRun | None
) -> NonFinite | None:
    """That which spoils an output, or else the first. `suspect` is a kernel that departs."""
    search = _Search(follower, names)
    spoiled = [x for x in follower.outputs if search.harm_of(x) > _Harm.MASK]
    if steps := list(filter(None, map(follower.step_of, spoiled))):
        return search.described(min(map(search.origin, steps), key=lambda x: x.position), True)
    if spoiled:  # an input or a constant is an output
        name = names.name_of(spoiled[0])
        return _from_given(names, name, search.harm_of(spoiled[0]), None, True)
    if suspect and (harm := max(map(_harm_of, outputs), default=_Harm.NONE)):
        nodes = ", ".join(suspect.nodes)
        return NonFinite(_kind(harm), nodes, suspect.name, suspect.site, None, None, True)
    step = next(filter(search.is_worth_telling, follower.steps), None)
    return search.described(search.origin(step), False) if step else None


class _Search:
    def __init__(self, follower: Follower, names: Names) -> None:
        self._follower, self._names = follower, names
        self._harms: dict[Step, _Harm] = {}
        for step in follower.steps:
            harm = _harm_of(step.value)
            is_product = isinstance(operator_of(step.binding.value), Matmul | Convolution)
            if harm is _Harm.INFINITY and not is_product and self._only_masks(step):
                harm = _Harm.MASK
            self._harms[step] = harm

    def harm_of(self, array: np.ndarray) -> _Harm:
        step = self._follower.step_of(array)
        return self._harms[step] if step else _harm_of_given(array)

    def _only_masks(self, step: Step) -> bool:
        """With no tensor to read, an operator fills with what it was told to."""
        harms = list(map(self.harm_of, _read_by(step)))
        return max(harms, default=_Harm.MASK) is _Harm.MASK

    def is_worth_telling(self, step: Step) -> bool:
        """Minus infinity that comes to nothing has served as a mask, however it was made."""
        is_named = self._names.name_of(step.value) is not None
        harm = self._harms[step]
        return is_named and harm > _Harm.MASK and not (widened(step.value) < np.inf).all()

    def origin(self, step: Step) -> Step:
        while True:
            worst = max(_read_by(step), key=self.harm_of, default=None)
            if worst is None or self.harm_of(worst) <= _Harm.MASK:
                return step
            if (parent := self._follower.step_of(worst)) is None:
                return step
            step = parent

    def described(self, step: Step, reaches_output: bool) -> NonFinite:
        names, harm = self._names, self._harms[step]
        result = names.name_of(step.value) or names.result_of(step.node)
        kernel = step.stored_by or next(iter(step.kernels), None) or self._next_kernel(step)
        least = _Harm.MASK if harm is _Harm.INFINITY else _Harm.INFINITY
        if result and any(self.harm_of(array) >= least for array in _read_by(step)):
            return _from_given(names, result, harm, kernel, reaches_output)
        name, site = (kernel.name, kernel.site) if kernel else (None, None)
        return NonFinite(_kind(harm), step.node, name, site, result, None, reaches_output)

    def _next_kernel(self, step: Step) -> KernelRun | None:
        """For a node that has become a view, or was folded into weights."""
        reached = {step}
        for later in self._follower.steps[step.position :]:
            if not reached.isdisjoint(later.parents):
                if later.kernels:
                    return later.kernels[0]
                reached.add(later)
        return None


def _read_by(step: Step) -> Iterator[np.ndarray]:
    yield from arrays_in(tuple(step.operands.values()))
    yield from (x.array for x in operands(step.binding.value) if isinstance(x, Constant))


def _from_given(
    names: Names, result: str | None, harm: _Harm, kernel: KernelRun | None, reaches_output: bool
) -> NonFinite:
    """Go back by name, through the nodes that the importer has folded."""

    def harm_under(name: str) -> _Harm:
        value = names.values.get(name)
        return _harm_of(value) if isinstance(value, np.ndarray) else _Harm.NONE

    source, node = result, ""
    while source in names.tensors and (tensor := names.tensors[source]).node:
        is_folded = isinstance(tensor.value, Constant)
        if node and not is_folded:
            source = None
            break
        worst = max(tensor.reads, key=harm_under, default=None)
        if worst is None or not harm_under(worst):  # this node has made it
            node, result, source = tensor.node, source, None
            break
        node, source = node or tensor.node, worst
    name, site = (kernel.name, kernel.site) if kernel else (None, None)
    return NonFinite(_kind(harm), node, name, site, result, source, reaches_output)


def _kind(harm: _Harm) -> Literal["NaN", "infinity"]:
    return "NaN" if harm is _Harm.NAN else "infinity"
