"""Stands for the modules of TVM's other networks, and of its helpers for other frameworks."""

from __future__ import annotations

from typing import Any

from tensormill.classic.absent import absent

_INSTEAD = (
    "relay.testing has mlp, resnet, mobilenet, vgg and squeezenet; "
    "import any other network with relay.frontend.from_onnx"
)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return absent(f"{name} of this module of relay.testing", _INSTEAD)
