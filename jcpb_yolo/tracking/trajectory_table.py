"""trajectories.csv, or Parquet: each object in each frame that showed it."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.files import csv_rows, replacing
from jcpb_yolo.predict.outputs.base import GrowingFile
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.tables import Units
from jcpb_yolo.tracking.trajectory import Trajectory

_ROWS_AT_ONCE = 1 << 14


class TrajectoryTable:
    """Leaving `stack` finishes the file."""

    def __init__(self, path: Path, marks: list[Mark], ground: Ground, stack: ExitStack) -> None:
        self._zones = [mark for mark in marks if mark.kind == "zone"]
        self._ground = ground
        self._units = units = Units.of(ground.is_metric)
        self._formats = {
            "frame": "%d",
            "time_s": "%.3f",
            f"east_{units.length}": "%.2f",
            f"north_{units.length}": "%.2f",
        }
        if ground.is_in_degrees:
            self._formats |= {"lon": "%.8f", "lat": "%.8f"}
        self._formats |= {
            "heading_deg": "%.1f",
            f"speed_{units.speed}": "%.2f",
            f"acceleration_{units.length}_s2": "%.2f",
        }
        header = ["id", "class", *self._formats, "zone"]
        self._file = _Parquet(path, header, stack) if path.suffix.lower() == ".parquet" else _Csv(path, header, stack)

    def add(self, trajectory: Trajectory, name: str) -> None:
        places = trajectory.places
        columns = [trajectory.frames, trajectory.times, places]
        if self._ground.is_in_degrees:
            columns.append(self._ground.degrees(places, None))
        columns += [trajectory.headings, trajectory.speeds * self._units.speed_factor, trajectory.accelerations]
        numbers = np.column_stack(columns)
        zones = np.full(len(places), "", object)
        for zone in self._zones:  # they may overlap
            is_inside = shapely.contains_xy(zone.shape, *trajectory.pixels.T)
            zones[is_inside & (zones != "")] += "; "
            zones[is_inside] += zone.name
        changes = np.flatnonzero(zones[1:] != zones[:-1]) + 1
        starts = np.union1d(changes, np.arange(0, len(zones), _ROWS_AT_ONCE))
        for start, part in zip(starts, np.split(numbers, starts[1:]), strict=True):
            self._file.add(trajectory.id, name, part, list(self._formats.values()), zones[start])


class _Csv:
    def __init__(self, path: Path, header: list[str], stack: ExitStack) -> None:
        self._file = GrowingFile(path, "")
        stack.callback(self._file.close)
        self._file.add(csv_rows([header]))

    def add(self, track: int, name: str, numbers: np.ndarray, formats: list[str], zone: str) -> None:
        """All rows in one call to `%`, which is several times as fast as the csv module."""
        lines = ((",".join(formats) + "\n") * len(numbers) % tuple(numbers.ravel().tolist())).replace("nan", "")
        before = csv_rows([[track, name, ""]]).removesuffix("\r\n")
        after = csv_rows([["", zone]])
        self._file.add(before + lines[:-1].replace("\n", after + before) + after)


class _Parquet:
    def __init__(self, path: Path, header: list[str], stack: ExitStack) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        kinds = {"id": pa.int64(), "class": pa.string(), "frame": pa.int64(), "zone": pa.string()}
        self._schema = pa.schema({name: kinds.get(name, pa.float64()) for name in header})
        self._writer = stack.enter_context(ParquetWriter(stack.enter_context(replacing(path)), self._schema))
        self._waiting: list[pa.RecordBatch] = []
        stack.callback(self._flush)

    def add(self, track: int, name: str, numbers: np.ndarray, formats: list[str], zone: str) -> None:
        import pyarrow as pa

        count = len(numbers)
        measured = [pa.array(column, from_pandas=True) for column in numbers.T]  # NaN becomes null
        columns = [pa.repeat(track, count), pa.repeat(name, count), *measured, pa.repeat(zone or None, count)]
        self._waiting.append(pa.record_batch(columns, names=self._schema.names).cast(self._schema))
        if sum(map(len, self._waiting)) >= 4 * _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        import pyarrow as pa

        self._writer.write_table(pa.Table.from_batches(self._waiting, self._schema))
        self._waiting = []
