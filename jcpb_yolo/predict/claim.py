"""Whether a run may write its layer, which lies outside the run's folder, where a file of that name may be anything."""

from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text, stamp_with_sidecars, write_file
from jcpb_yolo.predict.layer_file import SUFFIXES, LayerFile
from jcpb_yolo.predict.progress import FOLDER
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import SourceSettings

_SHAPEFILE_PARTS = (".dbf", ".shx")


class Claim:
    """A job may replace what it wrote itself, and under `exist_ok` what was there when it began. Nothing else."""

    def __init__(self, settings: SourceSettings, earlier_attempt: Path | None, inputs: list[str | None]) -> None:
        self.path = Path(settings.layer or "")
        if self.path.suffix.lower() not in SUFFIXES:
            raise InputError(f"layer={self.path}: the suffix must be one of {', '.join(SUFFIXES)}")
        if self.path.exists() and any(map(self.path.samefile, filter(None, inputs))):
            raise InputError(f"layer={self.path} would replace one of this run's inputs; choose another name")
        self._found = self._state()
        record = _record(earlier_attempt) if earlier_attempt else None
        self._is_own = bool(record and record.exists() and read_text(record) == self._found)
        if self._found and not self._is_own and not settings.exist_ok:
            raise InputError(
                f"layer={self.path} exists, and is not as this job left it; "
                "choose another name, or set exist_ok=True to replace the whole file"
            )

    def save(self, layer: LayerFile, folder: Path, is_complete: bool) -> None:
        """In its place, or if it may not, in the run's `folder`."""
        if not (objection := self._objection(is_complete)):
            layer.save(self.path)
            if (folder / FOLDER).is_dir():
                write_file(_record(folder), self._state())
            return
        spare = folder / f"unplaced-{self.path.name}"
        layer.save(spare)
        message = f"{self.path} is left as it is, because {objection}. This job's layer is {spare}"
        if is_complete:
            raise InputError(message)
        LOGGER.warning(f"{message}.")  # the failures follow

    def _objection(self, is_complete: bool) -> str:
        """Why the layer can't be written now, if it can't."""
        if self._state() not in {self._found, ""}:
            return "it was written or changed while this job ran"
        if self._found and not self._is_own and not is_complete:
            return "some sources failed"
        return ""

    def _state(self) -> str:
        parts = [self.path.with_suffix(suffix) for suffix in _SHAPEFILE_PARTS if self.path.suffix.lower() == ".shp"]
        return stamp_with_sidecars(self.path) if any(map(Path.exists, [self.path, *parts])) else ""


def _record(folder: Path) -> Path:
    return folder / FOLDER / "layer.txt"
