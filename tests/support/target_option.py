"""`pytest --target=opencl` runs the operator tests on a device, and `--share=N` one test in N.

A test that asks for float64 of a device without it passes by getting the refusal that says so.
"""

import functools
import os
import re
import zlib

import pytest

import tensormill as tm
from tensormill.base.errors import UnsupportedError
from tensormill.target import Target

_VARIABLE = "TENSORMILL_TESTED_TARGET"  # worker processes inherit it
_asked_for_float64 = []
# These ONNX operators work in float64, always or in some of their forms, whatever they are given.
_WORKING_IN_FLOAT64 = re.compile(
    r"Random\w+|Bernoulli|Multinomial|Dropout|DFT|STFT|\w+Window|MelWeightMatrix|"
    r"Det|Range|Pow|Shrink"
)


def chosen_target():
    return Target(os.environ.get(_VARIABLE, "llvm"))


def choose_target(name):
    """From now on, `tm.compile_model` compiles for `name` unless it is told otherwise."""
    os.environ[_VARIABLE] = name
    tm.device(chosen_target().kind.name).require_present()
    original = tm.compile_model

    @functools.wraps(original)
    def compile_model(model, target=name, *args, **options):
        note_float64(mentions_double(model))
        return original(model, target, *args, **options)

    tm.compile_model = compile_model


def note_float64(is_asked_for):
    _asked_for_float64.extend([True] * is_asked_for)


def mentions_double(message):
    """Whether some part of an ONNX model has that type, or works in it."""
    import onnx

    if not hasattr(message, "ListFields"):
        return False
    if isinstance(message, onnx.NodeProto) and _WORKING_IN_FLOAT64.fullmatch(message.op_type):
        return True
    if isinstance(message, onnx.AttributeProto) and message.name == "reduction":
        return message.s == b"mean"
    if isinstance(message, onnx.AttributeProto) and message.type == message.INT:
        if (message.name, message.i) == ("to", onnx.TensorProto.FLOAT8E8M0):
            return True
        names = ("to", "dtype", "output_datatype", "softmax_precision", "stash_type")
        return message.name in names and message.i == onnx.TensorProto.DOUBLE
    for field, value in message.ListFields():
        if field.name in ("elem_type", "data_type") and value == onnx.TensorProto.DOUBLE:
            return True
        parts = [value] if hasattr(value, "ListFields") else value
        if field.message_type and any(map(mentions_double, parts)):
            return True
    return False


def is_float64_refusal(error):
    gpu = chosen_target().gpu
    lacks_it = gpu is not None and not gpu.has_float64
    return lacks_it and isinstance(error, UnsupportedError) and "float64" in str(error)


def pytest_addoption(parser):
    parser.addoption("--target", help="compile the operator tests for this target")
    parser.addoption("--share", type=int, default=1, help="run a fixed one test in so many")


def pytest_configure(config):
    if name := config.getoption("--target"):
        choose_target(name)


def pytest_collection_modifyitems(config, items):
    one_in = config.getoption("--share")
    left_out = {item for item in items if zlib.crc32(item.nodeid.encode()) % one_in}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _asked_for_float64.clear()
    try:
        return (yield)
    except UnsupportedError as error:
        if not (_asked_for_float64 and is_float64_refusal(error)):
            raise
        item.user_properties.append(("refused", "float64"))


def pytest_report_teststatus(report):
    if report.when == "call" and report.passed and "refused" in dict(report.user_properties):
        return "refused float64", "r", "REFUSED"
    return None
