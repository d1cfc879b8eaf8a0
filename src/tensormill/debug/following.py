"""The reference evaluation of the source model, which follows the compiled run.

Wherever a kernel has stored one of the source's tensors, the reference goes on with the stored
value in place of its own. So rounding errors never pile up, each comparison spans about one kernel,
and a tensor that fusion removed is computed from the operands that the kernel really had.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.debug.closeness import Difference, Expected, Noise, distances, tolerance_of
from tensormill.debug.kernel_runs import KernelRun
from tensormill.debug.layouts import arrangements
from tensormill.ir import IRModule
from tensormill.relax import Function, Var
from tensormill.relax.evaluation import evaluate, evaluate_expr
from tensormill.relax.expr import Binding, operands
from tensormill.relax.mutator import all_bindings
from tensormill.relax.op.groups import DecodeGroups
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.nn.windows import Convolution
from tensormill.relax.op.uniform import FreshKey
from tensormill.relax.operator import operator_of

Key = tuple[str, str]  # a variable's name and its node, which copies of the variable keep

_GROUPED_TOLERANCE = 0.15  # a product with quantized weights rounds its data to 8 bits too
_MOST_MISSES = 2  # of kernels in a row


@dataclass(eq=False)
class Step:
    """A tensor that a binding has computed."""

    position: int
    binding: Binding
    part: int  # among the tensors of the binding's value
    value: np.ndarray
    operands: Mapping[Var, Any]
    sizes: Mapping[tir.Var, Any]
    parents: list[Step]
    tolerance: float
    kernels: list[KernelRun]  # those that work on its node
    stored_by: KernelRun | None = None  # then `value` is that kernel's
    difference: Difference | None = None  # of that kernel's value from the right one
    missed: tuple[KernelRun, Difference] | None = None  # the kernel ends here, with other values
    unmatched: tuple[KernelRun, Difference] | None = None  # the same, but it only might end here
    _missed_before: list[KernelRun] = field(init=False)  # since the last values that agreed

    def __post_init__(self) -> None:
        unstored = [step for step in self.parents if step.stored_by is None]
        runs = {run for step in unstored for run in step._missed_before}
        runs.update(step.missed[0] for step in unstored if step.missed)
        self._missed_before = list(runs)[:_MOST_MISSES]

    @property
    def node(self) -> str:
        return node_of(self.binding)

    def stretch(self) -> list[Step]:
        """This step and those behind it, back to the values that kernels have stored, in order."""
        found, waiting = {self}, [self]
        while waiting:
            new = {x for x in waiting.pop().parents if x.stored_by is None} - found
            found |= new
            waiting += new
        return sorted(found, key=lambda step: step.position)

    def is_hopeful(self) -> bool:
        """A pass may mean a kernel to store other values, but a later one then makes up for it."""
        return len(self._missed_before) < _MOST_MISSES

    def adopt(self, run: KernelRun, actual: np.ndarray, expected: Expected) -> None:
        self.difference = run.difference and expected.difference(actual, tries_noise=False)
        self.value, self.stored_by, self.missed = np.array(actual, order="C"), run, None
        for earlier in self.stretch():
            if earlier.missed and earlier.missed[0] in self.kernels:
                earlier.missed = None


def node_of(binding: Binding) -> str:
    return str(binding.value.span or binding.span or "")


def key_of(binding: Binding) -> Key:
    return binding.var.name_hint, node_of(binding)


def arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif type(value) is tuple:
        yield from (array for part in value for array in arrays_in(part))


def _mapped(change: Callable[[np.ndarray], np.ndarray], value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_mapped(change, part) for part in value)
    return change(value) if isinstance(value, np.ndarray) else value


class Follower:
    """Evaluates `mod`. A tensor is known by its identity, which loops and tuples keep."""

    def __init__(
        self, mod: IRModule, args: Sequence[Any], runs: Sequence[KernelRun], tolerance: float
    ) -> None:
        self._mod, self._tolerance = mod, tolerance
        self._sites = _sites_by_node(runs)
        self._users: dict[Any, list[Binding]] = defaultdict(list)
        for func in mod.functions_of(Function).values():
            self._users.update((result, []) for result in operands(func.body.body))
            for binding in all_bindings(func):
                for operand in operands(binding.value):
                    self._users[operand].append(binding)
        self._rounds: Counter[Var] = Counter()
        self._by_identity: dict[int, Step] = {}
        self.steps: list[Step] = []
        self.values: dict[Key, Any] = {}  # the latest of each variable
        self.outputs = list(arrays_in(evaluate(mod, *args, observer=self._observe)))

    def step_of(self, array: np.ndarray) -> Step | None:
        """None for an input or a constant."""
        return self._by_identity.get(id(array))

    def expected(self, step: Step) -> Expected:
        return Expected(step.value, step.tolerance, partial(self._with_noise, step))

    def _observe(
        self, binding: Binding, value: Any, values: Mapping[Var, Any], sizes: Mapping[tir.Var, Any]
    ) -> Any:
        given: Any = {x: values[x] for x in operands(binding.value) if x in values}  # type: ignore[index]
        read = [array for operand in given.values() for array in arrays_in(operand)]
        parents = list(filter(None, map(self.step_of, read)))
        sites = self._sites.get(node_of(binding), ())
        # In a loop, the nth value of a binding goes with the nth call of a kernel.
        nth = self._rounds[binding.var]
        self._rounds[binding.var] += 1
        kernels = [site[nth] for site in sites if nth < len(site)]
        kernels.sort(key=lambda run: run.position)
        parts = {id(array): at for at, array in enumerate(arrays_in(value))}

        def follow(array: np.ndarray) -> np.ndarray:
            if self.step_of(array) or any(array is each for each in read):
                return array
            place = len(self.steps), binding, parts[id(array)]
            tolerance = self._tolerance_for(binding, array, parents)
            step = Step(*place, array, given, dict(sizes), parents, tolerance, kernels)
            self._adopt(step)
            self.steps.append(step)
            self._by_identity[id(step.value)] = step
            return step.value

        value = _mapped(follow, value)
        self.values[key_of(binding)] = value
        return value

    def _tolerance_for(self, binding: Binding, array: np.ndarray, parents: list[Step]) -> float:
        inherited = [step.tolerance for step in parents if step.stored_by is None]
        is_grouped = isinstance(operator_of(binding.value), DecodeGroups)
        return tolerance_of(
            array, max(self._tolerance, _GROUPED_TOLERANCE * is_grouped, *inherited)
        )

    def _adopt(self, step: Step) -> None:
        """Take a kernel's value if one agrees. Noise is tried only where a kernel should end."""
        expected = self.expected(step)
        is_random = isinstance(operator_of(step.binding.value), FreshKey)
        going_on = self._sites_that_go_on(step) if step.kernels and not is_random else set()
        ending = [run for run in step.kernels[::-1] if run.site not in going_on]
        offers = [(run, *pair) for run in ending for pair in _offers(run, step.value)]
        for run, defined, actual in offers:
            if is_random or expected.is_near(defined):
                step.adopt(run, actual, expected)
                return
        last = [offer for offer in offers if offer[0] is step.kernels[-1]]
        users = self._users.get(step.binding.var)
        is_inner = users is None or any(step.node == node_of(user) != "" for user in users)
        if offers and not is_inner:
            own = (defined for run, defined, _ in offers if run is offers[0][0])
            differences = filter(None, (expected.difference(x, tries_noise=False) for x in own))
            step.unmatched = offers[0][0], min(differences, key=_badness)
        if not last or is_inner or len(ending) < len(step.kernels):
            return
        is_hopeful, misses = step.is_hopeful(), []
        for run, defined, actual in last:
            if (difference := expected.difference(defined, is_hopeful)) is None:
                step.adopt(run, actual, expected)
                return
            misses.append((difference, defined))
        difference, wrong = min(misses, key=lambda miss: _badness(miss[0]))
        # The last kernel may only have moved these values into another layout.
        holders = (run for run, defined, _ in offers[::-1] if not distances(defined, wrong).any())
        step.missed = next(holders), difference

    def _sites_that_go_on(self, step: Step) -> set[int]:
        """Those that complete a user of the value, or of a view of it, and so store another."""
        seen, waiting, found = set(), list(self._users.get(step.binding.var, ())), set()
        while waiting:
            if (user := waiting.pop()).var in seen:
                continue
            seen.add(user.var)
            if sites := self._sites.get(node_of(user)):
                found.add(sites[-1][0].site)
            else:
                waiting += self._users.get(user.var, ())
        return found

    def _with_noise(self, last: Step, noise: Noise) -> np.ndarray:
        moved: dict[int, np.ndarray] = {}
        for step in last.stretch():
            values = {
                var: _mapped(lambda array: moved.get(id(array), array), value)
                for var, value in step.operands.items()
            }
            operator = operator_of(step.binding.value)
            if operator is None or isinstance(operator, FreshKey):
                continue
            whole = evaluate_expr(step.binding.value, self._mod, values, step.sizes)
            result = list(arrays_in(whole))[step.part]
            shrinks = any(result.size < x.size for x in arrays_in(tuple(values.values())))
            is_sum = isinstance(operator, Matmul | Convolution) or (shrinks and step.parents != [])
            moved[id(step.value)] = noise(result, step.tolerance, is_sum)
        return moved.get(id(last.value), last.value)


def _sites_by_node(runs: Iterable[KernelRun]) -> dict[str, list[list[KernelRun]]]:
    """For each node of the model, the runs of each site that computes it."""
    sites = defaultdict(list)
    for run in runs:
        sites[run.site].append(run)
    index = defaultdict(list)
    for site in sites.values():
        for node in site[0].nodes:
            index[node].append(site)
    return index


def _offers(run: KernelRun, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """What the kernel should have stored and what it has, in each way that fits `wanted`.

    The former finds the layout, so that a faulty kernel's wrong values can be read too.
    """
    for defined, actual in zip(run.defined or run.results, run.results):
        for arrange in arrangements(defined, wanted):
            yield arrange(defined), arrange(actual)


def _badness(difference: Difference) -> tuple[int, float]:
    return difference.count, abs(difference.actual - difference.expected)
