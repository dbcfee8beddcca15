"""A GeoTIFF on a web server, of which GDAL reads only the ranges that it needs."""

import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from typing import TypeVar
from urllib.error import HTTPError

from jcpb_yolo.errors import InputError

T = TypeVar("T")
_PAUSES = (0.1, 0.5, 2.0)  # seconds, before each further try
_PATIENCE = 60  # seconds
_PARTIAL_CONTENT = 206


@dataclass(frozen=True)
class RemoteFile:
    url: str
    name: str  # without any password or token
    version: str  # changes if the file does

    @classmethod
    def at(cls, url: str, name: str) -> "RemoteFile":
        try:
            status, version = retried(lambda: _first_byte(url), OSError, HTTPException)
        except (OSError, HTTPException, ValueError) as error:
            raise InputError(f"{name} can't be fetched: {error}".replace(url, name)) from None
        if status != _PARTIAL_CONTENT:
            raise InputError(f"{name}: its server doesn't give parts of a file; download it, and give its path")
        return cls(url, name, version)

    def __str__(self) -> str:
        return self.name

    @property
    def gdal_name(self) -> str:
        return f"/vsicurl/{self.url}"

    @property
    def gdal_settings(self) -> dict[str, object]:
        return {
            "CPL_VSIL_CURL_ALLOWED_FILENAME": self.gdal_name,  # and so none that the file may name
            "CPL_VSIL_CURL_NON_CACHED": self.gdal_name,  # or a process would never see a new version
            "CPL_VSIL_CURL_USE_HEAD": "NO",  # a signed address holds only for GET
            "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
            "GDAL_HTTP_TIMEOUT": _PATIENCE,
        }

    def without_secrets(self, text: str) -> str:
        secret = self.url.partition("?")[2]
        text = text.replace(self.gdal_name, self.name).replace(self.url, self.name)
        return text.replace(f"?{secret}", "") if secret else text


def retried(attempt: Callable[[], T], *passing: type[Exception]) -> T:
    """Try again after an error of these kinds, unless the server has refused."""
    for pause in _PAUSES:
        try:
            return attempt()
        except passing as error:
            if isinstance(error, HTTPError) and error.code < 500:
                raise
            time.sleep(pause)
    return attempt()


def _first_byte(url: str) -> tuple[int, str]:
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
    with urllib.request.urlopen(request, timeout=_PATIENCE) as answer:
        return answer.status, " ".join(
            answer.headers.get(key, "") for key in ("ETag", "Last-Modified", "Content-Range")
        )
