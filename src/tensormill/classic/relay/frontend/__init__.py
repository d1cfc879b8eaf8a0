"""Relay's importers. The one importer of each format makes Relax, which is then shown as Relay."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.extras import require_extra
from tensormill.base.surface import publish
from tensormill.classic.absent import absent
from tensormill.classic.relay.reader import from_relax
from tensormill.classic.relay.ty import Any as AnyExtent
from tensormill.frontend.common import detach_params
from tensormill.ir import IRModule
from tensormill.runtime import Tensor

Imported = tuple[IRModule, dict[str, Tensor]]


def _through_onnx(name: str, converter: str) -> Any:
    instead = f"convert the model to ONNX with {converter}, and use relay.frontend.from_onnx"
    return absent(f"relay.frontend.{name}", instead)


from_tensorflow = _through_onnx("from_tensorflow", "tf2onnx")
from_keras = _through_onnx("from_keras", "tf2onnx")
from_tflite = _through_onnx("from_tflite", "tf2onnx")
from_mxnet = _through_onnx("from_mxnet", "mxnet.onnx")
from_paddle = _through_onnx("from_paddle", "paddle2onnx")
from_oneflow = _through_onnx("from_oneflow", "oneflow-onnx")
from_coreml = _through_onnx("from_coreml", "onnxmltools")
from_caffe = _through_onnx("from_caffe", "a converter for Caffe")
from_caffe2 = _through_onnx("from_caffe2", "a converter for Caffe2")
from_darknet = _through_onnx("from_darknet", "a converter for Darknet")


def from_onnx(
    model: Any,
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> Imported:
    """The module, and the weights that are its parameters: none, with `freeze_params`.

    A dimension that `shape` does not fix, or gives as `relay.Any()`, stays open.
    `convert_config` is only a hint.
    """
    from tensormill.frontend import onnx  # each importer takes a while to load

    if export_node_renamed_model_path is not None:
        raise UnsupportedError("the importer renames no node, so it has no such model to write")
    if isinstance(shape, Mapping):
        stored = {each.name for each in getattr(getattr(model, "graph", None), "initializer", ())}
        shape = {name: _sizes(sizes) for name, sizes in shape.items() if name not in stored}
    elif shape is not None:
        raise InvalidTypeError("shape must be a dict from input name to shape")
    return _in_relay(onnx.from_onnx(model, shape, dtype, opset, not freeze_params, False))


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, Any] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: str | None = None,
    preserve_pytorch_scopes: bool = False,
) -> Imported:
    """The module of what `torch.jit.trace` has made, and its weights under their own names.

    `input_infos` has `(name, shape)` or `(name, (shape, dtype))` for each input.
    """
    require_extra("torch", "from_pytorch")
    from tensormill.classic.relay.frontend.torchscript import script_graph

    if custom_convert_map:
        raise UnsupportedError(
            "from_pytorch takes no converters that are written in Relay",
            hint="relax.frontend.torch.from_exported_program takes a custom_convert_map",
        )
    if keep_quantized_weight or export_renamed_c_graph_path is not None:
        raise UnsupportedError(
            "from_pytorch has neither keep_quantized_weight nor export_renamed_c_graph_path"
        )
    separator = "_" if use_parser_friendly_name else "."
    return _in_relay(script_graph(script_module, input_infos, default_dtype, separator))


def _sizes(shape: Any) -> Any:
    def size(extent: Any) -> Any:
        if isinstance(extent, tir.IntImm):
            return extent.value
        return None if isinstance(extent, AnyExtent) else getattr(extent, "name", extent)

    return list(map(size, shape)) if isinstance(shape, list | tuple) else shape


def _in_relay(graphs: IRModule) -> Imported:
    graphs, weights = detach_params(graphs)
    data, params = weights.get("main", []), graphs["main"].params
    names = [param.name_hint for param in params[len(params) - len(data) :]]
    return from_relax(graphs), dict(zip(names, data))


__getattr__, __dir__ = publish(
    __name__, modules="common", internal="absent AnyExtent IRModule Tensor detach_params from_relax"
)
