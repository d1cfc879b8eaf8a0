"""How far rounding alone can move the results of a graph.

The oracles run it again, and shake each result by as much as a right kernel may be off. So an
element is allowed much only if it is ill-conditioned, as after a cancellation or on the edge of a
`Floor`, and an integer or a copy is allowed nothing.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from fuzz.graphs.graph import Graph, Node, is_float
from fuzz.graphs.oracles import Oracle, largest

_COPIES = """
    Abs Ceil CenterCropPad Compress Concat ConstantOfShape DepthToSpace Dropout Expand EyeLike
    Flatten Floor Gather GatherElements GatherND Hardmax Identity Neg OneHot Pad Reshape
    ReverseSequence Round Scatter Slice SpaceToDepth Split Squeeze TensorScatter Tile Transpose
    Trilu Unsqueeze Where Cast CastLike BitCast
"""
_PICKS = "Clip GlobalMaxPool Max MaxPool Min ReduceMax ReduceMin Relu Sign TopK Unique"
_ARITHMETIC = "Add Sub Mul Div Sqrt Reciprocal DequantizeLinear LeakyRelu PRelu Mod"
_FUNCTIONS = """
    Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Pow Sin Sinh Softsign Tan
"""
# In units of the last place of each element. Any other operator is taken for a sum.
_UNITS = {
    kind: units
    for kinds, units in ((_COPIES, 0), (_PICKS, 0), (_ARITHMETIC, 1), (_FUNCTIONS, 4))
    for kind in kinds.split()
}
_UNITS_OF_A_SUM = 8  # of its largest element, or of the largest of its first operand
_DIVIDES_FIRST = ("QuantizeLinear", "DynamicQuantizeLinear")
_STASHED = ("LayerNormalization", "RMSNormalization", "GroupNormalization")  # in float32
_SAMPLERS = ("GridSample", "Resize")  # whose coordinates the oracles work out in float32
_MARGIN = 3


class Envelope:
    """The least and the most that each element of an output has been."""

    def __init__(self, expected: np.ndarray) -> None:
        self._is_float = is_float(expected.dtype)
        self._expected = self._low = self._high = self._comparable(expected)
        self._may_be_nan = self._expected != self._expected

    def _comparable(self, array: np.ndarray) -> np.ndarray:
        return array.astype("float64") if self._is_float else array

    def widen(self, array: np.ndarray) -> None:
        array = self._comparable(array)
        self._low, self._high = np.fmin(self._low, array), np.fmax(self._high, array)
        self._may_be_nan = self._may_be_nan | (array != array)

    def misses(self, actual: np.ndarray) -> np.ndarray:
        actual, low, high = self._comparable(actual), self._low, self._high
        if self._is_float:
            slack = np.nan_to_num(_MARGIN * (high - low), nan=0, posinf=0)
            low, high = low - slack, high + slack
        return ~np.where(actual != actual, self._may_be_nan, (low <= actual) & (actual <= high))


def _shaken(node: Node, array: np.ndarray, scale: float, noise: np.ndarray) -> np.ndarray:
    if not is_float(array.dtype) or node.kind in _COPIES.split():
        return array
    stored, wide = ml_dtypes.finfo(array.dtype), array.astype("float64")  # type: ignore[no-untyped-call]
    # Where ONNX Runtime has no kernel for float64, its float32 has stood in.
    is_single = np.array_equal(wide, wide.astype("float32"), equal_nan=True)
    working = np.finfo("float32" if is_single or node.kind in _STASHED + _SAMPLERS else "float64")
    error = np.abs(wide) * float(working.eps) * _UNITS.get(node.kind, _UNITS_OF_A_SUM)
    if node.kind not in _UNITS:
        error += max(scale, largest(array)) * float(working.eps) * _UNITS_OF_A_SUM
    if node.kind not in _PICKS.split():
        error += np.abs(wide) * float(stored.eps) + float(stored.smallest_subnormal) * (wide != 0)
    moved = np.where(np.isfinite(wide), wide + error * noise, wide)
    return np.where(moved == 0, np.copysign(0, noise), moved).astype(array.dtype)


def shaken_outputs(graph: Graph, run: int) -> Iterator[list[np.ndarray]]:
    """Without end. They come in pairs that are shaken opposite ways, to cross any edge."""
    given = {name: tensor.arrays[run] for name, tensor in graph.tensors.items()}
    oracles = [Oracle(x, graph.opset, {name: given[name] for name in x.reads}) for x in graph.nodes]
    for trial in itertools.count():
        random, sign = np.random.default_rng(trial // 2), (-1) ** trial
        values = dict(given)

        def noise(like: np.ndarray, random: np.random.Generator = random, sign: int = sign) -> Any:
            return sign * random.choice([-1, 1], like.shape) * random.uniform(0.5, 1, like.shape)

        for node, oracle in zip(graph.nodes, oracles):
            operands = {name: values[name] for name in node.reads}
            first = operands[node.reads[0]]
            if node.kind in _DIVIDES_FIRST:
                operands[node.reads[0]] = _shaken(node, first, 0, noise(first))
            for name, result in zip(node.outputs, oracle(operands, is_checked=False)):
                values[name] = _shaken(node, result, largest(first), noise(result))
        yield [values[name] for name in graph.outputs]
