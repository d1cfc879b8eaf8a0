"""ONNX files, changed in their bytes or in one field. They are imported, and not compiled."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import onnx
import onnx.parser
from google.protobuf.message import DecodeError, Message

from fuzz.files.edits import edit_bytes
from fuzz.files.format import Format
from tensormill.api.onnx_models import open_onnx
from tensormill.frontend.onnx import from_onnx

_HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
_NETWORK = """
    network (float[n, 3] x) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
        product = MatMul(x, w)
        y = Relu(product)
    }
"""
_OTHERS = (
    """
    windows (float[1, 1, 5] x) => (y) <float[1, 1, 2] w = {1, 2}, int64[2] shape = {0, -1}> {
        a = Conv<pads = [1, 0], strides = [1], auto_pad = "NOTSET">(x, w)
        b = MaxPool<kernel_shape = [2]>(a)
        y = Reshape(b, shape)
    }
    """,
    """
    indexing (float[n, 4] x, int64[2] at) => (y, z) <int64[1] one = {1}, int64[1] end = {3}> {
        a = Slice(x, one, end, one)
        b = Gather<axis = 1>(a, at)
        y, c = Split<axis = 1, num_outputs = 2>(b)
        z = Cast<to = 6>(c)
    }
    """,
    """
    nested (float[2] x, bool test) => (y) {
        y = If(test) <
            then_branch = yes () => (a) { a = local.Scale<by = 2.0>(x) },
            else_branch = no () => (b) { b = Constant<value = float[2] {1, 2}>() }
        >
    }
    <domain: "local", opset_import: ["" : 18]>
    Scale <by> (x) => (y) {
        factor = Constant<value_float: float = @by>()
        y = Mul(x, factor)
    }
    """,
)
_NUMBERS = (0, 1, 2, 3, 7, 9, 16, -1, -2, 99, 2**31 - 1, 2**40, 2**63 - 1, -(2**63))
_TEXTS = ("", "x", "y", "n", "{0}", "a\0b", "é\n", "Add", "Loop", "Constant", "Scale", "local")


def small_network() -> onnx.ModelProto:
    return onnx.parser.parse_model(_HEADER + _NETWORK)


def _fields(message: Message) -> Iterator[tuple[Message, Any]]:
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _fields(part)


def _edit_field(model: onnx.ModelProto, random: Random) -> None:
    message, field = random.choice(list(_fields(model)))
    if random.random() < 0.15:
        field = random.choice(list(message.DESCRIPTOR.fields))
    old = getattr(message, field.name)
    texts = {field.TYPE_STRING: _TEXTS, field.TYPE_BYTES: (b"", b"VALID", b"\xff")}
    new = random.choice(texts.get(field.type, _NUMBERS))
    if random.random() < 0.15:
        message.ClearField(field.name)
    elif isinstance(old, Message):
        old.Clear()
    elif isinstance(old, str | bytes | int | float):
        setattr(message, field.name, new)
    elif field.type == field.TYPE_MESSAGE:
        old.append(random.choice(old)) if old and random.random() < 0.7 else old.add()
    else:
        at = random.randrange(len(old) + 1)
        old[at : at + random.randrange(2)] = [new] * random.choice((0, 1, 1))


class OnnxFiles(Format):
    most_edits = 2

    @cached_property
    def originals(self) -> list[bytes]:
        models = (onnx.parser.parse_model(_HEADER + text) for text in (_NETWORK, *_OTHERS))
        return [model.SerializeToString() for model in models]

    def edited(self, content: bytes, random: Random) -> bytes:
        try:
            model = onnx.ModelProto.FromString(content)
            if model.ListFields() and random.random() < 0.8:
                _edit_field(model, random)
                return model.SerializeToString()
        except (DecodeError, ValueError):  # it is no model by now, or the value does not fit
            pass
        return edit_bytes(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        (folder / "model.onnx").write_bytes(content)
        from_onnx(open_onnx(folder / "model.onnx"))
