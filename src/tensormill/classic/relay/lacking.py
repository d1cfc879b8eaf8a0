"""The parts of Relay that we do not offer. They import, and say what to do when they are used."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from tensormill.classic.absent import absent, absent_module

_QUANTIZED = "quantize the ONNX model with onnxruntime.quantization, and import that"
_TUPLES = "use tensors and tuples, with If and recursion"
_GRADIENTS = "train with PyTorch, and torch.compile(backend='tensormill')"
OFFLOADING = "offload with Relax's FuseOpsByPattern and RunCodegen, on relay.to_relax(mod)"
ONE_DEVICE = "a model runs on one device; give it as the target"
_BY_COMPUTE = "define it with relay.op.register and register_compute, or import it from ONNX"
_SAVED = "keep a module with tensormill.ir.save_json, and read it with load_json"
_NOT_NEEDED = "leave it out: the build needs no such form"


def _names(prefix: str, table: dict[str, str]) -> dict[str, Any]:
    return {
        x: absent(f"{prefix}.{x}", instead) for instead in table for x in table[instead].split()
    }


def _module(path: str, instead: str, *submodules: str) -> ModuleType:
    return absent_module(f"{__package__}.{path}", f"relay.{path}", instead, *submodules)


_VISION = _module("vision", _BY_COMPUTE)
NAMES = {
    "qnn": _module("qnn", _QUANTIZED, "op", "transform"),
    "quantize": _module("quantize", _QUANTIZED),
    "prelude": _module("prelude", _TUPLES),
    "adt": _module("adt", _TUPLES),
    "ir_pass": _module("ir_pass", "use relay.transform and relay.analysis"),
    "vision": _VISION,
    "random": _module("random", "draw the numbers with NumPy, and pass them as an input"),
    **_names(
        "relay",
        {
            _TUPLES: "Clause Constructor GlobalTypeVar Match PatternConstructor PatternTuple "
            "PatternVar PatternWildcard Prelude RefCreate RefRead RefType RefWrite "
            "TypeCall TypeData",
            _SAVED: "fromtext parse parse_expr",
            _BY_COMPUTE: "invert_permutation matrix_set_diag reverse_sequence segment_sum "
            "sliding_window sparse_to_dense stft strided_set unique unravel_index",
            ONE_DEVICE: "device_copy",
        },
    ),
}
OPERATOR_MODULES = {
    "vision": _VISION,
    "contrib": _module("op.contrib", OFFLOADING, "cutlass", "dnnl", "register", "tensorrt"),
    "strategy": _module("op.strategy", "give a compute to relay.op.register_compute", "generic"),
}
OPERATOR_HOOKS = _names(
    "relay.op",
    {
        "use transform.ConvertLayout; the build also chooses layouts itself": (
            "register_alter_op_layout register_convert_op_layout"
        ),
        _GRADIENTS: "register_gradient",
        OFFLOADING: "register_external_compiler",
    },
)
_FROM_ONNX = (
    "relay.testing has mlp, resnet, mobilenet, vgg and squeezenet; "
    "import any other network with relay.frontend.from_onnx"
)
_NETWORKS = "darknet dcgan densenet dqn inception_v3 lstm resnet_3d synthetic tf yolo_detection"
NETWORKS = {name: _module(f"testing.{name}", _FROM_ONNX) for name in _NETWORKS.split()}
LAYERS = _names(
    "relay.nn",
    {
        _BY_COMPUTE: "batch_to_space_nd correlation deformable_conv2d fifo_buffer "
        "space_to_batch_nd sparse_dense sparse_transpose",
        "use image.resize3d": "upsampling3d",
    },
)
SAMPLERS = _names("relay.image", {_BY_COMPUTE: "affine_grid crop_and_resize dilation2d"})
PASSES = _names(
    "relay.transform",
    {
        _QUANTIZED: "FakeQuantizationToInteger",
        _GRADIENTS: "gradient FirstOrderGradient LazyGradientInit",
        OFFLOADING: "AnnotateTarget MergeCompilerRegions PartitionGraph",
        "use FoldConstant and DeadCodeElimination": "PartialEvaluate",
        _NOT_NEEDED: "EtaExpand LambdaLift ManifestLifetimes ToBasicBlockNormalForm ToCPS",
    },
)
