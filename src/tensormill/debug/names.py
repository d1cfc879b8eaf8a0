"""The values of a run, under the names of the source model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensormill.debug.following import Follower
from tensormill.debug.source import Source
from tensormill.frontend.common import SourceTensor
from tensormill.frontend.onnx.values import Listed, Maybe, Ragged
from tensormill.relax import Constant, Expr, TupleGetItem, Var
from tensormill.runtime.tensor_spec import SHAPE_COLUMN


class _NotComputed(Exception):
    pass


class Names:
    """`values` has the names that have a value in this run. In a loop that is the last round's."""

    def __init__(
        self, source: Source, inputs: Mapping[Var, np.ndarray], follower: Follower
    ) -> None:
        self._inputs, self._follower, self._keys = inputs, follower, source.keys
        self.values: dict[str, Any] = {var.name_hint: array for var, array in inputs.items()}
        self.tensors: dict[str, SourceTensor] = {}
        for name, tensors in source.names.items():
            # A constant has a value whether or not its branch was taken.
            for tensor in sorted(tensors, key=lambda each: not isinstance(each.value, Constant)):
                try:
                    self.values[name], self.tensors[name] = self._value(tensor.value), tensor
                except _NotComputed:
                    continue
        self._by_identity = {id(value): name for name, value in reversed(self.values.items())}
        self._by_node = {tensor.node: name for name, tensor in reversed(self.tensors.items())}

    def name_of(self, array: np.ndarray) -> str | None:
        return self._by_identity.get(id(array))

    def result_of(self, node: str) -> str | None:
        return self._by_node.get(node) if node else None

    def _value(self, form: Any) -> Any:
        match form:
            case Constant(array):
                return array
            case Var() if form in self._inputs:
                return self._inputs[form]
            case Var(name) if self._keys.get(name) in self._follower.values:
                return self._follower.values[self._keys[name]]
            case TupleGetItem(whole, index):
                return self._value(whole)[index]
            case Listed(items=items) | [*items]:
                return [None if each is None else self._value(each) for each in items]
            case Ragged(data, table, _):
                return [_item(self._value(data), row) for row in self._value(table).tolist()]
            case Maybe(is_present, content):
                return self._value(content) if self._value(is_present) else None
            case object(real=Expr() as real, imag=imag):
                return self._value(real) + 1j * self._value(imag)
        raise _NotComputed


def _item(data: np.ndarray, row: list[int]) -> np.ndarray:
    shape = row[SHAPE_COLUMN:][: row[1]]
    return data[row[0] :][: np.prod(shape, dtype=int)].reshape(shape)
