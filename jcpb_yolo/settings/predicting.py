"""The keys of predict and track."""

from dataclasses import dataclass
from typing import ClassVar

from jcpb_yolo.errors import InputError
from jcpb_yolo.settings.common import DetectorSettings
from jcpb_yolo.settings.values import (
    Count,
    Metres,
    PathText,
    Positive,
    TableName,
    VisitNames,
    Visits,
    key,
)


@dataclass(frozen=True, kw_only=True)
class SourceSettings(DetectorSettings):
    """Predicting and tracking"""

    source: object = key(
        None, "an image, video, folder, glob, list file, camera index, URL, array or an image file's bytes"
    )
    vid_stride: Count = key(1, "use every nth frame")
    fps: Positive | None = key(
        None, "frames a second, in place of a video's own clock; it also makes a folder of pictures a video"
    )
    stream_buffer: bool = key(False, "keep every frame of a live source")
    resume: bool | PathText = key(False, "go on with an unfinished folder job")
    save: bool = key(False, "drawn pictures and videos; the command turns it on")
    show: bool = key(False, "in a window")
    show_boxes: bool = key(True, "draw boxes")
    show_labels: bool = key(True, "draw class names")
    show_conf: bool = key(True, "draw scores")
    line_width: Count | None = key(None, "in pixels; unset suits the image")
    save_frames: bool = key(False, "each drawn frame of a video too")
    save_crop: bool = key(False, "each object's pixels, turned upright")
    save_geojson: bool = key(False, "a map layer for each georeferenced scene")
    save_html: bool = key(False, "index.html, and pages to review the boxes in")
    length: Metres | None = key(None, "keep only objects of [least, most] metres in length")
    width: Metres | None = key(None, "the same, for their width")
    layer: PathText | None = key(
        None, "one .gpkg, .geojson, .shp, .fgb or .parquet file: of all rasters' objects, or in track of their paths"
    )
    crs: str | int | None = key(
        None, "the layer's coordinate system, such as EPSG:32633, and that of control points in metres; unset is WGS 84"
    )


@dataclass(frozen=True, kw_only=True)
class PredictSettings(SourceSettings):
    """A survey"""

    mode = "predict"
    own_defaults: ClassVar[dict[str, object]] = {"batch": 1}

    aoi: PathText | None = key(
        None, "a vector file of polygons: only they are looked at, and counts.csv has each one's objects"
    )
    visits: Visits | VisitNames | None = key(
        None, "how rasters split into times; unset is one, but stops where rasters that overlap disagree"
    )
    fuse: bool | None = key(
        None, "True is visits=one; False looks at each raster alone, and keeps what two of them both find twice"
    )

    @property
    def is_survey(self) -> bool:
        if (self.visits or self.crs) and not (self.layer or self.aoi):
            raise InputError(f"{'visits' if self.visits else 'crs'}= is for a survey, which needs layer= or aoi=")
        return bool(self.layer or self.aoi)


@dataclass(frozen=True, kw_only=True)
class TrackSettings(SourceSettings):
    """Tracking and counting"""

    mode = "track"
    own_defaults: ClassVar[dict[str, object]] = {"batch": 1, "conf": 0.1}

    tracker: PathText = key("botsort.yaml", "or bytetrack.yaml, or your own file")
    lines: PathText | None = key(None, "a GeoJSON or LabelMe file of lines, in a frame's pixels, at which to count")
    zones: PathText | None = key(None, "the same for polygons, with entries, exits and dwell times")
    control_points: PathText | None = key(None, "a CSV of x,y,east,north or x,y,lon,lat, in place of gsd")
    drawn_on: Count = key(1, "the number of the frame that lines, zones, control points and gsd belong to")
    fixed_camera: bool = key(False, "the camera doesn't move, so the ground is not followed")
    interval: Positive | None = key(None, "seconds; counts and speeds are given for each such period")
    trajectories: TableName | bool = key(
        "trajectories.csv", "the name of the table of every object in every frame: .csv or .parquet, or False"
    )
