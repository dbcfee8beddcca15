"""counts.csv: each area's objects by visit and class. What no raster showed gets no count."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.files import csv_rows, replacing
from jcpb_yolo.survey.areas import Areas
from jcpb_yolo.survey.inventory import Objects
from jcpb_yolo.survey.visits import Visit

_COLUMNS = ("feature", "area", "visit", "date", "seen", "class", "count")
_CHANGES = ("new", "gone", "unchanged", "not_seen")
_LEAST_SHARE = 1e-4  # less is a sliver along a border


class Counts:
    """An object counts in every area that holds its centre."""

    def __init__(self, areas: Areas, visits: list[Visit], names: dict[int, str]) -> None:
        self._areas = areas
        self._visits = visits
        self._names = names
        self._counts = Counter[tuple[int, int, int, str]]()  # by area, visit, class and column
        self._grounds: dict[tuple[int, int], list[tuple[shapely.Geometry, str]]] = defaultdict(list)  # with dates

    def add(self, objects: Objects) -> None:
        found = objects.findings
        visit = objects.raster.visit
        for area in self._areas.polygons.query(found.ground, "intersects").tolist():
            self._grounds[area, visit].append((found.ground, objects.raster.date))
        changes = objects.changes
        columns = {
            "count": np.ones(len(changes), bool),
            "new": objects.is_new,
            "gone": objects.is_gone,
            "unchanged": changes == "unchanged",
            "not_seen": changes == "not seen",
        }
        held, areas = self._areas.holding(found.centres[objects.kept])
        pairs = np.column_stack([areas, found.classes[objects.kept][held]])
        for column, counts in columns.items():
            self._counts.update((area, visit, category, column) for area, category in pairs[counts[held]].tolist())

    def write(self, path: Path) -> None:
        header = [*_COLUMNS, "visit_name", *_CHANGES] if len(self._visits) > 1 else list(_COLUMNS)
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            file.write(csv_rows([header]))
            for area in range(len(self._areas.names)):
                file.write(csv_rows([row[column] for column in header] for row in self._rows(area)))

    def _rows(self, area: int) -> Iterator[dict[str, object]]:
        polygon = self._areas.polygons.geometries[area]
        numbers = range(1, len(self._visits) + 1)
        seen = {number: self._seen_part(area, number) for number in numbers}
        for number, visit in zip(numbers, self._visits, strict=True):
            others = [other for other in numbers if other != number]
            compared = [o for o in others if seen[number].intersection(seen[o]).area > _LEAST_SHARE * polygon.area]
            is_seen = seen[number].area > _LEAST_SHARE * polygon.area
            is_known = {"count": is_seen, "not_seen": is_seen, "unchanged": bool(compared)}
            is_known["new"] = any(other < number for other in compared)
            is_known["gone"] = any(other > number for other in compared)
            row: dict[str, object] = {"feature": area + 1, "area": self._areas.names[area], "visit": number}
            row["visit_name"] = visit.name
            row["date"] = _span([date for _, date in self._grounds.get((area, number), [])]) if is_seen else ""
            row["seen"] = round(seen[number].area / polygon.area, 4)
            for category, name in self._names.items():
                counts = {column: self._counts.get((area, number, category, column), 0) for column in is_known}
                yield row | {"class": name} | {c: n if n or is_known[c] else None for c, n in counts.items()}

    def _seen_part(self, area: int, visit: int) -> shapely.Geometry:
        polygon = self._areas.polygons.geometries[area]
        grounds = [ground for ground, _ in self._grounds.get((area, visit), [])]
        if any(ground.contains(polygon) for ground in grounds):
            return polygon
        return shapely.union_all(shapely.intersection(np.array(grounds, object), polygon))


def _span(dates: list[str]) -> str:
    """One date, or the first and the last as ISO 8601 joins them."""
    if not all(dates):
        return ""
    return min(dates) if min(dates) == max(dates) else f"{min(dates)}/{max(dates)}"
