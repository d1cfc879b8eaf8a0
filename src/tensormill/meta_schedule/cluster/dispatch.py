"""Dealing jobs to Dask workers, any of which may go away.

Each job is sent to one named worker. Dask itself would hold a job for ever once the workers that
may run it are gone, and would know nothing of which may.
"""

from __future__ import annotations

import pickle
import queue
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple, Self

from tensormill.base.errors import InvalidTypeError, TVMError
from tensormill.base.extras import import_extra
from tensormill.driver.processes import describe
from tensormill.meta_schedule.cluster import duties
from tensormill.meta_schedule.cluster.matching import Offer, Wanted, choose_kind
from tensormill.target import Target

Call = tuple[Any, ...]  # a function of `duties`, and its arguments

_POLL = 0.25  # seconds between two looks at which workers there are
_ATTEMPTS = 3  # a job that has seen so many workers go may be the cause


class ClusterError(TVMError):
    """The cluster cannot be reached, or has no worker for the job."""


class Cluster:
    """It waits `patience` seconds for the scheduler, and for a worker when there is none."""

    def __init__(self, cluster: Any, patience: float = 15.0) -> None:
        distributed = import_extra("distributed", "tuning on a cluster")
        self._given = getattr(cluster, "scheduler_address", cluster)
        if not isinstance(self._given, str | distributed.Client) or self._given == "":
            raise InvalidTypeError(f"a cluster is an address or a Dask Client, not {cluster!r}")
        self._patience = patience
        self._client: Any = None
        self._offers: dict[tuple[Target | None, str], Offer] = {}
        self._kinds: dict[Target | None, object] = {}
        self._seen: tuple[float, dict[str, int]] = (-_POLL, {})
        self.threads_by_worker()

    @property
    def client(self) -> Any:
        if self._client is None and isinstance(self._given, str):
            from distributed import Client

            self._client = Client(self._given, timeout=self._patience, set_as_default=False)
        return self._client or self._given

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def threads_by_worker(self) -> dict[str, int]:
        if time.monotonic() - self._seen[0] >= _POLL:
            try:
                self._seen = time.monotonic(), dict(self.client.nthreads())
            except Exception as error:  # Dask has a dozen, by how the connection ended
                raise ClusterError(
                    f"cannot reach the Dask scheduler at {self._given}: {error}",
                    hint="start it with `dask scheduler`, and give the address that it prints",
                ) from None
        return self._seen[1]

    def share(
        self, calls: Sequence[Call], target: Target | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Each call's position and result, as they come; None if it outlived every attempt.

        With a `target`, only workers that match it serve, and each has one call at a time.
        """
        waiting, losses = deque(range(len(calls))), Counter[int]()
        with _Flights(self) as flights:
            while waiting or flights.by_worker():
                for worker, threads in self._able_workers(target).items() if waiting else ():
                    while waiting and flights.by_worker()[worker] < (1 if target else threads):
                        at = waiting.popleft()
                        flights.start(at, worker, calls[at])
                at, result, error = flights.next_landing()
                if error is None:
                    yield at, result
                elif not isinstance(error, _Lost):
                    raise error
                else:
                    losses[at] += 1
                    if losses[at] < _ATTEMPTS:
                        waiting.appendleft(at)
                    else:
                        yield at, None

    def _able_workers(self, target: Target | None) -> dict[str, int]:
        end = time.monotonic() + self._patience
        while True:
            threads = self.threads_by_worker()
            self._survey([each for each in threads if (target, each) not in self._offers], target)
            offers = {w: self._offers[target, w] for w in threads if (target, w) in self._offers}
            # The kind stays, since times on two kinds of machine cannot be compared.
            kind = self._kinds[target] = self._kinds.get(target) or choose_kind(offers.values())
            if able := [w for w, offer in offers.items() if kind and offer.kind == kind]:
                return {worker: threads[worker] for worker in able}
            # A worker that has served may be starting again.
            if time.monotonic() > end or (offers and not kind):
                raise ClusterError(_why_none(offers, target, had_some=bool(kind)))
            time.sleep(_POLL)

    def _survey(self, workers: Sequence[str], target: Target | None) -> None:
        wanted = target and tuple(Wanted.of(target))
        with _Flights(self) as flights:
            for worker in workers:
                flights.start(worker, worker, (duties.offer, duties.VERSIONS, wanted))
            for _ in workers:
                worker, offer, error = flights.next_landing()
                if not isinstance(error, _Lost):
                    refusal = error and Offer(None, f"it fails with {describe(error)}")
                    self._offers[target, worker] = refusal or offer


def _why_none(offers: dict[str, Offer], target: Target | None, had_some: bool) -> str:
    job = f"measure for `{target}`" if target else "build"
    if had_some:
        return f"every worker of the cluster that could {job} has been lost"
    if not offers:
        return "the cluster has no worker: start one with `dask worker ADDRESS`"
    reasons = (f"\n  {worker}: {offer.refusal}" for worker, offer in offers.items())
    return f"no worker of the cluster can {job}:{''.join(reasons)}"


class _Lost(Exception):
    pass


class _Landing(NamedTuple):
    tag: Any
    result: Any
    error: BaseException | None


class _Sealed(NamedTuple):
    """To unpickle it is to make the call. So the scheduler sees bytes, and needs no tensormill."""

    call: Call

    def __reduce__(self) -> tuple[Any, Call]:
        return duties.sealed, self.call


class _Flights:
    """The calls that are under way. Those that remain at the end are cancelled."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._flying: dict[Any, tuple[Any, str]] = {}  # the tag and the worker of each future
        self._landed: queue.SimpleQueue[tuple[Any, _Landing]] = queue.SimpleQueue()

    def by_worker(self) -> Counter[str]:
        return Counter(worker for _, worker in self._flying.values())

    def start(self, tag: Any, worker: str, call: Call) -> None:
        key, content = f"tensormill_{call[0].__name__}-{uuid.uuid4()}", pickle.dumps(_Sealed(call))
        try:
            future = self._cluster.client.submit(pickle.loads, content, key=key, workers=[worker])
        except Exception as error:
            raise ClusterError(f"the Dask scheduler takes no more jobs: {error}") from None
        self._flying[future] = tag, worker
        # Fetching a result never ends if its worker goes just then, so a thread does that.
        threading.Thread(target=self._fetch, args=(future, tag), daemon=True).start()

    def _fetch(self, future: Any, tag: Any) -> None:
        from distributed import KilledWorker

        try:
            landing = _Landing(tag, pickle.loads(future.result()), None)
        except TVMError as error:
            landing = _Landing(tag, None, error)
        except (CancelledError, KilledWorker, OSError):
            landing = _Landing(tag, None, _Lost())
        except BaseException as error:
            landing = _Landing(tag, None, error)
        self._landed.put((future, landing))

    def next_landing(self) -> _Landing:
        while True:
            with suppress(queue.Empty):
                future, landing = self._landed.get(timeout=_POLL)
                if self._flying.pop(future, None):
                    return landing
            present = self._cluster.threads_by_worker()
            for future, (tag, worker) in self._flying.items():
                if worker not in present and self._landed.empty():
                    del self._flying[future]
                    _cancel(future)
                    return _Landing(tag, None, _Lost())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._flying:
            _cancel(future)


def _cancel(future: Any) -> None:
    with suppress(Exception):  # the scheduler may be gone too
        if future.client.status == "running":
            future.cancel()
