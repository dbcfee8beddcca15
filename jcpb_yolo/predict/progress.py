"""What a folder job has finished, so that it can be resumed, or shared between processes."""

import json
import os
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from jcpb_yolo import __version__, processes
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, read_text, stamp, stamp_with_sidecars, write_file
from jcpb_yolo.imagery.remote import RemoteFile
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source, public_name

FOLDER = ".progress"
_TABLES = """
    PRAGMA locking_mode = EXCLUSIVE;  -- so the log needs no shared memory, which network drives lack
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS ended (source TEXT PRIMARY KEY, failed INTEGER);
    CREATE TABLE IF NOT EXISTS found (source TEXT, frame INTEGER, rows BLOB, ids BLOB, PRIMARY KEY (source, frame));
    CREATE TABLE IF NOT EXISTS records (source TEXT PRIMARY KEY, content BLOB);
    CREATE TABLE IF NOT EXISTS headings (source TEXT, frame INTEGER, vectors BLOB, PRIMARY KEY (source, frame));
"""
# These don't change what a job writes.
_IRRELEVANT = {"resume", "source", "model", "device", "batch", "verbose", "show", "plugins", "workers", "cfg"}
_IRRELEVANT |= {"project", "name", "exist_ok", "save_dir"}
_IRRELEVANT |= {"visits", "fuse", "crs"}  # a survey puts what these change into its sources' contexts
_FILE_KEYS = ("model", "plugins", "conf", "aoi", "tracker", "lines", "zones", "control_points")
_SIDECAR = re.compile(r"(.+?)\.(aux\.xml|prj|wld|hdr|ovr|msk|aux|rpb|tab|[a-z0-9]{2,4}w)", re.IGNORECASE)


def describe_job(settings: SourceSettings, source: object) -> Document:
    """What must be the same for one run to go on with another's work."""
    items = source if isinstance(source, list | tuple) else [source]
    job = {key: value for key, value in settings.as_dict().items() if key not in _IRRELEVANT}
    job["source"] = [_without_secrets(str(item)) for item in items]
    for key in _FILE_KEYS:
        values = settings.plugins if key == "plugins" else [settings.as_dict().get(key)]
        if files := [Path(value) for value in values if isinstance(value, str) and os.path.exists(value)]:
            job[key] = [stamp_with_sidecars(file) for file in files]
    return job | {"version": __version__}


def _without_secrets(source: str) -> str:
    return public_name(source) if "://" in source else os.path.abspath(os.path.expanduser(source))


def find_folder(planned: Path, job: dict[str, object]) -> tuple[Path | None, str]:
    """The latest of `planned` and its numbered siblings that holds this job; if none does, the reason."""
    pattern = re.compile(re.escape(planned.name) + r"(-\d+)?")
    reason = "no earlier run has these sources"
    files = [file for file in planned.parent.glob(f"*/{FOLDER}/job.json") if pattern.fullmatch(file.parts[-3])]
    for file in sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True):
        stored = json.loads(read_text(file))
        different = [key for key in job if stored.get(key) != job[key]]
        if not different:
            return file.parents[1], ""
        if "source" not in different:
            reason = f"{file.parents[1]} was made with another {different[0]}="
    return None, reason


def start_job(folder: Path, job: dict[str, object]) -> None:
    for file in (folder / FOLDER).glob("*.sqlite*"):
        file.unlink()
    write_file(folder / FOLDER / "job.json", json.dumps(job))


class Stamps:
    """Of images, with the files that place or complete them. A folder is listed once."""

    def __init__(self) -> None:
        self._sidecars: dict[Path, dict[str, list[Path]]] = {}

    def of(self, file: object) -> str:
        if not isinstance(file, Path):
            return file.version if isinstance(file, RemoteFile) else ""
        parts = [stamp(file), *map(stamp, self._beside(file))]
        if file.suffix.lower() == ".vrt":
            parts += self._of_sources(file)
        return " ".join(parts)

    def _beside(self, file: Path) -> list[Path]:
        if file.parent not in self._sidecars:
            by_stem = self._sidecars[file.parent] = defaultdict(list)
            for name in sorted(os.listdir(file.parent)) if file.parent.is_dir() else []:
                if match := _SIDECAR.fullmatch(name):
                    by_stem[match[1]].append(file.parent / name)
        return [*self._sidecars[file.parent].get(file.stem, []), *self._sidecars[file.parent].get(file.name, [])]

    def _of_sources(self, virtual: Path) -> list[str]:
        from jcpb_yolo.imagery.gdal import open_raster, virtual_sources

        with suppress(InputError, OSError), open_raster(virtual):  # which refuses one that refers to itself
            return [self.of(file) for file in sorted(virtual_sources(virtual))]
        return []  # it is reported in its turn


class Progress:
    """One SQLite file a process and attempt. Only the first process reads them, and none while it is written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / FOLDER
        self._held_in: dict[str, Path] = {}
        self._stamps = Stamps()
        self._keys: dict[PurePath, str] = {}

    def _key(self, source: Source) -> str:
        """With the files as they were when first asked about, which is before they are read."""
        if source.output not in self._keys:
            parts = [source.name, str(source.output), self._stamps.of(source.location), source.context]
            self._keys[source.output] = json.dumps(parts)
        return self._keys[source.output]

    def take_stock(self, sources: list[Source], with_failed: bool = False) -> list[bool]:
        """Which of `sources` are on record."""
        for file in sorted(self._folder.glob("*.sqlite")):
            with _named(file), closing(_connect(file)) as database:
                keys = database.execute("SELECT source FROM ended WHERE failed <= ?", [with_failed])
                self._held_in |= {key: file for (key,) in keys}
        return [self._key(source) in self._held_in for source in sources]

    def replay(self, source: Source, names: dict[int, str]) -> Iterator[Prediction]:
        """A finished source's predictions, without their pixels."""
        if not self._held_in or not (file := self._held_in.get(key := self._key(source))):
            return
        with _named(file), closing(_connect(file)) as database:
            (record,) = database.execute("SELECT content FROM records WHERE source = ?", [key]).fetchone() or [b""]
            query = (
                "SELECT frame, rows, ids, vectors FROM found NATURAL LEFT JOIN headings WHERE source = ? ORDER BY frame"
            )
            for number, rows, ids, vectors in database.execute(query, [key]):
                found = Detections.from_table(np.frombuffer(rows).reshape(-1, 7))
                found = replace(found, ids=None if ids is None else np.frombuffer(ids, np.int64))
                found = replace(found, headings=None if vectors is None else np.frombuffer(vectors).reshape(-1, 2))
                yield replace(Prediction.without_pixels(source, found, names, number), record=record)

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._file = self._folder / f"{time.time_ns()}-{processes.RANK}.sqlite"
        with _named(self._file):
            self._database = _connect(self._file)
        with closing(self._database):
            yield

    def add(self, prediction: Prediction) -> None:
        number = prediction.frame.number if prediction.frame else 0
        found = prediction.detections
        ids = None if found.ids is None else found.ids.astype(np.int64).tobytes()
        values = (
            self._key(prediction.source),
            number,
            replace(found, ids=None).table().astype(np.float64).tobytes(),
            ids,
        )
        with _named(self._file):
            self._database.execute("INSERT INTO found VALUES (?, ?, ?, ?)", values)
            if found.headings is not None:
                self._database.execute("INSERT INTO headings VALUES (?, ?, ?)", [*values[:2], found.headings.tobytes()])
            if prediction.record:
                self._database.execute("INSERT INTO records VALUES (?, ?)", [values[0], prediction.record])

    def end(self, source: Source, failed: bool) -> None:
        with _named(self._file), self._database:
            self._database.execute("INSERT INTO ended VALUES (?, ?)", [self._key(source), failed])


def _connect(file: Path) -> sqlite3.Connection:
    database = sqlite3.connect(file, check_same_thread=False)
    database.executescript(_TABLES)
    return database


@contextmanager
def _named(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(f"could not write {file}: {error}; is the disk full?") from error
