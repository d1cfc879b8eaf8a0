"""The ONNX importer."""

from tensormill.base.surface import publish
from tensormill.frontend.onnx import (
    activation_ops,
    attention,
    cast_ops,
    control_flow,
    creation_ops,
    index_ops,
    math_ops,
    matrix_ops,
    microsoft,
    microsoft_attention,
    ngrams,
    norms,
    quantized_contrib,
    quantized_ops,
    random_ops,
    recurrent,
    reduction_ops,
    resize,
    sequence_ops,
    shape_ops,
    signal_ops,
    slice_ops,
    vision,
    window_ops,
)
from tensormill.frontend.onnx.graph import from_onnx
from tensormill.frontend.onnx.source import OnnxSource

__getattr__, __dir__ = publish(__name__, internal="OnnxSource")
