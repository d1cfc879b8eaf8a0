"""How a kernel in WGSL takes its arguments. The generator and the driver both follow this.

Binding `n` of group 0 is tensor `n`. A binding must start at a coarser multiple than a tensor does,
so the kernel is told how far into it the tensor lies. The binding after the tensors is a uniform
array of words: the number of the dispatch's first block along x, each tensor's distance in units of
`abi.DEVICE_ALIGNMENT` bytes, and then the scalars, low word first.
"""

from __future__ import annotations

import re


def shuffle_helper(threads: int, by_subgroup: bool = False) -> str:
    """WGSL does not promise that a subgroup holds adjacent threads; a driver must find that out."""
    head = f"fn tm_shuffle_{threads}(word: u32, mask: u32, rank: u32) -> u32"
    if by_subgroup:
        return f"{head} {{\n  return subgroupShuffleXor(word, mask);\n}}"
    return f"""\
var<workgroup> tm_exchanged_{threads}: array<u32, {threads}>;
{head} {{
  tm_exchanged_{threads}[rank] = word;
  workgroupBarrier();
  let other = tm_exchanged_{threads}[rank ^ mask];
  workgroupBarrier();
  return other;
}}"""


def shuffle_call(threads: int, word: str, mask: int) -> str:
    return f"tm_shuffle_{threads}({word}, {mask}u, tm_rank)"


def shuffle_masks(source: str) -> set[int]:
    return {int(mask) for mask in re.findall(r", (\d+)u, tm_rank\)", source)}
