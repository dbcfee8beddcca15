"""`layer=` in track: each object's path as a line on the map."""

from pathlib import Path

import pyarrow as pa
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.predict.claim import Claim
from jcpb_yolo.predict.layer_file import LayerFile, layer_crs
from jcpb_yolo.settings import TrackSettings
from jcpb_yolo.tracking.ground import ControlPoints, Ground
from jcpb_yolo.tracking.tables import Row, Units, track_header
from jcpb_yolo.tracking.trajectory import Trajectory

_TOLERANCE = 0.05  # metres


def claim_layer(settings: TrackSettings, points: ControlPoints | None, videos: int) -> Claim:
    if not points or videos > 1:
        raise InputError("layer= needs one video, and control_points= that put it on a map")
    crs = layer_crs(settings.crs)
    if not points.is_in_degrees and not (crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1):
        raise InputError(f"layer= needs the coordinate system of the metres in {points.path}, such as crs=EPSG:32633")
    return Claim(settings, None, [settings.lines, settings.zones, settings.control_points])


class PathsLayer(LayerFile):
    def __init__(self, folder: Path, ground: Ground, crs: str | int | None) -> None:
        self._ground = ground
        self._given_crs = crs
        self._header = [str(name) for name in track_header(Units.of(True))]
        kinds = {"id": pa.int32(), "class": pa.string()}
        fields = {name: kinds.get(name, pa.float64()) for name in self._header}
        super().__init__(folder, layer_crs(crs), fields, "LineString")

    def add_path(self, trajectory: Trajectory, row: Row) -> None:
        """An object that stood still has none."""
        if trajectory.path > 0:
            line = shapely.LineString(trajectory.places).simplify(_TOLERANCE, preserve_topology=False)
            points = self._ground.degrees(shapely.get_coordinates(line), self._given_crs)
            self.add(points[None], {name: [value] for name, value in zip(self._header, row, strict=True)}, "the paths")
