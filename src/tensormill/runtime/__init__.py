"""Loading and running generated code. Nothing here imports the compiler."""

from tensormill.base.dtype import DataType
from tensormill.base.registry import PackedFunc
from tensormill.base.surface import publish
from tensormill.runtime import kv_cache, printing, vm_builtins  # for their packed functions
from tensormill.runtime.container import Shape, ShapeTuple, String
from tensormill.runtime.devices import (
    Device,
    cl,
    cpu,
    cuda,
    device,
    enabled,
    ext_dev,
    gpu,
    hexagon,
    metal,
    mtl,
    num_threads,
    opencl,
    opengl,
    rocm,
    vpi,
    vulkan,
    webgpu,
)
from tensormill.runtime.model import Model, TensorSpec, load_model
from tensormill.runtime.model_profile import KernelProfile, Profile
from tensormill.runtime.module import Executable, Module
from tensormill.runtime.module_loading import load_module
from tensormill.runtime.ndarray import NDArray, Tensor, empty, from_dlpack, tensor
from tensormill.runtime.peaks import Peaks
from tensormill.runtime.timing import BenchmarkResult

__getattr__, __dir__ = publish(
    __name__, modules="container module ndarray vm", internal="factory_functions"
)
