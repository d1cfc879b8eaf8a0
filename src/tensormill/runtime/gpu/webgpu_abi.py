"""How a kernel in WGSL takes its arguments. The generator and the driver both follow this.

Binding `n` of group 0 is tensor `n`. A binding must start at a coarser multiple than a tensor does,
so the kernel is told how far into it the tensor lies. The binding after the tensors is a uniform
array of words: the number of the dispatch's first block along x, each tensor's distance in units of
`abi.DEVICE_ALIGNMENT` bytes, and then the scalars, low word first.

The entry point under the kernel's name is right for all arguments. A second one may count in 32
bits what the first counts in 64, and then a comment says for which launches that is the same.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

# The factor of each product of a launch's sizes: its blocks along x, y and z, and then its scalars.
Polynomial = Mapping[tuple[int, ...], float]

NARROW_LIMIT = 2**31
_CONDITION = re.compile(r"^// Valid if (.*) < 2\^31\.$", re.MULTILINE)


def narrow_entry(name: str) -> str:
    return f"{name}__narrow"


def condition_comment(bound: Polynomial) -> str:
    terms = (
        " * ".join([repr(float(factor)), *(f"size{size}" for size in sizes)])
        for sizes, factor in sorted(bound.items())
    )
    return f"// Valid if {' + '.join(terms)} < 2^31."


def condition_in(source: str) -> Polynomial | None:
    """What must be below `NARROW_LIMIT` for the narrow entry point, if there is one."""
    found = _CONDITION.search(source)
    if found is None:
        return None
    terms = (term.split(" * size") for term in found[1].split(" + "))
    return {tuple(map(int, sizes)): float(factor) for factor, *sizes in terms}


def is_narrow(bound: Polynomial, sizes: Sequence[float]) -> bool:
    terms = (factor * math.prod(sizes[at] for at in term) for term, factor in bound.items())
    return sum(terms) < NARROW_LIMIT - 1  # the margin is for the rounding of this sum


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
