"""A kernel's WGSL as pipelines, in the forms that its launches and the device call for."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from tensormill.runtime.gpu import webgpu_abi
from tensormill.runtime.gpu.driver import DeviceKernel, source_of

LLVMPIPE_ROUNDS = 65535
_LOOP = re.compile(r"^ *(loop|while) ", re.MULTILINE)
_INTEL = 0x8086  # its compilers choose the size of a subgroup for each shader

# The loops of a thread share one count of rounds in llvmpipe. When that is spent, each loop ends
# after its first round, in silence. So a short loop at the end shows whether that happened.
_WATCH = """\
  var tm_rounds = 0u;
  loop {{ tm_rounds++; if tm_rounds >= tm_watch[1] {{ break; }} }}
  if tm_rounds < tm_watch[2] {{ tm_watch[0] = {number}u; }}
}}
@group(1) @binding(0) var<storage, read_write> tm_watch: array<u32, 3>;
"""
# The number of a program, and then the rounds: twice, or a compiler would see that they agree.
WATCH_AT_REST = np.array([0, 4, 4], np.uint32)

_SUBGROUP_PROBE = """\
@group(0) @binding(0) var<storage, read_write> wrong: atomic<u32>;
@compute @workgroup_size({0}, {1}, {2})
fn probe(@builtin(local_invocation_index) rank: u32) {{
  for (var mask = 1u; mask < 128u; mask *= 2u) {{
    if subgroupShuffleXor(rank + 1u, mask) != (rank ^ mask) + 1u {{ atomicOr(&wrong, mask); }}
  }}
}}
"""

# Copies that WebGPU refuses: inside one buffer, or not of whole words. A thread makes one word.
COPY_THREADS = 64
COPY_KERNEL = DeviceKernel(
    "copy",
    (
        f"""\
@group(0) @binding(0) var<storage, read_write> copied: array<u32>;
@group(0) @binding(1) var<storage, read> original: array<u32>;
@group(0) @binding(2) var<uniform> launch: array<vec4u, 2>;
@compute @workgroup_size({COPY_THREADS})
fn copy(@builtin(global_invocation_id) id: vec3u) {{
  let start = launch[0].y * 16u + launch[0].w;
  let origin = launch[0].z * 16u + launch[1].x;
  let size = launch[1].y;
  let at = start / 4u + launch[0].x * {COPY_THREADS}u + id.x;
  if at * 4u < start + size {{
    let done = vec4u(at * 4u - start) + vec4u(0u, 1u, 2u, 3u);
    let byte = origin + select(vec4u(), done, done < vec4u(size));
    let cell = byte / 4u;
    let words = vec4u(original[cell.x], original[cell.y], original[cell.z], original[cell.w]);
    let places = vec4u(0u, 8u, 16u, 24u);
    let bytes = select(vec4u(copied[at]) >> places, words >> (byte % 4u * 8u), done < vec4u(size));
    let parts = (bytes & vec4u(255u)) << places;
    copied[at] = parts.x | parts.y | parts.z | parts.w;
  }}
}}""",
    ),
    (COPY_THREADS, 1, 1),
    0,
    ("uint8", "uint8"),
    ("uint32", "uint32", "uint32"),  # how far into each span the bytes begin, and their count
)


class Pipeline(NamedTuple):
    code: Any
    layout: Any  # of the group of its arguments
    is_watched: bool  # then it takes a second group


class Program:
    """`number` is what it leaves in the watch's buffer if the device cuts its loops short."""

    def __init__(self, device: Any, kernel: DeviceKernel, number: int | None) -> None:
        self._device, self._kernel = device, kernel
        self._source = _with_subgroups(device, kernel, source_of([kernel]))
        self._is_watched = number is not None and bool(_LOOP.search(self._source))
        if self._is_watched:
            # Spare lanes of llvmpipe's vectors load zeros, and might never leave a `While`.
            spare = rf"if !\1 | (tm_local.x >= {kernel.threads[0]}u) {{ break; }}"
            source = re.sub(r"if !(\w+) \{ break; \}", spare, self._source)
            self._source = source.rstrip().removesuffix("}") + _WATCH.format(number=number)
        found = re.findall(r"@binding\((\d+)\) var<storage, read_write>", kernel.parts[-1])
        self.written = frozenset(map(int, found))
        self._module = device.create_shader_module(label=kernel.name, code=self._source)
        self._pipelines: dict[frozenset[int], Pipeline] = {}

    def pipeline(self, writable: frozenset[int]) -> Pipeline:
        """WebGPU wants all the bindings of one buffer to be `writable`, if any is."""
        if writable not in self._pipelines:
            self._pipelines[writable] = self._compiled(writable)
        return self._pipelines[writable]

    def _compiled(self, writable: frozenset[int]) -> Pipeline:
        device, name, module = self._device, self._kernel.name, self._module
        if writable != self.written:
            pattern = rf"(@binding\((?:{'|'.join(map(str, writable))})\) var<storage, read)>"
            source = re.sub(pattern, r"\1_write>", self._source)
            module = device.create_shader_module(label=name, code=source)
        places = range(len(self._kernel.tensors))
        kinds = ["storage" if at in writable else "read-only-storage" for at in places]
        layouts = [group_layout(device, *kinds, "uniform")]
        layouts += [group_layout(device, "storage")] if self._is_watched else []
        code = device.create_compute_pipeline(
            label=name,
            layout=device.create_pipeline_layout(bind_group_layouts=layouts),
            compute={"module": module, "entry_point": name},
        )
        return Pipeline(code, layouts[0], self._is_watched)


@functools.cache
def group_layout(device: Any, *kinds: str) -> Any:
    entries = [
        {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}}
        for at, kind in enumerate(kinds)
    ]
    return device.create_bind_group_layout(entries=entries)


def bind_group(device: Any, layout: Any, *places: tuple[Any, int, int]) -> Any:
    entries = [
        {"binding": at, "resource": {"buffer": buffer, "offset": offset, "size": size}}
        for at, (buffer, offset, size) in enumerate(places)
    ]
    return device.create_bind_group(layout=layout, entries=entries)


def _with_subgroups(device: Any, kernel: DeviceKernel, source: str) -> str:
    """Shuffles go through shared memory, unless the device is seen to do them rightly itself."""
    masks, threads = webgpu_abi.shuffle_masks(source), math.prod(kernel.threads)
    if not masks or any(mask & _wrong_masks(device, kernel.threads) for mask in masks):
        return source
    by_subgroup = webgpu_abi.shuffle_helper(threads, by_subgroup=True)
    return source.replace(webgpu_abi.shuffle_helper(threads), by_subgroup)


@functools.cache
def _wrong_masks(device: Any, threads: tuple[int, int, int]) -> int:
    has_subgroups = not {"subgroup", "subgroups"}.isdisjoint(device.features)
    if not has_subgroups or device.adapter.info["vendor_id"] == _INTEL:
        return -1
    module = device.create_shader_module(code=_SUBGROUP_PROBE.format(*threads))
    code = device.create_compute_pipeline(layout="auto", compute={"module": module})
    wrong = device.create_buffer(size=4, usage="STORAGE|COPY_SRC")
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(code)
    work.set_bind_group(0, bind_group(device, code.get_bind_group_layout(0), (wrong, 0, 4)))
    work.dispatch_workgroups(1)
    work.end()
    device.queue.submit([encoder.finish()])
    return int.from_bytes(device.queue.read_buffer(wrong), "little") | -128
