"""Judging the node tests that expect numbers which no specification gives."""

import copy

import numpy as np
import onnx
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

NARROW_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT)
NOISE = 4  # the most that counts as rounding, in units in the last place of the largest element
DRAWS, MOST_DEVIATION = 1000, 0.1  # over six standard errors


def is_one_draw(model):
    """Whether it is `Bernoulli` or that operator's body. Even a seed names no generator."""
    kinds = [node.op_type for node in model.graph.node]
    return kinds in (["Bernoulli"], ["RandomUniformLike", "Greater", "Cast"])


def is_possible_draw(outputs, expected):
    return have_one_form(outputs, expected) and all(np.isin(x, (0, 1)).all() for x in outputs)


def has_right_odds(model, feeds, run):
    """Whether, over many copies of its input, the model gives 1 as often as it should."""
    ((name, chances),) = feeds.items()
    model = copy.deepcopy(model)
    del model.graph.value_info[:]
    for info in (*model.graph.input, *model.graph.output):
        (length,) = info.type.tensor_type.shape.dim
        length.dim_value *= DRAWS
    (draws,) = run(model, {name: np.tile(chances, DRAWS)})
    # The standard's function body asks whether a uniform number is greater than the input.
    odds = chances if model.graph.node[0].op_type == "Bernoulli" else 1 - chances
    shares = draws.reshape(DRAWS, -1).mean(0, "f8")
    return bool((abs(shares - odds) <= MOST_DEVIATION).all())


def have_one_form(outputs, expected):
    forms = (
        [(x.dtype, x.shape) if isinstance(x, np.ndarray) else object() for x in side]
        for side in (outputs, expected)
    )
    return next(forms) == next(forms)


def is_closer(case, feeds, outputs, expected):
    """Whether, wherever the test's tolerance is exceeded, its own rounding error is the larger."""
    if not have_one_form(outputs, expected):
        return False
    try:
        exacts = ReferenceEvaluator(in_float64(case.model)).run(None, widened_feeds(feeds))
    except Exception:  # with no exact answer there is no excuse
        return False
    for ours, theirs, exact in zip(outputs, expected, exacts, strict=True):
        if theirs.dtype not in ("float16", "float32"):
            if not np.array_equal(ours, theirs):
                return False
            continue
        # More than rounding would mean that the evaluator and the test disagree on the meaning.
        noise = NOISE * np.finfo(theirs.dtype).eps * abs(exact).max(initial=0)
        ours, theirs = ours.astype("f8"), theirs.astype("f8")
        if exact.dtype != "float64" or not (abs(theirs - exact) <= noise).all():
            return False
        differs = ~np.isclose(ours, theirs, case.rtol, case.atol)
        our_errors, their_errors = abs(ours - exact), abs(theirs - exact)
        if not (our_errors <= their_errors)[differs].all():
            return False
        if not our_errors.max(initial=0) <= their_errors.max(initial=0):
            return False
    return True


def widened_feeds(feeds):
    return {
        name: x.astype("f8") if x.dtype in ("float16", "float32") else x
        for name, x in feeds.items()
    }


def in_float64(model):
    """The same formula, with no rounding to a narrower float on the way."""
    model = copy.deepcopy(model)
    graph = model.graph
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type in NARROW_FLOATS:
            info.type.tensor_type.elem_type = TensorProto.DOUBLE
    tensors = list(graph.initializer)
    for node in graph.node:
        if node.op_type == "ConstantOfShape" and not node.attribute:
            zero = onnx.numpy_helper.from_array(np.zeros(1))
            node.attribute.append(onnx.helper.make_attribute("value", zero))
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i in NARROW_FLOATS:
                attribute.i = TensorProto.DOUBLE
            tensors += [attribute.t] if attribute.HasField("t") else []
    for tensor in tensors:
        if tensor.data_type in NARROW_FLOATS:
            wide = onnx.numpy_helper.to_array(tensor).astype("f8")
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    return model
