"""A video's counts, as tables. Time that was not counted is left out of them, and they say so."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jcpb_yolo.tracking.coverage import Coverage
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.trajectory import Event, Trajectory

Row = list[object]
_PERIOD_COLUMNS = ["start_s", "end_s", "counted_s"]
_ARRIVALS = {"enter", "appear"}
_DEPARTURES = {"exit", "vanish"}


class Units(NamedTuple):
    length: str
    speed: str
    speed_text: str
    speed_factor: float  # from lengths a second

    @classmethod
    def of(cls, is_metric: bool) -> "Units":
        return cls("m", "kmh", "km/h", 3.6) if is_metric else cls("px", "px_s", "px/s", 1.0)


class Passer(NamedTuple):
    id: int
    name: str
    events: list[Event]


class Period(NamedTuple):
    start: float
    stop: float
    counted: float  # seconds

    @property
    def cells(self) -> Row:
        return [round(seconds, 3) for seconds in self]

    def if_counted(self, number: int) -> int | None:
        return number if self.counted > 1e-6 else None


def cell(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 2)


def track_header(units: Units) -> Row:
    sizes = [f"length_{units.length}", f"width_{units.length}"]
    return ["id", "class", "first_s", "last_s", f"path_{units.length}", f"speed_{units.speed}", "direction_deg", *sizes]


def track_row(trajectory: Trajectory, name: str, units: Units) -> Row:
    speed = trajectory.mean_speed * units.speed_factor
    values = [trajectory.path, speed, trajectory.direction, trajectory.length, trajectory.width]
    return [trajectory.id, name, *trajectory.times[[0, -1]].round(3).tolist(), *map(cell, values)]


class Tables:
    def __init__(
        self, marks: list[Mark], passers: list[Passer], coverage: Coverage, interval: float | None, units: Units
    ) -> None:
        self._marks = marks
        self._units = units
        self._interval = interval or math.inf
        self._gaps = coverage.gaps()
        is_counted = iter(coverage.are_counted(np.array([event.time for own in passers for event in own.events])))
        self._every = passers
        self._passers = [own._replace(events=[event for event in own.events if next(is_counted)]) for own in passers]
        self._names = sorted({own.name for own in self._passers if own.events}) or [""]
        starts = np.arange(0, coverage.duration or 1, interval).tolist() if interval else [0.0]
        spans = zip(starts, [*starts[1:], coverage.duration], strict=True)
        self._periods = [Period(start, stop, coverage.counted_seconds(start, stop)) for start, stop in spans]

    def by_file(self) -> dict[str, list[Row]]:
        kinds = {mark.kind for mark in self._marks}
        gaps: list[Row] = [[round(start, 3), round(stop, 3), cause] for start, stop, cause in self._gaps]
        tables: dict[str, list[Row]] = {"gaps.csv": [["start_s", "end_s", "cause"], *gaps]}
        if "line" in kinds:
            tables |= {"lines.csv": list(self._lines()), "speeds.csv": list(self._speeds())}
        if "zone" in kinds:
            tables["zones.csv"] = list(self._zones())
        if kinds:
            tables |= {"routes.csv": list(self._routes()), "events.csv": list(self._events())}
        return tables

    def _period_of(self, time: float) -> Period:
        return self._periods[min(int(time / self._interval), len(self._periods) - 1)]

    def _each(self, kind: str) -> Iterator[tuple[Period, Mark]]:
        return ((period, mark) for period in self._periods for mark in self._marks if mark.kind == kind)

    def _counts(self) -> Counter[tuple[Period, Mark, str, str]]:
        events = ((own.name, event) for own in self._passers for event in own.events)
        return Counter((self._period_of(event.time), event.mark, event.action, name) for name, event in events)

    def _events(self) -> Iterator[Row]:
        yield ["id", "class", "time_s", "kind", "name", "event", f"speed_{self._units.speed}"]
        events = sorted(((own, event) for own in self._passers for event in own.events), key=lambda pair: pair[1].time)
        for own, (time, mark, action, speed) in events:
            yield [
                own.id,
                own.name,
                round(time, 3),
                mark.kind,
                mark.name,
                action,
                cell(speed * self._units.speed_factor),
            ]

    def _lines(self) -> Iterator[Row]:
        yield ["line", "direction", "class", "count", *_PERIOD_COLUMNS]
        counts = self._counts()
        for period, mark in self._each("line"):
            for name in self._names:
                for way in sorted(mark.actions):
                    yield [mark.name, way, name, period.if_counted(counts[period, mark, way, name]), *period.cells]

    def _speeds(self) -> Iterator[Row]:
        unit = self._units.speed
        yield ["line", "direction", "objects", f"mean_{unit}", f"p85_{unit}", *_PERIOD_COLUMNS]
        speeds = defaultdict(list)
        for time, mark, way, speed in (event for own in self._passers for event in own.events):
            if math.isnan(speed):
                continue
            for direction in (way, "both"):
                speeds[self._period_of(time), mark, direction].append(speed * self._units.speed_factor)
        for period, mark in self._each("line"):
            for direction in (*sorted(mark.actions), "both"):
                own = speeds[period, mark, direction]
                figures = [cell(float(np.mean(own))), cell(float(np.percentile(own, 85)))] if own else [None, None]
                yield [mark.name, direction, period.if_counted(len(own)), *figures, *period.cells]

    def _zones(self) -> Iterator[Row]:
        yield ["zone", "class", "objects", "entries", "exits", "mean_dwell_s", "max_dwell_s", *_PERIOD_COLUMNS]
        counts = self._counts()
        dwells = self._dwells()
        for period, mark in self._each("zone"):
            for name in self._names:
                own = dwells[period, mark, name]
                times = [cell(float(np.mean(own))), cell(max(own))] if own else [None, None]
                numbers = [len(own), *(counts[period, mark, action, name] for action in mark.actions)]
                yield [mark.name, name, *map(period.if_counted, numbers), *times, *period.cells]

    def _dwells(self) -> dict[tuple[Period, Mark, str], list[float]]:
        """Each object's time in each zone, under the period in which it first came there."""
        dwells = defaultdict(list)
        for every, counted in zip(self._every, self._passers, strict=True):
            for mark in {event.mark for event in counted.events if event.mark.kind == "zone"}:
                arrivals = [event.time for event in every.events if event.mark is mark and event.action in _ARRIVALS]
                leavings = [event.time for event in every.events if event.mark is mark and event.action in _DEPARTURES]
                dwells[self._period_of(arrivals[0]), mark, every.name].append(sum(leavings) - sum(arrivals))
        return dwells

    def _routes(self) -> Iterator[Row]:
        yield ["kind", "origin", "destination", "class", "count", *_PERIOD_COLUMNS]
        routes = Counter[tuple[Period, str, str, str, str]]()
        for own in self._passers:
            for kind in ("line", "zone"):
                passed = [event for event in own.events if event.mark.kind == kind and event.action not in _DEPARTURES]
                if len(passed) > 1:
                    routes[
                        self._period_of(passed[0].time), kind, passed[0].mark.name, passed[-1].mark.name, own.name
                    ] += 1
        for (period, *route), count in sorted(routes.items()):
            yield [*route, count, *period.cells]
