"""A survey's results: one map layer for the whole job, and counts by area."""

import json
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import csv_rows, named_write_errors, replacing, write_file
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.outputs.geojson import map_columns
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import PredictSettings

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".parquet": None, ".geoparquet": None}
_ROWS_PER_GROUP = 20_000
# With no crs, GeoParquet is in longitude and latitude on WGS 84.
_GEOPARQUET = {
    "version": "1.0.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"]}},
}


def check_layer(settings: PredictSettings, may_replace: bool) -> None:
    """The layer lies outside the run's own folder, where a file of that name may be anything."""
    path = Path(settings.layer or "")
    if path.suffix.lower() not in _DRIVERS:
        raise InputError(f"layer={path}: the suffix must be one of {', '.join(_DRIVERS)}")
    if path.exists() and settings.aoi and path.samefile(settings.aoi):
        raise InputError(f"layer={path} would replace the area of interest; choose another name")
    if path.exists() and not may_replace:
        raise InputError(f"layer={path} exists; choose another name, or set exist_ok=True to replace the whole file")


class Layer(Output[PredictSettings]):
    """Rows go to a GeoParquet file as they come. GDAL streams the other formats from that."""

    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        self._path = Path(self.options.layer or "")
        self._spool = self.folder / ".layer.0.part.parquet"
        self._waiting: list[Any] = []
        types = {"class": pa.string(), "score": pa.float64()}
        types |= dict.fromkeys(("length_m", "width_m", "bearing", *["heading_conf"] * self.has_headings), pa.float64())
        types |= {"source": pa.string(), "date": pa.string(), "visit": pa.int32(), "geometry": pa.binary()}
        self._schema = pa.schema(types, {"geo": json.dumps(_GEOPARQUET)})
        self._open.callback(self._spool.unlink, missing_ok=True)
        with named_write_errors(self._spool):
            self._writer = ParquetWriter(self._spool, self._schema)
        self._is_whole = True

    def write(self, prediction: Prediction) -> None:
        import pyarrow as pa
        import shapely

        found = prediction.detections
        source = prediction.source
        outlines = prediction.outlines
        if outlines is None or not len(found):
            return
        columns: dict[str, object] = {"class": [self.names[index] for index in found.classes.tolist()]}
        name = source.name.encode(errors="backslashreplace").decode()
        shared = {"source": name, "date": source.date or None, "visit": source.visit}
        columns |= map_columns(found, outlines) | {key: [value] * len(found) for key, value in shared.items()}
        columns["geometry"] = shapely.to_wkb(shapely.orient_polygons(shapely.polygons(outlines)))
        self._waiting.append(pa.table(columns, self._schema))
        if sum(map(len, self._waiting)) >= _ROWS_PER_GROUP:
            self._flush()

    def close(self) -> None:
        with self._open:
            if self._is_whole:
                self._flush()
                with replacing(self._path) as temporary:
                    self._writer.close()
                    self._convert(temporary)
            with suppress(OSError):
                self._writer.close()

    def _flush(self) -> None:
        import pyarrow as pa

        self._is_whole = False
        with named_write_errors(self._spool):
            self._writer.write_table(pa.concat_tables([self._schema.empty_table(), *self._waiting]))
        self._is_whole = True
        self._waiting = []

    def _convert(self, target: Path) -> None:
        if not (driver := _DRIVERS[target.suffix.lower()]):
            shutil.copyfile(self._spool, target)
            return
        import pyarrow as pa
        import pyogrio
        from pyarrow.parquet import ParquetFile

        options = {"RFC7946": "YES", "COORDINATE_PRECISION": "8"} if driver == "GeoJSON" else {}
        version = {"VERSION": "1.2"} if driver == "GPKG" else {}  # older readers warn of newer ones
        with ParquetFile(self._spool) as spool:
            rows = pa.RecordBatchReader.from_batches(self._schema.remove_metadata(), spool.iter_batches())
            shape = {"geometry_name": "geometry", "geometry_type": "Polygon", "crs": "EPSG:4326"}
            try:
                pyogrio.write_arrow(
                    rows, target, self._path.stem, driver, dataset_options=version, layer_options=options, **shape
                )
            except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                raise OSError(str(error)) from error


class Counts(Output[PredictSettings]):
    """An object counts in every area that holds its centre."""

    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        from jcpb_yolo.survey.areas import read_areas

        self._areas = read_areas(Path(self.options.aoi or ""))
        self._counts = Counter[tuple[int, int, int]]()
        self._visits = {1}

    def write(self, prediction: Prediction) -> None:
        assert prediction.outlines is not None
        objects, areas = self._areas.holding(prediction.outlines)
        classes = prediction.detections.classes[objects]
        self._visits.add(visit := prediction.source.visit)
        self._counts.update((area, visit, index) for area, index in np.column_stack([areas, classes]).tolist())

    def close(self) -> None:
        rows = [
            [area + 1, area_name, visit, name, self._counts[area, visit, index]]
            for area, area_name in enumerate(self._areas.names)
            for visit in sorted(self._visits)
            for index, name in self.names.items()
            if self.options.classes is None or index in self.options.classes
        ]
        write_file(self.folder / "counts.csv", csv_rows([["feature", "area", "visit", "class", "count"], *rows]))
