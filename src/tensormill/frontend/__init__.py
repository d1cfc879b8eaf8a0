"""Importers: from other systems' models to Relax. TVM calls this package `relax.frontend`."""

from tensormill.base.surface import publish
from tensormill.frontend.common import detach_params

__getattr__, __dir__ = publish(__name__, modules="nn onnx")
