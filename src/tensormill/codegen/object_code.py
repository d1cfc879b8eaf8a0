"""What a back end makes of one module."""

from __future__ import annotations

import json
from typing import NamedTuple

from tensormill.runtime.gpu.device_code import kernels_from_json, kernels_to_json
from tensormill.runtime.gpu.driver import DeviceKernel


class ObjectCode(NamedTuple):
    image: bytes  # an object file
    device_kernels: tuple[DeviceKernel, ...] = ()  # those that it launches

    def to_bytes(self) -> bytes:
        return json.dumps(kernels_to_json(self.device_kernels)).encode() + b"\0" + self.image

    @staticmethod
    def from_bytes(content: bytes) -> ObjectCode:
        text, _, image = content.partition(b"\0")
        return ObjectCode(image, kernels_from_json(json.loads(text)))
