"""Finding the adapters that wgpu offers for a kind of device, and opening one."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensormill.base.extras import import_extra
from tensormill.base.temporary import temporary_folder
from tensormill.runtime.gpu.driver import NoDevice, Properties

_BACK_ENDS = {"vulkan": ("Vulkan",), "opengl": ("OpenGL", "OpenGLES"), "metal": ("Metal",)}
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_VULKAN = (
    "install your GPU's Vulkan driver, or libvulkan1 and mesa-vulkan-drivers to run on the CPU"
)
_INSTALL = {
    "vulkan": _VULKAN,
    "webgpu": _VULKAN,
    "opengl": "install your GPU's driver for OpenGL 4.3 and EGL, "
    "or libegl1, libegl-mesa0 and libgl1-mesa-dri to run on the CPU",
    "metal": "Metal runs only on a Mac",
}
_WANTED_FEATURES = {"timestamp-query", "subgroup", "subgroups"}


def package(kind: str) -> Any:
    import_extra("wgpu.backends.wgpu_native", kind, NoDevice)
    return import_extra("wgpu", kind, NoDevice)


@contextmanager
def _no_complaint_from_wayland() -> Iterator[None]:
    """Mesa looks for a display, and without this variable that prints errors."""
    if "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    with temporary_folder() as empty:
        os.environ["XDG_RUNTIME_DIR"] = str(empty)
        try:
            yield
        finally:
            del os.environ["XDG_RUNTIME_DIR"]


def is_opengl(adapter: Any) -> bool:
    return adapter.info["backend_type"] in _BACK_ENDS["opengl"]


@functools.cache
def _all_adapters(wgpu: Any) -> list[Any]:
    """Real GPUs come first, and OpenGL after any other way to the same kind."""
    with _no_complaint_from_wayland():
        found = wgpu.gpu.enumerate_adapters_sync()

    def rank(adapter: Any) -> tuple[int, bool]:
        kind = adapter.info["adapter_type"]
        place = _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown")
        return place, is_opengl(adapter)

    computing = (each for each in found if each.limits["max-compute-workgroups-per-dimension"])
    return sorted(computing, key=rank)


def open_device(kind: str, index: int) -> Any:
    """A device with the best limits that its adapter has."""
    wgpu = package(kind)
    adapters = [
        adapter
        for adapter in _all_adapters(wgpu)
        if kind == "webgpu" or adapter.info["backend_type"] in _BACK_ENDS[kind]
    ]
    if not 0 <= index < len(adapters):
        raise NoDevice(
            f"the device {kind}:{index} does not exist: this machine has {len(adapters)}",
            hint=None if adapters else _INSTALL[kind],
        )
    adapter = adapters[index]
    try:
        features = sorted(_WANTED_FEATURES & set(adapter.features))
        return adapter.request_device_sync(required_features=features)
    except (wgpu.GPUError, RuntimeError) as error:
        raise NoDevice(f"cannot open {kind}:{index} ({adapter.summary}): {error}") from None


def properties_of(device: Any) -> Properties:
    info, limits = device.adapter.info, device.limits
    x, y, z = (limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz")
    return Properties(
        info["device"],
        limits["max-compute-invocations-per-workgroup"],
        (x, y, z),
        limits["max-compute-workgroup-storage-size"],
        warp_size=32 if info["backend_type"] == "Metal" else 1,
        driver_version=info["description"],
        is_software=info["adapter_type"] == "CPU",
    )
