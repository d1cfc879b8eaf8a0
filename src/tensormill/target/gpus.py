"""What a GPU is: each kind's options under TVM's names, and the limits that follow from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.runtime.devices import Device

_KIB = 1024


def _options(threads: int, shared: int, warp: int, arguments: int, **own: Any) -> dict[str, Any]:
    return {
        "max_num_threads": threads,
        "max_shared_memory_per_block": shared,
        "thread_warp_size": warp,  # 1: no use is made of warps
        "max_function_args": arguments,  # the tensors of one kernel
        **own,
    }


# The defaults are what nearly every device of the kind offers. Loading checks them.
OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "cuda": _options(1024, 48 * _KIB, 32, 256, arch="sm_75"),
    "rocm": _options(1024, 64 * _KIB, 32, 256, arch=""),  # a wavefront is one or two such warps
    "opencl": _options(256, 32 * _KIB, 1, 48),
    "metal": _options(256, 32 * _KIB, 32, 8),  # wgpu binds no more tensors on a Mac
    "vulkan": _options(256, 16 * _KIB, 1, 16),
    "opengl": _options(256, 16 * _KIB, 1, 8),
    "webgpu": _options(256, 16 * _KIB, 1, 8),
}
WGSL_KINDS = ("vulkan", "opengl", "webgpu")
SYNONYMS = {"max_threads_per_block": "max_num_threads"}
# TVM has these, and nothing here depends on them.
_HINTS = re.compile(
    r"registers_per_block|l2_cache_size_bytes|support(s|ed)_\w+|max_block_size_[xyz]|"
    r"max_push_constants_size|max_(uniform|storage)_buffer_range|max_per_stage_descriptor_\w+|"
    r"(vulkan_api|max_spirv|driver)_version|(device|driver)_name|device_type|texture_\w+_limit|"
    r"image_base_address_alignment"
)
_NVIDIA_MODELS = {
    r"k[24]0": 35, r"k80": 37, r"m[46]0|gtx-9[5-8]0.*|gtx-titan-x": 52, r"nano|tx1": 53,
    r"g?p100": 60, r"p40?|p\d000|gtx?-10\d\d.*|titan-xp?": 61, r"tx2": 62, r"g?v100|titan-v": 70,
    r"xavier": 72, r"t4|rtx-20\d\d.*|gtx-16\d\d.*|titan-rtx|rtx-[3-68]000": 75, r"a100|a30": 80,
    r"a2|a10g?|a16|a40|rtx-a\d+|rtx-30[5-9]0.*": 86, r"orin.*": 87,
    r"l4|l40s?|rtx-40[5-9]0.*": 89, r"h[12]00": 90, r"b[12]00": 100, r"rtx-50[5-9]0.*": 120,
}  # fmt: skip


class Gpu(NamedTuple):
    max_threads: int  # of one block
    max_shared_bytes: int
    warp_size: int
    max_tensors: int
    has_float64: bool
    compute_capability: int  # of CUDA, as 80 for "sm_80"; or else 0

    @staticmethod
    def of(kind: str, options: Mapping[str, Any]) -> Gpu:
        arch = re.fullmatch(r"sm_(\d{2,3})[af]?", options["arch"] if kind == "cuda" else "sm_00")
        if arch is None:
            raise InvalidValueError(f'-arch must be like "sm_80", not {options["arch"]!r}')
        limits = [key for key in OPTIONS[kind] if key != "arch"]
        for key in limits:
            if options[key] < 1:
                raise InvalidValueError(f"the target option -{key} must be above 0")
        has_float64 = kind in ("cuda", "rocm", "opencl")
        threads, shared, warp, tensors = (options[key] for key in limits)
        return Gpu(threads, shared, warp, tensors, has_float64, int(arch[1]))


def in_our_words(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` without hints and synonyms, and with a kind in place of a tag of TVM's."""
    kind = config["kind"].lower()
    tag = _tagged(kind) if "/" in kind else {"kind": kind}
    if tag["kind"] not in OPTIONS:
        return dict(config)
    synonyms = {**SYNONYMS, **({"mcpu": "arch"} if tag["kind"] == "rocm" else {})}
    options = {synonyms.get(k, k): v for k, v in config.items() if not _HINTS.fullmatch(str(k))}
    if isinstance(options.get("arch"), str):
        options["arch"] = options["arch"].lower()
    if (index := options.pop("from_device", None)) is not None:
        tag |= options_of(Device(f"{tag['kind']}:{index}"))
    return {**tag, **options, "kind": tag["kind"]}


def options_of(device: Device) -> dict[str, Any]:
    """What a device that is present offers."""
    version = device.compute_version
    arch = {"cuda": f"sm_{version.replace('.', '')}", "rocm": version}.get(device.type)
    return {
        "max_num_threads": device.max_threads_per_block,
        "max_shared_memory_per_block": device.max_shared_memory_per_block,
        **({"arch": arch} if arch else {}),
    }


def _tagged(tag: str) -> dict[str, Any]:
    if re.fullmatch(r"apple/m\d.*gpu.*", tag):
        return {"kind": "metal"}
    model = re.sub(r"^nvidia/(nvidia-|geforce-|tesla-|quadro-|jetson-(agx-)?)?", "", tag)
    for pattern, capability in _NVIDIA_MODELS.items():
        if model != tag and re.fullmatch(pattern, model):
            return {"kind": "cuda", "arch": f"sm_{capability}"}
    hint = did_you_mean(tag, ["nvidia/nvidia-a100", "nvidia/geforce-rtx-4090", "apple/m2-gpu"])
    raise InvalidValueError(f"unknown tag {tag!r}", hint=hint or 'spell it out: "cuda -arch=sm_80"')
