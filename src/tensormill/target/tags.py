"""TVM's tags for CPUs, such as "aws/cpu/c5.4xlarge"."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_EC2_CPUS = {
    "c5": "skylake-avx512", "c6i": "icelake-server", "c6a": "znver3", "c7i": "sapphirerapids",
    "c6g": "neoverse-n1", "c7g": "neoverse-v1", "c8g": "neoverse-v2",
}  # fmt: skip


def without_cpu_tag(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with a kind and its options in place of a tag, if it has one."""
    tagged = _tagged(config["kind"].lower())
    return {**tagged, **config, "kind": tagged["kind"]} if tagged else dict(config)


def _tagged(tag: str) -> dict[str, Any] | None:
    if tag == "raspberry-pi/4b-aarch64":
        return {"kind": "llvm", "device": "arm_cpu", "mcpu": "cortex-a72", "num-cores": 4}
    if found := re.fullmatch(r"qcom/hexagon-(v\d+)", tag):
        return {"kind": "hexagon", "mcpu": f"hexagon{found[1]}"}
    found = re.fullmatch(r"aws/cpu/(\w+)\.(large|(\d{0,3})xlarge)", tag)
    if not found or found[1] not in _EC2_CPUS:
        return None
    threads, is_arm = 2 if found[2] == "large" else 4 * int(found[3] or 1), found[1].endswith("g")
    return {
        "kind": "llvm",
        "mtriple": "aarch64-linux-gnu" if is_arm else "x86_64-linux-gnu",
        "mcpu": _EC2_CPUS[found[1]],
        "num-cores": threads if is_arm else threads // 2,
    }
