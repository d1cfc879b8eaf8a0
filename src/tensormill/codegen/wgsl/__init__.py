"""Device functions as WGSL, the language of Vulkan, OpenGL and WebGPU targets."""

from tensormill.codegen.wgsl.kernel import kernel_parts

__all__ = ["kernel_parts"]
