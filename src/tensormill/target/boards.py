"""TVM's constructors of CPU targets, which name a board."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.target.options import as_config
from tensormill.target.target import Target

Options = str | Sequence[str] | None

_ARM64, _ARM32 = "-mtriple=aarch64-linux-gnu", "-mtriple=armv7l-linux-gnueabihf -mattr=+neon"
_ANDROID = "-mtriple=arm64-linux-android"
_ARM_BOARDS = {
    "pixel2": f"-model=snapdragon835 {_ANDROID}",
    **dict.fromkeys(["mate10", "mate10pro", "p20", "p20pro"], f"-model=kirin970 {_ANDROID}"),
    "rasp3b": f"-model=bcm2837 {_ARM32}",
    "rasp4b": f"-model=bcm2711 {_ARM32} -mcpu=cortex-a72",
    "rasp4b64": f"-model=bcm2711 {_ARM64} -mcpu=cortex-a72",
    **dict.fromkeys(["rk3399", "ultra96"], _ARM64),
    "pynq": _ARM32,
    "beagleai": f"{_ARM32} -mcpu=cortex-a15",
    "stm32mp1": f"{_ARM32} -mcpu=cortex-a7",
    "thunderx": f"{_ARM64} -mcpu=thunderxt88 -mattr=+lse",
}
_RISCV_BOARDS = {
    "sifive-u54": "-mcpu=sifive-u54",
    "sifive-u74": "-mcpu=sifive-u74",
    "licheepi3a": "-mcpu=spacemit-x60 -num-cores=8",
}
_STM32_SERIES = {
    **dict.fromkeys(["stm32H7xx", "stm32F7xx"], "-mcpu=cortex-m7"),
    **dict.fromkeys(["stm32F4xx", "stm32G4xx", "stm32F3xx", "stm32L4xx"], "-mcpu=cortex-m4"),
    **dict.fromkeys(["stm32F2xx", "stm32F1xx", "stm32L1xx"], "-mcpu=cortex-m3"),
    **dict.fromkeys(["stm32G0xx", "stm32L0xx"], "-mcpu=cortex-m0plus"),
    **dict.fromkeys(["stm32U5xx", "stm32L5xx"], "-mcpu=cortex-m33"),
    "stm32F0xx": "-mcpu=cortex-m0",
}
_MICRO_BOARDS = {
    "host": "",
    **dict.fromkeys(["atsamd51", "cxd5602gg", "nrf52840", "stm32l4r5zi"], "-mcpu=cortex-m4"),
    **dict.fromkeys(["imxrt10xx", "stm32f746xx"], "-mcpu=cortex-m7"),
    **dict.fromkeys(["mps2_an521", "nrf5340dk", "stm32u5xx"], "-mcpu=cortex-m33"),
    "mps3_an547": "-mcpu=cortex-m55",
    "rp2040": "-mcpu=cortex-m0plus",
    "sam3x8e": "-mcpu=cortex-m3",
}


def arm_cpu(model: str = "unknown", options: Options = None) -> Target:
    """An Arm board. Of one that is not listed, `options` must give the triple or the CPU."""
    described = {"mtriple", "mcpu"} & set(_config("llvm", options))
    is_unlisted = model == "unknown" or (described and model not in _ARM_BOARDS)
    boards = {model: ""} if is_unlisted else _ARM_BOARDS
    return _board("llvm -device=arm_cpu", model, boards, options)


def rasp(options: Options = None) -> Target:
    return arm_cpu("rasp3b", options)


def riscv_cpu(model: str = "sifive-u54", options: Options = None) -> Target:
    return _board(
        "llvm -device=riscv_cpu -mtriple=riscv64-linux-gnu", model, _RISCV_BOARDS, options
    )


def stm32(series: str = "unknown", options: Options = None) -> Target:
    return _board("c -device=arm_cpu", series, _STM32_SERIES, options)


def micro(model: str = "unknown", options: Options = None) -> Target:
    return _board("c", model, _MICRO_BOARDS, options)


def hexagon(cpu_ver: str = "v68", *, hvx: int = 128, num_cores: int = 4, **hints: Any) -> Target:
    """`hvx` is the length of a vector in bytes: 128, or 0 for none."""
    known = ("use_qfloat", "use_ieee_fp", "llvm_options", "vtcm_capacity", "sim_options")
    for name in sorted(set(hints) - set(known)):
        hint = did_you_mean(name, [*known, "hvx", "num_cores"])
        raise InvalidValueError(f"hexagon() has no option {name!r}", hint=hint)
    if hvx not in (0, 128):
        raise InvalidValueError(f"hvx must be 128 or 0, not {hvx!r}")
    mcpu = "hexagon" + str(cpu_ver).lower().removeprefix("hexagon")
    mattr = [] if hvx else ["-hvx"]
    return Target({"kind": "hexagon", "mcpu": mcpu, "mattr": mattr, "num-cores": num_cores})


def _board(start: str, model: str, boards: Mapping[str, str], options: Options) -> Target:
    if model not in boards:
        hint = did_you_mean(str(model), boards) or f"the known ones are {', '.join(boards)}"
        raise InvalidValueError(f"unknown board {model!r}", hint=hint)
    usual = {"model": model, **_config(start, boards[model])}
    given = _config(usual["kind"], options)
    if "mattr" in usual and "mattr" in given:
        given["mattr"] = f"{usual['mattr']},{given['mattr']}"
    return Target({**usual, **given})


def _config(start: str, options: Options) -> dict[str, Any]:
    return as_config(" ".join([start, *([options] if isinstance(options, str) else options or ())]))
