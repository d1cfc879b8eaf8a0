"""ONNX's standard interface to a runtime, as `onnx.backend.test` and other tools use it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tensormill.api.compile import compile_model
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.coverage import opsets_of, require_supported
from tensormill.runtime.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, model: Model, output_names: Sequence[str]) -> None:
        self.model = model
        self._output_names = output_names  # the graph may list one twice

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the graph's order, or one array. Outputs have names too."""
        names = [spec.name for spec in self.model.inputs]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise InvalidValueError(f"the model takes {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values))
        outputs = self.model.run({name: _plain(value) for name, value in inputs.items()})
        results: list[Any] = [outputs[name] for name in self._output_names]
        return namedtupledict("Outputs", self._output_names)(*results)


def _plain(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class TensormillBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether all its operators are supported."""
        try:
            require_supported(model, opsets_of(model))
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """It takes the options of `compile_model`, and ignores those meant for other runtimes."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not supported", hint='use "CPU"')
        ours = ("target", "shapes", "threads", "constants", "exact")
        options = {name: kwargs[name] for name in ours if name in kwargs}
        return PreparedModel(compile_model(model, **options), [x.name for x in model.graph.output])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The opset is the newest, unless `opset_version` gives one."""
        helper, names = onnx.helper, list(filter(None, node.input))
        if len(inputs) != len(names):
            raise InvalidValueError(f"the node takes {len(names)} inputs, not {len(inputs)}")
        feeds = {name: np.asarray(_plain(value)) for name, value in zip(names, inputs)}
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], "node", infos, results))
        model.opset_import[0].version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = TensormillBackend.is_compatible
prepare = TensormillBackend.prepare
run_model = TensormillBackend.run_model
run_node = TensormillBackend.run_node
supports_device = TensormillBackend.supports_device
