"""Runs a range of seeds, shrinks what fails, and keeps a log from which a later run goes on."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fuzz.fuzzer import Address, Outcome
from fuzz.isolation import Isolated

_SECONDS_BETWEEN_RECORDS = 5
_MOST_SHRUNK = 8  # of one kind, which may still have several causes


@dataclass
class Fault:
    seed: int
    kind: str
    address: str
    detail: str


@dataclass
class Tally:
    """What came of some seeds. A line of the log is one of these."""

    seeds: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[Fault] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.seeds += other.seeds
        self.counts.update(other.counts)
        self.faults += other.faults


def read_log(log: Path) -> Tally:
    """The sound cases of earlier runs. Seeds that failed are left out, and so are tried again."""
    total = Tally()
    for line in log.read_text().splitlines() if log.exists() else []:
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            continue  # a run was killed as it wrote
        total.add(Tally(record["seeds"], Counter(record["counts"])))
    return total


def shrink(worker: Isolated, address: Address, fault: Outcome, seconds: float) -> Fault:
    """Follow smaller cases for as long as one fails in the same way."""
    deadline = time.monotonic() + seconds
    choice = 0
    while time.monotonic() < deadline:
        outcome = worker.attempt(address.then(choice))
        if outcome is None:
            break
        if outcome.is_fault and outcome.label == fault.label:
            address, fault, choice = address.then(choice), outcome, 0
        else:
            choice += 1
    return Fault(address.seed, fault.label, str(address), fault.detail)


@dataclass
class Campaign:
    name: str
    seeds: range
    log: Path | None = None
    jobs: int = 1
    seconds: float = float("inf")
    shrinking_seconds: float = 30
    on_fault: Callable[[Fault], None] = lambda fault: None

    def run(self) -> Tally:
        """Try the seeds that the log lacks, until they or the seconds run out."""
        self._total = read_log(self.log) if self.log else Tally()
        self._lock = threading.Lock()
        self._deadline = time.monotonic() + self.seconds
        done = set(self._total.seeds)
        waiting = iter([seed for seed in self.seeds if seed not in done])
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                list(pool.map(self._work, [waiting] * self.jobs))
            finally:
                self._deadline = 0
        return self._total

    def _work(self, waiting: Iterator[int]) -> None:
        tally, recorded = Tally(), time.monotonic()
        with Isolated(self.name) as worker:
            for seed in waiting:
                if time.monotonic() > self._deadline:
                    break
                self._try(worker, seed, tally)
                if tally.faults or time.monotonic() > recorded + _SECONDS_BETWEEN_RECORDS:
                    self._record(tally)
                    tally, recorded = Tally(), time.monotonic()
        self._record(tally)

    def _try(self, worker: Isolated, seed: int, tally: Tally) -> None:
        outcome = worker.attempt(Address(seed))
        assert outcome is not None
        if not outcome.is_fault:
            tally.seeds.append(seed)
            tally.counts[outcome.label] += 1
            return
        is_known = [fault.kind for fault in self._total.faults].count(outcome.label) >= _MOST_SHRUNK
        fault = shrink(worker, Address(seed), outcome, 0 if is_known else self.shrinking_seconds)
        tally.faults.append(fault)
        self.on_fault(fault)

    def _record(self, tally: Tally) -> None:
        record = {
            "seeds": tally.seeds,
            "counts": tally.counts,
            "faults": [asdict(fault) for fault in tally.faults],
        }
        with self._lock:
            self._total.add(tally)
            if self.log:
                with self.log.open("a") as file:
                    file.write("\n" + json.dumps(record))
