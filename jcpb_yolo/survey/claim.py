"""Whether a run may write its layer, which lies outside the run's folder, where a file of that name may be anything."""

from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text, stamp_with_sidecars, write_file
from jcpb_yolo.predict.progress import FOLDER
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.survey.layer import SUFFIXES

_SHAPEFILE_PARTS = (".dbf", ".shx")


class Claim:
    """A job may replace what it wrote itself, and under `exist_ok` what was there when it began. Nothing else."""

    def __init__(self, settings: PredictSettings, earlier_attempt: Path | None) -> None:
        self.path = Path(settings.layer or "")
        if self.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"layer={self.path}: the suffix must be one of {', '.join(SUFFIXES)}")
        if self.path.exists() and settings.aoi and self.path.samefile(settings.aoi):
            raise InputError(f"layer={self.path} would replace the area of interest; choose another name")
        self._found = self._state()
        record = _record(earlier_attempt) if earlier_attempt else None
        self._is_own = bool(record and record.exists() and read_text(record) == self._found)
        if self._found and not self._is_own and not settings.exist_ok:
            raise InputError(
                f"layer={self.path} exists, and is not as this job left it; "
                "choose another name, or set exist_ok=True to replace the whole file"
            )

    def objection(self, is_complete: bool) -> str:
        """Why the layer can't be written now, if it can't."""
        if self._state() not in {self._found, ""}:
            return "it was written or changed while this job ran"
        if self._found and not self._is_own and not is_complete:
            return "some rasters failed"
        return ""

    def note_written(self, folder: Path) -> None:
        if (folder / FOLDER).is_dir():
            write_file(_record(folder), self._state())

    def _state(self) -> str:
        parts = [self.path.with_suffix(suffix) for suffix in _SHAPEFILE_PARTS if self.path.suffix.lower() == ".shp"]
        return stamp_with_sidecars(self.path) if any(map(Path.exists, [self.path, *parts])) else ""


def _record(folder: Path) -> Path:
    return folder / FOLDER / "layer.txt"
