"""Device memory that is kept for the next tensor, since drivers are slow to give it."""

from __future__ import annotations

from collections import defaultdict, deque
from heapq import heappop, heappush

from tensormill.runtime.gpu.driver import Driver, OutOfDeviceMemory

_LEAST = 256
_CLASS_BITS = 4  # of a size that are kept in rounding it up, so that an eighth is wasted at most
_ALWAYS_KEPT = 256 << 20


class Memory:
    """It goes back to its pool with its last reference.

    Work that is queued may still use it: whoever gets it next queues behind that work.
    """

    def __init__(self, address: int, size: int, returned: deque[tuple[int, int]]) -> None:
        self.address, self.size, self._returned = address, size, returned

    def __del__(self) -> None:
        # This runs on any thread at any moment, so it takes no lock.
        self._returned.append((self.address, self.size))


class Pool:
    """The caller holds the device's lock.

    It gives the lowest address first. So a repeated call gets the same ones, in whatever order
    they came back, and can replay what the driver has prepared.
    """

    def __init__(self, driver: Driver) -> None:
        self.trims = 0  # an address from before the last one may have another meaning
        self._driver = driver
        self._returned: deque[tuple[int, int]] = deque()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._held = 0

    def allocate(self, wanted: int) -> Memory:
        step = max(_LEAST, 1 << max(wanted.bit_length() - _CLASS_BITS, 0))
        size = -(-max(wanted, 1) // step) * step
        self._collect()
        if idle := self._idle.get(size):
            return Memory(heappop(idle), size, self._returned)
        unused = sum(each * len(addresses) for each, addresses in self._idle.items())
        if unused > max(_ALWAYS_KEPT, self._held - unused):
            self.trim()
        try:
            address = self._driver.allocate(size)
        except OutOfDeviceMemory:
            self.trim()
            size = -(-max(wanted, 1) // _LEAST) * _LEAST
            address = self._driver.allocate(size)
        self._held += size
        return Memory(address, size, self._returned)

    def trim(self) -> None:
        """Give the driver back all that is not in use."""
        self._collect()
        self._driver.wait()
        self.trims += 1
        while self._idle:
            size, addresses = self._idle.popitem()
            for address in addresses:
                self._held -= size
                self._driver.free(address)

    def _collect(self) -> None:
        while self._returned:
            address, size = self._returned.popleft()
            heappush(self._idle[size], address)
