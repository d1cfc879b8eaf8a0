"""A model at the stages between ONNX and its kernels."""

from tensormill.driver.pipeline import graph_pipeline
from tensormill.frontend.onnx import OnnxSource, from_onnx
from tensormill.relax.host import lower_to_host
from tensormill.relax.operator import operator_of
from tensormill.target import Target


def imported(proto):
    return from_onnx(OnnxSource(proto), None)


def operator_names(mod):
    operators = (operator_of(binding.value) for binding in mod["main"].bindings())
    return [operator.name for operator in operators if operator is not None]


def fused_kernels(proto, target="llvm"):
    """The name and the unscheduled function of each kernel call, in order."""
    mod = graph_pipeline(Target(target))(imported(proto))
    return [(name, mod[name]) for name in lower_to_host(mod).sites]
