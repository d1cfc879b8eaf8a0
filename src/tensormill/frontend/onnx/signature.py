"""The inputs and outputs of an ONNX graph as those of a Relax function."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tensormill.base.dtype import BOOL, INT64, DataType
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
    located,
)
from tensormill.base.shapes import read_shapes
from tensormill.frontend.onnx.builder import GraphBuilder, shape_of
from tensormill.frontend.onnx.needs import Need, NeedsInputs
from tensormill.frontend.onnx.source import element_type
from tensormill.frontend.onnx.values import Listed, Maybe, Ragged, Value, as_ragged
from tensormill.ir.printer import unused_name
from tensormill.relax import Constant, Expr, TensorStructInfo, Var
from tensormill.relax.instance import require_possible
from tensormill.runtime.feeds import as_array
from tensormill.runtime.tensor_spec import ANY_RANK, SHAPE_COLUMN, TensorSpec
from tensormill.tir import PrimExpr, SizeVar, op

Dimension = int | str | None  # a size, the name of an open dimension, or an unnamed one
Shapes = Mapping[str, Sequence[Dimension]]

_ANONYMOUS = ("", "?", "-1", "None")  # what exporters write for a dimension without a name


@dataclass(frozen=True)
class Declared:
    """What a model says of an input or an output."""

    name: str
    element: int
    shape: Sequence[Dimension] | None
    is_sequence: bool
    is_optional: bool

    @staticmethod
    def of(info: onnx.ValueInfoProto) -> Declared:
        kind = info.type
        if is_optional := kind.HasField("optional_type"):
            kind = kind.optional_type.elem_type
        if is_sequence := kind.HasField("sequence_type"):
            kind = kind.sequence_type.elem_type
        if (field := kind.WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(f"{info.name!r} has a {field}, which is not supported")
        tensor = kind.tensor_type
        shape = list(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Declared(info.name, tensor.elem_type, shape, is_sequence, is_optional)

    def __str__(self) -> str:
        try:
            return str(self.spec)
        except UnsupportedError as error:
            return f"{self.name}: {error.message}"

    @property
    def spec(self) -> TensorSpec:
        with located(repr(self.name)):
            dtype = str(element_type(self.element)) if self.element else "?"
        shape = ANY_RANK if self.shape is None else ("?" if n is None else n for n in self.shape)
        return TensorSpec(self.name, dtype, tuple(shape), self.is_sequence, self.is_optional)


def declared_inputs(
    graph: onnx.GraphProto, shapes: Shapes, constants: Mapping[str, Any]
) -> tuple[list[Declared], dict[str, np.ndarray]]:
    """The inputs that are left to feed, and the values of the others.

    Fixing a named dimension for one input fixes it for all. An initializer that is listed as an
    input is a constant, to which `constants` may give another value.
    """
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    infos = [info for info in graph.input if info.name in constants or info.name not in stored]
    inputs = {info.name: Declared.of(info) for info in infos}
    if len(inputs) != len(infos):
        raise InvalidValueError("two inputs of the model have the same name")
    fixed: dict[Any, int] = {}
    for name, given in read_shapes(shapes).items():
        _require_input(name, inputs, "shapes")
        with located(f"shapes[{name!r}]"):
            shape = _refined(inputs[name].shape, given, fixed)
            inputs[name] = replace(inputs[name], shape=shape)
    arrays = {}
    for name, value in constants.items():
        _require_input(name, inputs, "constants")
        with located(f"constants[{name!r}]"):
            arrays[name] = _constant(inputs.pop(name), value, fixed)
    left = [
        replace(x, shape=x.shape and [fixed.get(n, n) for n in x.shape]) for x in inputs.values()
    ]
    return left, arrays


def _constant(declared: Declared, value: Any, fixed: dict[str, int]) -> np.ndarray:
    if (spec := declared.spec).tensor_count > 1:
        raise UnsupportedError("only a tensor can be given as a constant")
    array = as_array(value, spec)
    if array.dtype.name != (dtype := DataType(spec.dtype).numpy).name:
        raise InvalidTypeError(f"{spec.name!r} must have dtype {spec.dtype}, not {array.dtype}")
    _refined(declared.shape, array.shape, fixed)
    return array.astype(dtype, order="C")


class Inputs:
    """The parameters of the function, and the value that each input of the graph has in it."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        shapes: Shapes,
        constants: Mapping[str, Any],
        dtypes: Mapping[str, str],
        sanitizes: bool,
    ) -> None:
        inputs, arrays = declared_inputs(graph, shapes, constants)
        for name in dtypes:
            _require_input(name, [each.name for each in inputs], "dtype_dict")
        self.params: list[Var] = []
        self.values: dict[str, Value] = {name: Constant(x) for name, x in arrays.items()}
        self.containers = {x.name: x.spec for x in inputs if x.is_sequence or x.is_optional}
        self._sanitizes, self._names = sanitizes, set[str]()
        self._dimensions: dict[str, PrimExpr] = {}
        types = []
        for each in inputs:
            with located(f"input {each.name!r}"):
                types.append(dtypes.get(each.name) or element_type(each.element))
        if unranked := [Need(each.name, "rank") for each in inputs if each.shape is None]:
            raise NeedsInputs("the model leaves a rank open, so its code", unranked)
        for each, dtype in zip(inputs, types):
            with located(f"input {each.name!r}"):
                self.values[each.name] = self._value(each, dtype)

    def _value(self, declared: Declared, dtype: str) -> Value:
        name, shape = declared.name, declared.shape or ()
        if not (declared.is_sequence or declared.is_optional):
            return self._param(name, shape, dtype)
        sizes = [size if isinstance(size, int) else None for size in shape]
        names = iter(part_names(name, declared.spec.tensor_count))
        is_present = self._param(next(names), (), BOOL) if declared.is_optional else None
        content: Value = self._param(next(names), [None] if declared.is_sequence else sizes, dtype)
        if declared.is_sequence:
            table = self._param(next(names), [None, SHAPE_COLUMN + len(sizes)], INT64)
            dims = tuple(None if size is None else op.int64(size) for size in sizes)
            content = Ragged(self.params[-2], table, {len(dims): dims})
        return content if is_present is None else Maybe(is_present, content)

    def _param(self, name: str, shape: Sequence[Dimension], dtype: str) -> Var:
        def extent(dimension: Dimension, axis: int) -> PrimExpr:
            if isinstance(dimension, str):
                return self._dimensions.setdefault(dimension, SizeVar(dimension, INT64))
            return SizeVar(f"{name}_dim{axis}", INT64) if dimension is None else op.int64(dimension)

        info = TensorStructInfo(tuple(map(extent, shape, range(len(shape)))), dtype)
        require_possible(info.shape)
        if self._sanitizes:  # as in TVM, "a.b" is `a_b`, and "0" is `input_0`
            name = name.replace(".", "_")
            name = unused_name(name if name[:1].isidentifier() else f"input_{name}", self._names)
        self._names.add(name)
        self.params.append(Var(name, info))
        return self.params[-1]


def part_names(name: str, count: int) -> list[str]:
    return [f"{name}.{at}" if at else name for at in range(count)]


def container_output(builder: GraphBuilder, name: str, value: Any) -> tuple[TensorSpec, list[Expr]]:
    flag = [value.is_present] if isinstance(value, Maybe) else []
    content = (value.content or Constant(np.zeros((), "float32"))) if flag else value
    if is_sequence := isinstance(content, Listed | Ragged):
        ragged = as_ragged(builder, content)
        tensors, shapes = [ragged.data, ragged.table], list(ragged.shapes.values())
    else:
        tensors, shapes = [content], [] if content.struct_info.ndim < 0 else [shape_of(content)]
    sizes = (None if n is None else op.const_int(n) for dims in shapes for n in dims)
    shape = tuple("?" if size is None else size for size in sizes) if len(shapes) == 1 else ANY_RANK
    dtype = str(tensors[0].struct_info.dtype)
    return TensorSpec(name, dtype, shape, is_sequence, bool(flag)), [*flag, *tensors]


def _require_input(name: str, inputs: Collection[str], option: str) -> None:
    if name not in inputs:
        hint = did_you_mean(str(name), inputs) or f"the inputs are {', '.join(map(repr, inputs))}"
        raise InvalidValueError(f"{option} names {name!r}, which is not an input", hint=hint)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in _ANONYMOUS else dim.dim_param


def _refined(
    declared: Sequence[Dimension] | None, given: Sequence[Dimension], fixed: dict[str, int]
) -> list[Dimension]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        raise InvalidValueError(f"a shape is a sequence of sizes, not {given!r}")
    if declared is not None and len(declared) != len(given):
        raise InvalidValueError(
            f"the input has rank {len(declared)}, but {len(given)} sizes are given"
        )
    shape = []
    for axis, (old, new) in enumerate(zip(declared or [None] * len(given), given)):
        if new is None or isinstance(new, str):
            shape.append(new if old is None else old)
            continue
        if not isinstance(new, numbers.Integral) or not 0 <= new < 2**63:
            raise InvalidValueError(f"{new!r} is not a size", hint="None leaves a dimension open")
        size = fixed.setdefault(old, int(new)) if isinstance(old, str) else old
        if size not in (None, new):
            source = f"{old!r}, which is already given as" if isinstance(old, str) else "fixed at"
            raise InvalidValueError(f"dimension {axis} is {source} {size}, and cannot be {new}")
        shape.append(int(new))
    return shape
