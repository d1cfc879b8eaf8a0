"""TVM's report of one run: what `VirtualMachine.profile` returns.

Its rows are open-ended, as TVM's programs expect. `model_profile` has the figures of many runs.
"""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.runtime.chrome_trace import chrome_trace
from tensormill.runtime.devices import Device
from tensormill.runtime.watching import Clock

Row = Mapping[str, Any]

_NAME, _TIME, _SHARE, _CALLS = "Name", "Duration (us)", "Percent", "Count"


class Count(int):
    """A metric is a number, whose class says what it measures."""

    unit = "count"
    value = property(int)


class Duration(float):
    unit = "microseconds"
    microseconds = property(float)


class Percent(float):
    unit = "percent"
    percent = property(float)


class Ratio(float):
    unit = "ratio"
    ratio = property(float)


_BY_UNIT = {"string": str} | {kind.unit: kind for kind in (Count, Duration, Percent, Ratio)}


def profiled(run: Callable[[Clock | None], object], sites: Sequence[str], device: Device) -> Report:
    """The report of one `run`, after another to warm up."""
    run(None)
    device.sync()
    clock = Clock.of_run(run, sites)
    total, place = clock.nanoseconds, f"{device.type}{device.index}"

    def row(name: str, time: int, count: int) -> Row:
        times = {_TIME: Duration(time / 1e3), _SHARE: Percent(100 * time / total)}
        return {_NAME: name, **times, "Device": place, _CALLS: Count(count)}

    return Report([row(*each) for each in clock.rows()], {place: row("Total", total, 1)}, {})


class Report:
    """`calls` has a row for each site that has run, and `device_metrics` one for the whole run."""

    def __init__(
        self, calls: Sequence[Row], device_metrics: Mapping[str, Row], configuration: Row
    ) -> None:
        self.calls = list(calls)
        self.device_metrics = dict(device_metrics)
        self.configuration = dict(configuration)

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        """With `aggregate`, the calls of one function share a row."""
        groups: dict[object, list[Row]] = {}
        for site, call in enumerate(self.calls):
            groups.setdefault(call.get(_NAME) if aggregate else site, []).append(call)
        rows = [_summed(group[0].get(_NAME, ""), group) for group in groups.values()]
        if sort:
            rows.sort(key=lambda row: -row[1])
        if col_sums:
            rows.append(_summed("Sum", self.calls))
        rows += [_summed("Total", [each]) for each in self.device_metrics.values()]
        width = max((len(row[0]) for row in rows), default=0)
        lines = [f"{_NAME:{width}}  {_TIME}  {_SHARE}  {_CALLS}"]
        lines += [f"{x:{width}}  {time:13.2f}  {share:7.2f}  {n:5}" for x, time, share, n in rows]
        return "\n".join(lines)

    def csv(self) -> str:
        text, columns = io.StringIO(), dict.fromkeys(key for call in self.calls for key in call)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.calls)
        return text.getvalue()

    def json(self) -> str:
        """As in TVM, a metric is an object whose one key is its unit."""
        devices = {name: _with_units(row) for name, row in self.device_metrics.items()}
        parts = {"device_metrics": devices, "configuration": _with_units(self.configuration)}
        return json.dumps({"calls": list(map(_with_units, self.calls)), **parts})

    @classmethod
    def from_json(cls, s: str) -> Report:
        try:
            parts = json.loads(s)
            devices = {name: _from_units(row) for name, row in parts["device_metrics"].items()}
            calls = list(map(_from_units, parts["calls"]))
            return cls(calls, devices, _from_units(parts.get("configuration", {})))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InvalidValueError("the text is not the JSON of a profiling report") from error

    def chrome_trace(self) -> str:
        """JSON that Perfetto and chrome://tracing show as a timeline."""
        rows = (_summed(call.get(_NAME, ""), [call]) for call in self.calls)
        whole = max((row.get(_TIME, 0) for row in self.device_metrics.values()), default=0)
        return chrome_trace(((name, time, {"calls": n}) for name, time, _, n in rows), whole)

    def __str__(self) -> str:
        return self.table()


def _summed(name: str, rows: Sequence[Row]) -> tuple[Any, ...]:
    return name, *(sum(row.get(key, 0) for row in rows) for key in (_TIME, _SHARE, _CALLS))


def _with_units(row: Row) -> Row:
    return {key: {x.unit: x} if hasattr(x, "unit") else x for key, x in row.items()}


def _from_units(row: Row) -> Row:
    def metric(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        ((unit, number),) = given.items()
        return _BY_UNIT[unit](number)

    return {key: metric(given) for key, given in row.items()}
