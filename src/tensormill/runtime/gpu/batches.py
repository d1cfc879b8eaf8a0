"""A module's kernels on one GPU, and the commands of a queue as work for its driver."""

from __future__ import annotations

import ctypes
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensormill.base.errors import ExecutionError, UnsupportedError
from tensormill.base.memo import cached_property
from tensormill.runtime.abi import DEVICE_ALIGNMENT, SHOWN_VALUES
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.gpu.arrays import DeviceArray
from tensormill.runtime.gpu.driver import Copy, DeviceKernel, Driver, Launch, Region
from tensormill.runtime.gpu.queue_abi import NO_SITE

_ROW = 1 + SHOWN_VALUES  # the words that a check has
_MOST_BLOCKS = (2**31 - 1, 2**16 - 1, 2**16 - 1)
_KEPT_BATCHES = 64


class _Check(NamedTuple):
    row: int  # its first word
    message: str
    place: str


@dataclass(frozen=True)
class _Batch:
    run: Callable[[], None]
    checks: Sequence[_Check]
    record: DeviceArray | None  # where the checks write


class LoadedCode:
    """`origins` has the place in the user's model of each site."""

    def __init__(
        self,
        accelerator: Accelerator,
        kernels: Sequence[DeviceKernel],
        constants: np.ndarray,
        origins: Sequence[str],
    ) -> None:
        self.accelerator = accelerator
        for kernel in kernels:
            self._require_fit(kernel)
        with accelerator as driver:
            compiled = driver.load(kernels) if kernels else ()
        self._kernels = {each.name: (each, code) for each, code in zip(kernels, compiled)}
        self.constants = DeviceArray.copy_of(constants, accelerator)
        self._origins = origins
        self._batches: OrderedDict[bytes, _Batch] = OrderedDict()
        self._trims = accelerator.pool.trims

    def _require_fit(self, kernel: DeviceKernel) -> None:
        has, (x, y, z) = self.accelerator.properties, kernel.threads
        needs = {
            "max_num_threads": (x * y * z, has.max_threads_per_block),
            "max_shared_memory_per_block": (kernel.shared_bytes, has.max_shared_memory_per_block),
        }
        for option, (needed, limit) in needs.items():
            if needed > limit:
                raise UnsupportedError(
                    f"the kernel {kernel.name!r} needs a {option} of {needed}, "
                    f"and {self.accelerator} ({has.device_name}) has {limit}",
                    hint=f"compile it for a target with -{option}={limit}",
                )

    def submit(self, commands: bytes) -> None:
        """Queue the work. If it has checks, wait for it, and raise the first that failed."""
        with self.accelerator as driver:
            if self._trims != self.accelerator.pool.trims:
                self._batches.clear()
                self._trims = self.accelerator.pool.trims
            batch = self._batches.pop(commands, None) or self._prepare(driver, commands)
            batch.run()
            if batch.record is not None:
                _raise_failure(batch.checks, np.asarray(batch.record))
            self._batches[commands] = batch  # one that failed has marks in its record, and goes
            if len(self._batches) > _KEPT_BATCHES:
                self._batches.popitem(last=False)

    def _prepare(self, driver: Driver, commands: bytes) -> _Batch:
        steps: list[Launch | Copy] = []
        checks: list[_Check] = []
        rows: dict[int, slice] = {}  # of the record, for each step that has checks
        end = 0
        for name, site, args in _split(commands):
            if name is None:
                steps += [Copy(*args)] if args[2] and args[0] != args[1] else []
            elif min(args[:3]) > 0:
                steps.append(launch := self._launch(name, args))
                origin = "" if site == NO_SITE else self._origins[site]
                for at, (message, place) in enumerate(launch.kernel.checks):
                    checks.append(_Check(end + at * _ROW, message, origin or place))
                if count := len(launch.kernel.checks) * _ROW:
                    rows[len(steps) - 1] = slice(end, end + count)
                    end += count + -count % (DEVICE_ALIGNMENT // 8)
        if not checks:
            return _Batch(driver.prepare(steps) if steps else lambda: None, (), None)
        record = DeviceArray.copy_of(np.zeros(end, np.int64), self.accelerator)
        for at, own in rows.items():
            step, part = steps[at], record[own]
            assert isinstance(step, Launch)
            steps[at] = step._replace(tensors=[Region(part.address, part.nbytes), *step.tensors])
        return _Batch(driver.prepare(steps), checks, record)

    def _launch(self, name: str, args: Sequence[int]) -> Launch:
        """It lacks the record of its checks."""
        (kernel, code), (x, y, z, *rest) = self._kernels[name], args
        if any(count > most for count, most in zip((x, y, z), _MOST_BLOCKS)):
            raise ExecutionError(
                f"the kernel {name!r} needs {(x, y, z)} blocks, and a launch has {_MOST_BLOCKS}"
            )
        end = len(rest) - len(kernel.scalars)
        regions = [Region(*pair) for pair in zip(rest[:end:2], rest[1:end:2])]
        tensors = [span if span.size > 0 else self._no_tensor for span in regions]
        return Launch(kernel, code, (x, y, z), tensors, [*map(_scalar, kernel.scalars, rest[end:])])

    @cached_property
    def _no_tensor(self) -> Region:
        return Region(self.accelerator.nowhere.address, 0)


def _split(commands: bytes) -> Iterator[tuple[str | None, int, list[int]]]:
    """The kernel's name, the site and the arguments of each command; see `queue_abi`."""
    words, start = memoryview(commands).cast("q").tolist(), 0
    while start < len(words):
        count, name, site, *args = words[start : start + words[start]]
        yield ctypes.string_at(name).decode() if name else None, site, args
        start += count


def _scalar(dtype: str, word: int) -> np.generic:
    if dtype.startswith("float"):
        return np.dtype(dtype).type(*struct.unpack("d", struct.pack("q", word)))
    return np.int64(word).astype(dtype)


def _raise_failure(checks: Sequence[_Check], record: np.ndarray) -> None:
    for row, message, place in checks if record.any() else ():
        if record[row]:
            shown = record[row + 1 : row + _ROW].tolist()
            raise ExecutionError(message.format(*shown), at=place or None)
