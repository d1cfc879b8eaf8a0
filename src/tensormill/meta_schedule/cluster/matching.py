"""Whether a machine's times hold for a target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensormill.base.errors import TVMError
from tensormill.base.host import host_cpu, usable_cores
from tensormill.runtime.devices import Device
from tensormill.runtime.native_code import NativeCode
from tensormill.target import Target, gpus


class Offer(NamedTuple):
    kind: tuple[Any, ...] | None  # equal for machines that are alike; None with a refusal
    refusal: str | None = None
    is_exact: bool = False  # it is the very processor that the target names


class Wanted(NamedTuple):
    """What a target asks of a machine, as it is understood where it was made."""

    triple: str
    features: tuple[str, ...]
    cpu: str
    is_that_cpu: bool  # the target is the client's own CPU, so no other will do
    cores: int | None
    device_type: int
    gpu: gpus.Gpu | None

    @staticmethod
    def of(target: Target) -> Wanted:
        is_own = target.is_this_machine and not target.gpu
        cores = target.cores if is_own else target.attrs.get("num-cores")
        host, device_type = target.launcher, target.kind.default_device_type
        return Wanted(host.triple, host.features, host.mcpu, is_own, cores, device_type, target.gpu)

    def offer_here(self) -> Offer:
        try:
            NativeCode(self.triple, self.features, b"", (), {}).require_runnable()
            return self._gpu_offer(self.gpu) if self.gpu else self._cpu_offer()
        except TVMError as error:
            return Offer(None, error.message)

    def _cpu_offer(self) -> Offer:
        name, cores = host_cpu().name, usable_cores()
        if self.is_that_cpu and name != self.cpu:
            return Offer(None, f"its CPU is {name}; to tune for that, give the target -mcpu={name}")
        if cores < (self.cores or 0):
            return Offer(None, f"it has {cores} cores, and the target has -num-cores={self.cores}")
        return Offer((name, cores), None, name == self.cpu and self.cores in (None, cores))

    def _gpu_offer(self, wanted: gpus.Gpu) -> Offer:
        device = Device(self.device_type)
        device.require_present()
        own = Target.from_device(device).gpu
        assert own is not None
        for limit in ("compute_capability", "max_threads", "max_shared_bytes"):
            if (has := getattr(own, limit)) < (needs := getattr(wanted, limit)):
                return Offer(None, f"the {limit} of its {device.device_name} is {has}, not {needs}")
        return Offer(
            (device.device_name,), None, own.compute_capability == wanted.compute_capability
        )


def choose_kind(offers: Iterable[Offer]) -> tuple[Any, ...] | None:
    """The target's very processor if there is one, and then the kind that most workers are."""
    counts = Counter((offer.is_exact, offer.kind) for offer in offers if offer.kind)
    return max(counts, key=lambda each: (each[0], counts[each]), default=(False, None))[1]
