"""The right result of one node, by ONNX's reference and by unoptimised ONNX Runtime.

They are asked node by node, so that a disagreement has one cause, which `rulings` may settle.
"""

import functools
import warnings
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from onnx import helper
from onnx.reference import ReferenceEvaluator

from fuzz.graphs.graph import Node, element_type, is_float, model_of
from fuzz.graphs.rulings import Question, Unspecified, ruling_on

Arrays = Mapping[str, np.ndarray]
Results = list[np.ndarray]

_NEWEST_IN_RUNTIME = 28
_AGREEMENT = 1e-4  # of the largest element. This compares meanings, and is no tolerance of ours.
_LACKS = ("NOT_IMPLEMENTED", "INVALID_GRAPH")  # a kernel for this type, or this new operator


class Invalid(Exception):
    """The node breaks a rule of ONNX, or nothing can run it."""


class Disputed(Exception):
    """The oracles disagree, and no ruling says which is right."""


def _widened(array: np.ndarray) -> np.ndarray:
    """Both oracles round 16-bit floats at each step of an operator, and ours round once."""
    return array.astype("float32") if is_float(array.dtype) and array.itemsize == 2 else array


def _single(array: np.ndarray) -> np.ndarray:
    return array.astype("float32") if is_float(array.dtype) else array


def largest(array: np.ndarray) -> float:
    wide = np.abs(array.astype("float64"))
    return float(wide[np.isfinite(wide)].max(initial=0))


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape or not is_float(ours.dtype):
        return np.array_equal(ours, theirs)
    margin = _AGREEMENT * max(largest(ours), 0.1)
    return np.allclose(ours.astype("float64"), theirs.astype("float64"), 0, margin, equal_nan=True)


class Oracle:
    """For one node, with operands of the dtypes and ranks of `example`."""

    def __init__(self, node: Node, opset: int, example: Arrays) -> None:
        self._node, self._opset, self._example = node, opset, example
        try:
            model = self._model(np.asarray, opset)
            typed = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError as error:
            raise Invalid(str(error)) from None
        kinds = (output.type.tensor_type.elem_type for output in typed.graph.output)
        self._dtypes = [kind and helper.tensor_dtype_to_np_dtype(kind) for kind in kinds]

    def __call__(self, arrays: Arrays, is_checked: bool = True) -> Results:
        """Unless it `is_checked`, ONNX Runtime is believed where it can run: it is quicker."""
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = self._decided(arrays, is_checked)
            return [np.array(x, dtype or None) for x, dtype in zip(results, self._dtypes)]

    def _decided(self, arrays: Arrays, is_checked: bool) -> Results:
        operands = [_widened(arrays[name]) if name else None for name in self._node.inputs]
        question = Question(
            self._node,
            self._opset,
            operands,
            functools.cache(lambda: self._by_reference(arrays)),
            functools.cache(lambda: self._by_runtime(arrays)),
        )
        runtime = question.runtime()  # first, since it checks its operands
        if ruling := ruling_on(question):
            if (results := ruling(question)) is None:
                raise Unspecified(f"the oracle that is right cannot run {self._node.kind}")
            return results
        if runtime and not is_checked and all(x.dtype != "float64" for x in arrays.values()):
            return runtime
        reference = question.reference()
        if reference is None or runtime is None:
            if not (only := reference or runtime):
                raise Invalid(f"neither oracle can run {self._node.kind}")
            return only
        if is_checked and not all(map(_agree, reference, runtime)):
            raise Disputed(f"{self._node} at opset {self._opset}: {arrays} {reference} {runtime}")
        return reference

    def _model(self, convert: Callable[[np.ndarray], np.ndarray], opset: int) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, element_type(convert(x).dtype), [None] * x.ndim)
            for name, x in self._example.items()
        ]
        return model_of([self._node], inputs, self._node.outputs, opset)

    def _by_reference(self, arrays: Arrays) -> Results | None:
        feeds = {name: _widened(array).copy() for name, array in arrays.items()}
        try:
            evaluator = ReferenceEvaluator(self._model(_widened, self._opset))
            return list(map(np.asarray, evaluator.run(None, feeds)))
        except Exception:  # it has many gaps, above all for empty tensors
            return None

    @functools.cached_property
    def _session(self) -> tuple[onnxruntime.InferenceSession, Callable] | None:
        """Where it has no kernel for float64, its float32 still vouches for the meaning."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        for convert in (_widened, _single):
            model = self._model(convert, min(self._opset, _NEWEST_IN_RUNTIME))
            try:
                return onnxruntime.InferenceSession(model.SerializeToString(), options), convert
            except Exception as error:
                if not any(word in str(error) for word in _LACKS):
                    raise Invalid(str(error)) from None
        return None

    def _by_runtime(self, arrays: Arrays) -> Results | None:
        if "bfloat16" in map(str, self._dtypes) and self._node.kind == "Cast":
            return None  # its Python interface cannot return one
        if self._node.kind in ("Einsum", "Unique") and not all(x.size for x in arrays.values()):
            return None  # it would end the process
        if self._session is None:
            return None
        session, convert = self._session
        try:
            return session.run(None, {name: convert(array) for name, array in arrays.items()})
        except Exception as error:
            raise Invalid(str(error)) from None
