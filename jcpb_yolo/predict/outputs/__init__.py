"""What predict and track write. Every file is written whole or not at all, and a failed write is an error."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from jcpb_yolo.config import InputProfile
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.outputs.geojson import GeoJson
from jcpb_yolo.predict.outputs.pictures import Crops, Pictures
from jcpb_yolo.predict.outputs.tables import Csv, DotaTasks, Json, YoloText
from jcpb_yolo.predict.outputs.viewer import Viewer
from jcpb_yolo.settings import DetectorSettings
from jcpb_yolo.survey.layer import Counts, Layer
from jcpb_yolo.tracking.output import Traffic

OUTPUTS: dict[str, type[Output[Any]]] = {
    "save": Pictures,
    "save_txt": YoloText,
    "save_json": Json,
    "save_csv": Csv,
    "save_dota": DotaTasks,
    "save_crop": Crops,
    "tracks": Traffic,
    "layer": Layer,
    "aoi": Counts,
    "save_html": Viewer,
    "save_geojson": GeoJson,  # last: it refuses a scene that is on no map, which the others still take
}
RUN_WIDE_OUTPUTS = {"save_json", "save_csv", "save_dota", "layer", "aoi"}
_ASKING_FOR_TRACKS = ("save", "save_csv", "lines", "zones", "control_points")


class Described(Protocol):
    """What outputs need to know of a network."""

    names: dict[int, str]
    profile: InputProfile


def wanted_outputs(settings: DetectorSettings) -> list[str]:
    has_tracks = settings.mode == "track" and any(getattr(settings, key) for key in _ASKING_FOR_TRACKS)
    return [key for key in OUTPUTS if (has_tracks if key == "tracks" else getattr(settings, key, False))]


def open_outputs(
    keys: list[str], folder: Path, options: DetectorSettings, network: Described, stack: ExitStack
) -> list[Output[Any]]:
    """The outputs for `keys`. Leaving `stack` finishes their files, also after Ctrl-C."""
    outputs = []
    for key in keys:
        outputs.append(OUTPUTS[key](folder, options, network.names, bool(network.profile.has_front)))
        stack.callback(outputs[-1].close)
    return outputs
