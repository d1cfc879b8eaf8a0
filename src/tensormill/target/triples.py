"""The systems that `-mtriple` may name, each under the one spelling that LLVM reads rightly.

LLVM takes the parts of a triple by position, so "thumbv7em-none-eabihf" would lose its ABI.
"""

from __future__ import annotations

import re

from tensormill.base.errors import UnsupportedError, did_you_mean
from tensormill.base.host import architecture, host_cpu

_VENDOR = r"(-(unknown|pc|none|))?"
_SPELLINGS = {
    rf"(?P<cpu>x86_64|aarch64|riscv64)(gc)?{_VENDOR}(-\w+)?-linux(-(?P<libc>gnu|musl|android\d*))?":
        "{cpu}-unknown-linux-{libc}",
    r"(?P<cpu>x86_64|aarch64)-apple-(?P<system>(darwin|macosx?)\d[\d.]*)": "{cpu}-apple-{system}",
    r"(?P<cpu>x86_64|aarch64)-apple-(darwin|macosx?)": "{cpu}-apple-macosx11.0",
    rf"armv[78][al]?{_VENDOR}-linux-gnueabihf": "armv7-unknown-linux-gnueabihf",
    rf"(arm|thumb)(?P<version>(v6|v7e?|v8|v8\.1)-?m(\.base|\.main)?)?{_VENDOR}(-none)?"
    r"-(?P<abi>eabi(hf)?)": "thumb{version}-unknown-none-{abi}",
    r"hexagon(-unknown){0,2}(-none)?(-elf)?": "hexagon-unknown-none-elf",
    r"wasm32(-unknown){0,2}(-wasm)?": "wasm32-unknown-unknown",
}  # fmt: skip
_EXAMPLES = (
    "x86_64-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu", "armv7l-linux-gnueabihf",
    "arm64-apple-macos", "x86_64-apple-macos", "thumbv7em-none-eabihf", "hexagon",
    "wasm32-unknown-unknown-wasm",
)  # fmt: skip


def canonical(triple: str) -> str:
    if triple == host_cpu().triple:
        return triple
    renamed = re.sub(r"^(arm64|amd64)\b", lambda found: architecture(found[0]), triple)
    for pattern, spelling in _SPELLINGS.items():
        if found := re.fullmatch(pattern, renamed):
            parts = {key: part.replace("-", "") for key, part in found.groupdict().items() if part}
            spelled = spelling.format_map({"libc": "gnu", "version": "", **parts})
            return spelled.replace("aarch64-apple", "arm64-apple")
    listed = f"the triples are like {', '.join(_EXAMPLES)}"
    near = did_you_mean(triple, _EXAMPLES)
    hint = f"{near} {listed.capitalize()}" if near else listed
    raise UnsupportedError(f"cannot generate code for {triple!r}", hint=hint)
