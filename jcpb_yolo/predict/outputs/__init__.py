"""What predict and track write. Every file is written whole or not at all, and a failed write is an error."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from jcpb_yolo.config import InputProfile
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.outputs.geojson import GeoJson
from jcpb_yolo.predict.outputs.pictures import Crops, Pictures
from jcpb_yolo.predict.outputs.tables import Csv, DotaTasks, Json, YoloText
from jcpb_yolo.predict.outputs.viewer import Index, Viewer
from jcpb_yolo.settings import DetectorSettings

OutputKind = type[Output[Any]]
OUTPUTS: dict[str, OutputKind] = {
    "save": Pictures,
    "save_txt": YoloText,
    "save_json": Json,
    "save_csv": Csv,
    "save_dota": DotaTasks,
    "save_crop": Crops,
    "save_html": Viewer,
    "save_geojson": GeoJson,  # last: it refuses a scene that is on no map, which the others still take
}


class Described(Protocol):
    """What outputs need to know of a network."""

    names: dict[int, str]
    profile: InputProfile


def wanted_outputs(settings: DetectorSettings) -> list[OutputKind]:
    kinds = [kind for key, kind in OUTPUTS.items() if getattr(settings, key, False)]
    return [Index, *kinds] if Viewer in kinds else kinds


def open_outputs(
    kinds: list[OutputKind], folder: Path, options: DetectorSettings, network: Described, stack: ExitStack
) -> list[Output[Any]]:
    """Leaving `stack` finishes their files, also after Ctrl-C."""
    outputs = []
    for kind in kinds:
        outputs.append(kind(folder, options, network.names, bool(network.profile.has_front)))
        stack.callback(outputs[-1].close)
    return outputs
