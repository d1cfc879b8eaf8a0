"""What the specification says where the two oracles part. Each ruling's docstring is its reason."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from fuzz.graphs.graph import Node, is_float

Answer = list[np.ndarray] | None


class Unspecified(Exception):
    """The specification leaves the result open, so no graph has this node."""


@dataclass(frozen=True)
class Question:
    node: Node
    opset: int
    operands: list[Any]
    reference: Callable[[], Answer]
    runtime: Callable[[], Answer]

    @property
    def x(self) -> np.ndarray:
        return self.operands[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def has(self, test: Callable[[np.ndarray], np.ndarray]) -> bool:
        return any(test(x).any() for x in self.operands if x is not None and is_float(x.dtype))


Ruling = Callable[[Question], Answer]
Condition = Callable[[Question], Any]
_RULINGS: dict[str, list[tuple[Condition, Ruling]]] = defaultdict(list)


def ruling_on(question: Question) -> Ruling | None:
    return next((ruling for when, ruling in _RULINGS[question.node.kind] if when(question)), None)


def _rules(kinds: str, when: Condition = lambda q: True) -> Callable[[Ruling], Ruling]:
    def register(ruling: Ruling) -> Ruling:
        for kind in kinds.split():
            _RULINGS[kind].append((when, ruling))
        return ruling

    return register


def _has_nan(q: Question) -> bool:
    return q.has(np.isnan)


def _is_not_finite(q: Question) -> bool:
    return q.has(lambda x: ~np.isfinite(x))


def _scatters_extremes(q: Question) -> bool:
    return q.attribute("reduction") in ("max", "min") and _has_nan(q)


@_rules("ArgMax ArgMin Hardmax TopK Unique MaxPool GlobalMaxPool", _has_nan)
@_rules("ScatterElements ScatterND", _scatters_extremes)
def _order_of_nan(q: Question) -> Answer:
    """Nothing says where NaN stands in an order."""
    raise Unspecified


@_rules("Max Min Relu ReduceMax ReduceMin", _has_nan)
def _nan_is_passed_on(q: Question) -> Answer:
    """These are defined as NumPy's, and docs/models.md promises it."""
    return q.reference()


@_rules("Softmax LogSoftmax Hardmax", lambda q: q.opset < 13)
def _softmax_of_a_matrix(q: Question) -> Answer:
    """Before opset 13 the input is coerced to a matrix, which the reference forgets."""
    return q.runtime()


def _is_float_to_integer(q: Question) -> bool:
    return is_float(q.x.dtype) and _cast_dtype(q).kind in "iu"


def _cast_dtype(q: Question) -> np.dtype:
    to = q.attribute("to")
    return q.operands[1].dtype if to is None else helper.tensor_dtype_to_np_dtype(to)


@_rules("Cast CastLike", _is_float_to_integer)
def _cast_saturates(q: Question) -> Answer:
    """Out of range it is undefined. docs/models.md promises to saturate, and 0 for NaN."""
    limits = np.iinfo(_cast_dtype(q))
    numbers = np.nan_to_num(q.x.astype("float64")).ravel().tolist()
    clamped = [min(max(int(number), limits.min), limits.max) for number in numbers]
    return [np.array(clamped, limits.dtype).reshape(q.x.shape)]


@_rules("Clip", _is_not_finite)
def _clip_without_a_bound(q: Question) -> Answer:
    """A bound that is left out clips nothing, where ONNX Runtime takes the largest float."""
    low, high = (*q.operands[1:], q.attribute("min"), q.attribute("max"))[:2]
    return [
        np.minimum(
            np.maximum(q.x, -np.inf if low is None else low), np.inf if high is None else high
        )
    ]


@_rules("QuantizeLinear DynamicQuantizeLinear", _has_nan)
@_rules("DynamicQuantizeLinear", _is_not_finite)
def _code_of_nan(q: Question) -> Answer:
    """No integer is stated for NaN, which an infinite range gives too."""
    raise Unspecified


@_rules("QuantizeLinear", lambda q: q.has(lambda x: abs(x) > 1e6))
def _quantizing_saturates(q: Question) -> Answer:
    """The reference goes through an int32, which overflows before it can saturate."""
    return q.runtime()


@_rules("Loop")
def _scan_outputs_are_stacked(q: Question) -> Answer:
    """They gain an axis for the rounds. The reference joins them along their first instead."""
    return q.runtime()


@_rules("MaxPool", lambda q: _meets_only_the_least(q.runtime()) and q.x.dtype.kind == "f")
def _maximum_of_nothing(q: Question) -> Answer:
    """A window that has only padding and minus infinity has no stated result, nor an index."""
    raise Unspecified


def _meets_only_the_least(answer: Answer) -> bool:
    return answer is None or bool((answer[0] < -3e38).any())


def _has_unit_steps(q: Question) -> bool:
    return {*q.attribute("strides", [1]), *q.attribute("dilations", [1])} == {1}


@_rules("MaxPool", lambda q: _has_unit_steps(q) or q.attribute("auto_pad") == "SAME_LOWER")
def _padding_of_a_max_pool(q: Question) -> Answer:
    """Here the reference departs from the stated output shape, and indexes within one channel."""
    return q.runtime()


@_rules("AveragePool LpPool", lambda q: q.attribute("ceil_mode"))
def _beyond_the_padding(q: Question) -> Answer:
    """What `ceil_mode` adds does not count in PyTorch, which the specification cites."""
    return q.runtime()


@_rules("AveragePool LpPool", _has_nan)
def _nan_is_no_padding(q: Question) -> Answer:
    """The reference pads with NaN, and so drops those of the data too."""
    return q.runtime()


@_rules("Resize Upsample GridSample RoiAlign DFT STFT Det Einsum", _is_not_finite)
def _order_of_the_algebra(q: Question) -> Answer:
    """Nothing says whether a weight of 0 is skipped, or a common factor is taken out of a sum."""
    raise Unspecified


@_rules("RNN GRU LSTM", lambda q: q.attribute("clip") or _is_given(q, 4))
def _clip_and_lengths(q: Question) -> Answer:
    """The reference ignores `clip` and `sequence_lens`."""
    return None if _is_not_finite(q) else q.runtime()


def _is_given(q: Question, position: int) -> bool:
    return position < len(q.operands) and q.operands[position] is not None


@_rules("MeanVarianceNormalization")
def _variance_has_an_epsilon(q: Question) -> Answer:
    """The operator's body adds 1e-9 to the deviation, and ONNX Runtime does not."""
    return q.reference()


@_rules("BatchNormalization", lambda q: q.opset < 14)
def _batch_norm_infers(q: Question) -> Answer:
    """One output means inference. The reference mixes the batch's own statistics in."""
    return q.runtime()


@_rules("ReduceMean", lambda q: not q.x.size)
def _mean_of_nothing(q: Question) -> Answer:
    """The specification calls it undefined."""
    raise Unspecified


@_rules("QLinearConv QLinearMatMul")
def _ties_go_to_even(q: Question) -> Answer:
    """As in QuantizeLinear, before the zero point is added. The reference adds it first."""
    return q.runtime()


def _leaves_gaps(q: Question) -> bool:
    pairs = zip(q.attribute("kernel_shape"), q.attribute("strides"))
    return q.attribute("auto_pad") and any(size < stride for size, stride in pairs)


@_rules("ConvTranspose", _leaves_gaps)
def _negative_padding(q: Question) -> Answer:
    """The stated formula then pads by less than nothing, and does not say what that means."""
    raise Unspecified


@_rules("ConvTranspose", lambda q: q.attribute("group", 1) > 1)
def _bias_of_each_group(q: Question) -> Answer:
    """There is a bias for each filter. The reference gives every group those of the first."""
    return q.runtime()


@_rules("RoiAlign", lambda q: q.opset < 16)
def _regions_are_not_shifted(q: Question) -> Answer:
    """Before opset 16 there is no shift by half a pixel, which the reference applies."""
    return q.runtime()


@_rules("MatMul Gemm", _is_not_finite)
def _zero_times_nan(q: Question) -> Answer:
    """It is NaN, but NumPy's BLAS may skip a factor of 0."""
    return q.runtime()


@_rules("RNN GRU LSTM Attention LayerNormalization LRN", _is_not_finite)
def _formula_passes_nan_on(q: Question) -> Answer:
    """The reference is the stated formula. ONNX Runtime clamps, or reorders it."""
    return q.reference()


def _may_overflow(q: Question) -> bool:
    return not is_float(q.x.dtype) and (q.node.kind == "ReduceProd" or (abs(q.x / 2**15) > 1).any())


@_rules("ReduceMean", lambda q: not is_float(q.x.dtype) and (abs(q.x / 2**40) > 1).any())
def _mean_of_huge_integers(q: Question) -> Answer:
    """Both oracles round the sum to a double, which the specification does not ask for."""
    raise Unspecified


@_rules("ReduceSum ReduceProd ReduceL1 ReduceSumSquare ReduceMean Einsum", _may_overflow)
def _integers_overflow(q: Question) -> Answer:
    """The reference wraps round and ONNX Runtime saturates, and the specification says neither."""
    reference, runtime = q.reference(), q.runtime()
    if not (reference and runtime and np.array_equal(reference[0], runtime[0])):
        raise Unspecified
    return reference


def _has_large_integers(q: Question) -> bool:
    operands = (x for x in q.operands if x is not None and not is_float(x.dtype))
    return any((abs(x / 2**15) > 1).any() for x in operands)


@_rules("Gemm", _has_large_integers)
def _integers_meet_float_factors(q: Question) -> Answer:
    """Nothing says in which type `alpha` and `beta` scale them. The reference takes doubles."""
    raise Unspecified


@_rules("Erf Gelu GeGLU", lambda q: q.x.dtype == "float64" and not q.attribute("approximate"))
def _erf_of_a_double(q: Question) -> Answer:
    """Both oracles work it out in float32."""
    erf = np.vectorize(math.erf, otypes=["float64"])
    if q.node.kind == "Erf":
        return [erf(q.x)]
    return [q.x * (1 + erf(q.x / math.sqrt(2))) / 2 * math.prod(q.operands[1:])]


@_rules("Gelu", lambda q: q.x.dtype == "float64" and q.attribute("approximate") == "tanh")
def _constants_of_a_double(q: Question) -> Answer:
    """The oracles round those of the stated formula to float32."""
    return [q.x * (1 + np.tanh(math.sqrt(2 / math.pi) * (q.x + 0.044715 * q.x**3))) / 2]


@_rules("LogSoftmax", _is_not_finite)
def _row_with_an_infinity(q: Question) -> Answer:
    """The operator's body makes all of it NaN. The reference leaves its maximum out of the sum."""
    axis = q.attribute("axis", -1)
    shifted = q.x - q.x.max(axis, keepdims=True)
    return [shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))]


@_rules("Unsqueeze", lambda q: q.opset < 13)
def _axes_are_of_the_output(q: Question) -> Answer:
    """Their order does not matter, but the reference inserts them one by one."""
    return q.runtime()


@_rules("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", lambda q: not q.x.size)
def _mean_of_no_losses(q: Question) -> Answer:
    """The stated formula divides 0 by 0, and the oracles differ on what that gives."""
    raise Unspecified


@_rules("MatMulInteger", lambda q: not q.x.size)
def _sum_of_nothing(q: Question) -> Answer:
    """It is 0."""
    return q.reference()


@_rules("Pow", _is_not_finite)
def _power_of_an_infinity(q: Question) -> Answer:
    """IEEE 754 makes (-inf) ** 0.5 an infinity. NumPy takes a square root instead."""
    return q.runtime()
