"""Reading text and writing outputs, with errors that name the file."""

import csv
import io
import itertools
import json
import math
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from jcpb_yolo.errors import FolderInUse, InputError

Document = dict[str, Any]  # a mapping as YAML, JSON or a checkpoint gives it: only its reader knows its shape

MOST_YAML_MEGABYTES = 1
MOST_YAML_DEPTH = 32
MOST_YAML_VALUES = 100_000
_PAUSES = (0.01, 0.05, 0.25, 1.0)  # seconds


class _UniqueKeys(yaml.constructor.BaseConstructor):
    """PyYAML lets a repeated key win silently, which would rename a class or drop a setting."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Bounded(yaml.composer.Composer):
    """Counts what aliases stand for, so that a few lines can't unfold into billions of values."""

    depth = 0

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        self.depth += 1
        node: Any = super().compose_node(parent, index) if self.depth <= MOST_YAML_DEPTH else None
        self.depth -= 1
        if node is not None and node.end_mark and not hasattr(node, "count"):
            parts = [] if isinstance(node, yaml.ScalarNode) else node.value
            children = [child for part in parts for child in (part if isinstance(part, tuple) else [part])]
            node.count = 1 + sum(child.count for child in children)
            node.height = 1 + max((child.height for child in children), default=0)
        if self.depth + getattr(node, "height", math.inf) > MOST_YAML_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"it is nested over {MOST_YAML_DEPTH} deep", problem_mark=mark)
        if node.count > MOST_YAML_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds over {MOST_YAML_VALUES:,} values", problem_mark=mark)
        return node


class _Loader(_UniqueKeys, _Bounded, yaml.SafeLoader):
    pass


class _TextLoader(_UniqueKeys, _Bounded, yaml.BaseLoader):
    pass


# PyYAML follows YAML 1.1, where 5e-5 is text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_bytes(path: Path, most_megabytes: int) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # a link to a device or pipe might never end
        raise InputError(f"{path} is not an ordinary file")
    if status.st_size > most_megabytes << 20:
        raise InputError(f"{path} is {status.st_size >> 20:,} MB; the limit for such a file is {most_megabytes:,} MB")
    return path.read_bytes()


def read_text(path: Path, most_megabytes: int = 1024) -> str:
    """The text of a UTF-8 or UTF-16 file, without its byte-order mark."""
    raw = read_bytes(path, most_megabytes)
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_yaml(path: Path, as_typed: bool = False) -> Document:
    """A YAML mapping. With `as_typed`, every value stays text, so a class called `no` or `010` keeps its name."""
    text = read_text(path, MOST_YAML_MEGABYTES)
    try:
        content = yaml.load(text, _TextLoader if as_typed else _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except (
        yaml.YAMLError,
        ValueError,
        OverflowError,
        AttributeError,
        KeyError,
        IndexError,
    ) as error:  # from typed values
        raise InputError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of 'key: value'")
    return content


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success, so a failed write leaves the old file whole."""
    temporary = path.with_name(f".{path.stem[:100]}.{os.getpid()}.part{path.suffix}")
    with named_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            _replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses while another program has either file open, as a virus scanner does for a moment."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            os.replace(new, path)
            return
        time.sleep(pause)
    os.replace(new, path)


@contextmanager
def named_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror or error}") from error


def safe_name(text: str) -> str:
    """A class name as one part of a path. What would leave the folder, or Windows forbids, is percent-encoded."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|%]|^\.', lambda match: f"%{ord(match[0]):02X}", text)


def name_order(file: Path) -> list[str]:
    """A key that puts frame2 before frame10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", file.stem)]


def write_file(path: Path, content: str | bytes | memoryview, durable: bool = False) -> None:
    """Replace `path` atomically. With `durable`, the new content also survives a power cut."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def spreadsheet_text(cell: str) -> str:
    """A spreadsheet would run `=1+1`; the apostrophe keeps it text."""
    return f"'{cell}" if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_rows(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def cache_folder(name: str) -> Path:
    """For what can be made again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jcpb_yolo", name)


def stamp(file: Path) -> str:
    """Changes if the file does."""
    status = file.stat() if file.is_file() else None
    return f"{status.st_size} {status.st_mtime_ns}" if status else str(file)


def stamp_with_sidecars(file: Path) -> str:
    """Changes if the file does, or any that a shapefile or database keeps beside it, or any within a folder."""
    if file.is_dir():
        return repr([stamp(part) for part in sorted(file.iterdir())])
    sidecars = (
        [file.with_suffix(suffix) for suffix in (".dbf", ".shx", ".prj")] if file.suffix.lower() == ".shp" else []
    )
    present = [part for part in (*sidecars, Path(f"{file}-wal")) if part.is_file() and part.stat().st_size]
    return " ".join(map(stamp, [file, *present]))


@contextmanager
def locked(folder: Path, name: str = ".lock") -> Iterator[None]:
    """Hold `folder` against other processes. The system lets go if this one is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / name, thread_local=False)
    with named_write_errors(folder):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise FolderInUse(f"{folder} is in use by a run that is still going; set another name=") from None
    try:
        yield
    finally:
        lock.release()


def remove_leftovers(folder: Path) -> None:
    """Delete the half-written files of a process that was killed. The folder must be locked."""
    for file in folder.rglob(".*.part*"):
        if re.fullmatch(r"\..*\.\d+\.part(\.\w+)?", file.name):
            file.unlink()


def claim_folder(path: Path, exist_ok: bool = False) -> Path:
    """Create `path`, or `path-2`, `path-3`... if it is taken. Creating is the test, so two runs never share one."""
    with named_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = path if number == 1 else path.with_name(f"{path.name}-{number}")
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=exist_ok)
                break
    return folder.resolve()
