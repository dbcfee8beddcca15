"""What outputs share."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, TypeVar

from jcpb_yolo.files import named_write_errors, replacing
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import DetectorSettings

S = TypeVar("S", bound=DetectorSettings)  # the modes that an output serves

_NOT_UTF8 = "backslashreplace"  # for file names in another encoding; in JSON this escape gives the name back


class Output(ABC, Generic[S]):
    spans_the_run = False  # its files cover all sources, so a resumed run writes them anew
    has_fixed_names = False  # whatever the sources are called

    def __init__(self, folder: Path, options: S, names: dict[int, str], has_headings: bool) -> None:
        self.folder = folder
        self.options = options
        self.names = names
        self.has_headings = has_headings
        self._open = ExitStack()
        self.start()

    def start(self) -> None:
        pass

    @abstractmethod
    def write(self, prediction: Prediction) -> None: ...

    def end_source(self) -> None:
        """Finish what belongs to the last source alone."""

    def close(self) -> None:
        self._open.close()

    def growing_file(self, name: str, header: str = "", footer: str = "") -> "GrowingFile":
        file = GrowingFile(self.folder / name, footer)
        self._open.callback(file.close)
        file.add(header)
        return file


class GrowingFile:
    """Text added to over a run. It takes its name when closed, unless a write failed."""

    def __init__(self, path: Path, footer: str) -> None:
        self._footer = footer
        self._failed = False
        self._open = ExitStack()
        temporary = self._open.enter_context(replacing(path))
        with named_write_errors(path):
            self._file = self._open.enter_context(temporary.open("w", encoding="utf-8", errors=_NOT_UTF8, newline=""))

    def add(self, text: str) -> None:
        if self._failed:
            return
        try:
            self._file.write(text)
        except OSError:
            self._failed = True
            with self._open:  # discards the file, and puts its path in the error
                raise

    def close(self) -> None:
        self.add(self._footer)
        self._open.close()
