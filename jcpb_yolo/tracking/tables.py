"""A counter's tables."""

from collections import Counter, defaultdict

from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.trajectory import Trajectory, directions_of

Row = list[object]
EVENT_HEADER: Row = ["id", "class", "time_s", "kind", "name", "event"]
_KMH = 3.6  # in a metre a second


def track_header(is_metric: bool) -> Row:
    unit, speed = ("m", "speed_kmh") if is_metric else ("px", "speed_px_s")
    sizes = [f"length_{unit}", f"width_{unit}"]
    return ["id", "class", "first_s", "last_s", f"path_{unit}", speed, "direction_deg", *sizes]


def track_row(track: int, name: str, trajectory: Trajectory, is_metric: bool) -> Row:
    path, speed, direction, length, width = trajectory.measures()
    values = [path, speed and speed * (_KMH if is_metric else 1), direction, length, width]
    times = [round(trajectory.times[0], 3), round(trajectory.times[-1], 3)]
    return [track, name, *times, *(None if value is None else round(float(value), 2) for value in values)]


def event_rows(track: int, name: str, trajectory: Trajectory) -> list[Row]:
    return [[track, name, round(time, 3), mark.kind, mark.name, action] for time, mark, action in trajectory.events]


class Totals:
    """Over the trajectories that have ended."""

    def __init__(self, marks: list[Mark]) -> None:
        self._marks = marks
        self._classes = set[str]()
        self._events = Counter[tuple[Mark, str, str]]()
        self._dwells: dict[tuple[Mark, str], list[float]] = defaultdict(list)  # for each object
        self._routes = Counter[tuple[str, str, str, str]]()

    def add(self, name: str, trajectory: Trajectory) -> None:
        self._classes.add(name)
        self._events.update((mark, action, name) for _, mark, action in trajectory.events)
        dwells: dict[Mark, float] = defaultdict(float)
        for time, mark, action in trajectory.events:
            if mark.kind == "zone":
                dwells[mark] += time if action in {"exit", "vanish"} else -time
        for mark, seconds in dwells.items():
            self._dwells[mark, name].append(seconds)
        for kind in ("line", "zone"):
            passed = [
                mark.name for _, mark, act in trajectory.events if mark.kind == kind and act not in {"exit", "vanish"}
            ]
            if len(passed) > 1:
                self._routes[kind, passed[0], passed[-1], name] += 1

    def tables(self) -> dict[str, list[Row]]:
        """By file name, for the kinds of mark that there are."""
        lines: list[Row] = [["line", "direction", "class", "count"]]
        zones: list[Row] = [["zone", "class", "objects", "entries", "exits", "mean_dwell_s", "max_dwell_s"]]
        for mark, name in ((mark, name) for mark in self._marks for name in sorted(self._classes)):
            if mark.kind == "line":
                ways = sorted(directions_of(mark.shape))
                lines += [[mark.name, way, name, self._events[mark, way, name]] for way in ways]
                continue
            dwells = self._dwells[mark, name]
            times = [round(sum(dwells) / len(dwells), 2), round(max(dwells), 2)] if dwells else [None, None]
            passages = [self._events[mark, action, name] for action in ("enter", "exit")]
            zones.append([mark.name, name, len(dwells), *passages, *times])
        routes: list[Row] = [["kind", "origin", "destination", "class", "count"]]
        routes += [[*route, count] for route, count in sorted(self._routes.items())]
        by_kind = {"line": {"lines.csv": lines}, "zone": {"zones.csv": zones}}
        return {
            name: rows for mark in self._marks for name, rows in (by_kind[mark.kind] | {"routes.csv": routes}).items()
        }
