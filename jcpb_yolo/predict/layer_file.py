"""Writing a map layer. Rows go to a GeoParquet file as they come, and GDAL streams the other formats from that."""

import json
import shutil
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyarrow.parquet import ParquetFile, ParquetWriter
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import named_write_errors, replacing
from jcpb_yolo.labels.vectors import PARQUET_SUFFIXES

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".shp": "ESRI Shapefile", ".fgb": "FlatGeobuf"}
SUFFIXES = [*DRIVERS, *sorted(PARQUET_SUFFIXES)]
_ROWS_PER_GROUP, _MOST_WAITING = 20_000, 500
_WGS_84 = CRS("EPSG:4326")


def layer_crs(given: str | int | None) -> CRS:
    try:
        crs = _WGS_84 if given is None else CRS.from_user_input(given)
    except CRSError:
        raise InputError(f"crs={given} is not a coordinate system; give a code such as EPSG:32633") from None
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"crs={given} is {crs.name}, which places nothing on a map")
    return crs


def cut_to(shape: shapely.Geometry, middle: float) -> shapely.Geometry:
    """The shape with what lies over 180° from `middle` moved round the Earth."""
    window = shapely.box(middle - 180, -90, middle + 180, 90)
    turns = [shapely.transform(shape, lambda points, x=x: points + np.array([x, 0])) for x in (-360, 0, 360)]
    parts = shapely.get_parts(shapely.intersection(turns, window))
    return shapely.union_all(
        parts[~shapely.is_empty(parts) & (shapely.get_dimensions(parts) == shapely.get_dimensions(shape))]
    )


class LayerFile:
    def __init__(self, folder: Path, crs: CRS, fields: dict[str, pa.DataType], kind: str) -> None:
        """`kind` is Polygon or LineString. Until it is saved, it lies hidden in `folder`."""
        self._spool = folder / ".layer.0.part.parquet"
        self._crs = crs
        self._kind = kind
        self._transformer = Transformer.from_crs(_WGS_84, crs, always_xy=True)
        self._waiting: list[pa.Table] = []
        self._has_cut_shapes = False
        column = {"encoding": "WKB", "geometry_types": [], "crs": crs.to_json_dict()}
        geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
        self._schema = pa.schema(fields | {"geometry": pa.binary()}, {"geo": json.dumps(geo)})
        with named_write_errors(self._spool):
            self._writer = ParquetWriter(self._spool, self._schema)

    def add(self, outlines: np.ndarray, columns: Mapping[str, object], source: str) -> None:
        """Shapes (N, K, 2) in longitude and latitude, with a column for each field."""
        self.add_shapes(shapely.orient_polygons(self._shapes(outlines, source)), columns)

    def add_shapes(self, shapes: np.ndarray, columns: Mapping[str, object]) -> None:
        """That are in its coordinate system."""
        self._has_cut_shapes |= bool((shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any())
        columns = {**columns, "geometry": shapely.to_wkb(shapes)}
        self._waiting.append(pa.table({name: columns[name] for name in self._schema.names}, self._schema))
        if sum(map(len, self._waiting)) >= _ROWS_PER_GROUP or len(self._waiting) >= _MOST_WAITING:
            self._flush()

    def save(self, path: Path) -> None:
        self._flush()
        with named_write_errors(self._spool):
            self._writer.close()
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with replacing(path) as temporary:
                shutil.copyfile(self._spool, temporary)
            return
        with TemporaryDirectory(dir=self._spool.parent, prefix=".layer") as scratch:
            with named_write_errors(path):
                self._convert(Path(scratch, path.stem + path.suffix.lower()))
            _move_in(sorted(Path(scratch).iterdir()), path)

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._spool.unlink(missing_ok=True)

    def _shapes(self, outlines: np.ndarray, source: str) -> np.ndarray:
        placed = np.stack(self._transformer.transform(outlines[..., 0], outlines[..., 1]), -1)
        if not np.isfinite(placed).all():
            raise InputError(f"crs={self._crs.name} doesn't reach {source}")
        build = shapely.polygons if self._kind == "Polygon" else shapely.linestrings
        if not self._crs.is_geographic:
            return build(placed)
        placed[..., 0] = np.unwrap(placed[..., 0], period=360)
        placed[..., 0] -= 360 * np.round(placed[:, :1, 0] / 360)
        shapes = build(placed)
        for index in np.flatnonzero((np.abs(placed[..., 0]) > 180).any(1)):
            shapes[index] = cut_to(shapes[index], 0)
        return shapes

    def _flush(self) -> None:
        with named_write_errors(self._spool):
            self._writer.write_table(pa.concat_tables([self._schema.empty_table(), *self._waiting]))
        self._waiting = []

    def _batches(self, spool: ParquetFile) -> pa.RecordBatchReader:
        """A layer has one type of shape: if any is cut in two at the antimeridian, all may have several parts."""

        def promoted(batch: pa.RecordBatch) -> pa.RecordBatch:
            parts, owners = shapely.get_parts(shapely.from_wkb(batch["geometry"].to_pylist()), return_index=True)
            build = shapely.multipolygons if self._kind == "Polygon" else shapely.multilinestrings
            geometry = pa.array(shapely.to_wkb(build(parts, indices=owners)), pa.binary())
            return pa.record_batch([*batch.columns[:-1], geometry], batch.schema)

        batches = map(promoted, spool.iter_batches()) if self._has_cut_shapes else spool.iter_batches()
        return pa.RecordBatchReader.from_batches(self._schema.remove_metadata(), batches)

    def _convert(self, target: Path) -> None:
        driver = DRIVERS[target.suffix]
        is_rfc_7946 = driver == "GeoJSON" and self._crs.equals(_WGS_84, ignore_axis_order=True)
        if driver == "GeoJSON" and not (is_rfc_7946 or self._crs.to_epsg()):
            raise InputError(
                f"GeoJSON can only name a coordinate system by its EPSG code, and {self._crs.name} has none"
            )
        with ParquetFile(self._spool) as spool, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Normalized/laundered")  # a shapefile's names have ten letters
            try:
                pyogrio.write_arrow(
                    self._batches(spool),
                    target,
                    target.stem,
                    driver,
                    geometry_name="geometry",
                    geometry_type=f"Multi{self._kind}" if self._has_cut_shapes else self._kind,
                    crs=self._crs.to_wkt(),
                    dataset_options={"VERSION": "1.2"} if driver == "GPKG" else {},  # older readers warn of newer
                    layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "8"} if is_rfc_7946 else {},
                )
            except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                raise OSError(str(error)) from error


def _move_in(files: list[Path], path: Path) -> None:
    """A shapefile is several files. All are copied beside their places before the first takes its own."""
    with ExitStack() as stack:
        for file in files:
            target = path if file.suffix == path.suffix.lower() else path.with_suffix(file.suffix)
            shutil.copyfile(file, stack.enter_context(replacing(target)))
    stale = [path.with_suffix(suffix) for suffix in (".qix", ".sbn", ".sbx")] if len(files) > 1 else []
    for file in [*stale, Path(f"{path}-wal"), Path(f"{path}-shm")]:  # they would be taken for the new layer's
        file.unlink(missing_ok=True)
