"""Helpers for the tests that TVM's users write. All but `assert_allclose` need pytest."""

from tensormill.base.surface import publish
from tensormill.testing.compare import assert_allclose, assert_prim_expr_equal
from tensormill.testing.decorators import (
    device_enabled,
    enabled_targets,
    exclude_targets,
    fixture,
    known_failing_targets,
    main,
    parameter,
    parameters,
    parametrize_targets,
    requires_cuda,
    requires_cuda_compute_version,
    requires_cudagraph,
    requires_gpu,
    requires_llvm,
    requires_metal,
    requires_multi_gpu,
    requires_opencl,
    requires_package,
    requires_rocm,
    requires_tensorcore,
    requires_vulkan,
    slow,
    uses_gpu,
)

__getattr__, __dir__ = publish(__name__)
